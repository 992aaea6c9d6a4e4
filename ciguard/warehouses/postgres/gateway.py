"""The Gateway for Postgres, and the part of it that Redshift shares."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ciguard.model.driver_errors import driver_error, sqlstate
from ciguard.warehouses.access import Access, is_own_schema, listed
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import OutageKind, is_transport_error, outage_by_sqlstate
from ciguard.warehouses.postgres.cursor import ConfinedCursor
from ciguard.warehouses.postgres.enforcer import PostgresEnforcer
from ciguard.workspace.package_files import rendered_value

_SERVER = dict.fromkeys(("unique_field", "port"), "on another server")
_WRITABLE_SCHEMAS = """
    select distinct nspname
    from pg_namespace
    left join pg_class on relnamespace = pg_namespace.oid and relkind in ('r', 'p', 'v', 'm')
    where nspname !~ '^pg_' and nspname <> 'information_schema'
        and (nspname <> 'public' or pg_class.oid is not null)
        and (
            has_schema_privilege(pg_namespace.oid, 'create')
            or has_table_privilege(pg_class.oid, 'insert')
            or has_table_privilege(pg_class.oid, 'update')
            or has_table_privilege(pg_class.oid, 'delete')
        )
    order by nspname
"""


class SharedServerGateway(Gateway):
    shared_with_production = _SERVER

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return postgres_outage(error)

    def write_access(self, production: Mapping[str, Any]) -> Access:
        """List the schemas that the role can write to.

        A project can give production's schemas any name, so all but the target's own count.
        """
        database, target_schema = self.credentials.database, self.credentials.schema
        production_schema = rendered_value(production.get("schema", ""))
        others = []
        for (schema,) in self.rows(_WRITABLE_SCHEMAS):
            if not is_own_schema(schema, target_schema, production_schema):
                others.append(schema)
        if not others:
            return Access(False, f"In {database}, the role can write only its own schemas.")
        return Access(True, f"In {database}, the role can also write to: {listed(others)}.")


class PostgresGateway(SharedServerGateway):
    """It confines each connection as it opens."""

    enforcer_class = PostgresEnforcer
    shared_with_production = _SERVER | {"database": "another database"}
    _notices_lost_clients = True

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        opened = open_connection(connection)
        if self._notices_lost_clients:
            # Without this, the query of a killed run goes on, and blocks the drop of its schema.
            try:
                opened.handle.cursor().execute("set client_connection_check_interval = 1000")
                opened.handle.commit()
            except Exception:  # The setting fails before version 14, and on Windows.
                self._notices_lost_clients = False
                opened.handle.rollback()
        opened.handle.cursor_factory = partial(ConfinedCursor, self.running, opened)
        return opened

    def cancel(self, connection: Any) -> None:
        connection.handle.cancel()


def postgres_outage(error: BaseException) -> OutageKind | None:
    """Return the kind of outage that an error of Postgres or Redshift shows, if any."""
    if state := sqlstate(error):
        return outage_by_sqlstate(state)
    # Without a code, the server never answered.
    kind = type(driver_error(error)).__name__
    is_unanswered = kind in ("OperationalError", "InterfaceError", "DatabaseError")
    return "lost" if is_unanswered or is_transport_error(error) else None
