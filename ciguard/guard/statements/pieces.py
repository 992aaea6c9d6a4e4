"""Cuts a text into the pieces that can be sent or skipped apart from each other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ciguard.guard.statements.mentions import Mention, mentions
from ciguard.sql.lexer import TRANSACT_SQL
from ciguard.sql.tokens import Cursor, Splice, spliced, split, words

# The first words of the statements that start a transaction.
TRANSACTION_STARTS = words("begin start")
# The first words of the statements that start or end a transaction.
TRANSACTION_CONTROL = TRANSACTION_STARTS | words("commit end rollback abort")
# These statements resolve no name, and some of them must be the first of their transaction.
SESSION_CONTROL = TRANSACTION_CONTROL | words("savepoint release set reset")
# When one of these follows `begin`, it starts a transaction and not a block of a script.
TRANSACTION_MODES = words("transaction tran work isolation read deferrable not name")
_CONTROL_FLOW = words("if else elseif while for loop repeat case exception")


@dataclass(frozen=True)
class Piece:
    """One statement, a function with the statements of its body, or a whole script."""

    # The text that it was cut from.
    sql: str
    span: slice
    statements: tuple[Cursor, ...]

    @property
    def first(self) -> Cursor:
        """A fresh cursor at the start of the piece's first statement."""
        return self.statements[0].at(0)

    def mentions(self) -> Iterator[Mention]:
        for statement in self.statements:
            yield from mentions(statement)

    def text(self, edits: Iterable[Splice] = ()) -> str:
        return spliced(self.sql, edits, self.span)


def pieces_of(sql: str, dialect: str | None) -> list[Piece]:
    statements = list(split(sql, dialect))
    if _is_script(sql, statements):
        return [Piece(sql, slice(0, len(sql)), tuple(statements))]
    groups = _grouped(statements)
    pieces = []
    for group in groups:
        start, stop = group[0].span().start, group[-1].span().stop
        # The comments at either end stay, since dbt's query comment is among them.
        if group is groups[0]:
            start = 0
        if group is groups[-1]:
            stop = len(sql)
        pieces.append(Piece(sql, slice(start, stop), tuple(group)))
    return pieces


def _grouped(statements: list[Cursor]) -> list[list[Cursor]]:
    """Put each statement in a group of its own, but keep a function with its body.

    Postgres writes a function's statements unquoted, between `begin atomic` and `end`.
    """
    groups: list[list[Cursor]] = []
    in_body = False
    for statement in statements:
        if in_body:
            groups[-1].append(statement)
            in_body = statement.peek() != "end"
        else:
            groups.append([statement])
            in_body = statement.peek() == "create" and "atomic" in statement.remaining()
    return groups


def _is_script(sql: str, statements: list[Cursor]) -> bool:
    """Whether the text has blocks or pipes, so that no statement of it can stand alone."""
    for statement in statements:
        second_word = statement.peek(1)
        may_be_transaction = not second_word or second_word in TRANSACTION_MODES
        opens_block = statement.peek() == "begin" and not may_be_transaction
        is_piped = sql[statement.span().stop :][:100].lstrip().startswith("->>")
        # On SQL Server a later statement may run the text that a variable holds.
        declares = statement.dialect in TRANSACT_SQL and "declare" in statement.remaining()
        if opens_block or is_piped or declares or statement.peek() in _CONTROL_FLOW:
            return True
    return False
