"""A cursor whose statements Postgres keeps inside the sandbox, whatever functions they call.

A query runs in a read-only savepoint, which stops a write before it happens. A statement that
writes to the sandbox cannot. It runs in a savepoint too, and is rolled back if it has left
traces of a write elsewhere.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import psycopg2  # type: ignore[import-untyped]
from psycopg2 import extensions

from ciguard.guard.guard import SKIPPED, Guard
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import has_effects
from ciguard.guard.statements.mentions import ROUTINES, mentions, read_definition
from ciguard.guard.statements.pieces import SESSION_CONTROL, pieces_of
from ciguard.sql.tokens import Cursor, words
from ciguard.warehouses.postgres.writes import WRITES, foreseen_draw, written_outside

_READ_ONLY_TRANSACTION = "25006"
_RUNS_NO_QUERY = SESSION_CONTROL | words(
    "show discard deallocate lock drop comment vacuum analyze analyse cluster reindex"
)
# A function that catches every error would take the read-only error for its own, and hide it.
_CATCHES_ERRORS = r"""
    select 1 from pg_catalog.pg_proc where proname = any(%s::name[]) and prosrc ~* 'when\s+others'
"""
# With these commands a function makes way for its temporary tables. None draws from a sequence.
_UNDOABLE_COMMAND = re.compile(r"\b(DROP|CREATE TABLE AS|SELECT FOR)\b")
_STOPPED_STATEMENT = re.compile(r'\ASQL statement "(.*?)"\nPL/pgSQL function', re.DOTALL)
_FUNCTION = re.compile(r'^(?:SQL|PL/pgSQL) function "?([\w.]+)', re.MULTILINE)


class _HiddenWriteError(Exception):
    def __init__(self, objection: Objection) -> None:
        self.objection = objection


def is_autocommitting(handle: Any) -> bool:
    """Whether the next statement on this connection would run outside any transaction.

    dbt sends `commit` as text, after which the driver no longer begins a transaction itself.
    """
    is_idle = handle.get_transaction_status() == extensions.TRANSACTION_STATUS_IDLE
    return bool(is_idle and (handle.autocommit or handle.status != extensions.STATUS_READY))


@contextmanager
def savepoint(handle: Any, first: str = "") -> Iterator[Any]:
    """Yield an unconfined cursor that has run `first`, and undo the block on any error."""
    cursor = handle.cursor(cursor_factory=extensions.cursor)
    if is_autocommitting(handle):
        start, end, undo = "begin", "commit", "rollback"
    else:
        start, end = "savepoint ciguard", "release ciguard"
        undo = f"rollback to ciguard; {end}"
    try:
        cursor.execute(f"{start}; {first}")
        yield cursor
    except BaseException:
        # Where the connection is lost, the first error says more.
        with suppress(psycopg2.Error):
            cursor.execute(undo)
        raise
    cursor.execute(end)


def confined_cursor(
    guard: Guard, connection: Any, cursor_beside: Callable[[Any], AbstractContextManager[Any]]
) -> type:
    """Return the class of cursors for one of dbt's connections."""

    class ConfinedCursor(extensions.cursor):  # type: ignore[misc]
        def execute(self, query: Any, vars: Any = None) -> None:
            # Only a seed's rows are bound, and their text is too long to read.
            statements = []
            if not (vars or guard.is_trusted):
                statements = [piece.first for piece in pieces_of(query, "postgres")]
            needs_confining = bool(vars) or any(map(_runs_a_query, statements))
            if guard.is_trusted or not needs_confining or guard.lets_hook_through():
                super().execute(query, vars)
                return
            only_reads = not vars and not any(map(has_effects, statements))
            calls = _calls(statements)
            try:
                if only_reads and self._read(query, calls):
                    return
                self._write(query, vars, calls)
                return
            except _HiddenWriteError as write:
                objection = write.objection
            guard.handle_objection(objection, connection.name or "")
            super().execute(SKIPPED)

        def _read(self, query: str, calls: set[str]) -> bool:
            """Run a query read-only, and say whether that was enough.

            Returns False if it needs the right to write, to show whether it stays inside.
            """
            try:
                with savepoint(self.connection, "set local transaction_read_only = on") as cursor:
                    if _calls_error_catcher(cursor, calls):
                        return False
                    super().execute(query)
            except psycopg2.Error as error:
                if error.pgcode != _READ_ONLY_TRANSACTION:
                    raise
                context = error.diag.context or ""
                stopped = _STOPPED_STATEMENT.search(context)
                if stopped and guard.stays_inside(stopped[1]):
                    return False
                if _UNDOABLE_COMMAND.search(error.diag.message_primary or ""):
                    return False
                raise _HiddenWriteError(Objection(_what_was_stopped(context))) from None
            return True

        def _write(self, query: str, values: Any, calls: set[str]) -> None:
            """Run a statement, and undo it if it has left traces outside the sandbox."""
            with savepoint(self.connection, WRITES) as cursor:
                before = set(cursor.fetchall())
                if draw := foreseen_draw(calls, guard, cursor):
                    raise _HiddenWriteError(draw)
                super().execute(query, values)
                cursor.execute(WRITES)
                traces = set(cursor.fetchall()) - before
                beside = partial(cursor_beside, connection)
                if written := written_outside(traces, guard, cursor, beside):
                    raise _HiddenWriteError(written)

    return ConfinedCursor


def _runs_a_query(statement: Cursor) -> bool:
    """Whether a statement could call a function, and so has to be confined."""
    first = statement.at(0).peek()
    start = statement.opening(12)
    if first in _RUNS_NO_QUERY or (first == "alter" and "rename" in start):
        return False
    # Postgres builds such an index only outside a transaction.
    if first == "create" and {"index", "concurrently"} <= start:
        return False
    definition = read_definition(statement)
    return not definition or definition.kind not in ROUTINES | {"view", "schema"}


def _calls(statements: list[Cursor]) -> set[str]:
    """Return the dotted names of the functions that the statements call."""
    calls = set()
    for statement in statements:
        for mention in mentions(statement):
            if mention.is_call:
                calls.add(".".join(mention.parts[-2:]))
    return calls


def _calls_error_catcher(cursor: Any, calls: set[str]) -> bool:
    """Whether one of these functions catches every error."""
    if not calls:
        return False
    names = [call.rpartition(".")[2] for call in calls]
    cursor.execute(_CATCHES_ERRORS, [names + [name.lower() for name in names]])
    return bool(cursor.rowcount)


def _what_was_stopped(context: str) -> str:
    """Say what a query tried to do, from the context of Postgres's read-only error."""
    functions = _FUNCTION.findall(context)
    if functions:
        return f"writes outside the temporary schemas through the function {functions[-1]}"
    return "moves a sequence outside the temporary schemas"
