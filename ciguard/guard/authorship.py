"""Tells the statements that dbt wrote from those that a project or a package had a hand in."""

from ciguard.dbt.core.callers import Caller
from ciguard.sql.tokens import split


def is_written_by(caller: Caller, sql: str, dialect: str | None) -> bool:
    """Whether a project or a package wrote any part of this SQL."""
    sent = _outlines(sql, dialect)
    for text in caller.user_texts:
        # A single word, such as a table's name, is in many statements that are dbt's own.
        is_phrase = len(text.split()) > 1
        for written in _outlines(text, dialect):
            for statement in sent:
                if statement in written or (is_phrase and written in statement):
                    return True
    return False


def _outlines(sql: str, dialect: str | None) -> list[str]:
    """Return each statement without its layout and quotes, which adapters change."""
    outlines = []
    for statement in split(sql, dialect):
        unquoted = "".join(statement.tokens).replace("'", "")
        outlines.append("".join(unquoted.split()))
    return outlines
