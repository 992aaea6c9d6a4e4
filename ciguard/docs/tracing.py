"""Which models' lineage a change needs."""

from ciguard.facts import Facts
from ciguard.plan import Change
from ciguard.settings import Settings


def lineage_scope(change: Change, settings: Settings) -> set[str]:
    """The unaffected models whose compiled SQL and columns the rules need. None does yet."""
    return set()


def trace(change: Change, facts: Facts, settings: Settings, everything: bool = False) -> None:
    """Fills in the lineage that the rules need. None does yet."""
