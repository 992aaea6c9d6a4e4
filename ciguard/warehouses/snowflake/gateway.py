"""The Gateway for Snowflake, which logs in no more often than the run has threads."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ciguard.dbt.core import patches
from ciguard.guard.guard import Guard
from ciguard.model.driver_errors import server_message
from ciguard.warehouses.access import Access
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import OutageKind, any_outage, outage_by_sqlstate
from ciguard.warehouses.snowflake.enforcer import SnowflakeEnforcer
from ciguard.warehouses.snowflake.rights import write_access
from ciguard.warehouses.snowflake.sessions import Session, Sessions
from ciguard.workspace.workspace import Workspace

_CODE = re.compile(r"(-?\d{5,6})(?: \((\w{5})\))?: ")
# No active warehouse, and a resource monitor whose quota is used up.
_NO_COMPUTE = ("000606", "090073")
# The connector's numbers for a failed request, and the service's for a login or a session.
_LOST = ("25000", "390")
_TRANSPORT_ERRORS = (
    "snowflake.OperationalError",
    "snowflake.HttpError",
    "snowflake.InternalServerError",
    "snowflake.ServiceUnavailableError",
    "snowflake.GatewayTimeoutError",
    "snowflake.BadGatewayError",
    "snowflake.RequestTimeoutError",
    "snowflake.TokenExpiredError",
)


class SnowflakeGateway(Gateway):
    def __init__(self, adapter: Any, guard: Guard, workspace: Workspace) -> None:
        super().__init__(adapter, guard, workspace)
        self._sessions = Sessions()
        # By the id of dbt's connection, which cannot be hashed.
        self._in_use: dict[int, Session] = {}

    @cached_property
    def enforcer(self) -> SnowflakeEnforcer:
        return SnowflakeEnforcer(self.running, self.guard)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with (
            super().opened(),
            patches.RELEASE.around(self._release, type(self.adapter.connections)),
            patches.EXECUTE_MODEL.around(self._execute_model),
        ):
            self.exits.callback(self._sessions.close)
            yield

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        if connection.state == "open" or self.credentials.reuse_connections is False:
            return super().connect(connection, open_connection)
        session = self._sessions.take()
        if session:
            connection.handle, connection.state = session.handle, "open"
        else:
            session = Session(super().connect(connection, open_connection).handle)
        self._in_use[id(connection)] = session
        return connection

    def disconnect(self, connection: Any, close: Callable[[Any], Any]) -> Any:
        session = self._in_use.pop(id(connection), None)
        if session is None:
            return close(connection)
        connection.handle, connection.state = None, "closed"
        if self.was_lost:
            session.close()
        else:
            self._sessions.give_back(session)
        return connection

    def note_sent(self, connection: Any, sql: str, has_failed: bool) -> None:
        if session := self._in_use.get(id(connection)):
            session.note(sql, has_failed)

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return snowflake_outage(error)

    def write_access(self, production: Mapping[str, Any]) -> Access:
        return write_access(self, production)

    def _execute_model(self, execute: Any, runner: Any, model: Any, manifest: Any) -> Any:
        self.enforcer.dynamic_tables.disarm(self.interception.overlay, model)
        return execute(runner, model, manifest)

    def _release(self, release: Callable[[Any], None], connections: Any) -> None:
        """Free a thread's session, which the adapter would keep even after the thread's end.

        An altered one stays with its thread as it does under dbt, or each node would log in.
        """
        connection = connections.get_if_exists()
        session = self._in_use.get(id(connection))
        if session and not session.is_altered:
            connections.close(connection)
        else:
            release(connections)


def snowflake_outage(error: BaseException) -> OutageKind | None:
    code = _CODE.match(server_message(error))
    if code is None:
        return any_outage(error, _TRANSPORT_ERRORS)
    number, state = code.groups(default="")
    if number in _NO_COMPUTE:
        return "no-compute"
    if number.startswith(_LOST):
        return "lost"
    return outage_by_sqlstate(state)
