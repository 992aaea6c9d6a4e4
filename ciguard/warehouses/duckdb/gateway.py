"""The Gateway for DuckDB, whose database is a file that one process at a time may open."""

import dataclasses
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ciguard.dbt.core import patches
from ciguard.model.driver_errors import driver_error
from ciguard.model.errors import CiguardError, OutageError
from ciguard.sql.quoting import literal
from ciguard.warehouses.access import NO_PRODUCTION, Access
from ciguard.warehouses.duckdb.enforcer import DuckDBEnforcer
from ciguard.warehouses.duckdb.python_session import confining_python_models
from ciguard.warehouses.gateway import Gateway, Patches
from ciguard.warehouses.outages import OutageKind, exhausted_resource
from ciguard.workspace.package_files import rendered_value

# Older adapters keep a snapshot's changes in a lasting table of the default schema.
_SNAPSHOT_STAGING = re.compile(r'\b(create)(?=\s+table\s+"?\w+__dbt_tmp\d+"?\s)')
_LOCKED = re.compile(r"Could not set lock on file|File is already open in")
_READ_ONLY = re.compile(
    r"Invalid Input Error: Cannot execute statement of type .* is attached in read-only mode"
)


class DuckDBGateway(Gateway):
    enforcer_class = DuckDBEnforcer
    _held = False

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        connection.credentials = self._credentials
        opened = open_connection(connection)
        if not self._held:
            # An open handle keeps the file locked, and an in-memory database alive, between
            # dbt's commands. The lock outlasts all handles unless the environment is closed.
            self._held = True
            manager = type(self.adapter.connections)
            self.exits.callback(manager.close_all_connections)
            self.exits.callback(manager.env().handle().close)
        return opened

    def guarding(self, manager: type) -> Patches:
        def submit_python_job(submit: Any, adapter: Any, *arguments: Any, **keywords: Any) -> Any:
            """Watch a whole Python model as one statement, since it goes past `add_query`."""
            with self.cancellable(adapter.connections.get_thread_connection()):
                return submit(adapter, *arguments, **keywords)

        def load_source(load: Any, environment: Any, plugin: str, source: Any) -> None:
            """Let a source plugin load its table only into the sandbox.

            It does so past `add_query`, whenever a template names the source.
            """
            if self.guard.inside(source.database, source.schema):
                load(environment, plugin, source)

        yield from super().guarding(manager)
        yield patches.SUBMIT_PYTHON_JOB.around(submit_python_job, type(self.adapter))
        yield patches.LOAD_PLUGIN_SOURCE.around(load_source)
        yield from confining_python_models(self.interception)

    def watched(self, send: Callable[..., Any]) -> Callable[..., Any]:
        guarded = super().watched(send)

        def method(connections: Any, sql: str, *arguments: Any, **keywords: Any) -> Any:
            sql = _SNAPSHOT_STAGING.sub(r"\1 temporary", sql)
            return guarded(connections, sql, *arguments, **keywords)

        return method

    @cached_property
    def _credentials(self) -> Any:
        """The profile's credentials, with a copy of each file whose change git would notice."""
        attachments = []
        for attachment in self._attachments:
            attached_path = self._path_to_open(attachment.path)
            attachments.append(dataclasses.replace(attachment, path=attached_path))
        path = self._path_to_open(self.credentials.path)
        return dataclasses.replace(self.credentials, path=path, attach=attachments or None)

    @property
    def _attachments(self) -> list[Any]:
        return list(self.credentials.attach or ())

    def _path_to_open(self, path: str) -> str:
        """Return a database's own path, or that of a copy if git would notice its change."""
        repository = self.workspace.repository
        file = self._file(path)
        is_local_file = ":" not in Path(path).name and "://" not in path
        if not is_local_file:
            return path
        # The path has to be absolute, since the base may be built from another folder.
        absolute_path = str(self.workspace.project_dir / path)
        has_kept_sandbox = any(sandbox.is_kept for sandbox in self.guard.sandboxes)
        if has_kept_sandbox or not file.is_relative_to(repository.root):
            return absolute_path
        name = file.relative_to(repository.root).as_posix()
        if not repository.tracked(name) and (file.exists() or repository.ignores(name)):
            return absolute_path
        folder = self.exits.enter_context(tempfile.TemporaryDirectory(prefix="ciguard-"))
        write_ahead_log = file.with_name(f"{file.name}.wal")
        for original in (file, write_ahead_log):
            if original.exists():
                shutil.copyfile(original, Path(folder, original.name))
        return str(Path(folder, file.name))

    def outage_error(self, kind: OutageKind, error: BaseException) -> OutageError:
        if kind != "unreachable" or not _LOCKED.search(str(error)):
            return super().outage_error(kind, error)
        return OutageError(
            f"The DuckDB file {self.credentials.path} is locked by another program: "
            f"{self.cause(error)}",
            "Close that program, or let the other run end: DuckDB allows one writer at a time.",
        )

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return duckdb_outage(error)

    def cancel(self, connection: Any) -> None:
        # Older adapters do not cancel at all.
        connection.handle.cursor().interrupt()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        connections = self.adapter.connections
        # DuckDB does part of the work only when the rows are fetched.
        with self.cancellable(connections.get_thread_connection()):
            _, cursor = connections.add_query(sql, auto_begin=False)
            return list(cursor.fetchall())

    def reach(self, production: Any) -> str | None:
        if production.type != "duckdb":
            return super().reach(production)
        file = self._file(production.path)
        open_paths = [self.credentials.path, *(attached.path for attached in self._attachments)]
        if production.path.startswith("md:") and self.credentials.path.startswith("md:"):
            return None
        if not file.is_file():
            return f"its file {production.path} does not exist"
        if file in map(self._file, open_paths):
            return None
        alias = self.adapter.quote(production.database)
        try:
            with self.housekeeping("attach production"):
                self.rows(f"attach {literal(str(file))} as {alias} (read_only)")
        except OutageError:
            raise
        except CiguardError as error:
            return f"its file cannot be attached: {self.cause(error.__cause__ or error)}"
        return None

    def write_access(self, production: Mapping[str, Any]) -> Access:
        """Tell whether the target opens or attaches production's file for writing."""
        if not production:
            return NO_PRODUCTION
        kind = production.get("type")
        if kind != self.credentials.type:
            return Access(False, f"Production is on {kind}, not in this database.")
        writable = [self.credentials.path]
        writable += [attached.path for attached in self._attachments if not attached.read_only]
        file = self._file(rendered_value(production.get("path") or ":memory:"))
        if file in map(self._file, writable):
            return Access(True, "The target opens production's database, and DuckDB has no roles.")
        return Access(False, "The target does not open production's database for writing.")

    def _file(self, path: str) -> Path:
        return (self.workspace.project_dir / path).resolve()


def duckdb_outage(error: BaseException) -> OutageKind | None:
    cause = driver_error(error)
    kind = type(cause).__name__
    if kind in ("FatalException", "ConnectionException"):
        return "lost"
    if exhausted_resource(error) == "disk space":
        return "lost"
    if kind == "InvalidInputException" and _READ_ONLY.match(str(cause)):
        return "denied"
    return None
