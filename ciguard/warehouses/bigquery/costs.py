"""Holds each BigQuery job to the run's budget: a dry run first, then a cap, then the bill."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError
from google.cloud import bigquery

from ciguard.guard.guard import Guard
from ciguard.model.run import RefusedStatement
from ciguard.model.wording import size
from ciguard.warehouses.bigquery.budget import Budget, Estimate, OverBudget, billable

_COSTLIEST_SHOWN = 3
_BILL_HIDDEN = (
    "BigQuery gave no bill for some jobs, so their estimates were counted. For a clustered table "
    "or a cancelled job, that cost is an upper bound."
)
_RESERVED = (
    "Jobs ran in a reservation, which bills for slots and not for bytes. The cost shown is what "
    "on-demand pricing would charge."
)

# Runs a job with these settings, and returns it with its rows.
RunJob = Callable[[dict[str, Any]], tuple[Any, Any]]


class Meter:
    def __init__(self, guard: Guard, limit: int | None, deferring: bool) -> None:
        self.budget = Budget(limit)
        # By node, why a statement of its ran without a full estimate.
        self.unestimated: dict[str, str] = {}
        # The ways in which the cost that was counted is not the bill.
        self.notices: set[str] = set()
        self._guard = guard
        self._deferring = deferring
        # By client, the job that it has started for the statement at hand.
        self._running: dict[Any, Any] = {}
        # By job, what has been counted. dbt tries a statement again by asking for the same job.
        self._counted: dict[str, int] = {}

    def noting_jobs(self, query: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the client's `query` to learn of each job, which dbt shows only on success."""

        def start(client: Any, *arguments: Any, **keywords: Any) -> Any:
            job = query(client, *arguments, **keywords)
            if client in self._running:
                self._running[client] = job
            return job

        return start

    def cancel(self, client: Any) -> None:
        if job := self._running.get(client):
            client.cancel_job(job.job_id, project=job.project, location=job.location)

    def run(
        self, node: str, client: Any, sql: str, settings: dict[str, Any], run_job: RunJob
    ) -> tuple[Any, Any]:
        """Run one statement within the budget, and return its job and its rows."""
        estimate, doubt = Estimate(0), None
        if self.budget.limit is not None:
            estimate, doubt = _estimate(client, sql, settings)
        try:
            with self.budget.reserve(node, estimate) as reservation:
                self._running[client] = None
                try:
                    job, rows = _run_capped(run_job, settings, reservation.cap)
                except Exception as error:
                    failed = self._running[client] or getattr(error, "query_job", None)
                    # A job without a state was turned away before it began.
                    if failed and failed.state:
                        reservation.billed = self._count(failed, _final_bill(failed, estimate))
                    raise
                finally:
                    del self._running[client]
                reservation.billed = self._count(job, _billed(job, estimate.bytes))
        except OverBudget:
            self._refuse(node, estimate, self.budget.left())
        if doubt and not self.budget.is_rationed:
            self.unestimated.setdefault(node, doubt)
        return job, rows

    def _count(self, job: Any, billed: int) -> int:
        """Note a job's bill, and return the part of it that was not counted before."""
        if billed and job.total_bytes_billed is None:
            self.notices.add(_BILL_HIDDEN)
        if billed and _is_reserved(job):
            self.notices.add(_RESERVED)
        counted = self._counted.get(job.job_id, 0)
        self._counted[job.job_id] = max(billed, counted)
        return max(billed - counted, 0)

    def _refuse(self, node: str, estimate: Estimate, left: int) -> NoReturn:
        cost = size(estimate.bytes)
        if estimate.bytes <= left:
            cost = "more than is left"
        elif estimate.is_upper_bound:
            cost = f"up to {cost} (an upper bound)"
        budget = size(self.budget.limit or 0)
        if self.budget.is_rationed:
            what = f"would bill {cost}, with {size(left)} left of the data diff's share of `budget`"
            self._guard.refuse(RefusedStatement("over-budget", what), node)
        what = f"would bill {cost}, with {size(left)} left of the budget of {budget}"
        costliest = []
        for node_id, billed in self.budget.billed().most_common(_COSTLIEST_SHOWN):
            if billed > 0:
                costliest.append(f"{_short(node_id)} {size(billed)}")
        if costliest:
            what += f" (costliest so far: {', '.join(costliest)})"
        if self._deferring:
            fix = (
                "Read less on this target (`defer` is on already), "
                "or raise `budget` in ciguard.yml."
            )
        else:
            fix = (
                "Set `defer: prod` in ciguard.yml to read unchanged parents from production "
                "instead of building them, or raise `budget` there."
            )
        self._guard.refuse(RefusedStatement("over-budget", what, fix), node)


