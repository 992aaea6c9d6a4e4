"""The effects of `create`, `alter`, `drop` and `comment`, for the judge.

Each reader gets a cursor that is just after that first word. Which objects such a statement names,
for the overlay, is read in `defined_objects`.
"""

from itertools import pairwise

from ciguard.guard.statements.clauses import SCHEDULED, clause_effects, refreshes_by_default
from ciguard.guard.statements.defined_objects import TEMPORARY_MODIFIERS
from ciguard.guard.statements.effects import (
    Effects,
    Objection,
    Rename,
    Touch,
    Write,
    first_qualified_name,
    not_understood,
    write,
    write_each,
)
from ciguard.sql.lexer import TRANSACT_SQL
from ciguard.sql.tokens import Cursor, Name, parent_of, words

_MODIFIERS = TEMPORARY_MODIFIERS | words(
    "or replace alter refresh global local unlogged transient secure recursive materialized unique "
    "dynamic iceberg interactive hybrid external foreign snapshot streaming virtual aggregate "
    "search vector clustered nonclustered columnstore constraint row access multiset file "
    "masking aggregation projection semantic metric event data live bloomfilter spatial xml "
    "primary fulltext"
)
# An object of these kinds runs by itself once it is made.
_SCHEDULERS = words("task alert pipe")
_IN_A_SCHEMA = _SCHEDULERS | words(
    "table view function macro procedure sequence type domain model statistics stage stream "
    "format dictionary tag volume synonym"
)
_ON_A_TABLE = words("index policy policies")
_SHARED = words(
    "database catalog role user group extension system default warehouse account share datashare "
    "publication subscription server tablespace language cast owned secret persistent integration "
    "reservation capacity assignment project organization login authorization network resource "
    "storage api notification security connection location credential recipient provider quota "
    "settings named"
)
# In these dialects `database` is another word for `schema`.
_TWO_LEVELS = words("spark databricks hive athena mysql clickhouse doris starrocks singlestore")
_NEW_OWNER = (("owner", "to"), ("set", "authorization"))
_SYNONYMS = {"proc": "procedure", "macro": "function"}


def create(cursor: Cursor) -> Effects:
    modifiers = cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    if _is_for_the_session(kind, cursor):
        return
    if _is_on_a_table(kind, cursor):
        yield write(f"creates the {kind} on", _table_after_on(cursor))
    elif kind in _IN_A_SCHEMA | {"policy"}:
        yield _creation(kind, modifiers, cursor)
        if kind in _SCHEDULERS:
            yield Objection(f"creates a self-running {kind}, which would outlast the run")
        if kind == "view" and "materialized" in modifiers and refreshes_by_default(cursor):
            yield SCHEDULED
        yield from clause_effects(cursor, kind)
    elif kind == "schema":
        yield write("creates the schema", cursor.name(), Touch.SCHEMA)
        yield from clause_effects(cursor, kind)
    else:
        yield from _other("creates", kind, cursor)


def drop(cursor: Cursor) -> Effects:
    cursor.skip(_MODIFIERS | {"all"})
    kind = _kind(cursor)
    if _is_for_the_session(kind, cursor):
        return
    if kind in _ON_A_TABLE | {"trigger", "rule"} and "on" in cursor.remaining():
        while cursor.seek("on"):
            cursor.take("table")
            yield write(f"drops the {kind} on", cursor.name())
            cursor.skip_parentheses()
            if not cursor.take(","):
                break
    elif kind in ("index", "statistics") and cursor.dialect in TRANSACT_SQL:
        for effect in write_each("drops", cursor):
            table = None
            if isinstance(effect, Write):
                table = parent_of(effect.target)
            yield write(f"drops the {kind} on", table)
    elif kind in _IN_A_SCHEMA | {"index", "policy"}:
        yield from write_each("drops", cursor, Touch.DROP, kind)
    elif kind == "schema":
        yield from write_each("drops the schema", cursor, Touch.SCHEMA)
    else:
        yield from _other("drops", kind, cursor)


def alter(cursor: Cursor) -> Effects:
    cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    if kind == "session":
        return
    if _is_on_a_table(kind, cursor) and cursor.at(cursor.position).seek("on"):
        yield write(f"alters the {kind} on", _table_after_on(cursor))
        return
    if kind not in _IN_A_SCHEMA | {"index", "policy", "schema"}:
        yield from _other("alters", kind, cursor)
        return
    cursor.take("only")
    target = cursor.name()
    if kind == "schema":
        yield from _schema_alteration(target, cursor)
    else:
        yield write("alters", target, kind=kind)
    if kind in _SCHEDULERS and cursor.peek() != "suspend":
        yield Objection(f"alters a self-running {kind}, which would outlast the run")
    if target:
        yield from _moves(target, cursor.at(cursor.position))
        yield from clause_effects(cursor, kind, altering=True)


def comment(cursor: Cursor) -> Effects:
    cursor.seek("on")
    if cursor.take("constraint"):
        yield write("comments on", _table_after_on(cursor))
    else:
        yield from annotation("comments on", cursor)


