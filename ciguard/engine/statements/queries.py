"""Writes that can stand anywhere in a statement: in a CTE, after one, or as a function call."""

from ciguard.engine.statements.effects import Effects, Refusal, Touch, write
from ciguard.engine.statements.tokens import Cursor, words

_SEQUENCE_FUNCTIONS = words("setval nextval")
_WRITING_FUNCTIONS = words(
    "dblink_exec lo_create lo_export lo_from_bytea lo_import lo_put lo_unlink pg_file_write "
    "pg_cancel_backend pg_terminate_backend pg_reload_conf pg_stat_reset pg_notify "
    "pg_create_logical_replication_slot pg_create_physical_replication_slot "
    "pg_drop_replication_slot postgres_execute mysql_execute system$send_email"
)
_SIGNS = words("into insert update delete") | _SEQUENCE_FUNCTIONS | _WRITING_FUNCTIONS
_VERBS = {"merge": "merges into", "copy": "copies into", "data": "loads data into"}


def inner_writes(statement: Cursor) -> Effects:
    for position, token in enumerate(statement.tokens):
        if token.lower() in _SIGNS:
            yield from _write_at(statement.at(position))


def _write_at(cursor: Cursor) -> Effects:
    before, word = cursor.peek(-1), cursor.next()
    if cursor.peek() == "(":
        yield from _function(word, cursor)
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
        if target and "set" in (cursor.peek(ahead) for ahead in range(4)):
            yield write("updates", target, Touch.ROWS)


def _into(before: str, cursor: Cursor) -> Effects:
    if cursor.peek() == "name" and cursor.peek(2) in ("value", "values"):
        return  # DuckDB's `unpivot ... into name month value sales`.
    temporary = cursor.peek(1) != "." and cursor.skip(("local", "temp", "temporary"))
    cursor.skip(("unlogged", "table", "only"))
    # Without a name it is no table: `into 8 buckets`, `into :variable`.
    if target := cursor.name():
        touch = Touch.CREATE_TEMPORARY if temporary else Touch.ROWS
        yield write(_VERBS.get(before, "inserts into"), target, touch)


def _overwrite(cursor: Cursor) -> Effects:
    if cursor.take("directory") or cursor.take("local", "directory"):
        yield Refusal("writes files")
    else:
        cursor.take("table")
        yield write("overwrites", cursor.name(), Touch.ROWS)


def _function(name: str, cursor: Cursor) -> Effects:
    if name in _WRITING_FUNCTIONS:
        yield Refusal(f"calls {name}(), which acts outside the sandbox")
    elif name in _SEQUENCE_FUNCTIONS:
        cursor.take("(")
        yield write("moves the sequence", cursor.name_in_string())
