"""Rewrites a query so that it reads a fixed instant in place of the clock.

The query keeps its lines, and its columns keep their names and types. Where that is in doubt the
clock stays as it is, which can only show as a difference.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from ciguard.model.dialects import sqlglot_dialect
from ciguard.sql.clock_functions import CLOCKS, filled_in
from ciguard.sql.tokens import Cursor, Splice, spliced, split, words

_QUERIES = words("( select with from values pivot unpivot insert update delete merge")
_TABLE_KINDS = words("or replace local temp temporary transient unlogged")
_BEFORE_VALUE = words(
    "( [ , + - * / % < > = | : select distinct all where having qualify on by case when then else "
    "and or not between from interval"
)
_AFTER_SELECT_LIST = words(
    "from into where group having qualify window order limit union intersect except minus"
)
_CLAUSES = _AFTER_SELECT_LIST | words("select join on set")
_BEFORE_TABLE = words("from join lateral ,")


def pin_clock(sql: str, adapter: str, instant: datetime) -> str:
    """Pin the clock in the queries of a text, and leave its definitions alone."""
    lowered = sql.lower()
    if not any(spelling.partition("(")[0] in lowered for spelling in CLOCKS.get(adapter, ())):
        return sql
    edits = []
    for statement in split(sql, sqlglot_dialect(adapter)):
        if not _is_query(statement):
            continue
        pins = list(_pins(sql, statement, adapter, instant))
        if pins and adapter == "duckdb":
            edits += _for_duckdb(sql, statement, pins)
        elif pins and not _would_rename(sql, statement, pins, adapter):
            edits += pins
    return spliced(sql, edits)


def _is_query(statement: Cursor) -> bool:
    if statement.take("create"):
        statement.skip(_TABLE_KINDS)
        if not (statement.take("table") and statement.seek("as")):
            return False
    return statement.peek() in _QUERIES


def _pins(sql: str, statement: Cursor, adapter: str, instant: datetime) -> Iterator[Splice]:
    """Yield an edit for each reading of the clock, from the cursor on."""
    clocks = CLOCKS[adapter]
    for position in range(statement.position, len(statement.tokens)):
        at = statement.at(position)
        name, precision = at.peek(), ""
        if at.peek(1) != "(":
            spelling, length = name, 1
        elif at.peek(2) == ")":
            spelling, length = f"{name}()", 3
        elif at.peek(2).isdigit() and at.peek(3) == ")":
            spelling, length, precision = f"{name}(n)", 4, f"({at.peek(2)})"
        else:
            spelling, length = f"{name}(", 2
        if spelling not in clocks or at.peek(-1) == "." or at.peek(length) == ".":
            continue
        # DuckDB's own parser is asked later.
        if adapter != "duckdb" and (_is_table(at) or (length == 1 and _is_name(at, adapter))):
            continue
        span = statement.span(position, position + length - 1)
        line_ends = "\n" * sql[span].count("\n")
        yield Splice(span, filled_in(clocks[spelling], instant, name, precision) + line_ends)


def _is_name(word: Cursor, adapter: str) -> bool:
    """Whether a bare word may name something. On some warehouses a column hides the clock."""
    if adapter in ("postgres", "redshift", "snowflake"):
        is_path = word.peek(-1) == ":"
        return is_path or word.peek(-1) not in _BEFORE_VALUE
    for position, token in enumerate(word.tokens):
        other = word.at(position)
        is_same = token.strip("`").lower() == word.peek() and other.peek(1) != "("
        if is_same and (token[0] == "`" or other.peek(-1) not in _BEFORE_VALUE):
            return True
    return False


def _is_table(at: Cursor) -> bool:
    """Whether the cursor is at an entry of a `from` clause, as in `cross join now()`."""
    if at.peek(-1) not in _BEFORE_TABLE:
        return False
    clauses = []
    depth = 0
    for position in reversed(range(at.position)):
        token = at.at(position)
        depth += (token.peek() == ")") - (token.peek() == "(")
        if depth < 0:
            break
        if depth == 0 and _starts_clause(token):
            clauses.append(token.peek())
    # In `extract(year from now())` no `select` comes before the `from`.
    return "select" in clauses and clauses[0] in ("from", "join", "on")


def _starts_clause(at: Cursor) -> bool:
    before = at.peek(-1)
    is_operator = (before, at.peek()) in (
        ("distinct", "from"),
        ("within", "group"),
        ("*", "except"),
    )
    return at.peek() in _CLAUSES and before not in (".", "as") and not is_operator


def _named_items(statement: Cursor) -> Iterator[slice]:
    """Yield the entries of each select list whose names something can read."""
    for position in range(len(statement.tokens)):
        at = statement.at(position)
        if at.peek() != "select" or not _gives_names(at):
            continue
        at.next()
        at.skip(("distinct", "all"))
        if at.take("on"):
            at.skip_parentheses()
        first, depth = at.position, 0
        while True:
            token = at.peek()
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            is_end = not token or depth < 0 or (depth == 0 and _starts_clause(at))
            if is_end or (depth == 0 and token == ","):
                if first < at.position:
                    yield statement.span(first, at.position - 1)
                first = at.position + 1
            if is_end:
                break
            at.next()


def _gives_names(select: Cursor) -> bool:
    """A later branch of a union gives none, and nor does a subquery that is compared."""
    is_compared = select.peek(-1) == "(" and select.peek(-2) in words("= < > in exists between and")
    return not is_compared and select.peek(-1) not in ("union", "all", "distinct")


def _within(span: slice, edits: list[Splice]) -> list[Splice]:
    return [edit for edit in edits if span.start <= edit.span.start < span.stop]


def _would_rename(sql: str, statement: Cursor, pins: list[Splice], adapter: str) -> bool:
    """Whether a column without an alias reads the clock, where its text gives it its name.

    Then the whole query stays as it is, since its `group by` may repeat that column.
    """
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    if adapter in ("postgres", "bigquery"):
        return False
    for span in _named_items(statement):
        if not _within(span, pins):
            continue
        try:
            item = parse_one(f"select {sql[span]}", statement.dialect).expressions[0]
        except SqlglotError:
            return True
        if not (isinstance(item, exp.Alias) or item.is_star):
            return True
    return False


def _for_duckdb(sql: str, statement: Cursor, pins: list[Splice]) -> list[Splice]:
    """Keep the edits that DuckDB's parser takes for values, and add the columns' own names."""
    import duckdb

    # Older versions have no `cast_to_type`.
    if [int(part) for part in duckdb.__version__.split(".")[:2]] < [1, 3]:
        return []

    def parses(edits: list[Splice]) -> bool:
        try:
            parser.extract_statements(_edited(sql, statement.span(), edits))
        except duckdb.Error:
            return False
        return True

    with duckdb.connect(config={"threads": 1}) as parser:
        if not parses([]):
            return []
        if not parses(pins):
            pins = [pin for pin in pins if parses([pin])]
    edits = pins
    # An entry in a subquery comes before the entry around it.
    for span in reversed(list(_named_items(statement))):
        if not _within(span, pins) or _is_many_columns(sql[span]):
            continue
        pinned = _edited(sql, span, edits)
        try:
            name = duckdb.SQLExpression(sql[span]).get_name()
            if name == duckdb.SQLExpression(pinned).get_name():
                continue
        except duckdb.Error:
            return []
        quoted = name.replace('"', '""')
        named = f'{pinned} as "{quoted}"'
        if name.isidentifier():
            # An alias would hide the bare word's own meaning. A struct's field does not, but it
            # cannot be grouped by.
            if "group" in statement.remaining():
                return []
            named = f'unnest({{"{quoted}": {pinned}}})'
        if "\n" in name:
            return []
        edits = [edit for edit in edits if edit not in _within(span, edits)]
        edits.append(Splice(span, named))
    return edits


def _edited(sql: str, span: slice, edits: list[Splice]) -> str:
    """Give a part of the text, with the edits that lie in it."""
    return spliced(sql[: span.stop], _within(span, edits))[span.start :]


def _is_many_columns(item: str) -> bool:
    """Whether it is a `* replace (...)` or has a `columns(...)`, which take the columns' names."""
    tokens = [token.lower() for token in next(split(item, "duckdb")).tokens]
    return not {("*", "replace"), ("columns", "(")}.isdisjoint(pairwise(tokens))
