"""A warehouse through dbt's adapter API. Subclasses add what only their own kind needs."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

from ciguard.dialects import sqlglot_dialect
from ciguard.engine.guard import Guard, fail
from ciguard.engine.messages import tidy
from ciguard.engine.runner import patched
from ciguard.engine.sandbox import Sandbox
from ciguard.engine.secrets import Secrets
from ciguard.errors import CiguardError
from ciguard.facts import Columns
from ciguard.project import Relation
from ciguard.workspace import Workspace

OWN_CONNECTION = "ciguard"
NEEDS_WAREHOUSE = "it queries the warehouse while it compiles"
_MARKER = "ciguard_used_"
_DAY = 24 * 3600
_LOST = re.compile(
    r"connection (\w+ ){0,2}(closed|refused|reset|aborted|lost|timed out)|server closed the conn"
    r"|terminating connection|broken pipe|could not connect|failed to connect",
    re.IGNORECASE,
)
# What drivers raise when the fault is in the line and not in the statement.
_TRANSPORT_ERRORS = {"ConnectionError", "Py4JNetworkError", "TTransportException"}
_DENIED = re.compile(r"insufficient[ _](privileges|permissions)|access denied", re.IGNORECASE)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """dbt raises its own errors while it handles the driver's."""
    while error:
        yield error
        error = error.__context__


