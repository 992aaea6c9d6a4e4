"""The effects of a statement, found from its first word."""

from collections.abc import Callable

from ciguard.engine.statements import definitions
from ciguard.engine.statements.effects import (
    Effects,
    Refusal,
    Rename,
    Touch,
    not_understood,
    write,
    write_each,
)
from ciguard.engine.statements.queries import inner_writes
from ciguard.engine.statements.tokens import Cursor, words

# Reads, transactions, the session's own state and the words of scripts.
_HARMLESS = words(
    "( ) select with values table from show describe desc summarize pivot unpivot list ls "
    "start commit end rollback abort savepoint release reset unset use discard deallocate "
    "install checkpoint detach cache uncache declare let fetch close assert raise return "
    "break leave continue iterate until"
)
_TRANSACTION_MODES = words("transaction tran work isolation read deferrable not name")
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
}
# Statements whose tables follow these optional words.
_ON_TABLES = {
    "truncate": ("truncates", "table if exists"),
    "analyze": ("analyzes", "verbose table compression"),
    "analyse": ("analyzes", "verbose"),
    "vacuum": ("vacuums", "full freeze verbose analyze sort delete only reindex recluster"),
    "refresh": ("refreshes", "materialized view concurrently table"),
    "reindex": ("reindexes", "table index concurrently"),
    "cluster": ("clusters", "verbose"),
    "optimize": ("optimizes", "table"),
    "msck": ("repairs", "repair table"),
    "restore": ("restores", "table"),
    "lock": ("locks", "table tables"),
}
_ON_ROWS = {
    "insert": ("inserts into", "or replace ignore overwrite into table"),
    "replace": ("replaces rows of", "into table"),
    "merge": ("merges into", "with schema evolution into only"),
    "update": ("updates", "only"),
    "delete": ("deletes from", "from only"),
}
_READING_PRAGMAS = words("table_info show storage_info database_size metadata_info")


def effects_of(cursor: Cursor) -> Effects:
    _skip_control_flow(cursor)
    if cursor.take("explain") and not _runs_what_it_explains(cursor):
        return
    yield from _command(cursor)
    yield from inner_writes(cursor)


def _command(cursor: Cursor) -> Effects:
    word = cursor.next()
    if word in _READERS:
        yield from _READERS[word](cursor)
    elif word in _ALWAYS_REFUSED:
        yield Refusal(_ALWAYS_REFUSED[word])
    elif word in _ON_ROWS:
        yield from _rows(word, cursor)
    elif word in _ON_TABLES:
        yield from _tables(word, cursor)
    elif word and (word not in _HARMLESS or cursor.peek() == "prepared"):
        yield not_understood(cursor)


def _skip_control_flow(cursor: Cursor) -> None:
    """In a script, a statement can follow `begin`, `if ... then` and the like."""
    while True:
        word = cursor.peek()
        if word == "begin" and cursor.peek(1) in _TRANSACTION_MODES:
            cursor.position = len(cursor.tokens)
        elif word in ("begin", "else", "loop", "repeat"):
            cursor.next()
        elif word in ("if", "elseif", "case", "when", "exception", "while", "for"):
            if not _skip_condition(cursor):
                return
        else:
            return


def _skip_condition(cursor: Cursor) -> bool:
    ahead = cursor.at(cursor.position + 1)
    open_cases = 0
    while word := ahead.seek("case", "end", "then", "do"):
        open_cases += (word == "case") - (word == "end")
        if word in ("then", "do") and not open_cases:
            cursor.position = ahead.position
            return True
    return False


def _runs_what_it_explains(cursor: Cursor) -> bool:
    start = cursor.position
    cursor.skip_parentheses()
    cursor.skip(("analyze", "analyse", "verbose"))
    options = {token.lower() for token in cursor.tokens[start : cursor.position]}
    return bool(options & {"analyze", "analyse"})


def _rows(word: str, cursor: Cursor) -> Effects:
    verb, optional = _ON_ROWS[word]
    cursor.skip(words(optional))
    # Snowflake's `insert all` and Spark's `insert overwrite directory` are read as inner writes.
    if cursor.peek(1) == "." or cursor.peek() not in ("all", "first", "directory", "local"):
        yield write(verb, cursor.name(), Touch.ROWS)


def _tables(word: str, cursor: Cursor) -> Effects:
    verb, optional = _ON_TABLES[word]
    cursor.skip_parentheses()
    cursor.skip(words(optional))
    if cursor.peek():
        yield from write_each(verb, cursor)
    else:
        yield Refusal(f"{verb} the whole database")


def _copy(cursor: Cursor) -> Effects:
    if cursor.take("into"):
        if cursor.name() is None:
            yield Refusal("exports data to files")
        elif "purge" in cursor.remaining():
            yield Refusal("removes the files that it loads")
        return
    target = None if cursor.peek() == "from" else cursor.name()
    direction = cursor.seek("from", "to")
    if cursor.peek() == "program":
        yield Refusal("runs a program on the server")
    elif direction == "from" and target:
        yield write("copies into", target, Touch.ROWS)
    elif direction == "from":
        yield Refusal("copies a database")
    elif cursor.peek() != "stdout":
        yield Refusal(f"writes the file {' '.join(cursor.tokens[cursor.position :][:1])}")


def _load(cursor: Cursor) -> Effects:
    """`load httpfs` is for the session alone, and `load data into` is read as an inner write."""
    if cursor.take("data", "overwrite"):
        yield write("overwrites", cursor.name(), Touch.ROWS)


def _rename(cursor: Cursor) -> Effects:
    cursor.take("table")
    while (old := cursor.name()) and cursor.take("to") and (new := cursor.name()):
        yield write("renames", old)
        yield Rename(old, new)
        if not cursor.take(","):
            return
    yield not_understood(cursor)


def _set(cursor: Cursor) -> Effects:
    # In DuckDB, `global` reaches no further than this process.
    if cursor.peek() in ("global", "persist") and cursor.dialect != "duckdb":
        yield Refusal("changes a setting of the whole warehouse")


def _attach(cursor: Cursor) -> Effects:
    options = cursor.remaining()
    read_only = "read_only" in options and not options & {"false", "0"}
    if not (read_only or "':memory:'" in options):
        yield Refusal("attaches a database for writing")


def _pragma(cursor: Cursor) -> Effects:
    if cursor.peek(1) == "(" and cursor.peek() not in _READING_PRAGMAS:
        yield not_understood(cursor)


def _call(cursor: Cursor) -> Effects:
    if cursor.take("bq", ".", "refresh_materialized_view", "("):
        yield write("refreshes", cursor.name_in_string())
    else:
        yield not_understood(cursor)


_READERS: dict[str, Callable[[Cursor], Effects]] = {
    "alter": definitions.alter,
    "attach": _attach,
    "call": _call,
    "comment": definitions.comment,
    "copy": _copy,
    "create": definitions.create,
    "drop": definitions.drop,
    "load": _load,
    "pragma": _pragma,
    "rename": _rename,
    "set": _set,
}
