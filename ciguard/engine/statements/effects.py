"""What a statement can do, apart from reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from ciguard.engine.statements.tokens import Cursor, Name


@dataclass(frozen=True)
class Refusal:
    # Such as "inserts into audit.log".
    what: str
    # False when the statement was not understood, or does something that its text does not show.
    certain: bool = True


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
    verb: str
    target: Name
    touch: Touch


@dataclass(frozen=True)
class Rename:
    old: Name
    new: Name


Effect = Write | Rename | Refusal
Effects = Iterator[Effect]


def write(verb: str, target: Name | None, touch: Touch = Touch.DEFINITION) -> Effect:
    if target is None:
        return Refusal(f"{verb} something that is not named plainly", certain=False)
    return Write(verb, target, touch)


def write_each(verb: str, cursor: Cursor, touch: Touch = Touch.DEFINITION) -> Effects:
    """Writes to a list of names, as in `drop table a, b`."""
    while True:
        cursor.take("only")
        yield write(verb, cursor.name(), touch)
        cursor.take("*")
        cursor.skip_parentheses()
        if not cursor.take(","):
            return


def not_understood(cursor: Cursor) -> Refusal:
    start = " ".join(cursor.tokens[:2])[:60]
    return Refusal(f"runs `{start} ...`, whose effect cannot be seen", certain=False)
