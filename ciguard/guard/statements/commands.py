"""The effects of a statement, found from its first word."""

import re
from collections.abc import Callable, Iterator

from ciguard.guard.statements import ddl_effects, transact
from ciguard.guard.statements.effects import (
    Dynamic,
    Effects,
    Ending,
    Objection,
    Rename,
    Touch,
    not_understood,
    write,
    write_each,
)
from ciguard.guard.statements.pieces import TRANSACTION_MODES
from ciguard.guard.statements.queries import inner_writes
from ciguard.sql.lexer import TRANSACT_SQL
from ciguard.sql.tokens import Cursor, split, words

# Statements that start with these words only read, set up the session or steer a script.
_HARMLESS = words(
    "( ) select values table from show describe desc summarize pivot unpivot list ls exists check "
    "start savepoint release reset use deallocate install checkpoint force cache uncache clear "
    "open fetch close assert raise signal resignal return break leave continue iterate until null"
)
_ALWAYS_REFUSED = {
    "grant": "grants privileges",
    "revoke": "revokes privileges",
    "deny": "revokes privileges",
    "reassign": "gives objects to another owner",
    "export": "exports data to files",
    "unload": "exports data to files",
    "import": "imports objects",
    "put": "uploads files",
    "remove": "removes files",
    "rm": "removes files",
    "undrop": "restores a dropped object",
    "notify": "notifies other sessions",
    "backup": "writes a backup",
    "kill": "stops another session's work",
    "cancel": "stops another session's work",
    "shutdown": "stops the server",
    "reconfigure": "changes a setting of the whole warehouse",
}
# By its first word: what a statement does to whole tables, and the words that may precede them.
_ON_TABLES = {
    "truncate": ("truncates", "temporary table materialized view if exists"),
    "analyze": ("analyzes", "verbose table compression"),
    "analyse": ("analyzes", "verbose"),
    "vacuum": ("vacuums", "full freeze verbose analyze sort delete only reindex recluster"),
    "refresh": ("refreshes", "materialized view concurrently streaming table"),
    "reindex": ("reindexes", "table index concurrently"),
    "cluster": ("clusters", "verbose"),
    "optimize": ("optimizes", "table"),
    "msck": ("repairs", "repair table"),
    "fsck": ("repairs", "repair table"),
    "repair": ("repairs", "table"),
    "reorg": ("rewrites", "table"),
    "convert": ("converts", "to delta"),
    "generate": ("writes a manifest of", "symlink_format_manifest for table"),
    "restore": ("restores", "table"),
    "lock": ("locks", "table tables"),
}
# By its first word: what a statement does to a table's rows, and the words that may precede it.
_ON_ROWS = {
    "insert": ("inserts into", "or replace ignore overwrite into table"),
    "replace": ("replaces rows of", "into table"),
    "merge": ("merges into", "into only"),
    "update": ("updates", "only"),
    "delete": ("deletes from", "from only"),
}
# These are read as inner writes: `insert all`, `insert overwrite directory` and the like.
_NO_TABLES = words("all first when directory local")
_ENDINGS = {
    "commit": Ending.COMMIT,
    "end": Ending.COMMIT,
    "rollback": Ending.ROLLBACK,
    "abort": Ending.ROLLBACK,
}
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
_COMPUTED = Objection("runs SQL from a string, whose effect cannot be seen", certain=False)


def effects_of_text(sql: str, dialect: str | None) -> Effects:
    """Yield the effects of all statements of a text, with the ends of its transactions."""
    statements: Iterator[Cursor] = split(sql, dialect)
    if dialect in TRANSACT_SQL:
        statements = transact.with_constants(list(statements))
    for statement in statements:
        yield from _effects_and_endings(statement)


def effects_of(cursor: Cursor) -> Effects:
    """Yield the effects of what stands between two semicolons, which may be several statements.

    There are none where it only reads, sets up the session or ends a transaction.
    """
    for effect in _effects_and_endings(cursor):
        if not isinstance(effect, Ending):
            yield effect


