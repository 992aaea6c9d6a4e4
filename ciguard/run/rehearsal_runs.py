"""Runs nodes over relations that an earlier run has left, and then what reads them."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.in_place import InPlace
from ciguard.deploy.relations import bound_views
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, with_ancestors, with_descendants
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Relation
from ciguard.model.run import Run
from ciguard.run.day_later import a_day_later
from ciguard.run.stages import build_apart, in_levels, is_over_budget, with_parents
from ciguard.run.state import RunState, Stage


class Failure(NamedTuple):
    side: Side
    run: Run


@dataclass
class Rerun:
    """What became of one node's later runs."""

    # This is set if a run, or a part of it, could not take place.
    obstacle: Gap | None = None
    # The node itself, or its tests and descendants, by id.
    failures: dict[str, Failure] = field(default_factory=dict)
    # The unit tests that fail before the node has run, which is when `dbt build` runs them.
    early_failures: dict[str, Failure] = field(default_factory=dict)
    # Where its result can be read, if all its runs have passed.
    result: Side | None = None
    # Whether its SQL is another once its table exists. Only a run over its own build tells.
    has_filter: bool = False


class SecondRun:
    """Each node reads its parents as a fresh build has them, so no failure hides another.

    What reads the nodes gets all their results at once, as it does in production.
    """

    def __init__(
        self, state: RunState, first: Stage, second: Stage, area: str, runnable: Set[str]
    ) -> None:
        """`runnable` are the tests and the descendants that may be run."""
        self.outcomes: dict[str, Rerun] = {}
        self._state = state
        self._in_place = InPlace(state.change, state.facts)
        self._first = first
        self._second = second
        self._project = second.side.project
        self._area = area
        self._runnable = runnable
        self._areas_below = (f"{area}{number}" for number in count())
        self._levels: list[list[str]] = []
        self._first_sql: dict[str, str] = {}
        # Where the result is of each node that has passed so far.
        self._results: dict[str, Relation] = {}
        # The failures of a node's readers that its own result does not cause alone.
        self._joint: list[tuple[str, str, Failure]] = []

    def run_nodes(self, first_ids: Mapping[str, str], forms: Sequence[Form]) -> None:
        """Build each node's entry in `first_ids` in the first form, and run it in the others."""
        self.outcomes = {node_id: Rerun() for node_id in first_ids}
        if self._first is self._second:
            ready = self._leave_own_relations(first_ids, forms[0])
        else:
            ready = self._leave_old_relations(first_ids, forms[0])
        self._levels = in_levels(self._project, ready)
        for level in self._levels:
            due = with_parents(self._state, self._second, level)
            for node_id in set(level) - set(due):
                self.outcomes[node_id].obstacle = Why.NO_PARENT.gap()
            for position, form in enumerate(forms[1:]):
                due = self._run_level(due, form, is_first=position == 0)

    def run_readers(self, followers: Mapping[str, Set[str]]) -> None:
        """Run the nodes' tests, and then each node's `followers` with theirs."""
        self._run_readers({node_id: self._tests_reading([node_id]) for node_id in self._results})
        for node_id, outcome in self.outcomes.items():
            if outcome.early_failures and node_id in self._results:
                outcome.failures |= self._run_unit_tests(node_id)
            if outcome.failures:
                self._results.pop(node_id, None)
        # A follower may be a node of a later level, and is then built again.
        for level in self._levels:
            below = {}
            for node_id in self._results.keys() & level:
                built_on_it = followers.get(node_id, set()) & self._runnable
                below[node_id] = built_on_it | self._tests_reading(built_on_it)
            self._run_readers(below)
        explained = {failed for outcome in self.outcomes.values() for failed in outcome.failures}
        for node_id, failed_id, failure in self._joint:
            if failed_id not in explained:
                self.outcomes[node_id].failures[failed_id] = failure

    def _leave_own_relations(self, ids: Collection[str], form: Form) -> list[str]:
        for node in map(self._project.nodes.__getitem__, ids):
            if self._in_place.predecessor(node) is None:
                self.outcomes[node.id].early_failures = self._run_unit_tests(node.id)
        for node_id, built in build_apart(self._state, self._first, self._area, ids, form).items():
            if isinstance(built, Gap):
                self.outcomes[node_id].obstacle = built
            else:
                self._first_sql[node_id] = built.own_sql(node_id)
        return list(self._first_sql)

    def _leave_old_relations(self, first_ids: Mapping[str, str], form: Form) -> list[str]:
        base, wanted = self._first.side.project, set(first_ids.values())
        # Production has these views from its last run, and only the change can run into them.
        for node_id, first_id in first_ids.items():
            may_drop = self._in_place.may_drop_views(self._project.nodes[node_id])
            for view_id in bound_views(base, first_id):
                # A materialized one costs a build, and few changes can take it along.
                if may_drop or base.nodes[view_id].materialized == "view":
                    wanted.add(view_id)
        possible = with_parents(self._state, self._first, sorted(wanted))
        run = self._first.side.fork(self._state.scratch, self._area).build(possible, form)
        ready = []
        for node_id, first_id in first_ids.items():
            if not run.passed(first_id):
                why = Why.OVER_BUDGET if is_over_budget(run, first_id) else Why.NO_OLD_TABLE
                self.outcomes[node_id].obstacle = why.gap()
                continue
            ready.append(node_id)
            if form == "real":
                self.outcomes[node_id].early_failures = self._run_unit_tests(node_id)
        return ready

    def _run_unit_tests(self, node_id: str) -> dict[str, Failure]:
        """A test that mocks `this` takes its columns from whatever this area has of the node."""
        tests = self._project.tests_of(node_id)
        ids = [test.id for test in tests if test.id in self._runnable and _mocks_this(test)]
        if not ids:
            return {}
        ready = with_parents(self._state, self._second, ids)
        side = self._second.side.fork(self._state.scratch, self._area)
        side.read_at(node_id, side.sandbox_place(node_id))
        run = Run()
        side.run_unit_tests(ready, Progress(), run)
        return _failures(side, run, ready)

    def _run_level(self, level: list[str], form: Form, is_first: bool) -> list[str]:
        """Run these nodes once, and give those that pass."""
        nodes = self._project.nodes
        views: dict[str, set[str]] = {node_id: set() for node_id in level}
        later = []
        for node_id in level:
            if self._first is self._second and nodes[node_id].kind == "snapshot":
                later.append(node_id)
            if is_first and self._first is not self._second:
                views[node_id] = self._endangered_views(nodes[node_id])
        now = [node_id for node_id in level if node_id not in later]
        readers = with_parents(self._state, self._second, sorted(set().union(*views.values())))
        # The forks share an area, so this run meets the relations that the last has left.
        today = self._second.side.fork(self._state.scratch, self._area)
        runs = [(today, now, today.build([*now, *readers], form))]
        if later:
            ancestors, ready = a_day_later(
                self._state, self._second, next(self._areas_below), later
            )
            tomorrow = ancestors.fork(self._state.scratch, self._area)
            runs.append((tomorrow, later, tomorrow.build(ready, form)))
        for side, ids, run in runs:
            for node_id in ids:
                self._note_run(node_id, side, run, views[node_id])
        return [node_id for node_id in level if node_id in self._results]

    def _endangered_views(self, node: Node) -> set[str]:
        if not self._in_place.may_drop_views(node):
            return set()
        views = [view for view in self._in_place.dropped_with(node) if view.kind == "model"]
        # Below one that keeps its old relation, a failure need not be this node's.
        kept = [view.id for view in views if self._in_place.old_version(view)]
        children = [child for view_id in kept for child in self._project.children[view_id]]
        below = with_descendants(self._project, children)
        return {view.id for view in views if view.id in self._runnable} - below

    def _note_run(self, node_id: str, side: Side, run: Run, views: Set[str]) -> None:
        outcome = self.outcomes[node_id]
        failures = _failures(side, run, [node_id, *sorted(views)])
        for failed_id, failure in failures.items():
            self._blame(node_id, failed_id, failure)
        if run.passed(node_id):
            self._results[node_id] = side.sandbox_place(node_id)
            outcome.result = side
            outcome.has_filter = side.own_sql(node_id) != self._first_sql.get(node_id)
            return
        self._results.pop(node_id, None)
        outcome.result = None
        if node_id not in failures:
            outcome.obstacle = Why.NO_PARENT.gap()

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
                elif not is_over_budget(failures[failed_id].run, failed_id):
                    self._joint.append((node_id, failed_id, failures[failed_id]))

    def _build_on(self, rehearsed: Collection[str], ids: Set[str]) -> dict[str, Failure]:
        """Build these nodes on the results of those, and give the failures, parents first."""
        if not ids:
            return {}
        ready = with_parents(self._state, self._second, in_order(self._project, {*rehearsed, *ids}))
        side = self._second.side.fork(self._state.scratch, next(self._areas_below))
        for node_id in rehearsed:
            side.read_at(node_id, self._results[node_id])
        nodes = [self._project.nodes[node_id] for node_id in ready if node_id in ids]
        to_run = [node.id for node in nodes if node.kind != "source" and not node.is_ephemeral]
        return _failures(side, side.build(to_run), to_run)

    def _blame(self, node_id: str, failed_id: str, failure: Failure) -> None:
        """The change has been built in full, so it is not to blame for what a rehearsal costs."""
        if is_over_budget(failure.run, failed_id):
            self.outcomes[node_id].obstacle = Why.OVER_BUDGET.gap()
        else:
            self.outcomes[node_id].failures[failed_id] = failure

    def _tests_reading(self, ids: Collection[str]) -> set[str]:
        tests = set()
        for node_id in ids:
            for child_id in self._project.children[node_id]:
                if self._project.nodes[child_id].kind == "test" and child_id in self._runnable:
                    tests.add(child_id)
        return tests


def _mocks_this(test: Node) -> bool:
    if test.kind != "unit_test" or test.test is None:
        return False
    return any(given["input"].strip() == "this" for given in test.test.arguments["given"])


def _failures(side: Side, run: Run, ids: Collection[str]) -> dict[str, Failure]:
    failures = {}
    for node_id in ids:
        if node_id in run.outcomes and run.outcomes[node_id].result == "fail":
            failures[node_id] = Failure(side, run)
    return failures
