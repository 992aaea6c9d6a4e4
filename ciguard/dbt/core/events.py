"""Follows dbt's events, which also tell what had passed when a run is interrupted."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Why
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Project
from ciguard.model.run import Incidents, Outcome, Run

_ERROR_EVENTS = ("CatchableExceptionOnRun", "GenericExceptionOnRun", "InternalErrorOnRun")
# No other event of the level `debug` is sent, and none is shown.
FOLLOWED_EVENTS = ("SQLQuery", "NodeStart", "NodeFinished", *_ERROR_EVENTS)
_UNIT_TEST_COLUMN = "actual_or_expected"
# This is what a template writes once `adapter.get_relation` has found nothing.
_NO_RELATION_FOUND = re.compile(r"(?i:from|join)\s+None\b")


class Listener:
    """Records each node's outcome in the run as soon as dbt reports it."""

    def __init__(
        self, run: Run, project: Project, ids: Collection[str], progress: Progress
    ) -> None:
        self._run = run
        self._project = project
        self._names = {node_id: project.nodes[node_id].name for node_id in ids}
        self._progress = progress
        self._errors: dict[str, str] = {}
        self._comparisons: dict[str, str] = {}
        # Each batch of a microbatch model starts and finishes inside the model's own run.
        self._depth: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __call__(self, event: Any) -> None:
        kind = event.info.name
        if kind == "SQLQuery" and _UNIT_TEST_COLUMN in event.data.sql:
            self._comparisons[event.data.node_info.unique_id] = event.data.sql
        if kind == "SQLQuery" or kind not in FOLLOWED_EVENTS:
            return
        node_id = getattr(event.data, "unique_id", "") or event.data.node_info.unique_id
        if node_id not in self._names:
            return
        with self._lock:
            if kind in _ERROR_EVENTS:
                self._errors.setdefault(node_id, event.data.exc)
            elif kind == "NodeStart":
                self._depth[node_id] += 1
                if self._depth[node_id] == 1:
                    self._progress.started(self._names[node_id])
            else:
                self._depth[node_id] -= 1
                if self._depth[node_id] == 0:
                    self._finish(node_id, event.data.run_result)

    def _finish(self, node_id: str, result: Any) -> None:
        message = self._errors.get(node_id, result.message)
        comparison = self._comparisons.get(node_id, "")
        outcome = Outcome(
            result.status, message, result.num_failures, result.execution_time, comparison
        )
        node, incidents = self._project.nodes[node_id], self._run.incidents
        is_broken_test = node.kind == "test" and outcome.status == "error"
        if is_broken_test and (package := _package_in_need(self._project, node, incidents)):
            outcome = Outcome("skipped")
            self._run.set_aside.add(node_id)
            incidents.unchecked.append(Why.PACKAGE_TEST.gap(node_id, package=package))
        self._run.outcomes[node_id] = outcome
        self._progress.finished(node.name, outcome.result, outcome.seconds, node.is_test)

    def account_for_all(
        self, result: Any, with_hooks: bool, explain: Callable[[str, Incidents], str]
    ) -> None:
        """Give an outcome to each node that dbt did not get to, or raise CiguardError.

        Only a failed hook of the project explains such a node.
        """
        run, hook_errors = self._run, []
        for node_result in getattr(result.result, "results", ()):
            if node_result.status == "error" and node_result.node.resource_type == "operation":
                hook_errors.append(node_result.message)
        raised = str(result.exception or "")
        if with_hooks and raised and ("on-run-" in raised or "master" in run.incidents.failed):
            hook_errors.append(raised)
        run.hook_error = hook_errors[0] if hook_errors else None
        for node_id, name in self._names.items():
            if node_id in run.outcomes:
                continue
            if not run.hook_error:
                cause = explain(raised, run.incidents) or "it gave no reason"
                raise CiguardError(
                    f"dbt gave no result for {name}: {cause}",
                    "Run again with --verbose to see dbt's own log.",
                )
            run.outcomes[node_id] = Outcome("skipped", "a hook of the project failed")


def _package_in_need(project: Project, test: Node, incidents: Incidents) -> str | None:
    """The package whose test could not write its scratch tables, or did not find its history."""
    packages = {test.package}
    for macro in map(project.macros.__getitem__, project.macros.keys() & test.macros):
        if macro.name.startswith("test_") and project.packages[macro.package].origin != "dbt":
            packages.add(macro.package)
    refused, failed = incidents.refused.get(test.id), incidents.failed.get(test.id)
    if refused and refused.rule == "unsafe-write" and not refused.is_late:
        packages.add(refused.sender or test.package)
    elif failed and _NO_RELATION_FOUND.search(failed.sql):
        packages &= {node.package for node in project.nodes.values() if node.keeps_rows}
    else:
        return None
    return min(packages - {project.name}, default=None)
