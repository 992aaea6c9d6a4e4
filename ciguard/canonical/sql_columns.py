"""Where the way in which a query was typed may reach a column's name, and where it cannot."""

from collections.abc import Sequence, Set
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


def _set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESERVED = _set_of("""
    all and as asc case cast cross desc distinct else end except false from full group
    having ilike in inner intersect is join lateral left like limit natural not null on or order
    outer qualify right select then true union using when where window with
""")
_FUNCTIONS = _set_of("""
    abs any any_value array_agg avg ceil coalesce concat count countif cube date date_add date_diff
    date_part date_trunc dateadd datediff dense_rank exists extract filter first_value floor
    greatest if ifnull iff lag last_value lead least length listagg lower ltrim max md5 min now
    ntile nullif nvl over rank replace rollup round row_number rtrim safe_cast safe_divide
    split_part string_agg substr substring sum trim try_cast unnest upper values
""")
_TYPES = _set_of("""
    bigint bool boolean char date datetime decimal double float float64 int int64 integer number
    numeric real smallint string text time timestamp timestamptz varchar
""")
_CASTS = _set_of("cast try_cast safe_cast")
_DATE_PARTS = _set_of("year quarter month week day hour minute second")
_TODAY = _set_of("current_date current_timestamp")
# DuckDB puts these words into the name of an unaliased column as they were typed.
_ECHOED = _TYPES | _TODAY | {"precision"}
_FRAME = _set_of("rows range between and")
_BEFORE_OPERANDS = _set_of("select distinct , ( [ + - * / % || = < > <= >= <> != when then else")
# The two words of each pair are keywords when they stand together.
_PAIRS = frozenset(
    tuple(pair.split())
    for pair in (
        *("group by", "order by", "partition by", "nulls first", "nulls last", "within group"),
        *("rows between", "range between", "rows unbounded", "range unbounded", "current row"),
        *("unbounded preceding", "unbounded following", "ignore nulls", "respect nulls"),
        *("with recursive", "time zone", "at time", "double precision"),
    )
)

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
            if words[index] == "(":
                depth += 1
            elif words[index] == ")":
                depth -= 1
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


def keyword_indexes(tokens: Sequence[Token], unnamed: Set[int], last: Set[int]) -> set[int]:
    """Give the indexes of the words whose case can be folded.

    `unnamed` are the tokens of columns that have no alias, and `last` is the last one of each.
    """
    indexes = [index for index, token in enumerate(tokens) if token.kind != "branch"]
    # The padding gives every word two words before it and one after it.
    words = ["", "", *(_spelling(tokens[index]) for index in indexes), ""]
    found = set()
    # This holds the word before each bracket that is still open.
    callers = [""]
    for position, index in enumerate(indexes):
        earlier, before, word, after = words[position : position + 4]
        if word == "(":
            callers.append(before)
        elif word == ")" and len(callers) > 1:
            callers.pop()
        if tokens[index].kind != "word" or (index in unnamed and word in _ECHOED):
            continue
        # In `select time zone`, the first word is a column and the second is its alias.
        if index in last and (before, word) in _PAIRS and earlier not in ("with", "without"):
            continue
        if _is_keyword(earlier, before, word, after, callers[-1]):
            found.add(index)
    return found


def _spelling(token: Token) -> str:
    """Give a token in lower case, or a placeholder where only its kind matters."""
    if token.kind in ("string", "number", "print"):
        if token.text.startswith("'"):
            return "'"
        return f"<{token.kind}>"
    if token.text.isascii():
        return token.text.lower()
    return "<name>"


def _is_keyword(earlier: str, before: str, word: str, after: str, caller: str) -> bool:
    """Say whether `word` is surely a keyword, from its neighbours and the call that it is in."""
    if before in (".", ":") or after in (".", ":", ":=", "=>"):
        return False
    if before == "as":
        return caller in _CASTS and word in _TYPES
    if word == "between":
        return after not in ("from", ",", ")", "") and before not in _BEFORE_OPERANDS
    if word == "over":
        return before == ")" and after not in ("from", ",", ")", "")
    if word in _RESERVED or (before, word) in _PAIRS or (word, after) in _PAIRS:
        return True
    if after == "(" and word in _FUNCTIONS:
        return True
    if word in _TYPES:
        return before == "::" or after == "'"
    if word in _DATE_PARTS:
        return earlier == "interval" or (caller == "extract" and before == "(")
    if word in ("interval", "offset"):
        return after in ("'", "<number>")
    if word in ("preceding", "following"):
        return before == "<number>" and earlier in _FRAME
    return word in _TODAY and before != ")"
