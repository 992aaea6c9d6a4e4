"""BigQuery's API behind the guard, with a bill for each byte read."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import google.auth
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError

from ciguard.dbt.core import patches
from ciguard.guard.statements import Objection
from ciguard.model.driver_errors import causes
from ciguard.model.errors import ColumnDeniedError, OutageError
from ciguard.model.project import Node
from ciguard.warehouses.access import NO_PRODUCTION, Access
from ciguard.warehouses.bigquery.costs import Meter, reason
from ciguard.warehouses.gateway import Gateway, Patches
from ciguard.warehouses.outages import OutageKind
from ciguard.workspace.package_files import rendered_value

# Left alone, the client waits without end for an answer, and tries again for ten minutes.
_PATIENCE_SECONDS = 60
# For one request. BigQuery answers a poll within 10 seconds, but dbt would wait a day for that.
_ANSWER_SECONDS = 120
# The client's methods that write: what each does, and its parameter that says where.
_WRITING_CALLS = {
    "create_dataset": ("creates the dataset", "dataset"),
    "update_dataset": ("changes the dataset", "dataset"),
    "delete_dataset": ("deletes the dataset", "dataset"),
    "create_table": ("creates", "table"),
    "update_table": ("alters", "table"),
    "delete_table": ("drops", "table"),
    "copy_table": ("copies a table to", "destination"),
    "load_table_from_file": ("loads a file into", "destination"),
    "load_table_from_uri": ("loads a file into", "destination"),
}
_DENIED = ("accessDenied", "billingNotEnabled", "accessNotConfigured", "insufficientPermissions")
# BigQuery does not tell a stranger whether a thing exists. Its name is the group.
_DENIED_OR_MISSING = re.compile(
    r"Access Denied: \w+ (\S+): .*(?:or perhaps it does not exist|or it may not exist)"
)
_WRITING_RIGHTS = ["bigquery.tables.updateData", "bigquery.tables.delete"]
_RIGHTS_SECONDS = 30
_UNAVAILABLE = ("backendError", "internalError", "jobBackendError", "jobInternalError")
_THROTTLED = ("quotaExceeded", "rateLimitExceeded", "jobRateLimitExceeded")
# The errors of `requests` are OSErrors.
_TRANSPORT_ERRORS = (OSError, exceptions.RetryError, exceptions.Unauthorized, GoogleAuthError)


class _SkippedJob:
    """What dbt waits for, in place of a hook's copy or load that was skipped."""

    state = "DONE"
    error_result = None

    def result(self, **_: Any) -> "_SkippedJob":
        return self


