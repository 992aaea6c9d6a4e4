"""Finds the settings, pragmas and transaction commands that reach beyond their session."""

import re

from ciguard.guard.statements import ddl_effects
from ciguard.guard.statements.effects import Effects, Ending, Objection, not_understood
from ciguard.sql.tokens import Cursor, words

# DuckDB writes to the file that these name.
_FILE_SETTINGS = words(
    "profile_output profiling_output log_query_path http_logging_output logging_storage"
)
# DuckDB's table functions and pragmas that only read, or that set up the session.
_READING = re.compile(
    r"(pragma|duckdb|read|parquet|show|enable|disable)_\w+|\w+_(info|scan|size|metadata)"
    r"|show|range|generate_series|glob|sniff_csv|summary|which_secret|load_aws_credentials"
    r"|(force_)?checkpoint|truncate_duckdb_logs|(\w+_)?clear_cache|(database|table|index)_list"
    r"|version|platform|user_agent|functions|collations|(iceberg|ducklake)_snapshots"
)
_WRITES_A_FILE = Objection("has the database write a file")


def setting(cursor: Cursor) -> Effects:
    """Yield the effects of `set` or `unset`. The cursor is after that word."""
    if cursor.take("tag", "on"):
        yield from ddl_effects.annotation("changes a tag of", cursor)
    elif cursor.dialect == "duckdb":
        # On DuckDB `global` reaches no further than this process.
        cursor.skip(("global", "session", "local"))
        if _setting_name(cursor) in _FILE_SETTINGS:
            yield _WRITES_A_FILE
    elif cursor.peek() in ("global", "persist") or cursor.take("default", "role"):
        yield Objection("changes a setting of the whole warehouse")


def pragma(cursor: Cursor) -> Effects:
    name = _setting_name(cursor)
    if name in _FILE_SETTINGS:
        yield _WRITES_A_FILE
    elif not name or (cursor.peek() == "(" and not _READING.fullmatch(name)):
        yield not_understood(cursor)


def is_reading_call(cursor: Cursor) -> bool:
    """Whether a `call` only reads. The cursor is after that word.

    On DuckDB, `call` is another way to select from a table function.
    """
    if cursor.dialect == "snowflake":
        return cursor.peek() == "system$wait"
    is_bare = cursor.peek(1) == "("
    return cursor.dialect == "duckdb" and is_bare and bool(_READING.fullmatch(cursor.peek()))


def commit(cursor: Cursor) -> Effects:
    if cursor.peek() == "prepared":
        yield not_understood(cursor)
    else:
        yield Ending.COMMIT


def rollback(cursor: Cursor) -> Effects:
    if cursor.peek() == "prepared":
        yield not_understood(cursor)
    else:
        yield Ending.ROLLBACK


def discard(cursor: Cursor) -> Effects:
    if cursor.peek() in ("all", "temp", "temporary"):
        yield Ending.DISCARD


def _setting_name(cursor: Cursor) -> str:
    name = cursor.name()
    if name is None:
        return ""
    return name.parts[-1].lower()
