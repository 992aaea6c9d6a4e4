"""What the clauses of a definition do beyond its target: to other tables, to files, or later."""

import re

from ciguard.guard.statements.effects import (
    Effects,
    Objection,
    Storage,
    Touch,
    only_string,
    write,
    write_each,
)
from ciguard.model.dialects import CLICKHOUSE_NEVER, TRINO_SCHEDULES
from ciguard.sql.lexer import SPARK_SQL
from ciguard.sql.tokens import Cursor, Name, words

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


def clause_effects(cursor: Cursor, kind: str, altering: bool = False) -> Effects:
    """Yield the effects of the clauses from the cursor, which is after the target's name.

    The query that fills the target is not read.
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


def refreshes_by_default(view: Cursor) -> bool:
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
        target = None
        if schema and table:
            target = Name(schema.parts + table.parts)
        yield write("sends a table's rows to", target)
    elif not _LOCAL_ENGINE.fullmatch(engine):
        yield _ELSEWHERE
    elif engine.startswith("replicated") and arguments:
        # Tables with the same path in Keeper are replicas of each other.
        path = only_string(arguments[0])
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
