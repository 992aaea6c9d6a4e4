"""A cursor whose statements Postgres keeps inside the sandbox, whatever functions they call.

A query runs in a read-only savepoint, which stops a write before it happens. A statement that
writes to the sandbox cannot. It runs in a savepoint too, and is rolled back if it has left
traces of a write elsewhere, in its locks or in the catalogs.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg2  # type: ignore[import-untyped]
from psycopg2 import extensions

from ciguard.guard.enforcer import RunningAdapter
from ciguard.guard.guard import SKIPPED
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import has_effects
from ciguard.guard.statements.mentions import ROUTINES, mentions, read_definition
from ciguard.guard.statements.pieces import SESSION_CONTROL, pieces_of
from ciguard.sql.tokens import Cursor, words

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
_NO_CURRENT_VALUE = "55000"
# Objects that are no relation leave no lock, but their catalogs count the rows that were written.
_CATALOGS = {
    "pg_proc": "functions",
    "pg_authid": "roles",
    "pg_auth_members": "roles",
    "pg_db_role_setting": "settings",
    "pg_database": "databases",
    "pg_default_acl": "privileges",
    "pg_extension": "extensions",
    "pg_largeobject": "large objects",
    "pg_largeobject_metadata": "large objects",
}
# The count of rows shows a second write under a lock that the transaction already had.
_LOCKS = f"""
    select written.oid, mode, nspname::text, relname::text,
        relkind = 'S' and mode = 'RowExclusiveLock',
        pg_stat_get_xact_tuples_inserted(written.oid) + pg_stat_get_xact_tuples_updated(written.oid)
        + pg_stat_get_xact_tuples_deleted(written.oid)
    from (
        select relation, mode from pg_catalog.pg_locks
        where pid = pg_backend_pid() and locktype = 'relation'
            and mode not in ('AccessShareLock', 'RowShareLock')
        union all
        select ('pg_catalog.' || name)::regclass::oid, null
        from unnest(array{list(_CATALOGS)}) as name
    ) as written (oid, mode)
    left join pg_catalog.pg_class on pg_class.oid = written.oid
    left join pg_catalog.pg_namespace on pg_namespace.oid = relnamespace
    where mode is null or nspname is null
        or (nspname !~ '^pg_' and relkind not in ('i', 'I'))
"""
# Grants, comments, schemas and types share their catalogs with the sandbox's own, so a count
# cannot tell. But a row that is visible before its transaction has committed is this one's.
_CATALOG_ROWS = """
    select id, 'catalog', btrim(coalesce(schema, name), '"'),
        case when schema is not null then name end, false, writer
    from (
        select catalog, id, horizon + age((horizon % 4294967296)::text::xid) - age(xid), horizon
        from (
            select tableoid, oid, xmin from pg_catalog.pg_class where relacl is not null
            union all select tableoid, oid, xmin from pg_catalog.pg_namespace
            union all select tableoid, oid, xmin from pg_catalog.pg_type
            where typtype in ('d', 'e', 'r')
            union all select classoid, objoid, xmin from pg_catalog.pg_description
            -- The lower numbers are Postgres's own.
            where objoid >= 16384
        ) as entry (catalog, id, xid), txid_snapshot_xmax(txid_current_snapshot()) as horizon
        where age(xid) between -1000000 and 0
        offset 0
    ) as recent (catalog, id, writer, horizon)
    cross join pg_identify_object(
        case when writer >= horizon then catalog
            when txid_status(writer) = 'in progress' then catalog end,
        id, 0
    )
    where coalesce(schema, name) !~ '^pg_'
"""
# What a statement adds to these rows are the traces of its writes.
_WRITES = f"{_LOCKS} union all {_CATALOG_ROWS}"
_NAMES = """
    select nspname, relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    where pg_class.oid = any(%s::oid[]) and nspname !~ '^pg_' and relkind not in ('i', 'I')
"""
# The tables in which event triggers log all DDL, the sandbox's too, and their sequences.
_DDL_LOGS = r"""
    with logs as (
        select pg_class.oid from pg_class, pg_event_trigger join pg_proc on pg_proc.oid = evtfoid
        where evtenabled <> 'D' and relkind in ('r', 'p') and relname ~ '^\w+$'
            and prosrc ~* (
                'insert\s+into\s+(\S+\.)?"?' || substring(relname from '\w+') || '["\s(]'
            )
    )
    select oid from logs
    union all
    select objid from pg_depend
    where classid = 'pg_class'::regclass and refobjid in (select oid from logs)
