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
    rules = rules_in_use(_settings(options))
    if name is None:
        return Output(_table_of(rules))
    if name not in rules:
        raise CiguardError(
            f"There is no rule `{name}`.",
            f"Did you mean `{nearest_rule(name, rules)}`? `ciguard rules` lists them all.",
        )
    return Output(f"{name}\n\n{explain(rules[name])}")


def _table_of(rules: Mapping[str, Rule]) -> str:
    width = max(map(len, rules))
    rows = []
    for rule in rules.values():
        row = f"{rule.name:<{width}}  {default_of(rule):<7}  {rule.summary}"
        if rule.is_plugin:
            row += f" ({rule.place})"
        rows.append(row)
    return "\n".join([*rows, "", "`ciguard rules RULE` explains one, and how to turn it on."])


def print_schema(options: Options) -> Output:
    rules = rules_in_use(_settings(options))
    schema = settings_schema(rule_schemas(rules))
    return Output(json.dumps(schema, indent=2), is_verbatim=True)


def _settings(options: Options) -> Settings:
    """Give the settings with their plugins, for a command that also works outside a project.

    The rules' names are not checked, since such a command is how one learns the right ones.
    """
    if options.project_dir is None and not _is_in_project(Path.cwd().resolve()):
        return Settings()
    workspace = open_workspace(options)
    return replace(workspace.settings, plugins=find_plugins(workspace))


def _is_in_project(folder: Path) -> bool:
    try:
        find_project(open_repository(folder), folder)
    except CiguardError:
        return False
    return True
