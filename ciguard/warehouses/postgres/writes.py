"""Reads what a Postgres transaction has written from its locks and from the catalogs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import psycopg2  # type: ignore[import-untyped]

from ciguard.guard.guard import Guard
from ciguard.guard.statements import Objection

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
WRITES = f"{_LOCKS} union all {_CATALOG_ROWS}"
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


def foreseen_draw(calls: set[str], guard: Guard, cursor: Any) -> Objection | None:
    """Object to a call that would move a sequence outside, since no rollback puts one back."""
    if not calls:
        return None
    cursor.execute(_DRAWS, [" ".join(f"{call}()" for call in calls)])
    for function, schema, name in cursor.fetchall():
        if not guard.inside(None, schema):
            what = f"moves the sequence {schema}.{name} through the function {function}"
            return Objection(what, target=function)
    return None


def written_outside(
    traces: set[tuple[Any, ...]],
    guard: Guard,
    cursor: Any,
    cursor_beside: Callable[[], AbstractContextManager[Any]],
) -> Objection | None:
    """Object to what these rows of `WRITES` show to be changed outside the sandbox."""
    outside = {}
    sequences = {oid for oid, _, _, _, is_sequence, _ in traces if is_sequence}
    dropped = []
    for oid, _, schema, name, is_sequence, _ in traces:
        if not schema:
            dropped.append(oid)
        elif schema == "pg_catalog":
            outside[oid] = f"the database's {_CATALOGS[name]}"
        elif not guard.inside(None, schema) and (not is_sequence or _was_drawn(cursor, oid)):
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
        with cursor_beside() as other:
            other.execute(_NAMES, [dropped])
            for schema, name in other.fetchall():
                if not guard.inside(None, schema):
                    names.add(f"{schema}.{name}")
    return Objection(f"changes {min(names)} without naming it") if names else None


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
