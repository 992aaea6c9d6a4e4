"""Every rule: the built-in ones with causes before their effects, and then a team's own."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache

from ciguard.model.settings import Plugin, Settings
from ciguard.rules.built_in import (
    conventions,
    data,
    dataflow,
    deploy,
    documentation,
    reported,
    sql_text,
)
from ciguard.rules.declaration import Rule
from ciguard.rules.plugins import load_rules
from ciguard.rules.scope import is_on

# These modules define the built-in rules. Their order is that of the manual and of a report.
_MODULES = (reported, dataflow, data, deploy, documentation, conventions, sql_text)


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


def active_rules(settings: Settings) -> list[Rule]:
    return [rule for rule in rules_in_use(settings).values() if is_on(rule, settings)]


@cache
def _loaded(plugins: tuple[Plugin, ...]) -> Mapping[str, Rule]:
    return load_rules(plugins, RULES)


def nearest_rule(name: str, names: Iterable[str]) -> str:
    """The name of the rule that is most like a name that no rule has."""
    return get_close_matches(name, names, n=1, cutoff=0)[0]