def reason(error: BaseException) -> str:
    """Return BigQuery's own word for what went wrong, such as `accessDenied`."""
    details = getattr(error, "errors", None)
    if details and isinstance(details[0], dict):
        return str(details[0].get("reason", ""))
    return ""


def _estimate(client: Any, sql: str, settings: dict[str, Any]) -> tuple[Estimate, str | None]:
    """Dry-run a statement, and return its estimate with the reason if that is incomplete."""
    config = bigquery.QueryJobConfig(
        dry_run=True, use_query_cache=False, use_legacy_sql=settings.get("use_legacy_sql", False)
    )
    try:
        job = client.query(sql, job_config=config, job_retry=None)
    except GoogleAPICallError:
        # Most often the SQL is wrong, and the real job says so in the form that dbt expects.
        return Estimate(0, complete=False), "BigQuery could not dry-run it"
    accuracy = job._job_statistics().get("totalBytesProcessedAccuracy")
    doubt = None
    if job.statement_type == "SCRIPT":
        doubt = "BigQuery cannot estimate a whole script"
    elif job.total_bytes_processed is None or accuracy in ("LOWER_BOUND", "UNKNOWN"):
        doubt = "BigQuery gives no full estimate for external tables or under row-level security"
    least = billable(job.total_bytes_processed or 0, len(job.referenced_tables))
    return Estimate(least, doubt is None, is_upper_bound=accuracy == "UPPER_BOUND"), doubt


def _run_capped(run_job: RunJob, settings: dict[str, Any], cap: int | None) -> tuple[Any, Any]:
    """Run a job under the budget's cap, unless the profile has a lower one."""
    profile_cap = settings.get("maximum_bytes_billed")
    if cap is None or (profile_cap and int(profile_cap) < cap):
        return run_job(settings)
    try:
        return run_job({**settings, "maximum_bytes_billed": cap})
    except GoogleAPICallError as error:
        if reason(error) == "bytesBilledLimitExceeded":
            raise OverBudget from error
        raise


def _final_bill(job: Any, estimate: Estimate) -> int:
    """Return what a failed job was billed.

    A script is billed for the statements before its failure, and a cancelled job may be too.
    """
    # The client can learn of a failure without fetching the job's last state.
    if job.state != "DONE":
        with suppress(GoogleAPIError, OSError):
            job.reload()
    failure = (job.error_result or {}).get("reason")
    if failure in (None, "stopped", "timeout"):
        return _billed(job, if_hidden=estimate.bytes)
    return _billed(job, if_hidden=0)


def _billed(job: Any, if_hidden: int) -> int:
    """Return a job's bill, or `if_hidden` where row-level security hides it."""
    billed = getattr(job, "total_bytes_billed", None)
    return if_hidden if billed is None else int(billed)


def _is_reserved(job: Any) -> bool:
    """Whether a job ran on slots that the team has reserved. Old clients do not show this."""
    statistics = job._properties.get("statistics", {})
    reservation = statistics.get("reservation_id") or "unreserved"
    return bool(statistics.get("edition")) or reservation not in ("unreserved", "default-pipeline")


def _short(node_id: str) -> str:
    """Return a node's name for a message. Other connections have names that are no node's id."""
    parts = node_id.split(".")
    if len(parts) > 2:
        return parts[2]
    return "hooks and ciguard's own queries"