class BigQueryGateway(Gateway):
    _has_credentials = False
    _production_project: str | None = None

    @cached_property
    def _meter(self) -> Meter:
        deferring = bool(self.workspace.settings.defer or self.workspace.options.state)
        return Meter(self.guard, self.workspace.settings.budget, deferring)

    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        if self.credentials.method == "oauth" and not self._has_credentials:
            google.auth.default()  # Finding none, dbt would start a login and wait for a person.
            self._has_credentials = True
        return open_connection(connection)

    def guarding(self, manager: type) -> Patches:
        yield patches.RAW_EXECUTE.wrapped(self.watched, manager)
        yield patches.RUN_QUERY_JOB.wrapped(self._metered, manager)
        yield patches.START_QUERY_JOB.wrapped(self._meter.noting_jobs)
        yield patches.CALL_API.wrapped(self._impatient)
        yield from (patch.wrapped(self._watched_call) for patch in patches.BIGQUERY_WRITES)

    def cancellable(self, connection: Any) -> AbstractContextManager[None]:
        """Watch nothing yet, since a statement may wait for its share of the budget.

        `_metered` times the job alone.
        """
        return nullcontext()

    @contextmanager
    def rationed(self, seconds: float, message: str) -> Iterator[None]:
        with super().rationed(seconds, message), self._meter.budget.rationed():
            yield

    def cancel(self, connection: Any) -> None:
        self._meter.cancel(connection.handle)

    def _metered(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the method that runs a query job, so that the job is held to the budget."""
        meter, cancellable = self._meter, super().cancellable

        def run(manager: Any, link: Any, sql: str, settings: Any, *rest: Any, **more: Any) -> Any:
            def run_job(job_settings: dict[str, Any]) -> Any:
                with cancellable(connection):
                    return send(manager, link, sql, job_settings, *rest, **more)

            connection = manager.get_thread_connection()
            if settings.get("dry_run"):
                return run_job(settings)
            return meter.run(connection.name or "", connection.handle, sql, settings, run_job)

        return run

    def _impatient(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the client's calls to the API, so that they give up in good time."""
        patience = self.credentials.job_retry_deadline_seconds or _PATIENCE_SECONDS

        def call_api(client: Any, retry: Any, *arguments: Any, **keywords: Any) -> Any:
            if keywords.get("method") == "GET" or not keywords.get("timeout"):
                keywords["timeout"] = _ANSWER_SECONDS
            if self.was_lost:
                retry = None
            elif retry:
                retry = retry.with_deadline(patience)
            try:
                return send(client, retry, *arguments, **keywords)
            except _TRANSPORT_ERRORS as error:
                self.note_outage(self.outage_kind(error), error)
                raise

        return call_api

    def _watched_call(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a method of the client that writes without SQL, so that the guard sees it."""
        verb, parameter = _WRITING_CALLS[send.__name__]
        signature = inspect.signature(send)

        def call(*arguments: Any, **keywords: Any) -> Any:
            target = signature.bind(*arguments, **keywords).arguments[parameter]
            what = f"{verb} {_name(target)}"
            connection = self._connection_name()
            inside = self.guard.inside(target.project, target.dataset_id)
            if not inside and not self.guard.handle_objection(
                Objection(what, target=_name(target)), connection
            ):
                return _SkippedJob()
            if send.__name__ == "load_table_from_file":
                # An upload does not go through `_call_api`, and has no limit of its own.
                keywords.setdefault("timeout", _ANSWER_SECONDS)
            try:
                return send(*arguments, **keywords)
            except Exception as error:
                self.note_failure(what, connection, error)
                raise

        return call

    def _connection_name(self) -> str:
        """Return the name of this thread's connection, whichever adapter it belongs to.

        dbt makes a new adapter for each command, with connections of its own.
        """
        for adapter in (self.running.adapter, self.adapter):
            if connection := adapter.connections.get_if_exists():
                return connection.name or ""
        return ""

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        cause = _client_error(error)
        # A TimeoutError comes from the profile's limit for one job.
        if cause is None or isinstance(cause, TimeoutError) or self._may_be_a_typo(cause):
            return None
        cause_reason = reason(cause)
        if cause_reason in _DENIED or isinstance(cause, exceptions.Unauthorized):
            return "denied"
        if cause_reason in _THROTTLED:
            return "quota"
        # A job's own faults come with any code, but always with a reason. A proxy's have none.
        if not cause_reason:
            if isinstance(cause, exceptions.Forbidden):
                return "denied"
            if isinstance(cause, exceptions.TooManyRequests):
                return "quota"
            if isinstance(cause, exceptions.ServerError):
                return "lost"
        if cause_reason in _UNAVAILABLE or isinstance(cause, _TRANSPORT_ERRORS):
            return "lost"
        return None

    def outage_error(self, kind: OutageKind, error: BaseException) -> OutageError:
        outage = super().outage_error(kind, error)
        if kind == "denied" and "policy tag" in str(_client_error(error)):
            return ColumnDeniedError(
                outage.message,
                "Give the target's account `roles/datacatalog.categoryFineGrainedReader` on that "
                "policy tag, or read the table without the column.",
            )
        return outage

    def _may_be_a_typo(self, cause: Any) -> bool:
        """Whether access was denied to a project that may not exist at all.

        The profile's own projects are known to exist.
        """
        if reason(cause) != "accessDenied":
            return False
        denied = _DENIED_OR_MISSING.match(cause.errors[0].get("message", ""))
        if denied is None:
            return False
        login = self.credentials
        for project in (login.database, login.execution_project, self._production_project):
            if project and f"{denied[1]}:".startswith((f"{project}:", f"{project}.")):
                return False
        return True

    def commit(self) -> None:
        """BigQuery has no transactions between jobs."""

    def reach(self, production: Any) -> str | None:
        if production.type != "bigquery":
            return super().reach(production)
        self._production_project = production.database
        theirs, ours = production.location, self.credentials.location
        if theirs and ours and theirs.lower() != ours.lower():
            return f"it is in another location, {theirs}"
        return None

    def write_access(self, production: Mapping[str, Any]) -> Access:
        """Ask for the account's permissions on the first table of production's dataset."""
        if not production:
            return NO_PRODUCTION
        # A profile may spell each of these keys in two ways.
        project = production.get("project") or production.get("database")
        dataset_name = production.get("dataset") or production.get("schema")
        project = rendered_value(project or self.credentials.database)
        dataset = f"{project}.{rendered_value(dataset_name)}"
        client = self.adapter.connections.get_thread_connection().handle
        limits = {"retry": None, "timeout": _RIGHTS_SECONDS}
        table = next(iter(client.list_tables(dataset, max_results=1, **limits)), None)
        if table is None:
            return Access(None, f"{dataset} has no table to ask about")
        granted = client.test_iam_permissions(table.reference, _WRITING_RIGHTS, **limits)
        can_write = bool(granted.get("permissions"))
        verb = "can" if can_write else "cannot"
        return Access(can_write, f"The account {verb} write to {dataset}.{table.table_id}.")

    def all_rows(self, node: Node, table: str) -> str:
        """Add a filter that takes every partition, where the table refuses a query without one.

        The sandbox's table keeps the requirement, so that an unfiltered reader fails there too.
        """
        partition_by = node.config.get("partition_by")
        is_required = node.config.get("require_partition_filter") and node.materialized != "view"
        if not is_required or not isinstance(partition_by, dict):
            return table
        column = partition_by.get("field")
        if partition_by.get("time_ingestion_partitioning"):
            column = "_PARTITIONTIME"
        # dbt's own `merge` meets the requirement with this condition.
        return f"(select * from {table} where `{column}` is null or `{column}` is not null)"

    def bytes_billed(self) -> dict[str, int]:
        return dict(self._meter.budget.billed())

    def rationed_bytes(self) -> int:
        return self._meter.budget.rationed_bytes

    def unestimated(self) -> dict[str, str]:
        return dict(self._meter.unestimated)

    def cost_notices(self) -> list[str]:
        return sorted(self._meter.notices)


def _client_error(error: BaseException) -> BaseException | None:
    """Return the error of Google's client that led to this one, if there is one."""
    for cause in causes(error):
        if isinstance(cause, (exceptions.GoogleAPIError, *_TRANSPORT_ERRORS)):
            return cause
    return None


def _name(target: Any) -> str:
    parts = (target.project, target.dataset_id, getattr(target, "table_id", None))
    return ".".join(filter(None, parts))