def annotation(verb: str, cursor: Cursor) -> Effects:
    """Yield the effects of setting a comment or a tag. The cursor is at the object's kind."""
    cursor.skip(_MODIFIERS)
    kind = _kind(cursor)
    if kind == "column":
        yield write(verb, parent_of(cursor.name()))
    elif kind in _IN_A_SCHEMA | {"index"}:
        yield write(verb, cursor.name(), kind=kind)
    elif kind == "schema":
        yield write(f"{verb} the schema", cursor.name(), Touch.SCHEMA)
    else:
        yield from _other(verb, kind, cursor)


def _kind(cursor: Cursor) -> str:
    """Read the kind of object, and move on to its name."""
    # Elsewhere `aggregate` comes before the kind, as in `create aggregate function`.
    if cursor.dialect == "postgres" and cursor.peek(-1) == "aggregate":
        kind = "function"
    else:
        kind = cursor.word()
        cursor.next()
    if kind == "table" and cursor.peek(1) != "." and cursor.take("function"):
        kind = "function"
    cursor.take("concurrently")
    if not cursor.take("if", "exists"):
        cursor.take("if", "not", "exists")
    if kind == "database" and cursor.dialect in _TWO_LEVELS:
        return "schema"
    return _SYNONYMS.get(kind, kind)


def _is_for_the_session(kind: str, cursor: Cursor) -> bool:
    """Whether an object of this kind lasts no longer than the session."""
    if kind == "secret":
        # Only `create` is harmless, since a dropped secret may be one that is kept on disk.
        return cursor.dialect == "duckdb" and cursor.at(0).seek("create") == "create"
    return kind == "variable" and cursor.dialect in ("spark", "databricks")


def _is_on_a_table(kind: str, cursor: Cursor) -> bool:
    if kind == "statistics":
        return cursor.dialect in TRANSACT_SQL
    return kind in _ON_A_TABLE and (kind, cursor.dialect) != ("policy", "snowflake")


def _table_after_on(cursor: Cursor) -> Name | None:
    cursor.seek("on")
    cursor.skip(("only", "table"))
    return cursor.name()


def _creation(kind: str, modifiers: set[str], cursor: Cursor) -> Write | Objection:
    target = cursor.name()
    # Like a view, a synonym or a foreign table passes a write on to a table that is elsewhere.
    if kind == "synonym" or "foreign" in modifiers:
        kind = "view"
    if target is None or not modifiers & TEMPORARY_MODIFIERS:
        touch = Touch.CREATE_VIEW if kind == "view" else Touch.DEFINITION
        return write("creates", target, touch, kind)
    until_commit = ("commit", "drop") in pairwise(map(str.lower, cursor.tokens))
    return Write("creates", target, Touch.CREATE_TEMPORARY, kind, until_commit)


def _schema_alteration(schema: Name | None, cursor: Cursor) -> Effects:
    """Yield the effects of `alter schema`. The cursor is after the schema's name."""
    yield write("alters the schema", schema, Touch.SCHEMA)
    if cursor.take("rename", "to") or cursor.take("swap", "with"):
        yield write("renames a schema to", cursor.name(), Touch.SCHEMA)
    elif cursor.take("transfer"):
        cursor.take("object", ":", ":")
        moved = cursor.name()
        yield write("moves", moved)
        if moved and schema:
            yield Rename(moved, Name((*schema.parts, moved.parts[-1]), moved.quoted))


def _other(verb: str, kind: str, cursor: Cursor) -> Effects:
    """Yield the effects on an object that is in no schema, or whose kind is unknown."""
    if kind in _SHARED:
        shared = f"{kind} {cursor.word()}".strip()
        yield Objection(f"{verb} what the whole warehouse shares ({shared})")
    elif kind in ("trigger", "rule") and "on" in cursor.remaining():
        yield Objection(f"{verb} a {kind}, which can write anywhere")
    else:
        # What an unknown kind of object does is in doubt, but where it is can still be seen.
        if target := first_qualified_name(cursor):
            yield write(verb, target)
        yield not_understood(cursor)


def _moves(target: Name, cursor: Cursor) -> Effects:
    """Yield the effects of the clauses of `alter` that change a name, a schema or an owner."""
    while word := cursor.seek("rename", "set", "owner"):
        is_column = cursor.peek(-2) in ("rename", "column")
        if word == "set" and cursor.take("schema"):
            schema = cursor.name()
            yield write(f"moves {target} to the schema", schema, Touch.SCHEMA)
            if schema:
                yield Rename(target, Name((*schema.parts, target.parts[-1]), target.quoted))
        elif (word, cursor.peek()) in _NEW_OWNER and not is_column:
            yield Objection(f"gives {target} to another owner")
        elif word == "rename" and cursor.skip(("to", "as")):
            new = cursor.name()
            if new is None:
                yield write(f"renames {target} to", None)
            elif cursor.dialect == "snowflake":
                # Snowflake alone resolves a bare name in the session's schema, and moves the table.
                yield Rename(target, new)
            else:
                yield Rename(target, target.sibling(new))
