"""Runs a change over what production has, as its next two runs will, and judges the result.

A node has up to four tracks, each in an area of its own:

    old     the base's version, and then the change twice, which is what production will do
    own     the change, and then again, which is what production does after a full refresh
    twice   the base, and then again, if the change has gone wrong
    cured   the base's version, and then a full refresh, if that is to be the advice
"""

from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.in_place import InPlace, declared_constraints, has_hooks
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.deploy.relations import is_updated_in_place
from ciguard.diff.options import diff_options
from ciguard.model.diff import RowCounts
from ciguard.model.errors import RenderError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable, with_ancestors, with_descendants
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import Cure, Finding
from ciguard.run import blame
from ciguard.run.against_fresh import column_losses, differing_rows, new_versions, rule_losses
from ciguard.run.rehearsal_runs import (
    Failure,
    Rerun,
    SecondRun,
    base_stage,
    build_apart,
    head_stage,
)
from ciguard.run.results import shaped_by_rows
from ciguard.run.retesting import rehearse_new_tests
from ciguard.run.start_hooks import rehearse_start_hooks
from ciguard.run.state import RunState, Stage

# These replace a part of the table, and so need neither a key nor a filter.
_OVERWRITING = ("microbatch", "insert_overwrite", "replace_where")


def unrehearsed(change: Change, built: Collection[str], facts: Facts) -> list[str]:
    """The nodes in `built` that have passed and still need a rehearsal, parents first."""
    in_place = InPlace(change, facts)
    settled = facts.rehearsed | facts.spared
    due = []
    for node in map(change.head.nodes.__getitem__, in_order(change.head, built)):
        if facts.results.get(node.id) != "pass" or node.id in settled or node.is_test:
            continue
        if change.plan.prepares_differently or in_place.needs_rehearsal(node):
            due.append(node.id)
    return due


def rehearse(state: RunState, built: Collection[str]) -> None:
    """Learn what production's next runs do with these nodes, and what it needs for them."""
    rehearsal = _Rehearsal(state)
    without_rows = shaped_by_rows(state, built)
    unsettled = unrehearsed(state.change, built, state.facts)
    due = list(filter(rehearsal.in_place.needs_rehearsal, map(state.nodes.__getitem__, unsettled)))
    ids: dict[Form, list[str]] = {"real": [], "empty": []}
    for node in due:
        if not state.settings.rehearse:
            rehearsal.skip(node.id, Why.REHEARSE_OFF.gap())
        elif node.id in without_rows:
            rehearsal.skip(node.id, Why.REHEARSAL_WITHOUT_ROWS.gap())
        elif node.kind == "model" and node.language != "sql":
            # Its incremental run may put a table outside the sandbox, which the guard refuses.
            rehearsal.skip(node.id, Why.PYTHON_MODEL.gap())
        elif not node.is_streaming:
            ids["real" if is_updated_in_place(state.change.head, node) else "empty"].append(node.id)
    if state.ledger and state.head.made_by_hooks():
        # A rehearsed hook may rewrite a table that another has made, and a new build restores that.
        hooked = [node.id for node in due if has_hooks(node) and state.settings.rehearse]
        state.ledger.enter(dict.fromkeys(hooked, ""))
    with state.connection.hooks_guarded():
        if any(ids.values()):
            state.progress.phase("Trying production's next run on a copy")
        for form, of_form in ids.items():
            rehearsal.run(of_form, form)
        rehearsal.conclude(due)
        rehearse_start_hooks(state, unsettled)
        state.facts.rehearsed.update(unsettled)
        rehearse_new_tests(state, built)


@dataclass
class _Track:
    """A node's runs on one track, and how their result differs from a fresh build."""

    rerun: Rerun = field(default_factory=Rerun)
    # These have no cure yet.
    losses: list[Break] = field(default_factory=list)
    # It is None where no rows were to be compared, or a run has failed.
    rows: RowCounts | Gap | None = None
    is_like_fresh: bool = False

    @property
    def differing(self) -> int:
        return self.rows.differing if isinstance(self.rows, RowCounts) else 0

    @property
    def has_gone_wrong(self) -> bool:
        return bool(self.rerun.failures or self.losses or self.differing)


