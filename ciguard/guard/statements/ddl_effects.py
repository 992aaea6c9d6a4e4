"""The effects of `create`, `alter`, `drop` and `comment`, for the judge.

Each reader gets a cursor that is just after that first word. Which objects such a statement names,
for the overlay, is read in `mentions`.
"""

import re
from itertools import pairwise

from ciguard.guard.statements.effects import (
    Effects,
    Objection,
    Rename,
    Storage,
    Touch,
    Write,
    not_understood,
    write,
    write_each,
)
from ciguard.guard.statements.mentions import TEMPORARY_MODIFIERS
from ciguard.model.dialects import CLICKHOUSE_NEVER, TRINO_SCHEDULES
from ciguard.sql.lexer import SPARK_SQL, TRANSACT_SQL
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

SCHEDULED = Objection("sets a schedule, which would outlast the run")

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
    ("to", "table"): "moves a partition to",
}
_SECOND_TABLE_STARTS = {clause[0] for clause in _SECOND_TABLES}
# After these words comes a column's name, whatever it is.
_BEFORE_A_COLUMN = words("( , column add drop alter rename to")
_BEFORE_A_KEY = words(", by key")
_LOCATIONS = words("location path external_location data_location")
# Spark's and ClickHouse's tables can be a door to another system.
_REMOTE_FORMATS = words("jdbc postgresql mysql sqlserver snowflake redshift bigquery")
_LOCAL_ENGINE = re.compile(
    r"\w*mergetree|\w*log|memory|null|set|join|merge|dictionary|generaterandom|embeddedrocksdb"
    r"|atomic|ordinary|lazy|replicated|shared"
)
_ELSEWHERE = Objection("keeps a table's rows outside the temporary schemas")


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
        if kind == "view" and "materialized" in modifiers and _refreshes_by_default(cursor):
            yield SCHEDULED
        yield from _clauses(cursor, kind)
    elif kind == "schema":
        yield write("creates the schema", cursor.name(), Touch.SCHEMA)
        yield from _clauses(cursor, kind)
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
            table = parent_of(effect.target) if isinstance(effect, Write) else None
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
        yield from _clauses(cursor, kind, altering=True)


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
        if target := cursor.qualified_name():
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


def _clauses(cursor: Cursor, kind: str, altering: bool = False) -> Effects:
    """Yield what a definition's clauses do beyond its target: to other tables, to files, or later.

    The cursor is after the target's name. The query that fills the target is not read.
    """
    # The word before each open parenthesis.
    enclosing: list[str] = []
    for position in range(cursor.position, _end_of_clauses(cursor, altering)):
        here = cursor.at(position)
        if here.peek() == "(":
            enclosing.append(here.peek(-1))
        elif here.peek() == ")":
            del enclosing[-1:]
        elif cursor.dialect == "clickhouse":
            may_name_engine = not (altering or enclosing or here.peek(-1) in _BEFORE_A_KEY)
            if may_name_engine and here.take("engine"):
                yield from _engine(here)
        elif enclosing in ([], ["options"], ["with"], ["serdeproperties"]):
            yield from _storage(here)
        yield from _second_table(cursor.at(position), kind)
        if _sets_a_schedule(cursor.at(position)):
            yield SCHEDULED


def _refreshes_by_default(view: Cursor) -> bool:
    """Whether a materialized view refreshes itself without a clause that says so."""
    clauses = view.part(view.position, _end_of_clauses(view, altering=False))
    return view.dialect == "bigquery" and "enable_refresh" not in clauses.remaining()


def _end_of_clauses(cursor: Cursor, altering: bool) -> int:
    """Return the position at which the definition's query starts, or else its end."""
    end = cursor.at(cursor.position)
    while word := end.seek("as", "select"):
        # On ClickHouse, clauses can follow `as another_table`.
        copies_a_table = cursor.dialect == "clickhouse" and end.peek() not in ("(", "with")
        if word == "select" or not (altering or copies_a_table):
            break
    return end.position


