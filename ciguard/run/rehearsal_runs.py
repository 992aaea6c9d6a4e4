"""Runs nodes over relations that an earlier run has left, and then what reads them."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ciguard.backend.protocol import Side
from ciguard.deploy.relations import bound_views
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable, with_ancestors
from ciguard.model.project import Project, Relation
from ciguard.model.run import Run
from ciguard.run.placement import place_for_stage
from ciguard.run.state import RunState, Stage


class Failure(NamedTuple):
    side: Side
    run: Run


@dataclass
class Rerun:
    """What became of one node's second run."""

    # This is set if the run, or a part of it, could not take place.
    obstacle: Gap | None = None
    # The node itself, or its tests and descendants, by id.
    failures: dict[str, Failure] = field(default_factory=dict)


def head_stage(state: RunState, area: str) -> Stage:
    side = state.head.fork(state.scratch, area)
    if not state.head.has_run_hooks:
        side.add_hooks(with_end=False)
    return Stage(side)


def base_stage(state: RunState) -> Stage:
    """It reads the head's copy of what the change leaves as it is. Other parents are views."""
    side = state.base.side.fork(state.scratch, "before")
    return Stage(side, "columns", copies=dict(state.base.copies))


def with_parents(state: RunState, stage: Stage, ids: Collection[str]) -> list[str]:
    """Those of these nodes whose parents can be read, once the missing ones are built."""
    missing = place_for_stage(state, stage, ids, state.unspared)
    stage.build([node_id for node_id in missing if node_id not in stage.failed])
    blocked = reachable(stage.failed, stage.side.project.children.__getitem__)
    return [node_id for node_id in ids if node_id not in blocked]


