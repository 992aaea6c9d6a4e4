"""The Warehouse for Postgres and Redshift, where a view holds on to what it reads."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from ciguard.model.driver_errors import sqlstate
from ciguard.model.facts import BuiltColumn, Columns, TableRule
from ciguard.model.project import Relation
from ciguard.model.sandbox import NamedSandbox, Sandbox
from ciguard.warehouses.generic import GenericWarehouse
from ciguard.warehouses.protocol import BindingView, copy_name

_VIEWS_ON_OTHER_SCHEMAS = """
    select distinct view_schema.nspname, view_class.relname, view_class.relkind::text
    from pg_depend
    join pg_rewrite on pg_rewrite.oid = pg_depend.objid
    join pg_class view_class on view_class.oid = pg_rewrite.ev_class
    join pg_namespace view_schema on view_schema.oid = view_class.relnamespace
    join pg_class read_class on read_class.oid = pg_depend.refobjid
    join pg_namespace read_schema on read_schema.oid = read_class.relnamespace
    where view_schema.nspname in ({schemas}) and read_schema.nspname not in ({schemas})
"""

_COLUMNS = """
    select attname, format_type(atttypid, atttypmod) from pg_attribute
    where attrelid = to_regclass(%(name)s) and attnum > 0 and not attisdropped order by attnum
"""
# Only Postgres 18 lists `not null` among the constraints. A function or a type in a definition
# may lie in any of the run's schemas.
_TABLE_RULES = r"""
    with rules (kind, keys, definition) as (
        select case when indisunique then 'unique index' else 'index' end, indkey::int2[],
            substring(pg_get_indexdef(indexrelid) from ' USING .*')
        from pg_index
        where indrelid = to_regclass(%(name)s)
            and indexrelid not in (select conindid from pg_constraint where conrelid = indrelid)
        union all
        select case contype when 'p' then 'primary key' when 'u' then 'unique constraint'
            when 'c' then 'check constraint' else 'constraint' end, conkey,
            pg_get_constraintdef(oid)
        from pg_constraint where conrelid = to_regclass(%(name)s) and contype <> 'n'
        union all
        select 'not null constraint', array[attnum], ''
        from pg_attribute where attrelid = to_regclass(%(name)s) and attnum > 0 and attnotnull
    )
    select kind, array_to_string(array(
        select attname from pg_attribute
        where attrelid = to_regclass(%(name)s) and attnum = any(keys) order by attname
    ), ', '), regexp_replace(definition, 'ciguard_\w+[.]', '', 'g')
    from rules
"""
_LOCK_TIMEOUT = "3s"
_LOCK_NOT_AVAILABLE = "55P03"


class SharedServer(GenericWarehouse):
    drop_seconds = 120

    def binding_views(self, schemas: Collection[str]) -> list[BindingView]:
        if not schemas:
            return []
        names = ", ".join(f"'{schema}'" for schema in schemas)
        with self.gateway.housekeeping("free the temporary views from production"):
            rows = self.gateway.rows(_VIEWS_ON_OTHER_SCHEMAS.format(schemas=names))
        views = []
        for schema, name, kind in sorted(rows):
            relation = Relation(self.database, schema, name)
            views.append(BindingView(relation, is_materialized=kind != "v"))
        return views

    def detach(self, view: BindingView) -> None:
        """Copy a view's rows and point the view at them, so that the views on top stay."""
        if view.is_materialized:
            return
        name = view.relation.identifier
        original = self.dbt_relation(view.relation)
        table = original.incorporate(path={"identifier": copy_name(name)})
        execute = self.gateway.execute
        with self.gateway.housekeeping("copy a view's rows"):
            with self.dropping(f"the old copy of {name}"):
                execute(f"drop table if exists {table}")
            execute(f"create table {table} as select * from {original}")
            with self.dropping(f"the old form of {name}"):
                execute(f"create or replace view {original} as select * from {table}")

    def drop_view(self, view: BindingView) -> None:
        kind = "materialized view" if view.is_materialized else "view"
        relation = view.relation
        with self.dropping(f"the view {relation.schema}.{relation.identifier}"):
            self.gateway.execute(f"drop {kind} if exists {self.dbt_relation(relation)} cascade")


class Postgres(SharedServer):
    def limit_lock_wait(self) -> None:
        # Only `local` is safe behind a pooler, but it needs a transaction.
        scope = "session" if getattr(self.gateway.credentials, "autocommit", False) else "local"
        self.adapter.execute(f"set {scope} lock_timeout = '{_LOCK_TIMEOUT}'", auto_begin=True)

    def waited_too_long(self, error: BaseException) -> bool:
        return sqlstate(error) == _LOCK_NOT_AVAILABLE or super().waited_too_long(error)

    def columns(self, relation: Relation) -> Columns:
        # The adapter reads information_schema, which has no materialized views.
        with self.gateway.connected(), self.gateway.guard.trusted():
            return tuple(BuiltColumn(*row) for row in self._rows_about(relation, _COLUMNS))

    def syntax_error(self, sql: str) -> str | None:
        with self.gateway.housekeeping("parse a hook"):
            return self.gateway.enforcer.syntax_error(sql)

    def table_rules(self, relation: Relation) -> list[TableRule]:
        with self.gateway.housekeeping("read a table's indexes"):
            return [TableRule(*row) for row in self._rows_about(relation, _TABLE_RULES)]

    def claim(self, sandbox: Sandbox) -> None:
        super().claim(sandbox)
        self._announce(sandbox)

    @contextmanager
    def reserved(self, sandbox: NamedSandbox) -> Iterator[bool]:
        """Each run announces itself and then looks for others, so two never both go ahead."""
        super().claim(sandbox)
        handle = self._announce(sandbox)
        is_free = self._runs_in(sandbox) == 1
        if not is_free:
            handle.close()
        yield is_free

    def in_use(self, sandbox: Sandbox) -> bool:
        return self._runs_in(sandbox) > 0

    def _rows_about(self, relation: Relation, query: str) -> list[tuple[Any, ...]]:
        bindings = {"name": str(self.dbt_relation(relation).include(database=False))}
        _, cursor = self.adapter.connections.add_query(query, auto_begin=False, bindings=bindings)
        return list(cursor.fetchall())

    def _announce(self, sandbox: Sandbox) -> Any:
        """Keep an idle connection in the sandbox's name while this process lives."""
        with self.gateway.housekeeping("mark its temporary schema as in use"):
            connection = self.adapter.connections.get_thread_connection()
            handle = self.gateway.running.open_beside(connection)
            self.gateway.exits.callback(handle.close)
            handle.cursor().execute(f"set application_name = 'ciguard {sandbox.id}'")
            handle.commit()
        return handle

    def _runs_in(self, sandbox: Sandbox) -> int:
        witness = f"application_name = 'ciguard {sandbox.id}'"
        with self.gateway.housekeeping("look for runs in progress"):
            return len(self.gateway.rows(f"select 1 from pg_stat_activity where {witness}"))