def has_effects(statement: Cursor) -> bool:
    """Whether a statement does more than read, set up the session or end a transaction."""
    return any(effects_of(statement.at(0)))


def _effects_and_endings(cursor: Cursor) -> Effects:
    for effect in _effects_as_written(cursor):
        if isinstance(effect, Dynamic):
            yield from _dynamic(effect, cursor.dialect)
        else:
            yield effect


def _dynamic(dynamic: Dynamic, dialect: str | None) -> Effects:
    """Yield the effects of SQL that a statement runs from a string."""
    if dynamic.sql is None:
        yield _COMPUTED
        return
    for effect in effects_of_text(dynamic.sql, dialect):
        if isinstance(effect, Objection) and not effect.certain:
            yield _COMPUTED  # The string may be no SQL at all, so its words are not repeated.
        elif dynamic.sent_by is None:
            yield effect
        elif not isinstance(effect, Ending):
            yield Objection(
                f"writes through {dynamic.sent_by}(), which acts outside the temporary schemas"
            )


def _effects_as_written(cursor: Cursor) -> Effects:
    if cursor.dialect in TRANSACT_SQL:
        for statement in transact.statements(cursor):
            if statement.peek() in transact.READERS:
                yield from transact.READERS[statement.next()](statement)
            elif statement.peek() not in transact.HARMLESS:
                yield from _command(statement)
            yield from inner_writes(statement)
        return
    _skip_control_flow(cursor)
    if not cursor.take("explain") or _runs_what_it_explains(cursor):
        yield from _command(cursor)
        yield from inner_writes(cursor)


def _command(cursor: Cursor) -> Effects:
    """Yield the effects that follow from the first word of a statement."""
    word = cursor.next()
    if cursor.take(":", "="):
        yield from _assignment(cursor)
    elif word in _READERS:
        yield from _READERS[word](cursor)
    elif word in _ENDINGS:
        yield not_understood(cursor) if cursor.peek() == "prepared" else _ENDINGS[word]
    elif word in _ALWAYS_REFUSED:
        yield Objection(_ALWAYS_REFUSED[word])
    elif word in _ON_ROWS:
        yield from _rows(word, cursor)
    elif word in _ON_TABLES:
        yield from _tables(word, cursor)
    elif word and word not in _HARMLESS:
        yield not_understood(cursor)


def _skip_control_flow(cursor: Cursor) -> None:
    """Move past `begin`, `if ... then` and the like, which precede a statement in a script."""
    while True:
        word = cursor.peek()
        if word == "begin" and cursor.peek(1) in TRANSACTION_MODES and cursor.peek(2) != "atomic":
            cursor.position = len(cursor.tokens)
        elif word in ("begin", "atomic", "else", "loop", "repeat"):
            cursor.next()
        elif cursor.peek(1) == ":" and cursor.word(2):
            cursor.position += 2  # A label.
        elif word in ("if", "elseif", "case", "when", "exception", "while", "for"):
            if not _skip_condition(cursor):
                return
        else:
            return


def _skip_condition(cursor: Cursor) -> bool:
    """Move past the `then`, `do` or `loop` that ends a condition, and say if there was one."""
    ahead = cursor.at(cursor.position + 1)
    open_cases = 0
    while word := ahead.seek("case", "end", "then", "do", "loop"):
        if word == "case":
            open_cases += 1
        elif word == "end":
            open_cases -= 1
        elif not open_cases:
            cursor.position = ahead.position
            return True
    return False


def _runs_what_it_explains(cursor: Cursor) -> bool:
    """Move past the options of `explain`, and say whether `analyze` is among them."""
    start = cursor.position
    cursor.skip_parentheses()
    cursor.skip(("analyze", "analyse", "verbose"))
    return bool(cursor.part(start, cursor.position).remaining() & {"analyze", "analyse"})


