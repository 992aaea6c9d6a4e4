"""The Gateway for Snowflake, which logs in no more often than the run has threads."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ciguard.dbt.core import patches
from ciguard.guard.guard import Guard
from ciguard.model.driver_errors import server_message
from ciguard.sql.tokens import first_statement
from ciguard.warehouses.access import Access, is_own_schema, listed
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import OutageKind, any_outage, outage_by_sqlstate
from ciguard.warehouses.snowflake.enforcer import SnowflakeEnforcer
from ciguard.warehouses.snowflake.sessions import Session, Sessions
from ciguard.workspace.package_files import rendered_value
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
# Stands for every database of the account, or for every schema of a database.
EVERY = "*"
_WRITES = ("OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")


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


def write_access(gateway: Gateway, production: Mapping[str, Any]) -> Access:
    """List the schemas that the session can write to, in any database but the target's own.

    The target's database is its own only if production is known to be in another.
    """
    own_database = gateway.credentials.database.lower()
    own_schema = gateway.credentials.schema.lower()
    production_database = rendered_value(production.get("database", own_database)).lower()
    production_schema = rendered_value(production.get("schema", "")).lower()
    others = []
    for database, schema in sorted(_writable_schemas(gateway)):
        # Each user has a personal database.
        is_own = database.startswith("USER$")
        if database.lower() == own_database:
            is_own = production_database != own_database
            is_own |= is_own_schema(schema.lower(), own_schema, production_schema)
        if not is_own:
            others.append(f"{database}.{schema}")
    if not others:
        return Access(False, "The user's active roles can write only the target's own schemas.")
    return Access(True, f"The user's active roles can also write to: {listed(others)}.")


def _writable_schemas(gateway: Gateway) -> set[tuple[str, str]]:
    """Return the database and the name of each schema that the session can write to."""
    writable = set()
    for grant in _grants(gateway):
        privilege, kind = grant["privilege"], grant["granted_on"]
        if privilege == "MANAGE GRANTS":
            writable.add((EVERY, EVERY))
        elif kind == "DATABASE" and privilege == "OWNERSHIP":
            writable.add((_parts(grant["name"])[0], EVERY))
        elif kind == "SCHEMA" and (privilege == "OWNERSHIP" or privilege.startswith("CREATE ")):
            database, schema = _parts(grant["name"])
            writable.add((database, schema))
        elif kind.endswith(("TABLE", "VIEW")) and privilege in _WRITES:
            database, schema, _ = _parts(grant["name"])
            writable.add((database, schema))
    return writable


def _grants(gateway: Gateway) -> Iterator[dict[str, Any]]:
    """Yield the grants to the session's roles, and to all the roles that those inherit."""
    asked = "select current_user(), current_role(), current_secondary_roles()"
    [(user, role, secondary_json)] = gateway.running.rows(asked)
    secondary = json.loads(secondary_json)
    roles = [role, "PUBLIC", *secondary["roles"].split(",")]
    pending = [f"role {_quoted(name)}" for name in roles if name]
    if secondary["value"] == "ALL":
        # Only then do the privileges that were granted straight to the user count.
        pending.append(f"user {_quoted(user)}")
    seen = set()
    while pending:
        grantee = pending.pop()
        if grantee in seen:
            continue
        seen.add(grantee)
        for grant in _shown(gateway, f"show grants to {grantee}"):
            # A user's roles are listed without a privilege.
            if not grant.get("privilege"):
                continue
            kind = grant["granted_on"].replace("_", " ").lower()
            if kind not in ("role", "database role"):
                yield grant
            elif grant["privilege"] == "USAGE":
                pending.append(f"{kind} {_quoted(*_parts(grant['name']))}")


def _shown(gateway: Gateway, sql: str) -> list[dict[str, Any]]:
    _, cursor = gateway.adapter.connections.add_query(sql, auto_begin=False)
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]


def _parts(shown_name: str) -> tuple[str, ...]:
    """Take apart a name that `show` gives, in which only the parts that need it have quotes."""
    statement = first_statement(shown_name, "snowflake")
    name = statement.name() if statement else None
    if name is None:
        raise ValueError("`show grants` gave a name that cannot be read")
    return name.parts


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
