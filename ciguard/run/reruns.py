"""Runs nodes over relations that an earlier run has left, and then what reads them."""

import re
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import count

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.needs import Break
from ciguard.deploy.relations import bound_views
from ciguard.model.diff import RowCounts
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import (
    in_order,
    inlined_parents,
    reachable,
    with_ancestors,
    with_descendants,
)
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Relation
from ciguard.model.run import Run
from ciguard.model.sandbox import Sandbox
from ciguard.run.pairs import words_of
from ciguard.run.stages import Attempt, attempt, build_apart, in_levels, with_parents
from ciguard.run.state import RunState, Stage
from ciguard.selection.analysis import Analyzer
from ciguard.sql.clock import pin_clock

_JINJA_CLOCKS = re.compile(r"run_started_at|invocation_id|modules\.datetime")
# Where the nodes are whose runs have all passed.
_Results = Mapping[str, Relation]


@dataclass
class Track:
    """What became of a node's later runs, and how their result differs from a fresh build."""

    # This is set if a run, or a part of it, could not take place.
    obstacle: Gap | None = None
    # The node itself, or its tests and descendants, by id.
    failures: dict[str, Attempt] = field(default_factory=dict)
    # The unit tests that fail before the node has run, which is when `dbt build` runs them.
    early_failures: dict[str, Attempt] = field(default_factory=dict)
    # Where its result can be read, if all its runs have passed.
    result: Side | None = None
    # Whether its SQL is another once its table exists. Only a run over its own build tells.
    has_filter: bool = False
    # These have no cure yet.
    losses: list[Break] = field(default_factory=list)
    # It is None where no rows were compared, and `uncompared` then says why, if they were to be.
    rows: RowCounts | None = None
    uncompared: Gap | None = None
    is_like_fresh: bool = False

    def note_rows(self, found: RowCounts | Gap) -> None:
        self.rows, self.uncompared = (None, found) if isinstance(found, Gap) else (found, None)

    @property
    def differing(self) -> int:
        return self.rows.differing if self.rows else 0

    @property
    def growth(self) -> int:
        """How many more rows it has than a fresh build."""
        return self.rows.head - (self.rows.base or 0) if self.rows else 0


