"""What the Gateways for Postgres and Redshift have in common."""

import copy
from typing import Any

from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import OutageKind, postgres_outage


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
