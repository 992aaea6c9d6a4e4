"""The effects of `create`, `alter`, `drop` and `comment`. Each reader starts after that word."""

from ciguard.engine.statements.effects import (
    Effects,
    Refusal,
    Rename,
    Touch,
    not_understood,
    write,
    write_each,
)
from ciguard.engine.statements.tokens import Cursor, Name, words

_TEMPORARY = words("temp temporary volatile")
_MODIFIERS = _TEMPORARY | words(
    "or replace alter refresh global local unlogged transient secure recursive materialized unique "
    "dynamic iceberg interactive hybrid external foreign snapshot streaming virtual aggregate "
    "search vector clustered nonclustered columnstore constraint row access multiset file"
)
_IN_A_SCHEMA = words(
    "table view function macro procedure sequence type domain model statistics stage stream "
    "format dictionary"
)
_ON_A_TABLE = words("index policy policies")
_SHARED = words(
    "database catalog role user group extension system default warehouse account share datashare "
    "publication subscription server tablespace language cast owned secret persistent integration "
    "reservation capacity assignment project organization"
)
# Where `database` is another word for `schema`.
_TWO_LEVELS = words("spark databricks hive athena mysql clickhouse doris starrocks singlestore")
# Clauses that change a second table too, by the words before its name.
_SECOND_TABLES = {
    ("references",): "puts a foreign key on",
    ("inherits", "("): "inherits from",
    ("inherit",): "inherits from",
    ("partition", "of"): "adds a partition to",
    ("attach", "partition"): "attaches",
    ("swap", "with"): "swaps a table with",
    ("append", "from"): "moves the rows out of",
    ("with", "table"): "exchanges a partition with",
}
_SECOND_TABLE_STARTS = {clause[0] for clause in _SECOND_TABLES}


def create(cursor: Cursor) -> Effects:
    modifiers = cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    if kind in _IN_A_SCHEMA:
        touch = Touch.CREATE_VIEW if kind == "view" else Touch.DEFINITION
        touch = Touch.CREATE_TEMPORARY if modifiers & _TEMPORARY else touch
        yield write("creates", cursor.name(), touch)
        yield from _clauses(cursor, until="as")
    elif kind in _ON_A_TABLE:
        cursor.seek("on")
        cursor.skip(("only", "table"))
        yield write(f"creates the {kind} on", cursor.name())
    elif kind == "schema":
        yield write("creates the schema", cursor.name(), Touch.SCHEMA)
    elif not (kind == "secret" and cursor.dialect == "duckdb"):  # It lasts for the session.
        yield _other("creates", kind, cursor)


def drop(cursor: Cursor) -> Effects:
    cursor.skip(_MODIFIERS | {"all"})
    kind = _kind(cursor)
    if kind in _ON_A_TABLE | {"trigger", "rule"} and "on" in cursor.remaining():
        cursor.seek("on")
        yield write(f"drops the {kind} on", cursor.name())
    elif kind in _IN_A_SCHEMA | {"index"}:
        yield from write_each("drops", cursor, Touch.DROP)
    elif kind == "schema":
        yield from write_each("drops the schema", cursor, Touch.SCHEMA)
    else:
        yield _other("drops", kind, cursor)


def alter(cursor: Cursor) -> Effects:
    cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    if kind == "session":
        return
    if kind not in _IN_A_SCHEMA | {"index", "schema"}:
        yield _other("alters", kind, cursor)
        return
    cursor.take("only")
    target = cursor.name()
    if kind == "schema":
        yield write("alters the schema", target, Touch.SCHEMA)
        if cursor.take("rename", "to") or cursor.take("swap", "with"):
            yield write("renames a schema to", cursor.name(), Touch.SCHEMA)
    else:
        yield write("alters", target)
    if target:
        yield from _moves(target, cursor.at(cursor.position))
        yield from _clauses(cursor)


def comment(cursor: Cursor) -> Effects:
    cursor.seek("on")
    if cursor.take("constraint"):
        cursor.seek("on")
        yield write("comments on", cursor.name())
        return
    cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    target = cursor.name()
    if kind == "column" and target and len(target.parts) > 1:
        yield write("comments on", Name(target.parts[:-1], target.quoted))
    elif kind in _IN_A_SCHEMA | {"index"}:
        yield write("comments on", target)
    elif kind == "schema":
        yield write("comments on the schema", target, Touch.SCHEMA)
    else:
        yield _other("comments on", kind, cursor)


def _kind(cursor: Cursor) -> str:
    """Read the kind of object, and move on to its name."""
    kind = cursor.next()
    if kind == "table" and cursor.peek(1) != ".":
        cursor.take("function")
    cursor.take("concurrently")
    if not cursor.take("if", "exists"):
        cursor.take("if", "not", "exists")
    return "schema" if kind == "database" and cursor.dialect in _TWO_LEVELS else kind


def _other(verb: str, kind: str, cursor: Cursor) -> Refusal:
    if kind in _SHARED:
        return Refusal(f"{verb} what the whole warehouse shares ({kind} {cursor.peek()})")
    if kind in ("trigger", "rule") and cursor.seek("on"):
        return Refusal(f"{verb} a {kind}, which can write anywhere")
    return not_understood(cursor)


def _moves(target: Name, cursor: Cursor) -> Effects:
    while cursor.seek("rename", "set", "owner"):
        word = cursor.peek(-1)
        if word == "set" and cursor.take("schema"):
            yield write(f"moves {target} to the schema", cursor.name(), Touch.SCHEMA)
        elif word == "owner" and cursor.peek(-2) not in ("rename", "column") and cursor.take("to"):
            yield Refusal(f"gives {target} to another owner")
        elif word == "rename" and cursor.skip(("to", "as")) and (new := cursor.name()):
            # Snowflake alone resolves a bare name in the session's schema, and moves the table.
            if len(new.parts) == 1 and cursor.dialect != "snowflake":
                new = Name(target.parts[:-1] + new.parts, new.quoted)
            yield Rename(target, new)


def _clauses(cursor: Cursor, until: str = "") -> Effects:
    """What a definition does to other tables and to files. A query after `until` is not read."""
    end = cursor.at(cursor.position)
    end.seek(until)
    for position in range(cursor.position, end.position):
        here = cursor.at(position)
        # After these words comes a column's name, whatever it is.
        is_column = here.peek(-1) in ("(", ",", "column", "add", "drop", "alter", "rename", "to")
        if here.peek() in _SECOND_TABLE_STARTS and not is_column:
            yield from _second_table(here)
        elif _is_location(here):
            yield Refusal(f"keeps a table's files in {here.tokens[position + 1]}")


def _second_table(cursor: Cursor) -> Effects:
    for clause, verb in _SECOND_TABLES.items():
        if cursor.take(*clause):
            yield from write_each(verb, cursor) if "(" in clause else [write(verb, cursor.name())]
            return


def _is_location(cursor: Cursor) -> bool:
    """Spark writes a table's files where it is told to, whichever schema the table is in."""
    return (
        cursor.dialect in ("spark", "databricks", "hive")
        and cursor.peek() in ("location", "path")
        and cursor.peek(1).startswith(("'", '"'))
    )
