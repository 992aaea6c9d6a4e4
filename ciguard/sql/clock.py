"""Rewrites a query so that it reads a fixed instant in place of the clock.

The query keeps its lines, and its columns keep their names and types. Where that is in doubt the
clock stays as it is, which can only show as a difference.

In a warehouse's `clocks`, a spelling is `name`, `name()`, `name(n)` with a precision, or `name(`
with any arguments, which stay. The warehouse converts the instant, in the session's time zone.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pkgutil import resolve_name

from ciguard.model.traits import Traits, traits_of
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

# Whether a relation that the query reads may have a column of this name, given in lower case.
IsColumn = Callable[[str], bool]


def pin_clock(
    sql: str, adapter: str, instant: datetime, is_column: IsColumn = lambda _: False
) -> str:
    """Pin the clock in the queries of a text, and leave its definitions alone."""
    traits = traits_of(adapter)
    lowered = sql.lower()
    if not any(spelling.partition("(")[0] in lowered for spelling in traits.clocks):
        return sql
    edits = []
    for statement in split(sql, traits.sqlglot):
        if not _is_query(statement):
            continue
        pins = list(_pins(sql, statement, traits, instant, is_column))
        if not pins:
            continue
        if traits.clock_parser:
            edits += resolve_name(traits.clock_parser)(sql, statement, pins)
        elif not (traits.names_columns_by_text and _would_rename(sql, statement, pins)):
            edits += pins
    return spliced(sql, edits)


def _is_query(statement: Cursor) -> bool:
    if statement.take("create"):
        statement.skip(_TABLE_KINDS)
        if not (statement.take("table") and statement.seek("as")):
            return False
    return statement.peek() in _QUERIES


def _pins(
    sql: str, statement: Cursor, traits: Traits, instant: datetime, is_column: IsColumn
) -> Iterator[Splice]:
    """Yield an edit for each reading of the clock, from the cursor on."""
    clocks = traits.clocks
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
        if not traits.clock_parser:
            is_name = length == 1 and _is_name(at, traits, is_column)
            if is_name or _is_table(at):
                continue
        span = statement.span(position, position + length - 1)
        pinned = clocks[spelling].format(
            utc=instant.astimezone(timezone.utc).isoformat(" "),
            milliseconds=int(instant.timestamp() * 1000),
            name=name,
            precision=precision,
        )
        line_ends = "\n" * sql[span].count("\n")
        yield Splice(span, pinned + line_ends)


def _is_name(word: Cursor, traits: Traits, is_column: IsColumn) -> bool:
    """Whether a bare word may name something. On some warehouses a column hides the clock."""
    if not traits.columns_hide_clocks:
        is_path = word.peek(-1) == ":"
        return is_path or word.peek(-1) not in _BEFORE_VALUE
    for position, token in enumerate(word.tokens):
        other = word.at(position)
        is_same = token.strip("`").lower() == word.peek() and other.peek(1) != "("
        if is_same and (token[0] == "`" or other.peek(-1) not in _BEFORE_VALUE):
            return True
    return is_column(word.peek())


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


def named_items(statement: Cursor) -> Iterator[slice]:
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


def within(span: slice, edits: list[Splice]) -> list[Splice]:
    return [edit for edit in edits if span.start <= edit.span.start < span.stop]


def _would_rename(sql: str, statement: Cursor, pins: list[Splice]) -> bool:
    """Whether a column without an alias reads the clock, where its text gives it its name.

    Then the whole query stays as it is, since its `group by` may repeat that column.
    """
    from sqlglot import exp, parse_one  # It is slow to import.
    from sqlglot.errors import SqlglotError

    for span in named_items(statement):
        if not within(span, pins):
            continue
        try:
            item = parse_one(f"select {sql[span]}", statement.dialect).expressions[0]
        except SqlglotError:
            return True
        if not (isinstance(item, exp.Alias) or item.is_star):
            return True
    return False