class Reruns:
    """Each node reads its parents as a fresh build has them, so no failure hides another.

    What reads the nodes gets all their results at once, as it does in production.
    """

    def __init__(self, state: RunState, stage: Stage, area: str, runnable: Set[str]) -> None:
        """`runnable` are the tests and the descendants that may be run."""
        self.tracks: dict[str, Track] = {}
        self._state = state
        self._stage = stage
        self._project = stage.side.project
        self._area = area
        self._runnable = runnable
        self._areas_below = (f"{area}{number}" for number in count())
        self._levels: list[list[str]] = []
        # The failures of a node's readers that its own result does not cause alone.
        self._joint: list[tuple[str, str, Attempt]] = []

    def over_own(self, ids: Collection[str], form: Form) -> None:
        """Build each node afresh, and run it once more. A snapshot does so a day later."""
        state, nodes = self._state, self._project.nodes
        for node_id in ids:
            self.tracks[node_id] = track = Track()
            if state.in_place.predecessor(nodes[node_id]) is None:
                track.early_failures = self._run_unit_tests(node_id)
        first_sql = {}
        for node_id, built in build_apart(state, self._stage, self._area, ids, form).items():
            if isinstance(built, Gap):
                self.tracks[node_id].obstacle = built
            else:
                first_sql[node_id] = built.own_sql(node_id)
        for level in self._in_levels(first_sql):
            snapshots = [node_id for node_id in level if nodes[node_id].kind == "snapshot"]
            self._run([node_id for node_id in level if node_id not in snapshots], form, {})
            if snapshots:
                area = next(self._areas_below)
                tomorrow, ready = _a_day_later(state, self._stage, area, snapshots)
                side = tomorrow.fork(state.scratch, self._area)
                self._note(Attempt(side, side.build(ready, form)), snapshots, {})
        for node_id, sql in first_sql.items():
            if result := self.tracks[node_id].result:
                self.tracks[node_id].has_filter = result.own_sql(node_id) != sql

    def over_old(self, base: Stage, ids: Collection[str], form: Form, later: list[Form]) -> None:
        """Build the version that each node meets in production, and run it in each later form."""
        nodes, in_place, old_project = self._project.nodes, self._state.in_place, base.side.project
        old_ids, wanted = {}, set()
        for node in map(nodes.__getitem__, ids):
            if old := in_place.met_version(node):
                old_ids[node.id] = old.id
                wanted.add(old.id)
                # Production has these views from its last run, and the change may run into them.
                for view in map(old_project.nodes.__getitem__, bound_views(old_project, old.id)):
                    # A materialized one costs a build, and few changes can take it along.
                    if view.materialized == "view" or in_place.may_drop_views(node):
                        wanted.add(view.id)
        first = attempt(self._state, base, self._area, sorted(wanted), form)
        for node_id, old_id in old_ids.items():
            self.tracks[node_id] = track = Track(first.obstacle(old_id, Why.NO_OLD_TABLE))
            if form == "real" and not track.obstacle:
                track.early_failures = self._run_unit_tests(node_id)
        for level in self._in_levels([each for each in old_ids if not self.tracks[each].obstacle]):
            views = {node_id: self._endangered_views(nodes[node_id]) for node_id in level}
            for later_form in later:
                self._run(level, later_form, views)
                level, views = [each for each in level if self.tracks[each].result], {}

    def run_readers(self, followers: Mapping[str, Set[str]]) -> None:
        """Run the nodes' tests, and then each node's `followers` with theirs."""
        results = {}
        for node_id, track in self.tracks.items():
            if track.result:
                results[node_id] = track.result.sandbox_place(node_id)
        self._run_readers(results, {node_id: self._tests_reading([node_id]) for node_id in results})
        for node_id, track in self.tracks.items():
            if track.early_failures and track.result:
                track.failures |= self._run_unit_tests(node_id)
            if track.failures:
                results.pop(node_id, None)
        # A follower may be a node of a later level, and is then built again.
        for level in self._levels:
            below = {}
            for node_id in results.keys() & level:
                built_on_it = followers.get(node_id, set()) & self._runnable
                below[node_id] = built_on_it | self._tests_reading(built_on_it)
            self._run_readers(results, below)
        explained = {failed for track in self.tracks.values() for failed in track.failures}
        for node_id, failed_id, failure in self._joint:
            if failed_id not in explained:
                self.tracks[node_id].failures[failed_id] = failure

    def _in_levels(self, ids: Collection[str]) -> Iterator[list[str]]:
        """Yield a level at a time, once its parents are there."""
        self._levels = in_levels(self._project, ids)
        for level in self._levels:
            ready = with_parents(self._state, self._stage, level)
            for node_id in set(level) - set(ready):
                self.tracks[node_id].obstacle = Why.NO_PARENT.gap()
            yield ready

    def _run_unit_tests(self, node_id: str) -> dict[str, Attempt]:
        """A test that mocks `this` takes its columns from whatever this area has of the node."""
        tests = self._project.tests_of(node_id)
        ids = [test.id for test in tests if test.id in self._runnable and _mocks_this(test)]
        if not ids:
            return {}
        ready = with_parents(self._state, self._stage, ids)
        side = self._stage.side.fork(self._state.scratch, self._area)
        side.read_at(node_id, side.sandbox_place(node_id))
        run = Run()
        side.run_unit_tests(ready, Progress(), run)
        return Attempt(side, run).failures(ready)

    def _run(self, ids: list[str], form: Form, views: Mapping[str, Set[str]]) -> None:
        """All runs share an area, so this one meets the relations that the last has left."""
        readers = with_parents(self._state, self._stage, sorted(set().union(*views.values())))
        side = self._stage.side.fork(self._state.scratch, self._area)
        self._note(Attempt(side, side.build([*ids, *readers], form)), ids, views)

    def _note(self, tried: Attempt, ids: list[str], views: Mapping[str, Set[str]]) -> None:
        for node_id in ids:
            track, failures = self.tracks[node_id], tried.failures([node_id])
            for failed_id in failures | tried.failures(sorted(views.get(node_id, ()))):
                self._blame(node_id, failed_id, tried)
            track.result = tried.side if tried.run.passed(node_id) else None
            if not (track.result or failures):
                track.obstacle = Why.NO_PARENT.gap()

    def _endangered_views(self, node: Node) -> set[str]:
        if not self._state.in_place.may_drop_views(node):
            return set()
        views = [view for view in self._state.in_place.dropped_with(node) if view.kind == "model"]
        # Below one that keeps its old relation, a failure need not be this node's.
        kept = [view.id for view in views if self._state.in_place.old_version(view)]
        children = [child for view_id in kept for child in self._project.children[view_id]]
        below = with_descendants(self._project, children)
        return {view.id for view in views if view.id in self._runnable} - below

    def _run_readers(self, results: _Results, readers: Mapping[str, Set[str]]) -> None:
        """Where a failure may come from several nodes, each one's result is tried alone."""
        failures = self._build_on(results, set().union(*readers.values()))
        for node_id, ids in readers.items():
            failed = [failed_id for failed_id in failures if failed_id in ids]
            alone = failures
            if with_ancestors(self._project, failed) & (results.keys() - {node_id}):
                alone = self._build_on({node_id: results[node_id]}, ids)
            for failed_id in failed:
                if failed_id in alone:
                    self._blame(node_id, failed_id, alone[failed_id])
                elif not failures[failed_id].is_over_budget(failed_id):
                    self._joint.append((node_id, failed_id, failures[failed_id]))

    def _build_on(self, results: _Results, ids: Set[str]) -> dict[str, Attempt]:
        """Build these nodes on those results, and give the failures, parents first."""
        if not ids:
            return {}
        area, due = next(self._areas_below), in_order(self._project, ids)
        return attempt(self._state, self._stage, area, due, instead=results).failures(due)

    def _blame(self, node_id: str, failed_id: str, failure: Attempt) -> None:
        """The change has been built in full, so it is not to blame for what a rehearsal costs."""
        if failure.is_over_budget(failed_id):
            self.tracks[node_id].obstacle = Why.OVER_BUDGET.gap()
        else:
            self.tracks[node_id].failures[failed_id] = failure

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


