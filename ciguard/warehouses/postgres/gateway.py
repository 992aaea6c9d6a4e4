"""The Gateway for Postgres, and the part of it that Redshift shares."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ciguard.model.driver_errors import driver_error, sqlstate
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import OutageKind, is_transport_error, outage_by_sqlstate
from ciguard.warehouses.postgres.enforcer import PostgresEnforcer


class SharedServerGateway(Gateway):
    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return postgres_outage(error)

    def open_beside(self, connection: Any) -> Any:
        """Return the driver's handle of a second connection, which dbt knows nothing of."""
        second = copy.copy(connection)
        second.state, second.handle = "init", None
        return type(self.adapter.connections).open(second).handle

    def reach(self, production: Any) -> str | None:
        if problem := super().reach(production):
            return problem
        if production.port != self.credentials.port:
            return "it is on another server"
        return None


class PostgresGateway(SharedServerGateway):
    """It confines each connection as it opens."""

    _notices_lost_clients = True

    @cached_property
    def enforcer(self) -> PostgresEnforcer:
        return PostgresEnforcer(self.running, self.guard, self.open_beside)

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
        self.enforcer.confine(opened)
        return opened

    def cancel(self, connection: Any) -> None:
        connection.handle.cancel()

    def reach(self, production: Any) -> str | None:
        if problem := super().reach(production):
            return problem
        if production.database != self.credentials.database:
            return "it is another database"
        return None


def postgres_outage(error: BaseException) -> OutageKind | None:
    """Return the kind of outage that an error of Postgres or Redshift shows, if any."""
    if state := sqlstate(error):
        return outage_by_sqlstate(state)
    # Without a code, the server never answered.
    kind = type(driver_error(error)).__name__
    if kind in ("OperationalError", "InterfaceError", "DatabaseError"):
        return "lost"
    if is_transport_error(error):
        return "lost"
    return None
