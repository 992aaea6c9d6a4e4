"""Every rule: the built-in ones with causes before their effects, and then a team's own."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache

from ciguard.model.settings import Plugin, Settings
from ciguard.rules.built_in import (
    column_conventions,
    conventions,
    data,
    dataflow,
    deploy,
    documentation,
    orphans,
    reported,
    sql_text,
)
from ciguard.rules.declaration import Rule
from ciguard.rules.plugins import load_rules

# These modules define the built-in rules. Their order is that of the manual and of a report.
_MODULES = (
    reported,
    dataflow,
    data,
    deploy,
    orphans,
    documentation,
    conventions,
    column_conventions,
    sql_text,
)


def _collect_rules() -> dict[str, Rule]:
    rules = {}
    for module in _MODULES:
        for value in vars(module).values():
            if isinstance(value, Rule):
                rules[value.name] = value
    return rules


RULES = _collect_rules()
# These are the names of the rules that always count. A team's own rule is never one.
ALWAYS = frozenset(name for name, rule in RULES.items() if rule.always)


def rules_in_use(settings: Settings) -> Mapping[str, Rule]:
    """The built-in rules and those of the plugins, by name."""
    return {**RULES, **_loaded(settings.plugins)}


@cache
def _loaded(plugins: tuple[Plugin, ...]) -> Mapping[str, Rule]:
    return load_rules(plugins, RULES)


def nearest_rule(name: str, names: Iterable[str]) -> str:
    """The name of the rule that is most like a name that no rule has."""
    return get_close_matches(name, names, n=1, cutoff=0)[0]