class SecondRun:
    """Each node reads its parents as a fresh build has them, so no failure hides another.

    What reads the nodes gets all their results at once, as it does in production.
    """

    def __init__(
        self, state: RunState, first: Stage, second: Stage, area: str, runnable: Set[str]
    ) -> None:
        """`runnable` are the tests and the descendants that may be run."""
        # The side on which each node that has passed its second run can be read.
        self.passed_on: dict[str, Side] = {}
        self._state = state
        self._first = first
        self._second = second
        self._project = second.side.project
        self._area = area
        self._runnable = runnable
        self._areas_below = (f"{area}{number}" for number in count())
        self._levels: list[list[str]] = []
        self._outcomes: dict[str, Rerun] = {}
        # Where the result is of each node that has passed so far.
        self._results: dict[str, Relation] = {}
        # The failures of a node's readers that its own result does not cause alone.
        self._joint: list[tuple[str, str, Failure]] = []

    def run_nodes(self, first_ids: Mapping[str, str]) -> None:
        """`first_ids` has the first stage's node that leaves the relation for each node."""
        self._outcomes = {node_id: Rerun() for node_id in first_ids}
        self._levels = _levels(self._project, self._leave_relations(first_ids))
        for level in self._levels:
            self._run_level(level)

    def run_readers(self, followers: Mapping[str, Set[str]]) -> dict[str, Rerun]:
        """Run the nodes' tests, and then each node's `followers` with theirs."""
        self._run_readers({node_id: self._tests_reading([node_id]) for node_id in self._results})
        for node_id, outcome in self._outcomes.items():
            if outcome.failures:
                self._results.pop(node_id, None)
        # A follower may be a node of a later level, and is then built again.
        for level in self._levels:
            below = {}
            for node_id in self._results.keys() & level:
                built_on_it = followers.get(node_id, set()) & self._runnable
                below[node_id] = built_on_it | self._tests_reading(built_on_it)
            self._run_readers(below)
        explained = {failed for outcome in self._outcomes.values() for failed in outcome.failures}
        for node_id, failed_id, failure in self._joint:
            if failed_id not in explained:
                self._outcomes[node_id].failures[failed_id] = failure
        return self._outcomes

    def _leave_relations(self, first_ids: Mapping[str, str]) -> list[str]:
        """Make the first run, and give the nodes that have a relation to run over."""
        wanted = set(first_ids.values())
        why_none = Why.NO_FIRST_RUN
        if self._first is not self._second:
            why_none = Why.NO_OLD_TABLE
            # Production has these views from its last run, and only the change can run into them.
            for first_id in first_ids.values():
                wanted.update(bound_views(self._first.side.project, first_id))
        possible = with_parents(self._state, self._first, sorted(wanted))
        run = self._first.side.fork(self._state.scratch, self._area).build(possible)
        ready = []
        for node_id, first_id in first_ids.items():
            if run.passed(first_id):
                ready.append(node_id)
            elif _is_over_budget(run, first_id):
                self._outcomes[node_id].obstacle = Why.OVER_BUDGET.gap()
            else:
                self._outcomes[node_id].obstacle = why_none.gap()
        return ready

    def _run_level(self, level: list[str]) -> None:
        ready = with_parents(self._state, self._second, level)
        # The two forks share an area, so this run meets the relations that the first has left.
        side = self._second.side.fork(self._state.scratch, self._area)
        run = side.build(ready)
        failures = _failures(side, run, ready)
        for node_id in level:
            if run.passed(node_id):
                self._results[node_id] = side.sandbox_place(node_id)
                self.passed_on[node_id] = side
            elif node_id in failures:
                self._blame(node_id, node_id, failures[node_id])
            else:
                self._outcomes[node_id].obstacle = Why.NO_PARENT.gap()

    def _run_readers(self, readers: Mapping[str, Set[str]]) -> None:
        """Where a failure may come from several nodes, each one's result is tried alone."""
        failures = self._build_on(self._results, set().union(*readers.values()))
        for node_id, ids in readers.items():
            failed = [failed_id for failed_id in failures if failed_id in ids]
            alone = failures
            if with_ancestors(self._project, failed) & (self._results.keys() - {node_id}):
                alone = self._build_on([node_id], ids)
            for failed_id in failed:
                if failed_id in alone:
                    self._blame(node_id, failed_id, alone[failed_id])
                elif not _is_over_budget(failures[failed_id].run, failed_id):
                    self._joint.append((node_id, failed_id, failures[failed_id]))

    def _build_on(self, rehearsed: Collection[str], ids: Set[str]) -> dict[str, Failure]:
        """Build these nodes on the results of those, and give the failures, parents first."""
        if not ids:
            return {}
        ready = with_parents(self._state, self._second, in_order(self._project, {*rehearsed, *ids}))
        side = self._second.side.fork(self._state.scratch, next(self._areas_below))
        for node_id in rehearsed:
            side.read_at(node_id, self._results[node_id])
        to_run = [node_id for node_id in ready if node_id in ids and _runs(self._project, node_id)]
        return _failures(side, side.build(to_run), to_run)

    def _blame(self, node_id: str, failed_id: str, failure: Failure) -> None:
        """The change has been built in full, so it is not to blame for what a rehearsal costs."""
        if _is_over_budget(failure.run, failed_id):
            self._outcomes[node_id].obstacle = Why.OVER_BUDGET.gap()
        else:
            self._outcomes[node_id].failures[failed_id] = failure

    def _tests_reading(self, ids: Collection[str]) -> set[str]:
        tests = set()
        for node_id in ids:
            for child_id in self._project.children[node_id]:
                if self._project.nodes[child_id].kind == "test" and child_id in self._runnable:
                    tests.add(child_id)
        return tests


def _runs(project: Project, node_id: str) -> bool:
    node = project.nodes[node_id]
    return node.kind != "source" and not node.is_ephemeral


def _is_over_budget(run: Run, node_id: str) -> bool:
    refused = run.incidents.refused.get(node_id)
    return refused is not None and refused.rule == "over-budget"


def _failures(side: Side, run: Run, ids: Collection[str]) -> dict[str, Failure]:
    failures = {}
    for node_id in ids:
        if node_id in run.outcomes and run.outcomes[node_id].result == "fail":
            failures[node_id] = Failure(side, run)
    return failures


def _levels(project: Project, ids: Collection[str]) -> list[list[str]]:
    """Sort nodes into groups, in none of which one is built from another."""
    levels = []
    pending = in_order(project, ids)
    while pending:
        children = [child for node_id in pending for child in project.children[node_id]]
        later = reachable(children, project.children.__getitem__)
        levels.append([node_id for node_id in pending if node_id not in later])
        pending = [node_id for node_id in pending if node_id in later]
    return levels
