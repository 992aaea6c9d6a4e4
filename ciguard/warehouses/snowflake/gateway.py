"""The Gateway for Snowflake, which logs in no more often than the run has threads."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

from ciguard.dbt.core import patches
from ciguard.guard.guard import Guard
from ciguard.model.driver_errors import server_message
from ciguard.sql.quoting import quoted_name
from ciguard.sql.tokens import first_statement
from ciguard.warehouses.access import Access, is_own_schema, listed
from ciguard.warehouses.gateway import Gateway, Patches
from ciguard.warehouses.outages import OutageKind, any_outage, outage_by_sqlstate
from ciguard.warehouses.snowflake.enforcer import SnowflakeEnforcer, records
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
_EVERY = "*"
_WRITES = ("OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")


class SnowflakeGateway(Gateway):
    enforcer_class = SnowflakeEnforcer
    enforcer: SnowflakeEnforcer

    def __init__(self, adapter: Any, guard: Guard, workspace: Workspace) -> None:
        super().__init__(adapter, guard, workspace)
        self._sessions = Sessions()
        # By the id of dbt's connection, which cannot be hashed.
        self._in_use: dict[int, Session] = {}

    def guarding(self, manager: type) -> Patches:
        yield from super().guarding(manager)
        yield patches.RELEASE.around(self._release, manager)
        yield patches.EXECUTE_MODEL.around(self._execute_model)
        yield closing(self._sessions)

    def watched(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Also tell the session of each text that went to the warehouse, in whole or in part."""

        def noted(connections: Any, sql: str, *arguments: Any, **keywords: Any) -> Any:
            connection = connections.get_thread_connection()
            has_failed = True
            try:
                result = send(connections, sql, *arguments, **keywords)
                has_failed = False
                return result
            finally:
                if session := self._in_use.get(id(connection)):
                    session.note(sql, has_failed)

        return super().watched(noted)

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

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return snowflake_outage(error)

    def write_access(self, production: Mapping[str, Any]) -> Access:
        """List the schemas that the session can write to, in any database but the target's own.

        The target's database is its own only if production is known to be in another.
        """
        own_database = self.credentials.database.lower()
        own_schema = self.credentials.schema.lower()
        production_database = rendered_value(production.get("database", own_database)).lower()
        production_schema = rendered_value(production.get("schema", "")).lower()
        others = []
        for database, schema in sorted(_writable_schemas(self)):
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

    def _execute_model(self, execute: Any, runner: Any, model: Any, manifest: Any) -> Any:
        self.enforcer.disarm(self.interception.overlay, model)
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


def _writable_schemas(gateway: Gateway) -> set[tuple[str, str]]:
    """Return the database and the name of each schema that the session can write to."""
    writable = set()
    for grant in _grants(gateway):
        privilege, kind = grant["privilege"], grant["granted_on"]
        if privilege == "MANAGE GRANTS":
            writable.add((_EVERY, _EVERY))
        elif kind == "DATABASE" and privilege == "OWNERSHIP":
            writable.add((_parts(grant["name"])[0], _EVERY))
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
    pending = [f"role {quoted_name(name)}" for name in roles if name]
    if secondary["value"] == "ALL":
        # Only then do the privileges that were granted straight to the user count.
        pending.append(f"user {quoted_name(user)}")
    seen = set()
    while pending:
        grantee = pending.pop()
        if grantee in seen:
            continue
        seen.add(grantee)
        show = f"show grants to {grantee}"
        _, cursor = gateway.adapter.connections.add_query(show, auto_begin=False)
        for grant in records(cursor):
            # A user's roles are listed without a privilege.
            if not grant.get("privilege"):
                continue
            kind = grant["granted_on"].replace("_", " ").lower()
            if kind not in ("role", "database role"):
                yield grant
            elif grant["privilege"] == "USAGE":
                pending.append(f"{kind} {quoted_name(*_parts(grant['name']))}")


def _parts(shown_name: str) -> tuple[str, ...]:
    """Take apart a name that `show` gives, in which only the parts that need it have quotes."""
    name = first_statement(shown_name, "snowflake").name()
    if name is None:
        raise ValueError("`show grants` gave a name that cannot be read")
    return name.parts
