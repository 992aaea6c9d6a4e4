"""The one lexer of SQL. It takes any text, valid or not.

sqlglot's tokenizer stops at text that is not valid, takes seconds over a seed's insert, and is slow
to import.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, cast

from ciguard.sql.quoting import quoting_of

# A "name" is one in quotes. A "bare" lexeme is a word, a number or a sign.
Kind = Literal["comment", "string", "name", "bare"]

TRANSACT_SQL = ("tsql", "fabric")
SPARK_SQL = ("spark", "databricks", "hive")

_COMMENT_MARK = re.compile(r"/\*|\*/")
_COMMENT_END = re.compile(r"\*/")
_DOLLAR_QUOTED = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"


def lexemes(sql: str, dialect: str | None, start: int = 0) -> Iterator[tuple[Kind, int, str]]:
    """Yield the kind, the offset and the text of all that is no space."""
    pattern = _pattern(dialect)
    position = start
    while match := pattern.search(sql, position):
        offset, position = match.span()
        if match[0] == "/*":
            position = _comment_end(sql, position, quoting_of(dialect).nested_comments)
        yield cast(Kind, match.lastgroup), offset, sql[offset:position]


def tokens_of(sql: str, dialect: str | None, start: int = 0) -> Iterator[tuple[int, str]]:
    """Yield each token with its offset, and leave out the comments."""
    for kind, offset, text in lexemes(sql, dialect, start):
        if kind != "comment":
            yield offset, text


def ends_open(sql: str, dialect: str | None) -> bool:
    """Whether the text ends inside a quote or a block comment."""
    *_, (kind, _, _) = lexemes(sql + "\n;", dialect)
    return kind != "bare"


def _comment_end(sql: str, position: int, nested: bool) -> int:
    """Return the offset after the block comment whose text starts at `position`."""
    depth = 1
    for mark in (_COMMENT_MARK if nested else _COMMENT_END).finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


@cache
def _pattern(dialect: str | None) -> re.Pattern[str]:
    """Compile the pattern that matches any one lexeme, in a group named after its kind."""
    quoting = quoting_of(dialect)
    comments = [rf"{re.escape(mark)}[^\r\n]*" for mark in quoting.line_comments]
    strings = []
    if quoting.dollar_quotes:
        strings.append(_DOLLAR_QUOTED)
    if dialect in ("postgres", "duckdb"):
        strings.append("[eE]" + _quoted("'", backslash=True))
    if dialect in ("spark", "databricks"):
        for raw_quote in ("'", '"'):
            strings.append("[rR]" + _quoted(raw_quote, backslash=False))
    strings += [_quoted(quote, quoting.backslash_escapes) for quote in quoting.string_quotes]
    bare = [r"#*\w[\w$]*", "->>", r"\S"]
    if dialect in TRANSACT_SQL:
        # A word may follow a number without a space, as in `select 1delete from t`.
        bare = [r"0x[\da-fA-F]*", r"\d+\.?\d*(?:[eE]\d*)?", r"[@#\w][@#\w$]*", *bare]
    forms: dict[Kind, list[str]] = {
        "comment": [*comments, r"/\*"],
        "string": strings,
        "name": [_quoted(quote, backslash=False) for quote in quoting.name_quotes],
        "bare": bare,
    }
    groups = [f"(?P<{kind}>{'|'.join(patterns)})" for kind, patterns in forms.items()]
    return re.compile("|".join(groups), re.DOTALL)


def _quoted(quote: str, backslash: bool) -> str:
    """Return the pattern of a text in these quotes.

    Text that is never closed runs to the end, as it does for the warehouse.
    """
    start, end = re.escape(quote), re.escape(quote.replace("[", "]"))
    if backslash:
        escaped, plain = r"\\.?|", rf"[^{end}\\]+"
    else:
        escaped, plain = "", rf"[^{end}]+"
    is_triple_quote = len(quote) == 3
    if is_triple_quote:
        return rf"{start}(?:{escaped}(?!{end}).)*(?:{end}|\Z)"
    return rf"{start}(?:{plain}|{escaped}{end}{end})*(?:{end}|\Z)"