class Warehouse:
    def __init__(self, adapter: Any, guard: Guard, workspace: Workspace, secrets: Secrets) -> None:
        self.adapter = adapter
        self.guard = guard
        self.workspace = workspace
        self.secrets = secrets
        self.credentials = adapter.config.credentials
        self.database: str | None = self.credentials.database
        # Closed when the session ends.
        self.exits = ExitStack()
        self._connected = False

    @contextmanager
    def guarded(self, offline: bool = False) -> Iterator[None]:
        """Patches classes, because dbt makes a new adapter for each command."""
        manager = type(self.adapter.connections)
        connect = manager.open

        def open_connection(_: type, connection: Any) -> Any:
            if offline:
                fail(NEEDS_WAREHOUSE)
            if self.guard.outage and not self.guard.is_trusted:
                fail(self.guard.outage.message)
            try:
                return self.connect(connection, connect)
            except Exception as error:
                self.guard.outage = self.guard.outage or self.unreachable(error)
                raise

        with (
            patched(manager, "open", classmethod(open_connection)),
            # After an interrupt dbt ends its own sessions, with calls that a model may not make.
            patched(manager, "cancel_open", self.guard.trusted()(manager.cancel_open)),
            self.intercept(),
            self.exits,
        ):
            try:
                yield
            finally:
                self.adapter.cleanup_connections()

    @contextmanager
    def intercept(self) -> Iterator[None]:
        """Show the guard every statement before it is sent."""
        manager = type(self.adapter.connections)
        if not hasattr(manager, "add_query"):
            raise CiguardError(
                f"ciguard cannot watch the statements of the {self.adapter.type()} adapter, "
                "so it cannot keep a build away from production.",
                "Use `ciguard plan`, which needs no warehouse.",
            )
        # Most adapters' `execute` ends in `add_query`, but some go straight to their driver.
        with (
            patched(manager, "add_query", self.watched(manager.add_query)),
            patched(manager, "execute", self.watched(manager.execute)),
        ):
            yield

    def watched(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """A method of the connection manager that takes SQL, behind the guard."""

        def method(connections: Any, sql: str, *arguments: Any, **keywords: Any) -> Any:
            name = connections.get_thread_connection().name or ""
            if not self.guard.allows(sql, name):
                sql = "select 1 as skipped"
            try:
                with self.guard.judged():
                    return send(connections, sql, *arguments, **keywords)
            except Exception as error:
                self.note_failure(sql, name, error)
                raise

        return method

    def note_failure(self, sql: str, connection: str, error: BaseException) -> None:
        self.guard.note_failure(sql, connection, error)
        self.guard.outage = self.guard.outage or self.outage(error)

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        return open_connection(connection)

    def outage(self, error: BaseException) -> CiguardError | None:
        """The reason to stop, if a statement failed through no fault of its SQL."""
        # Later lines may quote the SQL, which can hold any words.
        first, _, rest = tidy(str(error)).partition("\n")
        summary = f"{first} {rest}".partition("\n")[0] if first.endswith(":") else first
        kinds = {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}
        if _LOST.search(summary) or kinds & _TRANSPORT_ERRORS:
            return self.lost(error)
        return self.denied(error) if _DENIED.search(summary) else None

    def lost(self, error: BaseException) -> CiguardError:
        return CiguardError(
            f"The connection to the warehouse was lost: {self.say(error)}",
            "Run it again once the warehouse is up. That run, or `ciguard clean`, removes "
            "what this one left.",
        )

    def denied(self, error: BaseException) -> CiguardError:
        return CiguardError(
            f"The warehouse denied access: {self.say(error)}",
            f"Let the role of the target `{self.adapter.config.target_name}` create schemas and "
            "read the project's sources. `ciguard doctor` shows what it may do.",
        )

    def unreachable(self, error: BaseException) -> CiguardError:
        return CiguardError(
            f"The warehouse of the target `{self.adapter.config.target_name}` cannot be reached: "
            f"{self.say(error)}",
            "Check that it is up and that the profile is right. `ciguard doctor` tests both.",
        )

    def say(self, error: BaseException) -> str:
        return tidy(self.secrets.scrub(str(error)))

    @contextmanager
    def connection(self, name: str = OWN_CONNECTION) -> Iterator[None]:
        """For use between dbt's commands. Inside another, it is that one."""
        from dbt.adapters.factory import FACTORY

        if self._connected:
            try:
                yield
            except Exception:
                # On Postgres, a failed statement would fail all later ones of its connection.
                self.adapter.release_connection()
                self.adapter.acquire_connection(name)
                raise
            return
        # Macros use the adapter of dbt's last command, and trust what it has seen.
        FACTORY.adapters[self.adapter.type()] = self.adapter
        self.adapter.cache.clear()
        self._connected = True
        try:
            with self.adapter.connection_named(name):
                yield
        finally:
            self._connected = False

    @contextmanager
    def housekeeping(self, doing: str) -> Iterator[None]:
        """For ciguard's own statements, whose failure is never the change's."""
        try:
            with self.guard.trusted(), self.connection():
                yield
        except CiguardError:
            raise
        except Exception as error:
            raise self.guard.outage or CiguardError(
                f"ciguard could not {doing}: {self.say(error)}",
                "Check the rights of the target's role with `ciguard doctor`.",
            ) from error

    def relation(self, relation: Relation) -> Any:
        return self.adapter.Relation.create(
            database=relation.database,
            schema=relation.schema,
            identifier=relation.identifier or None,
            quote_policy=self.adapter.config.quoting,
        )

    def execute(self, sql: str) -> None:
        self.adapter.execute(sql, auto_begin=True)
        self.commit()

    def commit(self) -> None:
        if self.adapter.connections.get_thread_connection().transaction_open:
            self.adapter.commit_if_has_connection()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1]]

    def schemas(self) -> list[str]:
        with self.housekeeping("list the schemas"):
            database = self.relation(Relation(self.database, "", ""))
            database = database.include(schema=False, identifier=False)
            return list(self.adapter.list_schemas(str(database) if self.database else None))

    def create_schema(self, schema: str) -> None:
        with self.housekeeping("create its sandbox"):
            self.adapter.create_schema(self.relation(Relation(self.database, schema, "")))
            self.commit()

    def drop_schema(self, schema: str) -> None:
        with self.housekeeping(f"drop the sandbox schema {schema}"):
            self.adapter.drop_schema(self.relation(Relation(self.database, schema, "")))
            self.commit()

    def relations(self, database: str | None, schema: str) -> dict[str, Any]:
        """dbt's relations in a schema, by lower-case name."""
        with self.connection():
            place = self.relation(Relation(database, schema, "")).without_identifier()
            found = self.adapter.list_relations_without_caching(place)
        return {relation.identifier.lower(): relation for relation in found}

    def drop_relations(self, relations: Collection[Any]) -> None:
        with self.housekeeping("drop a relation of its sandbox"):
            for relation in relations:
                self.adapter.drop_relation(relation)
                self.commit()

    def columns(self, relation: Relation) -> Columns:
        """Empty where the relation does not exist."""
        with self.connection():
            return self.describe(self.adapter.get_columns_in_relation(self.relation(relation)))

    def query_columns(self, sql: str) -> Columns:
        with self.connection():
            empty = f"select * from (\n{sql}\n) as ciguard_columns where 1 = 0 limit 0"
            return self.describe(self.adapter.get_column_schema_from_query(empty))

    def describe(self, columns: Collection[Any]) -> Columns:
        from ciguard.engine.warehouse_fields import with_fields  # sqlglot is slow to import.

        dialect = sqlglot_dialect(self.adapter.type())
        nested = (with_fields(each.name, str(each.data_type), dialect) for each in columns)
        return tuple(chain.from_iterable(nested))

    def mark_used(self, schema: str) -> None:
        """Leave today's date in a kept schema, for other people's `clean` to see."""
        today = f"{_MARKER}{int(time.time() // _DAY)}"
        with self.housekeeping("mark its sandbox as used"):
            markers = self._markers(schema)
            if markers.pop(today, None) is None:
                marker = self.relation(Relation(self.database, schema, today))
                self.execute(f"create table {marker} as select 1 as marker")
            self.drop_relations(markers.values())

    def last_used(self, schema: str) -> float | None:
        """No earlier than the true time."""
        with self.housekeeping(f"read the sandbox schema {schema}"):
            days = [int(name.removeprefix(_MARKER)) for name in self._markers(schema)]
        return (max(days) + 1) * _DAY if days else None

    def _markers(self, schema: str) -> dict[str, Any]:
        relations = self.relations(self.database, schema).items()
        return {name: each for name, each in relations if re.fullmatch(rf"{_MARKER}\d+", name)}

    def announce(self, sandbox: Sandbox) -> None:
        """Let `in_use` see this run from other machines, where the warehouse can."""

    def in_use(self, sandbox: Sandbox) -> bool:
        return False

    def detach(self, schemas: Collection[str]) -> None:
        """Before schemas are kept: undo what would hinder changes to relations elsewhere."""

    def reach(self, production: Any) -> str | None:
        """Make another target readable through this connection, or say why it is not."""
        if production.type != self.credentials.type:
            return f"it is a {production.type} warehouse"
        if production.unique_field != self.credentials.unique_field:
            return "it is on another server"
        return None

    def bytes_billed(self) -> dict[str, int]:
        """By node id, where the warehouse bills by the byte."""
        return {}

    def unestimated(self) -> dict[str, str]:
        """By node id, why the cost of a statement could not be known beforehand."""
        return {}
