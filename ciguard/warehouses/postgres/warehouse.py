"""The Warehouse for Postgres."""

from ciguard.model.facts import BuiltColumn, Columns
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.warehouses.outages import sqlstate
from ciguard.warehouses.postgres.gateway import PostgresGateway
from ciguard.warehouses.postgres.server import SharedServer

_LOCK_TIMEOUT = "3s"
_LOCK_NOT_AVAILABLE = "55P03"


class Postgres(SharedServer):
    gateway: PostgresGateway

    def limit_lock_wait(self) -> None:
        # Only `local` is safe behind a pooler, but it needs a transaction.
        scope = "session" if getattr(self.gateway.credentials, "autocommit", False) else "local"
        self.adapter.execute(f"set {scope} lock_timeout = '{_LOCK_TIMEOUT}'", auto_begin=True)

    def waited_too_long(self, error: BaseException) -> bool:
        return sqlstate(error) == _LOCK_NOT_AVAILABLE or super().waited_too_long(error)

    def columns(self, relation: Relation) -> Columns:
        # The adapter reads information_schema, which has no materialized views.
        name = str(self.dbt_relation(relation).include(database=False))
        with self.gateway.connected():
            _, cursor = self.adapter.connections.add_query(
                "select attname, format_type(atttypid, atttypmod) from pg_attribute "
                "where attrelid = to_regclass(%s) and attnum > 0 and not attisdropped "
                "order by attnum",
                auto_begin=False,
                bindings=[name],
            )
            return tuple(BuiltColumn(name, kind) for name, kind in cursor.fetchall())

    def claim(self, sandbox: Sandbox) -> None:
        """Claim a sandbox, and keep an idle connection in its name while this process lives."""
        super().claim(sandbox)
        with self.gateway.housekeeping("announce its sandbox"):
            handle = self.gateway.open_beside(self.adapter.connections.get_thread_connection())
            self.gateway.exits.callback(handle.close)
            handle.cursor().execute(f"set application_name = 'ciguard {sandbox.id}'")
            handle.commit()

    def in_use(self, sandbox: Sandbox) -> bool:
        witness = f"application_name = 'ciguard {sandbox.id}'"
        with self.gateway.housekeeping("look for runs in progress"):
            return bool(self.gateway.rows(f"select 1 from pg_stat_activity where {witness}"))
