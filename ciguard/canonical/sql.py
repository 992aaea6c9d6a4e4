"""The canonical form of a query: its tokens, the gaps that have a meaning, and its Jinja tags."""

import re
from collections.abc import Iterator, Sequence, Set

from jinja2 import nodes

from ciguard.canonical.jinja import dump
from ciguard.canonical.open_quotes import provable_outline
from ciguard.canonical.sql_columns import keyword_indexes, pivot_clauses, unnamed_columns
from ciguard.canonical.sql_tokens import (
    BLOCK_COMMENT,
    NEWLINE,
    STARTS_WITH_COMMENT,
    Engine,
    Token,
    Unprovable,
    tokenize,
)
from ciguard.jinja.outline import END, FOR, IF

_GLUABLE = ("word", "number", "print", "relation")
# This matches a select item that only names columns, such as `t.a`, `distinct "b"` or `t.*`.
_NOT_COMPUTED = re.compile(
    r"(?:distinct\s+)?(?!\d|(?:null|true|false)$)[^-+*/%<>=|'(\s]*\*?", re.IGNORECASE
)
# The work is limited, because a run of optional parts makes every pair of them neighbours.
_MAX_JUMPS = 200_000
_OPERANDS = ("word", "number", "string", "relation")
_OPERATORS = frozenset("+ - * / % = < > <= >= <> != == || :: := => -> ->> // ** & | ^".split())  # noqa: SIM905
_COMPARISONS = ("=", "<", ">", "<=", ">=", "<>")
# Other operators could form a comment, a longer operator or a dashed name with what a tag prints.
_SAFE_BEFORE_TAG = (*_COMPARISONS[3:], "=", "+", "*", "::")
_SAFE_AFTER_TAG = (*_COMPARISONS, "!=", "+", "*", "/", "||", "::")
_WORDS_BEFORE_STRINGS = ("select", "when", "then", "else", "like", "and", "or", "as", "between")


def canonical_sql(statements: Sequence[nodes.Node], engine: Engine, tags_closed: bool) -> str:
    """Write a query's template out without its layout, or raise `Unprovable`.

    `tags_closed` says that no tag can print an open quote or comment.
    """
    parts = list(provable_outline(statements))
    tags = [tag for _, tag in parts if tag is not None]
    if any(isinstance(tag, nodes.Break | nodes.Continue) for tag in tags):
        raise Unprovable
    tokens = tokenize("".join(text for text, _ in parts), engine)
    columns = unnamed_columns(tokens)
    unnamed: set[int] = set().union(*columns)
    dashed = _dashed_name_parts(tokens) if engine.dashed_names else set()
    gaps, glued = _read_gaps(tokens, engine, tags_closed, unnamed, dashed)

    spellings = [token.text for token in tokens]
    for index in _caseless_words(tokens, engine, columns, unnamed) - glued - dashed:
        spellings[index] = spellings[index].lower()
    if not engine.known:
        spellings += filter(None, (_as_typed(tokens, column) for column in columns))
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
    for left, right, gap in _neighbours(tokens):
        meaning = _meaning_of_gap(tokens[left], tokens[right], gap, engine, tags_closed)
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
        words = [index for index, token in enumerate(tokens) if token.kind == "word"]
        return {index for index in words if tokens[index].text.isascii()}
    in_column_names = unnamed | pivot_clauses(tokens) if engine.names_pivots else unnamed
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


def _neighbours(tokens: Sequence[Token]) -> Iterator[tuple[int, int, int]]:
    """Yield the indexes of each two tokens that can be rendered in a row, and their gap."""
    exits = _exits(tokens)
    jumps = 0
    for left, token in enumerate(tokens[:-1]):
        if token.kind == "branch":
            continue
        pending = [(left + 1, tokens[left + 1].gap)]
        seen = set(pending)
        while pending:
            index, gap = pending.pop()
            if index not in exits:
                yield left, index, gap
                continue
            jumps += 1
            if jumps > _MAX_JUMPS:
                raise Unprovable
            for tag in exits[index]:
                following = tag + 1, gap | tokens[tag + 1].gap
                if following not in seen:
                    seen.add(following)
                    pending.append(following)


def _exits(tokens: Sequence[Token]) -> dict[int, list[int]]:
    """Give, for each branch tag, the tags after which the output can go on."""
    exits = {}
    unclosed: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token.kind != "branch":
            continue
        if token.text in (IF, FOR):
            unclosed.append([])
        unclosed[-1].append(index)
        if token.text == END:
            first, *rest = unclosed.pop()
            exits[first] = [first, *rest]
            for tag in rest:
                exits[tag] = [index]
                # At the end of its body, a loop may also start again.
                if tokens[first].text == FOR:
                    exits[tag].append(first)
    return exits


def _meaning_of_gap(left: Token, right: Token, gap: int, engine: Engine, tags_closed: bool) -> str:
    """Give what must be kept of the gap: nothing, a space, a line break, or its bits."""
    if not gap:
        if left.text[-1:] + right.text[:1] in ("--", "/*", "//"):
            raise Unprovable
        return ""
    if engine.misreads_comments and left.text in ("::", "->") and gap & STARTS_WITH_COMMENT:
        raise Unprovable
    if left.kind == "start" or right.kind == "end":
        return ""
    if left.kind in ("string", "print") and right.kind in ("string", "print"):
        # Two strings are joined across a line break, unless a block comment is there too.
        if gap & (NEWLINE | BLOCK_COMMENT):
            return str(gap & ~STARTS_WITH_COMMENT)
        return " "
    if left.kind == "print" and gap & NEWLINE and not tags_closed:
        return "\n"
    return "" if _may_touch(left, right, engine) else " "


def _may_touch(left: Token, right: Token, engine: Engine) -> bool:
    """Say whether the two tokens mean the same with no gap between them."""
    if left.text in (",", ";", "(", ")", "[", "]") or right.text in (",", ";", ")", "]"):
        return True
    if right.text in ("(", "["):
        return engine.known or left.kind == "operator"
    if left.kind == "operator":
        if right.kind == "operator":
            return left.text in _COMPARISONS and right.text in ("-", "+")
        if right.kind == "print":
            return left.text in _SAFE_BEFORE_TAG
        return left.text in _OPERATORS and right.kind in _OPERANDS
    if right.kind == "operator":
        if left.kind == "print":
            return right.text in _SAFE_AFTER_TAG
        return right.text in _OPERATORS and left.kind in _OPERANDS
    if right.kind == "string":
        return left.text.lower() in _WORDS_BEFORE_STRINGS
    return left.kind == "string" and right.kind == "word" and not left.text.startswith("@")


def _dashed_name_parts(tokens: Sequence[Token]) -> set[int]:
    """Give the tokens that BigQuery could read as `my-project.a.b`, where gaps are not layout."""
    parts: set[int] = set()
    for index, token in enumerate(tokens):
        if token.text.lower() in ("from", "join", "table", ","):
            end = index + 1
            while end + 2 < len(tokens) and tokens[end + 1].text == "-":
                end += 2
            dotted = any("." in part.text for part in tokens[end : end + 2])
            if end > index + 1 and dotted:
                parts.update(range(index + 1, end))
    return parts
