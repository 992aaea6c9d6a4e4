"""Where an engine may name a column after how its expression was typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from ciguard.canonical.sql_tokens import Token
from ciguard.jinja.outline import ELSE, END

_ENDS_SELECT_LIST = ("from", "where", "union", "intersect", "limit", ";", "")
# These clauses follow the last item where there is no `from`, or where `from` comes first.
_LATER_CLAUSES = ("order", "window", "having", "qualify")
# A select that follows one of these words only gives values, and its columns' names are not seen.
_HIDES_NAMES = ("union", "all", "intersect", "except", "in", "exists", "=", "<", ">", "<=", ">=")
_POSTFIXES = ("end", "isnull", "notnull")
_PIVOTS = ("pivot", "pivot_wider")

# These are the Jinja branches around a token, from the outermost, each as the index of its tag.
_Branches = tuple[int, ...]


@dataclass
class _Brackets:
    """The state of reading within one pair of brackets."""

    # This is the index of the token before the opening bracket.
    opened_after: int = 0
    in_select_list: bool = False
    # These are the indexes of the select item being read, without the tokens in inner brackets.
    item: list[int] = field(default_factory=list)


def unnamed_columns(tokens: Sequence[Token]) -> list[list[int]]:
    """List the indexes of the tokens of each select item that lacks an alias in some branch."""
    words, branches = _words(tokens), _branches(tokens)
    found = []
    levels = [_Brackets()]
    # Each open `if` or `for` has its depth in brackets, and whether it stands in a select list.
    open_tags: list[tuple[int, bool]] = []
    # This is the index of the last token that was not a branch's tag.
    before = 0
    for index, token in enumerate(tokens):
        word, level = words[index], levels[-1]
        if token.kind == "branch":
            if token.text == END:
                open_tags.pop()
            elif token.text != ELSE:
                open_tags.append((len(levels), level.in_select_list))
            elif open_tags[-1] == (len(levels), True):
                # Another branch starts in the select list, even if the last one has left it.
                level.in_select_list = True
            continue
        if _ends_item(words[before], word, words[index + 1 : index + 3]):
            if level.item:
                found.append(_without_alias(level.item, index, words, branches))
            if word != ",":
                level.in_select_list = False
            level.item = []
        elif word == "select":
            lead = level.opened_after if words[before] == "(" else before
            hidden = words[lead] in _HIDES_NAMES and _encloses(branches[lead], branches[index])
            level.in_select_list = not hidden
        if word in (")", "]") and len(levels) > 1:
            levels.pop()
            level = levels[-1]
        if level.in_select_list and word not in ("select", ","):
            level.item.append(index)
        if word in ("(", "["):
            levels.append(_Brackets(before))
        before = index
    return [item for item in found if item]


def pivot_clauses(tokens: Sequence[Token]) -> set[int]:
    """Give the indexes of what follows `pivot` within its brackets, except the pivoted query."""
    words = _words(tokens)
    found = set()
    for start, word in enumerate(words):
        if word not in _PIVOTS:
            continue
        in_source = words[start + 1] == "(" and words[start + 2] in ("select", "from", "with")
        depth = 0
        for index in range(start + 1, len(words)):
            depth += {"(": 1, ")": -1}.get(words[index], 0)
            if depth < 0:
                break
            if depth == 0:
                in_source = False
            if not in_source:
                found.add(index)
    return found


def _ends_item(before: str, word: str, after: Sequence[str]) -> bool:
    """Say whether this word ends a select item, given the word before it and the two after it."""
    if word == "except":
        # The set operator ends an item, but the `except` of `* except (a)` does not.
        return not {"select", "all", "distinct"}.isdisjoint(after)
    is_distinct_from = (before, word) == ("distinct", "from")
    return word in (",", ")", "]", *_ENDS_SELECT_LIST) and not is_distinct_from


def _words(tokens: Sequence[Token]) -> list[str]:
    """List each token in lower case. After a dot or `as`, even a keyword is only a name."""
    words = [token.text.lower() for token in tokens]
    for index in range(1, len(tokens)):
        follows_as = words[index - 1] == "as" and words[index] in _ENDS_SELECT_LIST
        if tokens[index].kind == "word" and (words[index - 1] == "." or follows_as):
            words[index] = "name"
    return words


def _branches(tokens: Sequence[Token]) -> list[_Branches]:
    """List the branches around each token."""
    found = []
    current: _Branches = ()
    for index, token in enumerate(tokens):
        if token.kind == "branch":
            if token.text in (ELSE, END):
                current = current[:-1]
            if token.text != END:
                current = (*current, index)
        found.append(current)
    return found


def _encloses(outer: _Branches, inner: _Branches) -> bool:
    """Say whether a token in `outer` is printed whenever one in `inner` is."""
    return inner[: len(outer)] == outer


def _aliases(item: list[int], words: Sequence[str]) -> list[int]:
    """List the index of each `as`, and of the last word if that is surely an alias."""
    item = list(takewhile(lambda index: words[index] not in _LATER_CLAUSES, item))
    aliases = [index for index in item if words[index] == "as"]
    written = [words[index] for index in item]
    follows_call = written[-2:-1] == [")"] and written[-4:-3] != ["interval"]
    if follows_call and written[-1].isidentifier() and written[-1] not in _POSTFIXES:
        aliases.append(item[-1])
    return aliases


def _without_alias(
    item: list[int], end: int, words: Sequence[str], branches: Sequence[_Branches]
) -> list[int]:
    """List the item's tokens, inner ones included, that may be printed while no alias is."""
    alias_branches = [branches[index] for index in _aliases(item, words)]
    unaliased = []
    for index in range(item[0], end):
        if not any(_encloses(alias, branches[index]) for alias in alias_branches):
            unaliased.append(index)
    return unaliased
