"""What happened in one of dbt's commands, to its nodes and to their statements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ciguard.model.gaps import Gap
from ciguard.model.report import Result

_RESULTS: Mapping[str, Result] = {
    "success": "pass",
    "pass": "pass",
    "warn": "pass",
    "skipped": "skipped",
}


@dataclass(frozen=True)
class RefusedStatement:
    """A statement that the guard did not send. `what` completes "a statement that ..."."""

    rule: Literal["unsafe-write", "over-budget"]
    what: str
    fix: str | None = None
    # The third-party package whose code it was.
    package: str | None = None
    # The package of the innermost macro that is not dbt's, whoever owns it.
    sender: str | None = None
    # The outermost macro of the user's own on the way to it.
    macro: str | None = None
    # True when it was sent after all, and a part of it could not be undone.
    is_late: bool = False
    # The name of what it would have written, if it has one.
    target: str | None = None


@dataclass(frozen=True)
class FailedStatement:
    sql: str
    error: BaseException

    @property
    def message(self) -> str:
        return str(self.error)


@dataclass
class Incidents:
    """What happened to statements, by the name of their connection: a node's id, or `master`."""

    refused: dict[str, RefusedStatement] = field(default_factory=dict)
    failed: dict[str, FailedStatement] = field(default_factory=dict)
    # Each has its connection in the place of a node.
    unchecked: list[Gap] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """How one node or test ended."""

    # This is dbt's own word: success, pass, warn, fail, error, skipped...
    status: str
    # dbt's whole text, which may quote rows.
    message: str = ""
    # How many rows a test found.
    rows: int = 0
    seconds: float = 0.0
    # The query that gave a unit test its actual and its expected rows.
    comparison: str = ""

    @property
    def result(self) -> Result:
        return _RESULTS.get(self.status, "fail")


@dataclass
class Run:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    incidents: Incidents = field(default_factory=Incidents)
    # Why an on-run-start or on-run-end hook failed.
    hook_error: str | None = None
    # A hook has dropped something with `cascade`, and would take this run's relations next time.
    has_cascaded: bool = False
    # The nodes that hold this run's instant, so that no later run may reuse their relations.
    pinned: set[str] = field(default_factory=set)
    # The packages' tests that cannot run in a sandbox. dbt has skipped what comes after them.
    set_aside: set[str] = field(default_factory=set)

    def passed(self, node_id: str) -> bool:
        return node_id in self.outcomes and self.outcomes[node_id].result == "pass"

    @property
    def failed_tests(self) -> list[str]:
        """The tests that have found rows. One that could not run has an error instead."""
        return [node_id for node_id, outcome in self.outcomes.items() if outcome.status == "fail"]

    def forget_failures(self) -> None:
        """Keep only what passed. In a stopped run, what was cut short looks like a failure."""
        self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if self.passed(key)}