"""
# The sequences that are drawn from by name in the functions that a text calls, at any depth.
_DRAWS = r"""
    with recursive called (name, body) as (
        select null::text collate "C", %s::text collate "C"
        union
        select nspname || '.' || proname, regexp_replace(prosrc, '--[^\n]*|"', '', 'g')
        from called
        cross join regexp_matches(lower(body), '(?:(\w+)\.)?(\w+)\s*\(', 'g') as call
        join pg_catalog.pg_proc on proname = call[2]::name
        join pg_catalog.pg_namespace on pg_namespace.oid = pronamespace
        where nspname = call[1] or (call[1] is null and pg_function_is_visible(pg_proc.oid))
    )
    select name, nspname, relname
    from called
    cross join regexp_matches(
        lower(body), '\m(?:next|set)val\s*\(\s*''(?:(\w+)\.)?(\w+)''', 'g'
    ) as draw
    join pg_catalog.pg_class on relname = draw[2]::name and relkind = 'S' and relpersistence <> 't'
    join pg_catalog.pg_namespace on pg_namespace.oid = relnamespace
    where nspname = draw[1] or (draw[1] is null and pg_table_is_visible(pg_class.oid))
    order by 1, 2, 3
"""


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


class ConfinedCursor(extensions.cursor):  # type: ignore[misc]
    def __init__(self, running: RunningAdapter, owner: Any, *arguments: Any) -> None:
        """`owner` is dbt's connection, and `arguments` are the driver's own."""
        super().__init__(*arguments)
        self._running = running
        self._guard = running.guard
        self._owner = owner

    def execute(self, query: Any, vars: Any = None) -> None:
        guard = self._guard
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
            if not (only_reads and self._read(query, calls)):
                self._write(query, vars, calls)
            return
        except _HiddenWriteError as write:
            objection = write.objection
        guard.handle_objection(objection, self._owner.name or "")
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
            if stopped and self._guard.stays_inside(stopped[1]):
                return False
            if _UNDOABLE_COMMAND.search(error.diag.message_primary or ""):
                return False
            raise _HiddenWriteError(Objection(_what_was_stopped(context))) from None
        return True

    def _write(self, query: str, values: Any, calls: set[str]) -> None:
        """Run a statement, and undo it if it has left traces outside the sandbox."""
        with savepoint(self.connection, _WRITES) as cursor:
            before = set(cursor.fetchall())
            if draw := self._foreseen_draw(calls, cursor):
                raise _HiddenWriteError(draw)
            super().execute(query, values)
            cursor.execute(_WRITES)
            traces = set(cursor.fetchall()) - before
            if written := self._written_outside(traces, cursor):
                raise _HiddenWriteError(written)

    def _foreseen_draw(self, calls: set[str], cursor: Any) -> Objection | None:
        """Object to a call that would move a sequence outside, since no rollback puts one back."""
        if not calls:
            return None
        cursor.execute(_DRAWS, [" ".join(f"{call}()" for call in calls)])
        for function, schema, name in cursor.fetchall():
            if not self._guard.inside(None, schema):
                what = f"moves the sequence {schema}.{name} through the function {function}"
                return Objection(what, target=function)
        return None

    def _written_outside(self, traces: set[tuple[Any, ...]], cursor: Any) -> Objection | None:
        """Object to what these rows of `_WRITES` show to be changed outside the sandbox."""
        outside = {}
        sequences = {oid for oid, _, _, _, is_sequence, _ in traces if is_sequence}
        dropped = []
        for oid, _, schema, name, is_sequence, _ in traces:
            if not schema:
                dropped.append(oid)
            elif schema == "pg_catalog":
                outside[oid] = f"the database's {_CATALOGS[name]}"
            elif self._guard.inside(None, schema):
                continue
            elif not is_sequence or _was_drawn(cursor, oid):
                outside[oid] = f"{schema}.{name}" if name else f"the schema {schema}"
        if outside:
            cursor.execute(_DDL_LOGS)
            for (oid,) in cursor.fetchall():
                outside.pop(oid, None)
        if moved := sorted(name for oid, name in outside.items() if oid in sequences):
            what = f"has moved the sequence {' and '.join(moved)}"
            return Objection(what, is_late=True, target=moved[-1])
        names = set(outside.values())
        if dropped:
            # This connection no longer sees what it has dropped, but any other still does.
            with self._running.cursor_beside(self._owner) as other:
                other.execute(_NAMES, [dropped])
                for schema, name in other.fetchall():
                    if not self._guard.inside(None, schema):
                        names.add(f"{schema}.{name}")
        return Objection(f"changes {min(names)} without naming it") if names else None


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


def _was_drawn(cursor: Any, sequence: int) -> bool:
    """Whether this session has drawn from a sequence on which it holds a lock.

    A look at `pg_sequences` takes the same lock as a draw, but sets no current value.
    """
    try:
        cursor.execute("savepoint ciguard_draw; select currval(%s)", [sequence])
    except psycopg2.Error as error:
        cursor.execute("rollback to ciguard_draw")
        return bool(error.pgcode != _NO_CURRENT_VALUE)
    return True
