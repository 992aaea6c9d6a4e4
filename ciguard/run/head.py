"""Builds and tests the head's nodes, a wave at a time."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from ciguard.backend.protocol import Side, StoppedRun
from ciguard.diff.failing_rows import NewRows
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.report import Result
from ciguard.model.run import Run
from ciguard.run import blame
from ciguard.run.batches import window_may_explain
from ciguard.run.ledger import Ledger
from ciguard.run.placement import HeadPlacement
from ciguard.run.results import facts_of
from ciguard.run.waves import Wave, blocked_by_failures


@dataclass
class HeadBuild:
    """Its methods add what they learn to the facts that they are given, even when stopped."""

    change: Change
    side: Side
    placement: HeadPlacement
    progress: Progress
    # Of the kept sandbox, if the head is built there.
    ledger: Ledger | None
    built_now: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._unit_tests: list[str] = []

    def place(self, wave: Wave, passed_before: Collection[str], facts: Facts) -> list[str]:
        """Settle what needs no build, find the parents of the rest, and give all that must run."""
        self._set_aside(wave.skipped, "skipped", facts)
        self._set_aside(wave.spared, "spared", facts)
        facts.spared.update(wave.spared)
        self.placement.release(wave.spared)
        if self.ledger:
            self.ledger.strike_outdated(wave.spared, self.change.plan.fingerprints)
        parents = self.placement.parents_to_build(wave.to_build)
        facts.parents.update(parents)
        reused = self.placement.reuse(wave.to_build, passed_before, parents)
        facts.results.update(dict.fromkeys(reused, "pass"))
        return [*parents, *(node_id for node_id in wave.to_build if node_id not in reused)]

    def run(self, ids: Collection[str], facts: Facts) -> Run:
        """Build these nodes and run these data tests. Unit tests wait for `run_unit_tests`."""
        nodes = self.change.head.nodes
        # dbt runs a unit test before its model, and would report a broken model as that test.
        self._unit_tests += [node_id for node_id in ids if nodes[node_id].kind == "unit_test"]
        due = [node_id for node_id in ids if nodes[node_id].kind != "unit_test"]
        if self.ledger:
            self.ledger.strike(due)
        return self._recorded(partial(self.side.build, due, "real", self.progress), facts)

    def run_unit_tests(self, facts: Facts) -> None:
        ready = []
        for test in (self.change.head.nodes[node_id] for node_id in self._unit_tests):
            needed = (*test.parents, *(test.test.inputs if test.test else ()))
            if any(facts.results.get(node_id) in ("fail", "skipped") for node_id in needed):
                self._set_aside([test.id], "skipped", facts)
            else:
                ready.append(test.id)
        self._unit_tests = []
        self._recorded(partial(self.side.run_unit_tests, ready, self.progress), facts)

    def _set_aside(self, ids: Collection[str], result: Result, facts: Facts) -> None:
        for node_id in ids:
            facts.results[node_id] = result
            self.progress.finished(self.change.head.nodes[node_id].name, result, 0.0)

    def _recorded(self, start: Callable[[], Run], facts: Facts) -> Run:
        try:
            run = start()
        except StoppedRun as stopped:
            self._record(stopped.run, facts)
            raise
        self._record(run, facts)
        return run

    def _record(self, run: Run, facts: Facts) -> None:
        facts.add(facts_of(self.side, run))
        passed = list(filter(run.passed, run.outcomes))
        self.built_now.update(passed)
        if self.ledger:
            fingerprints = {} if run.has_cascaded else self.change.plan.fingerprints
            entries = {node_id: fingerprints.get(node_id, "") for node_id in passed}
            # What holds this run's instant must not serve a later run.
            self.ledger.enter(entries | dict.fromkeys(run.pinned.intersection(passed), ""))

    def failed_tests(self, run: Run, facts: Facts) -> list[Node]:
        """The data tests that failed, but for those that a microbatch model's window explains."""
        project = self.change.head
        failures = [item for item in facts.failures if _has_failed(run, item.test)]
        if not failures:
            return []
        in_sandbox = set(filter(self._is_in_sandbox, project.nodes))
        unexplained = []
        for failure in failures:
            test = project.nodes[failure.test or ""]
            if gap := window_may_explain(project, test, in_sandbox):
                facts.failures.remove(failure)
                facts.results[test.id] = "skipped"
                facts.unchecked.append(gap)
            else:
                unexplained.append(test)
        return unexplained

    def excuse_tests(self, on_base: Mapping[str, NewRows | str], facts: Facts) -> None:
        """`on_base` has each failed test's rows on both sides, or why they are not known."""
        project = self.change.head
        for position, failure in enumerate(facts.failures):
            test_id = failure.test or ""
            rows = on_base.get(test_id)
            if isinstance(rows, str):
                facts.failures[position] = blame.with_unknown_base(failure, rows)
            elif rows and rows.new:
                facts.failures[position] = blame.with_new_rows(failure, rows.new, rows.head)
            elif rows:
                test = project.nodes[test_id]
                facts.failures[position] = blame.old_failure(
                    project, test, rows.head, rows.may_be_worse
                )
                facts.results[test_id] = "pass"
                facts.old_failures[test_id] = rows.head
                if rows.may_be_worse:
                    facts.unchecked.append(Why.MAY_BE_WORSE.gap(test_id))

    def _is_in_sandbox(self, node_id: str) -> bool:
        place = self.side.place(node_id)
        if place is None and self.ledger:
            return self.ledger.holds(node_id)
        return place is not None and node_id not in self.placement.deferred

    def no_longer_blocked(self, run: Run, facts: Facts) -> list[str]:
        """What dbt skipped in this run, and would not skip now that some tests are excused."""
        failed = [node_id for node_id in run.outcomes if _has_failed(run, node_id)]
        if all(facts.results[test_id] == "fail" for test_id in failed):
            return []
        nodes = self.change.head.nodes
        skipped = []
        for node_id, outcome in run.outcomes.items():
            if outcome.result == "skipped" and not nodes[node_id].is_empty:
                skipped.append(node_id)
        others = {node_id: facts.results[node_id] for node_id in facts.results.keys() - skipped}
        blocked = blocked_by_failures(self.change.head, others)
        return [node_id for node_id in skipped if node_id not in blocked]


def _has_failed(run: Run, test_id: str | None) -> bool:
    """Whether a data test found rows. One that could not run has an error instead."""
    outcome = run.outcomes.get(test_id or "")
    return outcome is not None and outcome.status == "fail"