class _Rehearsal:
    def __init__(self, state: RunState) -> None:
        self.in_place = InPlace(state.change, state.facts)
        self._state = state
        self._facts = state.facts
        self._project = state.change.head
        # The nodes of which this rehearsal has left something unchecked.
        self._listed: set[str] = set()
        # These are by the id of the rehearsed node. A break may have its cause and its line.
        self._found: dict[str, list[tuple[Break, str | None, int | None]]] = {}
        self._old: dict[str, _Track] = {}
        self._own: dict[str, _Track] = {}

    def skip(self, node_id: str, gap: Gap) -> None:
        self._listed.add(node_id)
        self._facts.unchecked.append(gap.at(node_id))

    def run(self, ids: list[str], form: Form) -> None:
        """Run the nodes on as many tracks as it takes to tell what is to blame."""
        old_ids = self._old_ids(ids)
        if old_ids:
            self._old |= self._run_head(self._base, f"old{form}", old_ids, (form, form, form))
        own_ids = {node_id: node_id for node_id in ids if self._needs_own_track(node_id)}
        if own_ids:
            self._own |= self._run_head(self._head, f"own{form}", own_ids, (form, form))
            self._set_aside_what_varies(own_ids)
        twice = self._run_base(ids, form)
        for node in map(self._project.nodes.__getitem__, ids):
            old, own = self._old.get(node.id, _Track()), self._own.get(node.id, _Track())
            self._found[node.id] = list(self._judge(node, old, own, twice.get(node.id, _Track())))

    def conclude(self, nodes: list[Node]) -> None:
        """Report the failures and, unless one has the same cure, what is silently wrong."""
        for node in nodes:
            found = self._found.setdefault(node.id, [])
            if all(broken.cure in (None, "prior run") for broken, _, _ in found):
                cure = self.in_place.cure(node)
                found += [(replace(each, cure=cure), None, None) for each in self._leftovers(node)]
        beyond_refresh = self._failing_refresh(nodes)
        for node in nodes:
            breaks = []
            for broken, cause, line in self._found[node.id]:
                is_futile = broken.cure == "full refresh" and node.id in beyond_refresh
                breaks.append(replace(broken, cure="migration") if is_futile else broken)
                self._facts.failures.append(_finding(node, breaks[-1], cause, line))
            tracks = filter(None, (self._old.get(node.id), self._own.get(node.id)))
            is_unlike = any(track.rerun.failures or not track.is_like_fresh for track in tracks)
            self._facts.deploy[node.id] = NodeDeploy(tuple(breaks), (), is_unlike).stored()

    # The tracks.

    @cached_property
    def _head(self) -> Stage:
        return head_stage(self._state, "needed")

    @cached_property
    def _base(self) -> Stage:
        return base_stage(self._state)

    def _old_ids(self, ids: Collection[str]) -> dict[str, str]:
        olds = {node_id: self.in_place.met_version(self._project.nodes[node_id]) for node_id in ids}
        return {node_id: old.id for node_id, old in olds.items() if old}

    def _needs_own_track(self, node_id: str) -> bool:
        """Unless the old track began and ended with a fresh build's rows, it may hide a fault."""
        node, old = self._project.nodes[node_id], self._old.get(node_id)
        if old is None or old.rerun.obstacle or old.rerun.failures or node.kind == "snapshot":
            return True
        if node.keeps_rows:
            return not old.is_like_fresh or self.in_place.may_differ(node)
        return any(loss.harm in ("rule missing", "rule kept") for loss in old.losses)

    def _run_head(
        self, first: Stage, area: str, ids: Mapping[str, str], forms: tuple[Form, ...]
    ) -> dict[str, _Track]:
        runnable = set()
        for node in self._project.nodes.values():
            has_passed = self._facts.results.get(node.id) in ("pass", "spared", "recorded")
            if has_passed or node.is_ephemeral or node.kind == "source":
                runnable.add(node.id)
        runnable -= self._facts.old_failures.keys()
        if forms[0] == "empty":
            runnable.clear()
        second_run = SecondRun(self._state, first, self._head, area, runnable)
        second_run.run_nodes(ids, forms)
        tracks, followers = {}, {}
        for node_id, rerun in second_run.outcomes.items():
            node, is_old = self._project.nodes[node_id], first is not self._head
            tracks[node_id] = self._measure(self._state.head, node, rerun, is_old)
            if not tracks[node_id].is_like_fresh:
                followers[node_id] = self._followers(node, tracks[node_id], is_old)
        second_run.run_readers(followers)
        return tracks

    def _run_base(self, ids: Collection[str], form: Form) -> dict[str, _Track]:
        """The base's own second run of the nodes that have gone wrong, by the head's ids."""
        suspects, failed = {}, set[str]()
        for node_id in ids:
            old, own = self._old.get(node_id, _Track()), self._own.get(node_id, _Track())
            before = self.in_place.base_version(self._project.nodes[node_id])
            if before and (own.has_gone_wrong or (old.rerun.failures and before.keeps_rows)):
                suspects[node_id] = before.id
                failed.update(old.rerun.failures, own.rerun.failures)
        if not suspects:
            return {}
        base, base_ids = self._base.side.project, self._state.plan.base_ids
        runnable = with_ancestors(base, [base_ids[each] for each in failed & base_ids.keys()])
        second_run = SecondRun(self._state, self._base, self._base, f"twice{form}", runnable)
        second_run.run_nodes({old_id: old_id for old_id in suspects.values()}, (form, form))
        second_run.run_readers(
            {old_id: with_descendants(base, [old_id]) - {old_id} for old_id in suspects.values()}
        )
        to_measure = []
        for node_id, old_id in suspects.items():
            own = self._own.get(node_id, _Track())
            if own.differing or own.losses:
                to_measure.append(old_id)
        fresh = build_apart(self._state, self._base, f"once{form}", to_measure, form)
        tracks = {}
        for node_id, old_id in suspects.items():
            rerun, built = second_run.outcomes[old_id], fresh.get(old_id)
            tracks[node_id] = _Track(rerun)
            if isinstance(built, Gap):
                rerun.obstacle = built
            elif built:
                tracks[node_id] = self._measure(built, base.nodes[old_id], rerun, is_old=False)
        return tracks

    def _set_aside_what_varies(self, ids: Collection[str]) -> None:
        """A second fresh build comes last, so even a row that a source got meanwhile shows."""
        state = self._state
        changing = [node_id for node_id in ids if self._own[node_id].differing]
        for node_id, built in build_apart(state, self._head, "anew", changing).items():
            rows: RowCounts | Gap
            if isinstance(built, Gap):
                rows = built
            else:
                rows = differing_rows(state, state.head, built, state.nodes[node_id])
            if isinstance(rows, Gap):
                self._own[node_id].rows = rows
            elif rows.differing:
                self._own[node_id].rows = Why.FRESH_BUILDS_DIFFER.gap()

    def _failing_refresh(self, nodes: list[Node]) -> set[str]:
        """Those of the nodes whose full refresh fails on the old relation itself."""
        ids = []
        for node in nodes:
            is_advised = any(broken.cure == "full refresh" for broken, _, _ in self._found[node.id])
            if is_advised and node.id in self._old and not self._old[node.id].rerun.obstacle:
                ids.append(node.id)
        if not ids:
            return set()
        second_run = SecondRun(self._state, self._base, self._head, "cured", set())
        second_run.run_nodes(self._old_ids(ids), ("empty", "refreshed"))
        for node_id, rerun in second_run.outcomes.items():
            if rerun.obstacle:
                self.skip(node_id, Why.REFRESH_NOT_TRIED.gap(obstacle=rerun.obstacle.reason))
        return {node_id for node_id, rerun in second_run.outcomes.items() if rerun.failures}

    # How a result differs from a fresh build.

    def _measure(self, fresh: Side, node: Node, rerun: Rerun, is_old: bool) -> _Track:
        state, track, result = self._state, _Track(rerun), rerun.result
        if result is None:
            return track
        old = self.in_place.predecessor(node) if is_old else None
        if node.kind == "function":
            # With other arguments, the old function may stay beside the new one.
            track.is_like_fresh = old is None or old.properties == node.properties
            return track
        with suppress(RenderError):
            track.losses += column_losses(fresh, result, node)
        rules = rule_losses(state, fresh, result, node)
        track.losses += rules or ()
        is_kept = rules is None and old and self.in_place.old_version(node)
        if is_kept and old and declared_constraints(old) != declared_constraints(node):
            self.skip(node.id, Why.CONSTRAINTS_UNREAD.gap(adapter=self._project.adapter))
        if not is_updated_in_place(fresh.project, node):
            track.is_like_fresh = True
            return track
        if node.keeps_rows or node.kind == "seed":
            left_out = self._unsteady_columns(node) if is_old else ()
            track.rows = differing_rows(state, fresh, result, node, left_out)
        if node.kind == "snapshot" and not is_old and isinstance(track.rows, RowCounts):
            # A version that differs only in columns which `diff.ignore` names is meant.
            is_meant = diff_options(node).ignore and not track.differing
            track.rows = track.rows if is_meant else new_versions(fresh, result, node)
        is_uncertain = isinstance(track.rows, Gap) or (is_old and self._has_other_past(node))
        track.is_like_fresh = not (track.losses or track.differing or is_uncertain)
        return track

    def _unsteady_columns(self, node: Node) -> list[str]:
        """Those that are new, and so null in the old rows, and those that vary by themselves."""
        facts, diff = self._facts, self._facts.diffs.get(node.id)
        names = [column.name for column in diff.ignored] if diff else []
        if before := facts.base_columns.get(node.id):
            known = {column.name.lower() for column in before}
            known.update(map(str.lower, self.in_place.renamed_columns(node)))
            columns = facts.columns.get(node.id, ())
            names += [column.name for column in columns if column.name.lower() not in known]
        return names

    def _has_other_past(self, node: Node) -> bool:
        """Whether the old relation may show in what no comparison of the result looks at."""
        if self._facts.base_columns.get(node.id) != self._facts.columns.get(node.id):
            return True
        return node.materialized not in ("incremental", "seed") and self.in_place.may_differ(node)

    def _followers(self, node: Node, track: _Track, is_old: bool) -> Set[str]:
        """The descendants that may fare otherwise than on a fresh build of the node."""
        descendants = with_descendants(self._project, [node.id]) - {node.id}
        rows, facts = track.rows, self._facts
        is_reshaped = is_old and facts.base_columns.get(node.id) != facts.columns.get(node.id)
        if is_reshaped or not isinstance(rows, RowCounts) or rows.head > (rows.base or 0):
            return descendants

        def replaced_children(parent_id: str) -> list[str]:
            """A child that keeps its rows has old ones anyway, and a rehearsal of its own."""
            children = descendants.intersection(self._project.children[parent_id])
            return [child for child in children if not self._project.nodes[child].keeps_rows]

        return reachable([node.id], replaced_children) - {node.id}

    # What is to blame.

    def _judge(
        self, node: Node, old: _Track, own: _Track, twice: _Track
    ) -> Iterator[tuple[Break, str | None, int | None]]:
        if obstacle := old.rerun.obstacle or own.rerun.obstacle:
            self.skip(node.id, obstacle)
        if own.rerun.obstacle and not is_updated_in_place(self._project, node):
            # It does not build without rows, whatever it meets.
            return
        if twice.rerun.obstacle:
            self.skip(node.id, Why.NO_BASE_RERUN.gap(obstacle=twice.rerun.obstacle.reason))
        base_ids = {**self._state.plan.base_ids, **self._old_ids([node.id])}
        for failed_id, failure in (old.rerun.failures | own.rerun.failures).items():
            failed = self._project.nodes[failed_id]
            cure = None if failed_id in own.rerun.failures else self.in_place.cure(node)
            if refused := failure.run.incidents.refused.get(failed_id):
                if failed is node:
                    self._facts.failures.append(blame.node_failure(failure.side, node, failure.run))
                else:
                    self.skip(node.id, Why.READER_REFUSED.gap(name=failed.name, what=refused.what))
            elif base_ids.get(failed_id) not in twice.rerun.failures or (failed is node and cure):
                yield _explained(node, failed, failure, cure)
            elif failed is node:
                yield Break("fails on the base", None), None, None
        for test_id, (side, run) in (old.rerun.early_failures | own.rerun.early_failures).items():
            test = self._project.nodes[test_id]
            cause = blame.what_went_wrong(side, test, run)
            yield Break("unit test fails", "prior run", detail=test.name), cause, None
        for loss in own.losses:
            if loss not in twice.losses:
                yield loss, None, None
        if isinstance(own.rows, Gap) and node.keeps_rows and not self._state.options.empty:
            self.skip(node.id, Why.RERUN_NOT_COMPARED.gap(obstacle=own.rows.reason))
        elif isinstance(own.rows, RowCounts) and own.differing > twice.differing:
            before = self.in_place.old_version(node)
            was_incremental = before is not None and before.keeps_rows
            if _means_to_add_only_new(node, own) or (
                before and was_incremental and _means_to_add_only_new(before, twice)
            ):
                yield Break("rerun", None, rows=own.rows), None, None
            elif not was_incremental:
                yield Break("appends", None, rows=own.rows), None, None

    def _leftovers(self, node: Node) -> Iterator[Break]:
        """What production's relation keeps of the old definition, without an error."""
        if self.in_place.has_new_query(node):
            yield Break("old query", None)
            return
        old, own = self._old.get(node.id, _Track()), self._own.get(node.id, _Track())
        losses = [loss for loss in old.losses if loss not in own.losses]
        yield from losses
        if losses or self.in_place.old_version(node) is None:
            return
        if node.kind == "seed" and old.differing:
            yield Break("columns swapped", None)
        if node.keeps_rows:
            yield from self._stale_rows(node, old, own)

    def _stale_rows(self, node: Node, old: _Track, own: _Track) -> Iterator[Break]:
        """Only the data diff tells what the change does to rows from what varies by itself."""
        diff, is_snapshot = self._facts.diffs.get(node.id), node.kind == "snapshot"
        alters_rows = diff and (diff.rows.changed or diff.rows.removed or diff.dealt_key)
        is_alike = isinstance(old.rows, RowCounts) and not old.differing
        # A model's run may renew every row here, but production has older ones that none reaches.
        is_renewed = is_snapshot and is_alike
        # A sample in which nothing differs says nothing of production's older rows.
        is_compared = node.id in self._state.pairs and (old.differing or not self._facts.sampled)
        if alters_rows and not is_renewed:
            yield Break("old rows", None)
        elif not is_alike and (renamed := self.in_place.renamed_columns(node)):
            yield from (Break("column emptied", None, name) for name in renamed)
        elif not is_compared and self.in_place.may_differ(node):
            if node.id not in self._listed and not is_renewed:
                self._facts.unchecked.append(Why.OLD_MEANING.gap(node.id))
        elif not old.differing:
            return
        elif diff and diff.rows.added:
            yield Break("rows missing", None)
        elif is_snapshot and own.is_like_fresh and node.id not in self._state.varying:
            yield Break("old rows", None)


def _means_to_add_only_new(node: Node, track: _Track) -> bool:
    is_overwriting = node.config.get("incremental_strategy") in _OVERWRITING
    return bool(node.config.get("unique_key")) or track.rerun.has_filter or is_overwriting


def _explained(
    node: Node, failed: Node, failure: Failure, cure: Cure | None
) -> tuple[Break, str, int | None]:
    side, run = failure
    if failed is not node:
        broken = Break("test fails" if failed.is_test else "child fails", cure, detail=failed.name)
        return broken, blame.what_went_wrong(side, failed, run), None
    cause, location = blame.cause_and_location(side, node, run)
    line = location.line if location.path == node.path else None
    return Break("run fails", None if blame.hidden_ref(cause) else cure), cause, line


def _finding(node: Node, broken: Break, cause: str | None, line: int | None) -> Finding:
    if hidden := blame.hidden_ref(cause or ""):
        return replace(break_finding(node, broken, hidden[0], line), fix=hidden[1])
    return break_finding(node, broken, cause, line)
