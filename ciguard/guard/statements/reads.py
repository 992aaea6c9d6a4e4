"""The relations that a writing statement reads, for a warehouse where reading can change one."""

from collections.abc import Iterator

from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Write
from ciguard.sql.tokens import Cursor, Name, split

_BEFORE_A_RELATION = ("from", "join", "using")


def read_while_writing(sql: str, dialect: str | None) -> Iterator[Name]:
    """Yield the relations that the writing statements of a text read.

    A column's dotted name may be among them, since it looks like the next relation of a list.
    """
    for statement in split(sql, dialect):
        names = list(_relations(statement))
        if names and any(isinstance(effect, Write) for effect in effects_of(statement)):
            yield from names


def _relations(statement: Cursor) -> Iterator[Name]:
    has_from = False
    for position, token in enumerate(statement.tokens):
        word = token.lower()
        if word in _BEFORE_A_RELATION or (has_from and word == ","):
            has_from = True
            cursor = statement.at(position + 1)
            cursor.skip(("(",))
            name = cursor.name_in_string() if cursor.take("table", "(") else cursor.name()
            if name and (word != "," or len(name.parts) > 1):
                yield name
        elif word == "immediate":
            script = statement.at(position + 1).string() or ""
            yield from read_while_writing(script, statement.dialect)
