"""Reads which objects a `create` or a `drop` names, so that the overlay can move them.

It decides nothing. What such a statement writes, for the judge, is read in `ddl_effects`.
"""

from dataclasses import dataclass

from ciguard.guard.statements.mentions import Mention, mention_at
from ciguard.sql.tokens import Cursor, words

# These make `create` give an object that ends with its session.
TEMPORARY_MODIFIERS = words("temp temporary volatile")
TYPES = words("type domain")
ROUTINES = TYPES | words("function macro procedure aggregate")
RELATIONS = words("table view")
_MODIFIERS = TEMPORARY_MODIFIERS | words("or replace alter unlogged transient secure local global")


@dataclass(frozen=True)
class Definition:
    """The start of a statement that creates one object, or drops one or several."""

    is_drop: bool
    kind: str
    names: tuple[Mention, ...]
    # Whether it says `if exists` or `if not exists`.
    is_conditional: bool
    is_replacing: bool
    is_temporary: bool

    @property
    def is_routine(self) -> bool:
        return self.kind in ROUTINES

    @property
    def keeps_existing(self) -> bool:
        """Whether it is a `create ... if not exists`, which leaves an existing object alone."""
        return self.is_conditional and not self.is_drop


def read_definition(statement: Cursor) -> Definition | None:
    """Return what a statement creates or drops, or None for any other statement."""
    cursor = statement.at(0)
    verb = cursor.next()
    if verb not in ("create", "drop"):
        return None
    modifiers = cursor.skip(_MODIFIERS)
    kind = _read_kind(cursor)
    cursor.take("concurrently")
    is_conditional = cursor.take("if", "exists") or cursor.take("if", "not", "exists")
    names = []
    while name := mention_at(cursor):
        names.append(name)
        cursor.skip_parentheses()
        if verb == "create" or not cursor.take(","):
            break
    if not names:
        return None
    return Definition(
        is_drop=verb == "drop",
        kind=kind,
        names=tuple(names),
        is_conditional=is_conditional,
        is_replacing="or" in modifiers,
        is_temporary=bool(modifiers & TEMPORARY_MODIFIERS),
    )


def _read_kind(cursor: Cursor) -> str:
    if cursor.peek(2) != "." and cursor.peek(1) == "function":
        cursor.skip(("table", "aggregate"))
    if cursor.take("macro", "table"):
        return "macro"
    if cursor.take("materialized", "view"):
        return "materialized view"
    return cursor.next()