def _rows(word: str, cursor: Cursor) -> Effects:
    verb, optional = _ON_ROWS[word]
    cursor.take("with", "schema", "evolution")
    cursor.skip(words(optional))
    if cursor.peek() == "function" and cursor.word(1):
        yield Objection(f"{verb} a table function")
    elif cursor.peek(1) == "." or cursor.peek() not in _NO_TABLES:
        yield write(verb, cursor.name(), Touch.ROWS)


def _tables(word: str, cursor: Cursor) -> Effects:
    verb, optional = _ON_TABLES[word]
    cursor.skip_parentheses()
    cursor.skip(words(optional))
    if cursor.peek():
        yield from write_each(verb, cursor)
    else:
        yield Objection(f"{verb} the whole database")


def _copy(cursor: Cursor) -> Effects:
    if cursor.take("into"):
        if cursor.peek() != "identifier" and cursor.name() is None:
            yield Objection("exports data to files")
        elif "purge" in cursor.remaining():
            yield Objection("removes the files that it loads")
        return
    target = None if cursor.peek() == "from" else cursor.name()
    direction = cursor.seek("from", "to")
    if cursor.peek() == "program":
        yield Objection("runs a program on the server")
    elif direction == "from" and target:
        yield write("copies into", target, Touch.ROWS)
        if cursor.seek("job") and cursor.peek() == "create":
            yield ddl_effects.SCHEDULED
    elif direction == "from":
        yield Objection("copies a database")
    elif cursor.peek() != "stdout":
        yield Objection("writes a file")


def _load(cursor: Cursor) -> Effects:
    """Yield the write of `load data overwrite`.

    `load httpfs` is for the session alone, and `load data into` is read as an inner write.
    """
    if cursor.take("data", "overwrite"):
        yield write("overwrites", cursor.name(), Touch.ROWS)


def _rename(cursor: Cursor) -> Effects:
    """Yield the effects of `rename table a to b, c to d`."""
    cursor.skip(("table", "view", "dictionary"))
    while True:
        old = cursor.name()
        new = cursor.name() if cursor.take("to") else None
        if old is None or new is None:
            yield not_understood(cursor)
            return
        yield write("renames", old)
        yield Rename(old, new)
        if not cursor.take(","):
            return


def _exchange(cursor: Cursor) -> Effects:
    cursor.skip(("tables", "dictionaries"))
    yield write("exchanges", cursor.name())
    while cursor.skip(("and", ",")):
        yield write("exchanges", cursor.name())


def _system(cursor: Cursor) -> Effects:
    """ClickHouse's commands act on the table that they name, or else on the whole server."""
    if cursor.take("flush", "logs"):
        return
    while cursor.peek():
        if target := cursor.qualified_name():
            yield write("runs a system command on", target)
            return
        cursor.next()
    yield Objection("runs a system command on the whole server")


def _attach(cursor: Cursor) -> Effects:
    if cursor.dialect in ("clickhouse", "redshift"):
        yield write("attaches", cursor.qualified_name())
        yield not_understood(cursor)
        return
    options = cursor.remaining()
    read_only = "read_only" in options and not options & {"false", "0"}
    if not (read_only or "':memory:'" in options):
        yield Objection("attaches a database for writing")


def _detach(cursor: Cursor) -> Effects:
    if cursor.dialect not in ("duckdb", "sqlite"):
        yield write("detaches", cursor.qualified_name())


def _call(cursor: Cursor) -> Effects:
    # On DuckDB, `call` is another way to select from a table function.
    is_table_function = cursor.dialect == "duckdb" and cursor.peek(1) == "("
    reads = is_table_function and _READING.fullmatch(cursor.peek())
    waits = (cursor.dialect, cursor.peek()) == ("snowflake", "system$wait")
    if cursor.take("bq", ".", "refresh_materialized_view", "("):
        yield write("refreshes", cursor.name_in_string())
    elif not (reads or waits):
        yield not_understood(cursor)


