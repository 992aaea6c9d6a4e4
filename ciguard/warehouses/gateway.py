"""dbt's adapter behind the guard. Every connection and statement of a run passes through here."""

import time
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

from ciguard.dbt.core import patches
from ciguard.dbt.core.adapters import fail_node, make_running
from ciguard.dbt.core.runner import working_in
from ciguard.guard.enforcer import Enforcer, RunningAdapter
from ciguard.guard.guard import Guard
from ciguard.guard.interception import Interception
from ciguard.guard.overlay_state import Overlay
from ciguard.model.errors import (
    NEEDS_WAREHOUSE,
    CancelledError,
    CiguardError,
    DeniedError,
    OfflineError,
    OutageError,
)
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Relation
from ciguard.model.run import FailedStatement
from ciguard.model.traits import traits_of
from ciguard.redaction.messages import outage_message
from ciguard.redaction.printing import showing_prints
from ciguard.warehouses.access import NO_PRODUCTION, Access
from ciguard.warehouses.outages import OutageKind, any_outage, exhausted_resource, outage_error
from ciguard.warehouses.protocol import Warehouse
from ciguard.warehouses.watchdog import TimeLimit, Watchdog
from ciguard.workspace.workspace import Workspace

OWN_CONNECTION = "ciguard"
Patches = Iterator[AbstractContextManager[Any]]


