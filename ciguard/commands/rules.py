"""`ciguard rules`: list the rules, a team's own among them, or explain one."""

from collections.abc import Mapping

from ciguard.commands import Output
from ciguard.commands.opening import settings_for_manual
from ciguard.model.errors import CiguardError
from ciguard.model.settings import Options
from ciguard.rules.catalog import nearest_rule, rules_in_use
from ciguard.rules.declaration import Rule
from ciguard.rules.manual import default_of, explain


def run(name: str | None, options: Options) -> Output:
    rules = rules_in_use(settings_for_manual(options))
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
