"""Postgres and Redshift: shared servers, where a view holds on to what it reads."""

import copy
import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from ciguard.engine.sandbox import Sandbox
from ciguard.engine.warehouse import Warehouse
from ciguard.errors import CiguardError
from ciguard.facts import BuiltColumn, Columns
from ciguard.project import Relation

_DENIED = ("42501", "25006")
# Classes of SQLSTATE: connection, resources, shutdown, and the server's own faults.
_LOST = ("08", "53", "57P", "58")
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


def _sqlstate(error: BaseException | None) -> str:
    """psycopg2 has an attribute for it. Redshift's driver passes on the server's fields."""
    fields = error.args[0] if error and error.args and isinstance(error.args[0], dict) else {}
    return str(getattr(error, "pgcode", None) or fields.get("C", ""))


class Redshift(Warehouse):
    def outage(self, error: BaseException) -> CiguardError | None:
        code = _sqlstate(error.__cause__)
        from_client = type(error.__cause__).__name__ in ("OperationalError", "InterfaceError")
        if code.startswith(_LOST) or (from_client and not code):
            return self.lost(error)
        if code in _DENIED or "permission denied for" in str(error):
            return self.denied(error)
        return None if code else super().outage(error)

    def detach(self, schemas: Collection[str]) -> None:
        if not schemas:
            return
        names = ", ".join(f"'{schema}'" for schema in schemas)
        with self.housekeeping("free the sandbox's views from production"):
            views = self.rows(_VIEWS_ON_OTHER_SCHEMAS.format(schemas=names))
        for schema, name, kind in views:
            view = self.relation(Relation(self.database, schema, name))
            if kind == "v" and self._point_at_copy(view):
                continue
            with self.housekeeping("drop a view of its sandbox"):
                materialized = "" if kind == "v" else "materialized"
                self.execute(f"drop {materialized} view if exists {view} cascade")

    def _point_at_copy(self, view: Any) -> bool:
        """The view stays, so that the views on top of it do too."""
        name = f"ciguard_copy_{hashlib.md5(view.identifier.encode()).hexdigest()[:12]}"
        table = view.incorporate(path={"identifier": name})
        with suppress(CiguardError), self.housekeeping("copy a view's rows"):
            self.execute(f"drop table if exists {table}")
            self.execute(f"create table {table} as select * from {view}")
            self.execute(f"create or replace view {view} as select * from {table}")
            return True
        return False

    def reach(self, production: Any) -> str | None:
        if problem := super().reach(production):
            return problem
        return "it is on another server" if production.port != self.credentials.port else None


class Postgres(Redshift):
    _notices_lost_clients = True

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        opened = open_connection(connection)
        if self._notices_lost_clients:
            # Else the query of a killed run goes on, and blocks the drop of its schema.
            try:
                opened.handle.cursor().execute("set client_connection_check_interval = 1000")
                opened.handle.commit()
            except Exception:  # Before version 14, and on Windows.
                self._notices_lost_clients = False
                opened.handle.rollback()
        return opened

    def columns(self, relation: Relation) -> Columns:
        # The adapter reads information_schema, which has no materialized views.
        name = str(self.relation(relation).include(database=False))
        with self.connection():
            _, cursor = self.adapter.connections.add_query(
                "select attname, format_type(atttypid, atttypmod) from pg_attribute "
                "where attrelid = to_regclass(%s) and attnum > 0 and not attisdropped "
                "order by attnum",
                auto_begin=False,
                bindings=[name],
            )
            return tuple(BuiltColumn(name, kind) for name, kind in cursor.fetchall())

    def announce(self, sandbox: Sandbox) -> None:
        """An idle connection bears the sandbox's name for as long as this process lives."""
        manager = self.adapter.connections
        with self.housekeeping("announce its sandbox"):
            witness = copy.copy(manager.get_thread_connection())
            witness.state, witness.handle = "init", None
            handle = type(manager).open(witness).handle
            self.exits.callback(handle.close)
            handle.cursor().execute(f"set application_name = 'ciguard {sandbox.id}'")
            handle.commit()

    def in_use(self, sandbox: Sandbox) -> bool:
        witness = f"application_name = 'ciguard {sandbox.id}'"
        with self.housekeeping("look for runs in progress"):
            return bool(self.rows(f"select 1 from pg_stat_activity where {witness}"))

    def reach(self, production: Any) -> str | None:
        if problem := super().reach(production):
            return problem
        return "it is another database" if production.database != self.database else None