def _second_table(cursor: Cursor, kind: str) -> Effects:
    """Yield the write of a clause at the cursor that changes another table too."""
    if cursor.peek(-1) in _BEFORE_A_COLUMN and cursor.peek() != "history_table":
        return
    if cursor.dialect == "clickhouse" and cursor.peek() == "attach":
        return  # ClickHouse's `attach` names a partition, and only reads the table that has it.
    if cursor.dialect == "clickhouse" and kind == "view" and cursor.take("to"):
        if cursor.peek() not in ("disk", "volume"):
            yield write("sends a view's rows to", cursor.name(), Touch.ROWS)
    elif kind == "stream" and cursor.take("on"):
        cursor.skip(words("dynamic external iceberg event table view stage"))
        yield write("turns on change tracking for", cursor.name())
    elif cursor.take("history_table", "="):
        yield write("keeps a table's history in", cursor.name())
    elif cursor.peek() == "switch" and cursor.peek(1) in ("to", "partition"):
        cursor.seek("to")
        yield write("moves a partition to", cursor.name())
    elif cursor.peek() in _SECOND_TABLE_STARTS:
        for clause, verb in _SECOND_TABLES.items():
            if cursor.take(*clause):
                if "(" in clause:
                    yield from write_each(verb, cursor)
                else:
                    yield write(verb, cursor.name())
                return


def _storage(cursor: Cursor) -> Effects:
    """Yield the effect of a clause at the cursor that says where a table keeps its rows."""
    if cursor.dialect in (*SPARK_SQL, "trino", "athena"):
        if cursor.take("using") and cursor.peek() in _REMOTE_FORMATS:
            yield _ELSEWHERE
        elif cursor.next().strip("'\"`") in _LOCATIONS:
            cursor.take("=")
            if cursor.peek().startswith(("'", '"')):
                yield Storage(cursor.string() or "")


def _engine(cursor: Cursor) -> Effects:
    """Yield the effects of a ClickHouse engine. The cursor is after the word `engine`."""
    cursor.take("=")
    engine = cursor.next()
    arguments = cursor.arguments()
    if engine == "distributed" and len(arguments) > 2:
        schema = arguments[1].name_in_string() or arguments[1].name()
        table = arguments[2].name_in_string() or arguments[2].name()
        target = Name(schema.parts + table.parts) if schema and table else None
        yield write("sends a table's rows to", target)
    elif not _LOCAL_ENGINE.fullmatch(engine):
        yield _ELSEWHERE
    elif engine.startswith("replicated") and arguments:
        # Tables with the same path in Keeper are replicas of each other.
        path = arguments[0].only_string()
        if path and "{uuid}" not in path and "{database}" not in path:
            yield Storage(path)


def _sets_a_schedule(cursor: Cursor) -> bool:
    """Whether the clause at the cursor has the warehouse refresh an object by itself."""
    dialect, word = cursor.dialect, cursor.next()
    if dialect == "databricks":
        on_a_clock = word == "schedule" and cursor.peek() in ("refresh", "cron", "every")
        return on_a_clock or (word == "trigger" and cursor.take("on", "update"))
    if dialect == "redshift":
        return word == "auto" and cursor.take("refresh", "yes")
    if dialect == "clickhouse":
        if word == "refresh" and cursor.peek() in ("every", "after"):
            return not cursor.take(*CLICKHOUSE_NEVER.split())
        return word == "lifetime" and cursor.peek() == "(" and not cursor.take("(", "0", ")")
    if not cursor.take("="):
        return False
    value = cursor.peek().strip("'\"")
    if dialect == "snowflake":
        has_lag = word == "target_lag" and value != "downstream"
        refreshes = (word, value) == ("auto_refresh", "true")
        return has_lag or refreshes or word == "data_metric_schedule"
    if dialect == "bigquery":
        caches = (word, value) == ("metadata_cache_mode", "automatic")
        return caches or (word == "enable_refresh" and value != "false")
    return dialect == "trino" and word in TRINO_SCHEDULES
