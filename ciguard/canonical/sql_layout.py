"""Which gaps between SQL tokens can change a query, along every path through its branches."""

from collections.abc import Iterator, Sequence

from ciguard.canonical.sql_tokens import (
    BLOCK_COMMENT,
    NEWLINE,
    STARTS_WITH_COMMENT,
    Engine,
    Token,
    Unprovable,
)
from ciguard.jinja.outline import END, FOR, IF

# The work is limited, because a run of optional parts makes every pair of them neighbours.
_MAX_JUMPS = 200_000
_OPERANDS = ("word", "number", "string", "relation")
_OPERATORS = frozenset("+ - * / % = < > <= >= <> != == || :: := => -> ->> // ** & | ^".split())  # noqa: SIM905
_COMPARISONS = ("=", "<", ">", "<=", ">=", "<>")
# Other operators could form a comment, a longer operator or a dashed name with what a tag prints.
_SAFE_BEFORE_TAG = (*_COMPARISONS[3:], "=", "+", "*", "::")
_SAFE_AFTER_TAG = (*_COMPARISONS, "!=", "+", "*", "/", "||", "::")
_WORDS_BEFORE_STRINGS = ("select", "when", "then", "else", "like", "and", "or", "as", "between")


def neighbours(tokens: Sequence[Token]) -> Iterator[tuple[int, int, int]]:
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


def meaning_of_gap(left: Token, right: Token, gap: int, engine: Engine, tags_closed: bool) -> str:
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
    if _may_touch(left, right, engine):
        return ""
    return " "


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


def dashed_name_parts(tokens: Sequence[Token]) -> set[int]:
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
