"""`ciguard rules` and `ciguard schema`: the rules, a team's own among them, and the settings."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ciguard.commands import Output
from ciguard.model.errors import CiguardError
from ciguard.model.settings import Options, Settings
from ciguard.rules.catalog import nearest_rule, rules_in_use
from ciguard.rules.declaration import Rule
from ciguard.rules.manual import default_of, explain
from ciguard.rules.scope import rule_schemas
from ciguard.workspace.git import open_repository
from ciguard.workspace.plugin_files import find_plugins
from ciguard.workspace.settings_file import settings_schema
from ciguard.workspace.workspace import find_project, open_workspace


def list_rules(name: str | None, options: Options) -> Output:
    rules = _rules(options)
    if name and name in rules:
        return Output(f"{name}\n\n{explain(rules[name])}")
    if name is not None:
        raise CiguardError(
            f"There is no rule `{name}`.",
            f"Did you mean `{nearest_rule(name, rules)}`? `ciguard rules` lists them all.",
        )
    width = max(map(len, rules))
    rows = []
    for rule in rules.values():
        row = f"{rule.name:<{width}}  {default_of(rule):<7}  {rule.summary}"
        rows.append(f"{row} ({rule.place})" if rule.is_plugin else row)
    hint = "`ciguard rules RULE` explains one, and how to turn it on."
    return Output("\n".join([*rows, "", hint]))


def print_schema(options: Options) -> Output:
    schema = settings_schema(rule_schemas(_rules(options)))
    return Output(json.dumps(schema, indent=2), is_verbatim=True)


def _rules(options: Options) -> Mapping[str, Rule]:
    """Give the project's rules, or the built-in ones outside a project.

    The settings' names of rules are not checked, since this is how one learns the right ones.
    """
    if options.project_dir is None:
        folder = Path.cwd().resolve()
        try:
            find_project(open_repository(folder), folder)
        except CiguardError:
            return rules_in_use(Settings())
    workspace = open_workspace(options)
    return rules_in_use(replace(workspace.settings, plugins=find_plugins(workspace)))
