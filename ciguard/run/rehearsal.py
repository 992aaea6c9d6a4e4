"""Runs all that dbt updates in place over the relation that it will meet, and tests the result."""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ciguard.backend.protocol import Side
from ciguard.deploy.in_place import InPlace
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.model.errors import RenderError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable, with_ancestors, with_descendants
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import Cure, Finding
from ciguard.run import blame
from ciguard.run.rehearsal_runs import Failure, Rerun, SecondRun, base_stage, head_stage
from ciguard.run.results import shaped_by_rows
from ciguard.run.retesting import rehearse_new_tests
from ciguard.run.state import RunState, Stage


def unrehearsed(change: Change, built: Collection[str], facts: Facts) -> list[str]:
    """The nodes in `built` that have passed and still need a rehearsal, parents first."""
    in_place = InPlace(change, facts)
    settled = facts.rehearsed | facts.spared
    due = []
    for node_id in in_order(change.head, built):
        if facts.results.get(node_id) != "pass" or node_id in settled:
            continue
        if in_place.needs_rehearsal(change.head.nodes[node_id]):
            due.append(node_id)
    return due


def rehearse(state: RunState, built: Collection[str]) -> None:
    """Learn what production's next run does with these nodes, and what it needs for them."""
    rehearsal = _Rehearsal(state)
    without_rows = shaped_by_rows(state, built)
    due = unrehearsed(state.change, built, state.facts)
    ids = []
    for node_id in due:
        node = state.change.head.nodes[node_id]
        if not state.settings.rehearse:
            state.facts.rehearsed.add(node_id)
            rehearsal.skip(node_id, Why.REHEARSE_OFF.gap())
        elif node_id in without_rows:
            rehearsal.skip(node_id, Why.REHEARSAL_WITHOUT_ROWS.gap())
        elif node.kind == "model" and node.language != "sql":
            # Its incremental run may put a table outside the sandbox, which the guard refuses.
            state.facts.rehearsed.add(node_id)
            rehearsal.skip(node_id, Why.PYTHON_MODEL.gap())
        else:
            ids.append(node_id)
    if ids:
        state.progress.phase("Rehearsing production's next run")
        rehearsal.run(ids)
    for node_id in due:
        rehearsal.conclude(state.nodes[node_id])
    state.facts.rehearsed.update(ids)
    rehearse_new_tests(state, built)


