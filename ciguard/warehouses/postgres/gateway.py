"""The Gateway for Postgres, which confines each connection as it opens."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ciguard.warehouses.postgres.enforcer import PostgresEnforcer
from ciguard.warehouses.postgres.server_gateway import SharedServerGateway


class PostgresGateway(SharedServerGateway):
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
