"""Runs nodes on as many tracks as it takes to tell what is to blame, each in an area of its own.

old     the base's version, and then the change twice, which is what production will do
own     the change, and then again, which is what production does after a full refresh
twice   the base, and then again, if the change has gone wrong
cured   the base's version, and then a full refresh, if that is to be the advice
"""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.in_place import InPlace, declared_constraints
from ciguard.deploy.needs import Break
from ciguard.deploy.relations import is_updated_in_place
from ciguard.diff.options import diff_options
from ciguard.model.diff import RowCounts
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import reachable, with_ancestors, with_descendants
from ciguard.model.project import Node
from ciguard.run.against_fresh import column_losses, differing_rows, new_versions, rule_losses
from ciguard.run.rehearsal_runs import Rerun, SecondRun
from ciguard.run.stages import base_stage, build_apart, head_stage
from ciguard.run.state import RunState, Stage


@dataclass
class Track:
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
    def growth(self) -> int:
        """How many more rows it has than a fresh build."""
        return self.rows.head - (self.rows.base or 0) if isinstance(self.rows, RowCounts) else 0


class Tracks:
    def __init__(self, state: RunState) -> None:
        self.in_place = InPlace(state.change, state.facts)
        self._state = state
        self._facts = state.facts
        self._project = state.change.head
        # These are by the head's ids.
        self._old: dict[str, Track] = {}
        self._own: dict[str, Track] = {}
        self._twice: dict[str, Track] = {}

    def run(self, ids: list[str], form: Form) -> None:
        if old_ids := self._old_ids(ids):
            self._old |= self._run_head(self._base, f"old{form}", old_ids, (form, form, form))
        if own_ids := {node_id: node_id for node_id in ids if self._needs_own_track(node_id)}:
            self._own |= self._run_head(self._head, f"own{form}", own_ids, (form, form))
            self._set_aside_what_varies(own_ids)
        self._run_base(ids, form)

    def of(self, node_id: str) -> list[Track]:
        """A node's tracks `old`, `own` and `twice`. One that it has not needed is empty."""
        return [tracks.get(node_id, Track()) for tracks in (self._old, self._own, self._twice)]

    def is_unlike_fresh(self, node_id: str) -> bool:
        tracks = filter(None, (self._old.get(node_id), self._own.get(node_id)))
        return any(track.rerun.failures or not track.is_like_fresh for track in tracks)

    def failing_refresh(self, ids: Collection[str]) -> set[str]:
        """Those of the nodes whose full refresh fails on the old relation itself."""
        ids = [each for each in ids if each in self._old and not self._old[each].rerun.obstacle]
        if not ids:
            return set()
        second_run = SecondRun(self._state, self._base, self._head, "cured", set())
        second_run.run_nodes(self._old_ids(ids), ("empty", "refreshed"))
        for node_id, rerun in second_run.outcomes.items():
            if rerun.obstacle:
                gap = Why.REFRESH_NOT_TRIED.gap(node_id, obstacle=rerun.obstacle.reason)
                self._facts.unchecked.append(gap)
        return {node_id for node_id, rerun in second_run.outcomes.items() if rerun.failures}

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
    ) -> dict[str, Track]:
        runnable = self._sound_on_fresh_builds() if forms[0] == "real" else set()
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

    def _sound_on_fresh_builds(self) -> set[str]:
        sound = set()
        for node in self._project.nodes.values():
            has_passed = self._facts.results.get(node.id) in ("pass", "spared", "recorded")
            if has_passed or node.is_ephemeral or node.kind == "source":
                sound.add(node.id)
        return sound - self._facts.old_failures.keys()

    def _run_base(self, ids: Collection[str], form: Form) -> None:
        """The base's own second run of the nodes that have gone wrong."""
        suspects, failed, to_measure = {}, set[str](), []
        for node_id in ids:
            old, own, _ = self.of(node_id)
            before = self.in_place.base_version(self._project.nodes[node_id])
            if before is None:
                continue
            if own.differing or own.losses:
                to_measure.append(before.id)
            elif not own.rerun.failures and not (old.rerun.failures and before.keeps_rows):
                continue
            suspects[node_id] = before.id
            failed.update(old.rerun.failures, own.rerun.failures)
        if not suspects:
            return
        base, base_ids = self._base.side.project, self._state.plan.base_ids
        runnable = with_ancestors(base, [base_ids[each] for each in failed & base_ids.keys()])
        second_run = SecondRun(self._state, self._base, self._base, f"twice{form}", runnable)
        second_run.run_nodes({old_id: old_id for old_id in suspects.values()}, (form, form))
        second_run.run_readers(
            {old_id: with_descendants(base, [old_id]) - {old_id} for old_id in suspects.values()}
        )
        fresh = build_apart(self._state, self._base, f"once{form}", to_measure, form)
        for node_id, old_id in suspects.items():
            rerun, built = second_run.outcomes[old_id], fresh.get(old_id)
            self._twice[node_id] = Track(rerun)
            if isinstance(built, Gap):
                rerun.obstacle = built
            elif built:
                self._twice[node_id] = self._measure(built, base.nodes[old_id], rerun, is_old=False)

    def _set_aside_what_varies(self, ids: Collection[str]) -> None:
        """A second fresh build comes last, so even a row that a source got meanwhile shows."""
        state = self._state
        changing = [node_id for node_id in ids if self._own[node_id].differing]
        for node_id, built in build_apart(state, self._head, "anew", changing).items():
            node = state.nodes[node_id]
            rows = (
                built if isinstance(built, Gap) else differing_rows(state, state.head, built, node)
            )
            if isinstance(rows, Gap):
                self._own[node_id].rows = rows
            elif rows.differing:
                self._own[node_id].rows = Why.FRESH_BUILDS_DIFFER.gap()

    def _measure(self, fresh: Side, node: Node, rerun: Rerun, is_old: bool) -> Track:
        state, track, result = self._state, Track(rerun), rerun.result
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
            gap = Why.CONSTRAINTS_UNREAD.gap(node.id, adapter=self._project.adapter)
            self._facts.unchecked.append(gap)
        is_in_place = is_old and self.in_place.updates_in_place(node)
        if not is_in_place and not is_updated_in_place(fresh.project, node):
            track.is_like_fresh = True
            return track
        if node.keeps_rows or node.kind == "seed":
            left_out = self.in_place.unsteady_columns(node) if is_old else ()
            track.rows = differing_rows(state, fresh, result, node, old, left_out)
        if node.kind == "snapshot" and not is_old and isinstance(track.rows, RowCounts):
            # A version that differs only in columns which `diff.ignore` names is meant.
            is_meant = diff_options(node).ignore and not track.differing
            track.rows = track.rows if is_meant else new_versions(fresh, result, node)
        is_uncertain = isinstance(track.rows, Gap) or (is_old and self._has_other_past(node))
        track.is_like_fresh = not (track.losses or track.differing or is_uncertain)
        return track

    def _has_other_past(self, node: Node) -> bool:
        """Whether the old relation may show in what no comparison of the result looks at."""
        if self.in_place.is_reshaped(node):
            return True
        return node.materialized not in ("incremental", "seed") and self.in_place.may_differ(node)

    def _followers(self, node: Node, track: Track, is_old: bool) -> Set[str]:
        """The descendants that may fare otherwise than on a fresh build of the node."""
        descendants = with_descendants(self._project, [node.id]) - {node.id}
        is_reshaped = is_old and self.in_place.is_reshaped(node)
        if is_reshaped or not isinstance(track.rows, RowCounts) or track.growth > 0:
            return descendants

        def replaced_children(parent_id: str) -> list[str]:
            """A child that keeps its rows has old ones anyway, and a rehearsal of its own."""
            children = descendants.intersection(self._project.children[parent_id])
            return [child for child in children if not self._project.nodes[child].keeps_rows]

        return reachable([node.id], replaced_children) - {node.id}