class _Rehearsal:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._facts = state.facts
        # The nodes of which this rehearsal has left something unchecked.
        self._listed: set[str] = set()
        self._project = state.change.head
        self._base_ids = state.change.plan.base_ids
        self._in_place = InPlace(state.change, state.facts)
        # These are by the id of the rehearsed node.
        self._failures: dict[str, list[tuple[Break, Finding]]] = {}
        self._losses: dict[str, list[Break]] = {}
        self._unlike_fresh: set[str] = set()

    def run(self, ids: list[str]) -> None:
        """The relation is the base's where production has one, and otherwise the node's own."""
        old_ids = {}
        for node_id in ids:
            if version := self._in_place.old_version(self._project.nodes[node_id]):
                old_ids[node_id] = version.id
        over_old = {}
        if old_ids:
            over_old = self._run_head(self._base, "old", old_ids)
        # What fails over the node's own relation too is not mended by a full refresh. A run
        # that passes over the old relation may owe that to a column or to rows that will be gone.
        own_ids = {}
        for node_id in ids:
            outcome = over_old.get(node_id)
            is_open = outcome is None or outcome.obstacle or outcome.failures
            is_unlike = node_id in self._unlike_fresh
            if (is_open or is_unlike) and self._project.nodes[node_id].keeps_rows:
                own_ids[node_id] = node_id
        over_own = self._run_head(self._head, "own", own_ids)

        failing = {node_id: set[str]() for node_id in ids}
        for node_id, outcome in [*over_old.items(), *over_own.items()]:
            failing[node_id].update(outcome.failures)
        on_base = self._failing_on_base(old_ids, failing)
        self._unlike_fresh.update(node_id for node_id in ids if failing[node_id])
        for node_id in ids:
            old, own = over_old.get(node_id, Rerun()), over_own.get(node_id, Rerun())
            self._judge(self._project.nodes[node_id], old, own, on_base.get(node_id, set()))

    def conclude(self, node: Node) -> None:
        """Report the node's failures and, unless one has the same cure, what is silently wrong."""
        found = self._failures.get(node.id, [])
        if not any(broken.cure for broken, _ in found):
            for broken in [*self._losses.get(node.id, ()), *self._in_place.old_meaning(node)]:
                found.append((broken, break_finding(node, broken)))
        if not (found or node.id in self._listed) and self._has_uncompared_rows(node):
            self._facts.unchecked.append(Why.OLD_MEANING.gap(node.id))
        self._facts.failures += [finding for _, finding in found]
        breaks = tuple(broken for broken, _ in found)
        entry = NodeDeploy(breaks, is_unlike_fresh=node.id in self._unlike_fresh)
        self._facts.deploy[node.id] = entry.stored()

    def _has_uncompared_rows(self, node: Node) -> bool:
        if node.materialized != "incremental" or not self._in_place.old_version(node):
            return False
        return self._in_place.may_differ(node) and node.id not in self._state.pairs

    def skip(self, node_id: str, gap: Gap) -> None:
        self._listed.add(node_id)
        self._facts.unchecked.append(gap.at(node_id))

    @cached_property
    def _head(self) -> Stage:
        return head_stage(self._state, "needed")

    @cached_property
    def _base(self) -> Stage:
        return base_stage(self._state)

    def _run_head(self, first: Stage, area: str, ids: Mapping[str, str]) -> dict[str, Rerun]:
        known = self._facts
        runnable = set()
        for node in self._project.nodes.values():
            has_passed = known.results.get(node.id) in ("pass", "spared", "recorded")
            if has_passed or node.is_ephemeral or node.kind == "source":
                runnable.add(node.id)
        runnable -= known.old_failures.keys()
        second_run = SecondRun(self._state, first, self._head, area, runnable)
        second_run.run_nodes(ids)
        followers = {}
        for node_id, side in second_run.passed_on.items():
            followers[node_id] = self._followers(side, node_id, is_old=first is not self._head)
        return second_run.run_readers(followers)

    def _followers(self, side: Side, node_id: str, is_old: bool) -> Set[str]:
        """The descendants that may fare otherwise than on a fresh build of the node."""
        node = self._project.nodes[node_id]
        descendants = with_descendants(self._project, [node_id]) - {node_id}
        if node.kind == "function":
            # With other arguments, the old function may stay beside the new one.
            old = self._in_place.old_version(node)
            if old is None or old.properties == node.properties:
                return set()
            self._unlike_fresh.add(node_id)
            return descendants
        kept = None
        with suppress(RenderError):
            kept = side.columns(node_id)
        surplus = self._surplus_rows(side, node_id)
        diff = self._facts.diffs.get(node_id)
        if is_old and kept:
            self._losses[node_id] = list(self._in_place.silent_losses(node, kept))
            self._losses[node_id] += self._in_place.missing_rows(node, surplus or 0)
        has_fresh_columns = kept == self._facts.columns.get(node_id)
        has_fresh_rows = surplus == 0 and (not is_old or (diff and diff.status == "identical"))
        if has_fresh_columns and has_fresh_rows:
            return set()
        self._unlike_fresh.add(node_id)
        if not has_fresh_columns or surplus is None or surplus > 0:
            return descendants

        def replaced_children(parent_id: str) -> list[str]:
            """A child that keeps its rows has old ones anyway, and a rehearsal of its own."""
            children = descendants.intersection(self._project.children[parent_id])
            return [child for child in children if not self._project.nodes[child].keeps_rows]

        return reachable([node_id], replaced_children) - {node_id}

    def _surplus_rows(self, side: Side, node_id: str) -> int | None:
        """How many more rows the node has on this side than after a fresh build."""
        after_run, when_fresh = _count(side, node_id), _count(self._state.head, node_id)
        if after_run is None or when_fresh is None:
            return None
        return after_run - when_fresh

    def _failing_on_base(
        self, old_ids: Mapping[str, str], failing: Mapping[str, Set[str]]
    ) -> dict[str, set[str]]:
        """For each node, those of its failures that the base's own second run has too."""
        base = self._state.change.base
        suspects = {}
        for node_id, old_id in old_ids.items():
            assert base
            if base.nodes[old_id].keeps_rows and failing[node_id] & self._base_ids.keys():
                suspects[node_id] = old_id
        if base is None or not suspects:
            return {}
        failed_ids = set().union(*(failing[node_id] for node_id in suspects))
        in_base = [self._base_ids[node_id] for node_id in failed_ids & self._base_ids.keys()]
        runnable = with_ancestors(base, in_base)
        control = SecondRun(self._state, self._base, self._base, "twice", runnable)
        control.run_nodes({old_id: old_id for old_id in suspects.values()})
        below = {
            old_id: with_descendants(base, [old_id]) - {old_id} for old_id in suspects.values()
        }
        outcomes = control.run_readers(below)
        on_base = {}
        for node_id, old_id in suspects.items():
            failures = outcomes[old_id].failures
            if obstacle := outcomes[old_id].obstacle:
                self.skip(node_id, Why.NO_BASE_RERUN.gap(obstacle=obstacle.reason))
            on_base[node_id] = {
                failed_id
                for failed_id in failing[node_id]
                if self._base_ids.get(failed_id) in failures
            }
        return on_base

    def _judge(self, node: Node, old: Rerun, own: Rerun, on_base: Set[str]) -> None:
        if obstacle := old.obstacle or own.obstacle:
            self.skip(node.id, obstacle)
        found = self._failures.setdefault(node.id, [])
        for failed_id, failure in (old.failures | own.failures).items():
            failed = self._project.nodes[failed_id]
            cure = None if failed_id in own.failures else self._in_place.cure(node)
            if refused := failure.run.incidents.refused.get(failed_id):
                if failed is node:
                    self._facts.failures.append(blame.node_failure(failure.side, node, failure.run))
                else:
                    self.skip(node.id, Why.READER_REFUSED.gap(name=failed.name, what=refused.what))
            elif failed_id not in on_base or (failed is node and cure):
                found.append(_explained(node, failed, failure, cure))
            elif failed is node:
                broken = Break("fails on the base", None)
                found.append((broken, break_finding(node, broken)))


def _count(side: Side, node_id: str) -> int | None:
    """One query for two sides would not do, since a side leads a node's name to its own copy."""
    sql = f"select count(*) as n from {side.spelled(node_id)}"
    rows = side.run_jobs({node_id: lambda query: query(sql)})[node_id]
    return None if isinstance(rows, RenderError) else int(rows[0][0])


def _explained(
    node: Node, failed: Node, failure: Failure, cure: Cure | None
) -> tuple[Break, Finding]:
    side, run = failure
    if failed is not node:
        broken = Break("test fails" if failed.is_test else "child fails", cure, detail=failed.name)
        cause = blame.what_went_wrong(side, failed, run)
        return broken, break_finding(node, broken, cause)
    cause, location = blame.cause_and_location(side, node, run)
    line = location.line if location.path == node.path else None
    if hidden := blame.hidden_ref(cause):
        cause, fix = hidden
        broken = Break("run fails", None)
        return broken, replace(break_finding(node, broken, cause, line), fix=fix)
    broken = Break("run fails", cure)
    return broken, break_finding(node, broken, cause, line)
