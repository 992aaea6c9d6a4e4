"""What a statement can do, apart from reading."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from ciguard.sql.tokens import Cursor, Name


@dataclass(frozen=True)
class Objection:
    """A reason not to send a statement.

    `Guard.handle_objection` decides what follows from it. Only where that fails a node is it
    recorded, as a `RefusedStatement`.
    """

    # What the statement does, such as "inserts into audit.log". It never quotes a value.
    what: str
    # False when the statement was not understood, or does something that its text does not show.
    certain: bool = True
    # True when the statement has already run, and a part of it could not be undone.
    is_late: bool = False
    # The name in `what`, by which the line of the statement is found.
    target: str | None = field(default=None, compare=False)


class Touch(Enum):
    """What a write does to the thing that it names."""

    ROWS = auto()
    DEFINITION = auto()
    SCHEMA = auto()
    CREATE_TEMPORARY = auto()
    CREATE_VIEW = auto()
    DROP = auto()


@dataclass(frozen=True)
class Write:
    """A change to one named object. `verb` words it for a message, as in "inserts into"."""

    verb: str
    target: Name
    touch: Touch
    # What is created or dropped, such as "view" or "function".
    kind: str = ""
    # Whether it creates a temporary table with `on commit drop`.
    until_commit: bool = False


@dataclass(frozen=True)
class Rename:
    old: Name
    new: Name


@dataclass(frozen=True)
class Storage:
    """A table or a schema is told where to keep its files, whichever schema it is."""

    path: str


class Ending(Enum):
    """Statements that can end a temporary table without naming it."""

    COMMIT = auto()
    ROLLBACK = auto()
    DISCARD = auto()


@dataclass(frozen=True)
class Dynamic:
    """SQL in a string, which the statement runs. `effects_of` gives its effects in its place."""

    # The string's value, or None where it is computed.
    sql: str | None
    # The function that sends it to another server, where nothing is the sandbox.
    sent_by: str | None = None


Effect = Write | Rename | Objection | Storage | Ending | Dynamic
Effects = Iterator[Effect]


def write(
    verb: str, target: Name | None, touch: Touch = Touch.DEFINITION, kind: str = ""
) -> Write | Objection:
    """Return a write to the target, or an objection where its name could not be read."""
    if target is None:
        return Objection(f"{verb} something that is not named plainly", certain=False)
    return Write(verb, target, touch, kind)


def write_each(
    verb: str, cursor: Cursor, touch: Touch = Touch.DEFINITION, kind: str = ""
) -> Effects:
    """Yield a write for each name in the list at the cursor, as in `drop table a, b`."""
    while True:
        cursor.take("only")
        yield write(verb, cursor.name(), touch, kind)
        cursor.take("*")
        cursor.skip_parentheses()
        if not cursor.take(","):
            return


def not_understood(cursor: Cursor) -> Objection:
    """Return the objection to an unknown statement, which quotes its first two words."""
    first = cursor.at(0)
    shown = "a statement"
    if first.word():
        start = f"{first.word()} {first.word(1)}".strip()[:60]
        shown = f"`{start} ...`,"
    return Objection(f"runs {shown} whose effect cannot be seen", certain=False)
