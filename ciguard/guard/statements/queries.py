"""Writes that can stand anywhere in a statement: in a CTE, after one, or as a function call."""

import re

from ciguard.guard.statements.effects import Dynamic, Effects, Objection, Touch, write
from ciguard.sql.tokens import Cursor, Name, parent_of, words

_SEQUENCE_FUNCTIONS = words("setval nextval")
_WRITING_FUNCTIONS = words(
    "dblink_exec lo_create lo_export lo_from_bytea lo_import lo_put lo_unlink pg_file_write "
    "pg_cancel_backend pg_terminate_backend pg_reload_conf pg_stat_reset pg_notify "
    "pg_create_logical_replication_slot pg_create_physical_replication_slot "
    "pg_drop_replication_slot postgres_execute mysql_execute lo_creat lo_truncate lowrite "
    "pg_file_rename pg_file_unlink pg_switch_wal pg_create_restore_point pg_stat_statements_reset "
    "pg_logical_slot_get_changes pg_logical_emit_message pg_background_launch dbgen dsdgen "
    "ducklake_expire_snapshots ducklake_cleanup_old_files ducklake_merge_adjacent_files "
    "ducklake_delete_orphaned_files ducklake_rewrite_data_files ducklake_add_data_files "
    "system$send_email system$send_snowflake_notification"
)
# These functions send their last argument to another server.
_REMOTE_QUERIES = words(
    "dblink dblink_open dblink_send_query postgres_query mysql_query sqlite_query openquery "
    "openrowset"
)
# DuckDB's functions that write a file if they are given one of these parameters.
_LOGGING = words("enable_logging enable_profiling")
_LOG_FILES = words("storage_path storage_config save_location")
_TRINO_QUERY = ("system", "query")
_FUNCTIONS = _SEQUENCE_FUNCTIONS | _WRITING_FUNCTIONS | _REMOTE_QUERIES
_FUNCTIONS |= words("getnextval query schedule schedule_in_database")
# Only at one of these words can an inner write start.
_SIGNS = _FUNCTIONS | _LOGGING | words("into insert update delete next")
# Snowflake's other system functions control the account.
_READING_SYSTEM_FUNCTION = re.compile(
    r"system\$(get_|show_|list_|current_|last_|explain_|estimate_|clustering_|stream_(has|get)_"
    r"|typeof|wait|log|cancel_all_queries|(query_)?reference|\w+_status$)"
)
# In these dialects `into` names a script's variable, unless the statement has one of _INTO_TABLES.
_INTO_VARIABLES = words("snowflake bigquery spark databricks")
_INTO_TABLES = words("insert merge copy load replace")
_VERBS = {"merge": "merges into", "copy": "copies into", "data": "loads data into"}


def inner_writes(statement: Cursor) -> Effects:
    """Yield the effects that a statement has apart from those of its first word."""
    for position, token in enumerate(statement.tokens):
        # Most of a seed's tokens are too short to be a sign.
        if len(token) > 3:
            word = token.lower().strip('"')
            if word in _SIGNS or word.startswith("system$"):
                yield from _write_at(statement.at(position))


def _write_at(cursor: Cursor) -> Effects:
    before, word = cursor.peek(-1), cursor.next()
    if word == "insert":
        cursor.take("with", "schema", "evolution")
    if cursor.peek() == "(":
        yield from _function(word.strip('"'), before, cursor)
    elif word == "nextval" and before == "." and cursor.dialect in ("snowflake", "oracle"):
        yield write("moves the sequence", parent_of(_name_before(cursor)))
    elif word == "next" and cursor.take("value", "for"):
        yield write("moves the sequence", cursor.name())
    elif before in (".", ":") or (before == "as" and word == "into"):
        return  # A column's name.
    elif word == "into":
        yield from _into(before, cursor)
    elif word == "insert" and cursor.take("overwrite") and cursor.peek() != "into":
        yield from _overwrite(cursor)
    elif word == "delete" and before in ("(", ")") and cursor.take("from"):
        cursor.take("only")
        yield write("deletes from", cursor.name(), Touch.ROWS)
    elif word == "update" and before in ("(", ")"):
        cursor.take("only")
        target = cursor.name()
        next_words = [cursor.peek(ahead) for ahead in range(4)]
        if target and "set" in next_words:
            yield write("updates", target, Touch.ROWS)


def _into(before: str, cursor: Cursor) -> Effects:
    """Yield the write of an `into` that follows the word `before`, if it names a table."""
    if cursor.peek() == "name" and cursor.peek(2) in ("value", "values"):
        return  # DuckDB's `unpivot ... into name month value sales`.
    if cursor.peek() in ("outfile", "dumpfile") and cursor.at(cursor.position + 1).string():
        yield Objection("writes a file")
        return
    if before == "insert" and cursor.peek() == "function" and cursor.word(1):
        yield Objection("inserts into a table function")
        return
    may_be_variable = cursor.dialect in _INTO_VARIABLES and cursor.peek(1) != "."
    if may_be_variable and not cursor.at(0).remaining() & _INTO_TABLES:
        return
    touch = Touch.ROWS
    if cursor.peek(1) != "." and cursor.skip(("local", "temp", "temporary")):
        touch = Touch.CREATE_TEMPORARY
    cursor.skip(("unlogged", "table", "only"))
    # Without a name it is no table: `into 8 buckets`, `into :variable`.
    is_computed = cursor.peek() == "identifier"
    target = cursor.name()
    if target or is_computed:
        yield write(_VERBS.get(before, "inserts into"), target, touch)


def _overwrite(cursor: Cursor) -> Effects:
    if cursor.take("directory") or cursor.take("local", "directory"):
        yield Objection("writes files")
    else:
        cursor.take("table")
        yield write("overwrites", cursor.name(), Touch.ROWS)


def _function(name: str, before: str, cursor: Cursor) -> Effects:
    """Yield the effects of calling a function. The cursor is at its opening parenthesis."""
    owner = cursor.peek(-3) if before == "." else ""
    if name in _WRITING_FUNCTIONS:
        yield Objection(f"calls {name}(), which acts outside the temporary schemas")
    elif name in _SEQUENCE_FUNCTIONS:
        cursor.take("(")
        yield write("moves the sequence", cursor.name_in_string())
    elif name == "getnextval":
        cursor.take("(")
        yield write("moves the sequence", cursor.name())
    elif (name in _REMOTE_QUERIES and cursor.peek(1) != "bulk") or (owner, name) == _TRINO_QUERY:
        yield from _remote_query(name, cursor)
    elif name.startswith("schedule") and owner == "cron":
        yield Objection("schedules a job, which would outlast the run")
    elif name in _LOGGING and cursor.remaining() & _LOG_FILES:
        yield Objection("has the database write a file")
    elif name.startswith("system$") and not _READING_SYSTEM_FUNCTION.match(name):
        yield Objection(f"calls {name}(), whose effect cannot be seen", certain=False)


def _remote_query(function: str, cursor: Cursor) -> Effects:
    # Options may follow the query: `true`, or `use_transaction = false`.
    arguments = []
    for argument in cursor.arguments():
        if argument.remaining().isdisjoint(("true", "false")):
            arguments.append(argument)
    if arguments:
        arguments[-1].take("query", "=", ">")
        yield Dynamic(arguments[-1].only_string(), sent_by=function)


def _name_before(cursor: Cursor) -> Name | None:
    """Return the dotted name that ends just before the cursor."""
    start = cursor.at(cursor.position - 1)
    while start.peek(-1) == "." and start.position > 1:
        start.position -= 2
    return start.name()