def _setting(cursor: Cursor) -> Effects:
    if cursor.take("tag", "on"):
        yield from ddl_effects.annotation("changes a tag of", cursor)
    elif cursor.dialect == "duckdb":
        # On DuckDB `global` reaches no further than this process.
        cursor.skip(("global", "session", "local"))
        if _setting_name(cursor) in _FILE_SETTINGS:
            yield _WRITES_A_FILE
    elif cursor.peek() in ("global", "persist") or cursor.take("default", "role"):
        yield Objection("changes a setting of the whole warehouse")


def _pragma(cursor: Cursor) -> Effects:
    name = _setting_name(cursor)
    if name in _FILE_SETTINGS:
        yield _WRITES_A_FILE
    elif not name or (cursor.peek() == "(" and not _READING.fullmatch(name)):
        yield not_understood(cursor)


def _setting_name(cursor: Cursor) -> str:
    name = cursor.name()
    return name.parts[-1].lower() if name else ""


def _discard(cursor: Cursor) -> Effects:
    if cursor.peek() in ("all", "temp", "temporary"):
        yield Ending.DISCARD


def _execute(cursor: Cursor) -> Effects:
    if cursor.take("immediate"):
        in_parentheses = cursor.take("(")
        sql = cursor.string()
        is_closed = cursor.take(")") or not in_parentheses
        # If anything else follows, the string is only a part of an expression.
        is_whole = is_closed and cursor.peek() in ("", "using", "into")
        yield Dynamic(sql if is_whole else None)
    elif cursor.peek() in ("task", "alert", "notebook"):
        yield Objection(f"runs the {cursor.next()} {cursor.name() or 'of a computed name'}")
    else:
        yield not_understood(cursor)


def _get(cursor: Cursor) -> Effects:
    if cursor.peek() != "diagnostics":
        yield Objection("downloads files")


def _with(cursor: Cursor) -> Effects:
    """Object to Snowflake's procedure without a name, unless it is written in Python.

    Snowflake runs a Python model as such a procedure. In any other language it is a script.
    """
    if cursor.name() and cursor.take("as", "procedure"):
        cursor.seek("language")
        if cursor.peek() != "python":
            yield Objection("runs a procedure, whose effect cannot be seen", certain=False)


def _declare(cursor: Cursor) -> Effects:
    if cursor.peek(1) == "handler":
        yield not_understood(cursor)
    else:
        yield from _assignment(cursor)


def _assignment(cursor: Cursor) -> Effects:
    """Yield the effects of the statements in parentheses that an assignment runs.

    Snowflake's scripts run such a statement, and keep its result in a variable.
    """
    if cursor.dialect != "snowflake":
        return
    while cursor.peek():
        start = cursor.position
        if cursor.peek() != "(":
            cursor.next()
            continue
        cursor.skip_parentheses()
        inner = cursor.part(start + 1, cursor.position - 1)
        if inner.word(1) and inner.peek() in _ACTING_WORDS:
            yield from _command(inner)


# By a statement's first word, the function that reads on from just after that word.
_READERS: dict[str, Callable[[Cursor], Effects]] = {
    "alter": ddl_effects.alter,
    "attach": _attach,
    "call": _call,
    "comment": ddl_effects.comment,
    "copy": _copy,
    "create": ddl_effects.create,
    "declare": _declare,
    "detach": _detach,
    "discard": _discard,
    "drop": ddl_effects.drop,
    "exchange": _exchange,
    "execute": _execute,
    "get": _get,
    "let": _assignment,
    "load": _load,
    "pragma": _pragma,
    "rename": _rename,
    "set": _setting,
    "system": _system,
    "unset": _setting,
    "with": _with,
}
_ACTING_WORDS = {*_READERS, *_ENDINGS, *_ALWAYS_REFUSED, *_ON_ROWS, *_ON_TABLES}
