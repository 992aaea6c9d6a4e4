"""The canonical form of a query: its tokens, the gaps that have a meaning, and its Jinja tags."""

import re
from collections.abc import Sequence, Set

from jinja2 import nodes

from ciguard.canonical.jinja import dump
from ciguard.canonical.open_quotes import provable_outline
from ciguard.canonical.sql_columns import pivot_clauses, unnamed_columns
from ciguard.canonical.sql_keywords import keyword_indexes
from ciguard.canonical.sql_layout import dashed_name_parts, meaning_of_gap, neighbours
from ciguard.canonical.sql_tokens import Engine, Token, Unprovable, tokenize

_GLUABLE = ("word", "number", "print", "relation")
# This matches a select item that only names columns, such as `t.a`, `distinct "b"` or `t.*`.
_NOT_COMPUTED = re.compile(
    r"(?:distinct\s+)?(?!\d|(?:null|true|false)$)[^-+*/%<>=|'(\s]*\*?", re.IGNORECASE
)


def canonical_sql(statements: Sequence[nodes.Node], engine: Engine, tags_closed: bool) -> str:
    """Write a query's template out without its layout, or raise `Unprovable`.

    `tags_closed` says that no tag can print an open quote or comment.
    """
    texts = []
    tags = []
    for text, tag in provable_outline(statements):
        if isinstance(tag, nodes.Break | nodes.Continue):
            raise Unprovable
        texts.append(text)
        if tag is not None:
            tags.append(tag)
    tokens = tokenize("".join(texts), engine)
    columns = unnamed_columns(tokens)
    unnamed: set[int] = set().union(*columns)
    dashed: set[int] = set()
    if engine.dashed_names:
        dashed = dashed_name_parts(tokens)
    gaps, glued = _read_gaps(tokens, engine, tags_closed, unnamed, dashed)

    spellings = [token.text for token in tokens]
    for index in _caseless_words(tokens, engine, columns, unnamed) - glued - dashed:
        spellings[index] = spellings[index].lower()
    if not engine.known:
        for column in columns:
            if typed := _as_typed(tokens, column):
                spellings.append(typed)
    return ascii((spellings, gaps)) + dump(tags)


def _read_gaps(
    tokens: Sequence[Token],
    engine: Engine,
    tags_closed: bool,
    unnamed: Set[int],
    dashed: Set[int],
) -> tuple[list[tuple[int, int, str]], set[int]]:
    """Give the gaps that have a meaning, and the tokens that join a neighbour to make one word.

    Each gap is the indexes of the tokens on its left and right, and what must be kept of it.
    """
    meanings: dict[tuple[int, int], str] = {}
    glued: set[int] = set()
    for left, right, gap in neighbours(tokens):
        meaning = meaning_of_gap(tokens[left], tokens[right], gap, engine, tags_closed)
        if gap and not meaning:
            is_in_column_name = engine.names_by_text and left in unnamed and right in unnamed
            if is_in_column_name or left in dashed:
                meaning = " "
        # Two paths through the branches may put different gaps between the same two tokens.
        if meanings.setdefault((left, right), meaning) != meaning:
            raise Unprovable
        if not gap and _is_gluable(tokens[left]) and _is_gluable(tokens[right]):
            glued.update((left, right))
    gaps = [(left, right, meaning) for (left, right), meaning in meanings.items() if meaning]
    return sorted(gaps), glued


def _caseless_words(
    tokens: Sequence[Token], engine: Engine, columns: list[list[int]], unnamed: set[int]
) -> set[int]:
    """Give the indexes of the words whose case cannot change the query's result."""
    if engine.folds_names:
        words = set()
        for index, token in enumerate(tokens):
            if token.kind == "word" and token.text.isascii():
                words.add(index)
        return words
    in_column_names = unnamed
    if engine.names_pivots:
        in_column_names = unnamed | pivot_clauses(tokens)
    return keyword_indexes(tokens, in_column_names, last={column[-1] for column in columns})


def _is_gluable(token: Token) -> bool:
    """Say whether the token may be a part of a name, as any character outside ASCII may."""
    return token.kind in _GLUABLE or (token.kind == "other" and not token.text.isascii())


def _as_typed(tokens: Sequence[Token], column: Sequence[int]) -> str:
    """Give the name that SQLite and MySQL make of an expression. A name or a star gives none."""
    typed = tokens[column[0]].text
    for index in column[1:]:
        typed += tokens[index].gap_text + tokens[index].text
    if _NOT_COMPUTED.fullmatch(typed):
        return ""
    # SQLite also takes in a comment that follows the expression.
    return typed + tokens[column[-1] + 1].gap_text.rstrip()