class Gateway:
    """The Gateway for any adapter. A subclass adds what only its own driver needs."""

    enforcer_class = Enforcer
    # The credentials that production must share to be read, each with what a difference means.
    shared_with_production: Mapping[str, str] = {"unique_field": "on another server"}

    def __init__(self, adapter: Any, guard: Guard, workspace: Workspace) -> None:
        self.adapter = adapter
        self.guard = guard
        self.workspace = workspace
        self.credentials = adapter.config.credentials
        self.running = RunningAdapter(adapter.type(), guard)
        self.enforcer = self.enforcer_class(self.running)
        self.interception = Interception(self.enforcer, self.new_overlay({}))
        # What is put on this stack is closed when the gateway is, before the guard is taken away.
        self.exits = ExitStack()
        # While this is set, no connection is opened.
        self.offline = False
        # While this is set, it limits a statement in place of the setting `timeout`.
        self.time_limit: TimeLimit | None = None
        # While this is set, a statement that runs out of memory or disk is no outage.
        self.may_exhaust = False
        # While work is rationed: the monotonic time at which it must end, and what to say then.
        self._deadline: tuple[float, str] | None = None
        # Whether the warehouse has failed to answer at any time in this run.
        self.was_lost = False
        # dbt catches every error in its threads, so an outage waits here for `noticing_outages`.
        self._outage: OutageError | None = None
        self.progress = Progress()
        self._has_begun_login = False
        self._is_connected = False
        self._watchdog = Watchdog()

    def new_overlay(self, nodes: Mapping[str, Node]) -> Overlay:
        target = Relation(self.credentials.database, self.credentials.schema, "")
        return Overlay(nodes, target, self.running.relations)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Put the guard in front of dbt's connections for as long as the block lasts.

        It patches classes, because dbt makes a new adapter for each command.
        """
        manager = type(self.adapter.connections)
        with self.exits:
            for context in (
                self._watchdog.on_duty(),
                patches.OPEN.wrapped(self._opening, manager),
                patches.CLOSE.wrapped(self._closing, manager),
                # After an interrupt dbt ends its sessions, with calls that a model may not make.
                patches.CANCEL_OPEN.wrapped(self.guard.trusted(), manager),
                *self.guarding(manager),
            ):
                self.exits.enter_context(context)
            try:
                yield
            finally:
                self.adapter.cleanup_connections()

    def guarding(self, manager: type) -> Patches:
        """Yield the patches that show the guard each statement, and any that the adapter needs."""
        # Most adapters' `execute` ends in `add_query`, but some go straight to their driver.
        yield patches.ADD_QUERY.wrapped(self.watched, manager)
        yield patches.EXECUTE.wrapped(self.watched, manager)

    def watched(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Return a method of the connection manager that takes SQL, put behind the guard."""

        def method(connections: Any, sql: str, *arguments: Any, **keywords: Any) -> Any:
            connection = connections.get_thread_connection()
            name = connection.name or ""

            def send_allowed(text: str) -> Any:
                try:
                    with self.guard.already_screened(), self.cancellable(connection):
                        return send(connections, text, *arguments, **keywords)
                except Exception as error:
                    self.note_failure(text, name, error)
                    raise

            self._fail_during_outage()
            # `add_query` takes its bindings after `auto_begin`.
            bindings = keywords.get("bindings", arguments[1] if len(arguments) > 1 else None)
            is_bound = isinstance(bindings, list | tuple) and bool(bindings)
            return self.interception.send(sql, name, send_allowed, is_bound)

        return method

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        """Open one of dbt's connections.

        A login through a browser may print a link and wait for an answer. No row has been read
        before the first connection, so what that one prints is shown.
        """
        if self._has_begun_login:
            return open_connection(connection)
        self._has_begun_login = True
        with showing_prints(self.progress.say):
            return open_connection(connection)

    def disconnect(self, connection: Any, close: Callable[[Any], Any]) -> Any:
        """Close one of dbt's connections, which is open."""
        return close(connection)

    def cancellable(self, connection: Any) -> AbstractContextManager[None]:
        """Surround one statement, so that a signal or `timeout` cancels it.

        A statement that runs out of time fails its node.
        """
        limit = self.time_limit or _statement_limit(self.workspace.settings.timeout)
        # dbt's own connections, whose names are no node's id, only list and create schemas.
        if self._deadline and "." in (connection.name or "") and not self.guard.is_trusted:
            end, message = self._deadline
            seconds_left = end - time.monotonic()
            if seconds_left <= 0:
                fail_node(message, CancelledError(message))
            if seconds_left < limit.seconds:
                limit = TimeLimit(seconds_left, message)

        def cancel() -> None:
            if connection.state == "open":
                self.cancel(connection)

        return self._watchdog.watch(cancel, limit)

    @contextmanager
    def rationed(self, seconds: float, message: str) -> Iterator[None]:
        """Fail the block's statements with this message once it has lasted so long."""
        self._deadline = (time.monotonic() + seconds, message)
        try:
            yield
        finally:
            self._deadline = None

    def cancel(self, connection: Any) -> None:
        """End the statement that a connection is running. Another thread calls this."""
        with self.guard.trusted(), self.adapter.connection_named(OWN_CONNECTION):
            self.adapter.connections.cancel(connection)

    def note_failure(self, sql: str, connection: str, error: BaseException) -> None:
        """Record a statement that failed, and the outage if one was the cause."""
        self.guard.incidents.failed.setdefault(connection, FailedStatement(sql, error))
        is_too_large = self.may_exhaust and exhausted_resource(error)
        if not (is_too_large or isinstance(error.__cause__, CancelledError)):
            self.note_outage(self.outage_kind(error), error)

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        """Say what is wrong with the warehouse, if a failure was no fault of the SQL."""
        return any_outage(error)

    def note_outage(self, kind: OutageKind | None, error: BaseException) -> None:
        """Keep the first outage for `noticing_outages` to raise."""
        # Only the base may read what is denied, and then the change is merely not compared.
        if kind == "denied" and self._deadline:
            return
        if kind and self._outage is None:
            self._outage = self.outage_error(kind, error)
            self.was_lost |= not isinstance(self._outage, DeniedError)

    def outage_error(self, kind: OutageKind, error: BaseException) -> OutageError:
        target = self.adapter.config.target_name
        return outage_error(kind, target, self.cause(error), exhausted_resource(error))

    def cause(self, error: BaseException) -> str:
        """Return an error of the warehouse's in words that a report may have."""
        return outage_message(error, self.adapter.type())

    @contextmanager
    def noticing_outages(self) -> Iterator[None]:
        """Raise OutageError if there was one in the block, whoever caught it in between."""
        try:
            yield
        except Exception as error:
            if self._outage is None:
                raise
            raise self._outage from error
        else:
            if self._outage:
                raise self._outage
        finally:
            self._outage = None

    @contextmanager
    def connected(self, name: str = OWN_CONNECTION) -> Iterator[None]:
        """Hold a connection for use between dbt's commands. Nested blocks share one."""
        if self._is_connected:
            try:
                yield
            except Exception:
                # On Postgres, a failed statement would fail all later ones of its connection.
                self.adapter.release_connection()
                self.adapter.acquire_connection(name)
                raise
            return
        make_running(self.adapter)
        # Macros trust what the adapter has seen, and other commands have run since.
        self.adapter.cache.clear()
        self._is_connected = True
        try:
            with self.adapter.connection_named(name):
                yield
        finally:
            self._is_connected = False

    @contextmanager
    def housekeeping(self, doing: str) -> Iterator[None]:
        """Surround ciguard's own statements, whose failure is never the change's.

        `doing` completes the message "ciguard could not ...".
        """
        try:
            with (
                self.noticing_outages(),
                working_in(self.workspace.project_dir),
                self.guard.trusted(),
                self.connected(),
            ):
                yield
        except CiguardError:
            raise
        except Exception as error:
            raise CiguardError(
                f"ciguard could not {doing}: {self.cause(error)}",
                "Check the rights of the target's role with `ciguard doctor`.",
            ) from error

    def execute(self, sql: str) -> None:
        self.adapter.execute(sql, auto_begin=True)
        self.commit()

    def commit(self) -> None:
        if self.adapter.connections.get_thread_connection().transaction_open:
            self.adapter.commit_if_has_connection()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        _, table = self.adapter.execute(sql, fetch=True)
        return [tuple(row) for row in table]

    def reach(self, production: Any) -> str | None:
        """Make the target of these credentials readable through this one, or say why it is not."""
        if production.type != self.credentials.type:
            return f"it is a {production.type} warehouse"
        for setting, difference in self.shared_with_production.items():
            if getattr(production, setting) != getattr(self.credentials, setting):
                return f"it is {difference}"
        return None

    def write_access(self, production: Mapping[str, Any]) -> Access:
        """Ask whether the target can write to production, without trying to.

        `production` is its target as the profile has it, which is empty if there is none.
        """
        if not production:
            return NO_PRODUCTION
        return Access(None, f"ciguard cannot read rights on {self.adapter.type()}")

    def all_rows(self, node: Node, table: str) -> str:
        """Give what to write after `from` to read all of the node's table."""
        return table

    def bytes_billed(self) -> dict[str, int]:
        """Return the bytes billed by node id, where the warehouse bills by the byte."""
        return {}

    def rationed_bytes(self) -> int | None:
        """Return what was billed inside `rationed`, which `bytes_billed` leaves out."""
        return None

    def unestimated(self) -> dict[str, str]:
        """Return, by node id, why the cost of a statement could not be known beforehand."""
        return {}

    def cost_notices(self) -> list[str]:
        """Return a sentence for each way in which the reported cost is not the bill."""
        return []

    def _opening(self, open_connection: Callable[[Any], Any]) -> Any:
        def open_unless_down(_: type, connection: Any) -> Any:
            if self.offline:
                fail_node(NEEDS_WAREHOUSE, OfflineError())
            self._fail_during_outage()
            try:
                return self.connect(connection, open_connection)
            except Exception as error:
                self.note_outage("unreachable", error)
                raise

        return classmethod(open_unless_down)

    def _closing(self, close: Callable[[Any], Any]) -> Any:
        """Wrap `close`, where dbt-bigquery would open an unused connection only to close it."""

        def close_if_open(_: type, connection: Any) -> Any:
            return self.disconnect(connection, close) if connection.state == "open" else connection

        return classmethod(close_if_open)

    def _fail_during_outage(self) -> None:
        """Fail a node at once, which would wait for the warehouse as long as the first did."""
        if self._outage and self.guard.needs_screening:
            fail_node(self._outage.message)


@contextmanager
def open_warehouse(
    adapter: Any, workspace: Workspace, third_party: Set[str]
) -> Iterator[tuple[Gateway, Warehouse]]:
    """Yield the Gateway and the Warehouse for an adapter.

    They connect only once something needs it, and until a sandbox is claimed nothing may write.
    `third_party` holds the names of the packages that are not the user's own.
    """
    run_all_hooks = workspace.settings.hooks == "all"
    guard = Guard(adapter.type(), adapter.config.credentials.database, third_party, run_all_hooks)
    traits = traits_of(adapter.type())
    gateway = resolve_name(traits.gateway)(adapter, guard, workspace)
    with gateway.opened():
        yield gateway, resolve_name(traits.warehouse)(gateway)


def _statement_limit(timeout: float | None) -> TimeLimit:
    if timeout is None:
        return TimeLimit()
    # It opens with the words of Postgres, which reports know to be free of data.
    return TimeLimit(
        timeout,
        "canceling statement due to statement timeout. "
        f"It ran for longer than `timeout` in ciguard.yml, which is {timeout:g} s.",
    )