def _a_day_later(
    state: RunState, stage: Stage, area: str, snapshots: list[str]
) -> tuple[Side, list[str]]:
    """A side on which the ancestors that read the clock are new, and the snapshots it can run.

    An incremental one runs over today's build, so it keeps the times of its old rows.
    """
    today, project = stage.side, stage.side.project
    due = with_parents(state, stage, _moving_ancestors(state, today, snapshots))
    kept = Stage(today.fork(state.scratch, area))
    kept.build([node_id for node_id in due if project.nodes[node_id].keeps_rows])
    tomorrow = Stage(today.fork(state.scratch, area, days_later=1), failed=kept.failed)
    tomorrow.build(due)
    blocked = reachable(tomorrow.failed, project.children.__getitem__)
    return tomorrow.side, [node_id for node_id in snapshots if node_id not in blocked]


def _moving_ancestors(state: RunState, side: Side, snapshots: list[str]) -> list[str]:
    """Those that read the clock, and those between them and the snapshots."""
    project = side.project

    def rebuilt_parents(node_id: str) -> list[str]:
        parents = map(project.nodes.__getitem__, project.nodes[node_id].parents)
        return [parent.id for parent in parents if _can_be_rebuilt(state, side, parent)]

    above = reachable(snapshots, rebuilt_parents) - set(snapshots)
    stored = [node_id for node_id in above if project.nodes[node_id].has_rows]
    timed = [node_id for node_id in stored if _reads_clock(side, project.nodes[node_id])]
    moving = reachable(timed, lambda node_id: above.intersection(project.children[node_id]))
    return sorted(moving.intersection(stored))


def _can_be_rebuilt(state: RunState, side: Side, node: Node) -> bool:
    # Chance would give a second build other old rows, which production never gets.
    if node.kind != "model" or (node.keeps_rows and words_of(side, node).chance):
        return False
    # It goes by what the head has in a sandbox, so that both sides rebuild the same ones.
    head_id = state.plan.head_ids.get(node.id, node.id)
    place = state.head.place(head_id) or side.place(node.id)
    is_in_sandbox = bool(place and Sandbox.of_schema(place.schema))
    return node.is_ephemeral or head_id in state.affected or is_in_sandbox


def _reads_clock(side: Side, node: Node) -> bool:
    project, analyzer = side.project, Analyzer(side.project)
    texts = []
    for part in (node, *inlined_parents(project, node)):
        macros = analyzer.analysis(part).body.named("macro")
        texts += [part.code, *(project.macros[macro_id].code for macro_id in macros)]
    if any(map(_JINJA_CLOCKS.search, texts)):
        return True
    try:
        sql = side.compile(node.id).sql
    except RenderError:
        return True
    return pin_clock(sql, project.adapter, datetime.now(timezone.utc)) != sql
