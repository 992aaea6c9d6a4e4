"""Select items without an alias. Some engines name such a column after how it was typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ciguard.changes.sql_tokens import Token

_ENDS_SELECT_LIST = ("from", "where", "union", "intersect", "limit", ";", "")
# After these, a select only gives values: its columns' names are not seen.
_HIDES_NAMES = ("union", "all", "intersect", "except", "in", "exists", "=", "<", ">", "<=", ">=")


@dataclass
class _Level:
    """One pair of brackets."""

    opened_after: str = ""
    in_select_list: bool = False
    # The select item being read: each token's word by its index, without inner brackets' tokens.
    item: dict[int, str] = field(default_factory=dict)


def unnamed_columns(tokens: Sequence[Token]) -> set[int]:
    """Indexes of the tokens of each such item."""
    found: set[int] = set()
    levels = [_Level()]
    before = ""
    for index, token in enumerate(tokens):
        if token.kind == "branch":
            continue
        word, level = token.text.lower(), levels[-1]
        is_distinct_from = (before, word) == ("distinct", "from")
        if word in (",", ")", "]", *_ENDS_SELECT_LIST) and not is_distinct_from:
            if level.item and not _has_alias(list(level.item.values())):
                found.update(range(min(level.item), index))
            level.in_select_list &= word == ","
            level.item = {}
        elif word == "select":
            lead = level.opened_after if before == "(" else before
            level.in_select_list = lead not in _HIDES_NAMES
        if word in (")", "]") and len(levels) > 1:
            levels.pop()
            level = levels[-1]
        if level.in_select_list and word not in ("select", ","):
            level.item[index] = word
        if word in ("(", "["):
            levels.append(_Level(before))
        before = word
    return found


def _has_alias(words: list[str]) -> bool:
    return "as" in words or (
        words[-2:-1] == [")"] and words[-1].isidentifier() and words[-1] != "end"
    )
