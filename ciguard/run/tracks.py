"""Runs nodes on as many tracks as it takes to tell what is to blame, each in an area of its own.

old     the base's version, and then the change twice, which is what production will do
own     the change, and then again, which is what production does after a full refresh
twice   the base, and then again, if the change has gone wrong
cured   the base's version, and then a full refresh, if that is to be the advice

The result of each is held against a fresh build.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from functools import cached_property, partial

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.in_place import declared_constraints
from ciguard.deploy.needs import Break, Harm
from ciguard.deploy.relations import is_updated_in_place
from ciguard.diff.comparison import can_compare, compare
from ciguard.diff.keys import choose_key
from ciguard.diff.options import diff_options, requested_ignores
from ciguard.diff.pair import NotComparableError, Pair, Query, Table, integers
from ciguard.model.diff import IgnoredColumn, RowCounts
from ciguard.model.errors import RenderError
from ciguard.model.facts import Columns
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import reachable, with_ancestors, with_descendants
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.pairs import run_comparisons, tolerance_of
from ciguard.run.reruns import Reruns, Track
from ciguard.run.stages import base_stage, build_apart, head_stage
from ciguard.run.state import RunState, Stage
from ciguard.sql.column_types import holds_every_value

# These tell when a version was made, and so differ between any two builds.
_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from")


class Tracks:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._in_place = state.in_place
        self._nodes = state.nodes
        # These are by the head's ids.
        self._old: dict[str, Track] = {}
        self._own: dict[str, Track] = {}
        self._twice: dict[str, Track] = {}

    def run(self, ids: list[str], form: Form) -> None:
        runnable = self._sound_on_fresh_builds() if ids and form == "real" else set()
        if any(self._in_place.met_version(self._nodes[node_id]) for node_id in ids):
            reruns = Reruns(self._state, self._head, f"old{form}", runnable)
            reruns.over_old(self._base, ids, form, [form, form])
            self._old |= self._follow(reruns, is_old=True)
        if own_ids := list(filter(self._needs_own_track, ids)):
            reruns = Reruns(self._state, self._head, f"own{form}", runnable)
            reruns.over_own(own_ids, form)
            self._own |= self._follow(reruns, is_old=False)
            self._set_aside_what_varies(own_ids)
        self._run_base(ids, form)

    def of(self, node_id: str) -> list[Track]:
        """A node's tracks `old`, `own` and `twice`. One that it has not needed is empty."""
        return [tracks.get(node_id, Track()) for tracks in (self._old, self._own, self._twice)]

    def is_unlike_fresh(self, node_id: str) -> bool:
        tracks = filter(None, (self._old.get(node_id), self._own.get(node_id)))
        return any(track.failures or not track.is_like_fresh for track in tracks)

    def failing_refresh(self, ids: Collection[str]) -> set[str]:
        """Those of the nodes whose full refresh fails on the old relation itself."""
        ids = [each for each in ids if each in self._old and not self._old[each].obstacle]
        if not ids:
            return set()
        reruns = Reruns(self._state, self._head, "cured", set())
        reruns.over_old(self._base, ids, "empty", ["refreshed"])
        for node_id, track in reruns.tracks.items():
            if track.obstacle:
                gap = Why.REFRESH_NOT_TRIED.gap(node_id, obstacle=track.obstacle.reason)
                self._state.facts.unchecked.append(gap)
        return {node_id for node_id, track in reruns.tracks.items() if track.failures}

    @cached_property
    def _head(self) -> Stage:
        return head_stage(self._state, "needed")

    @cached_property
    def _base(self) -> Stage:
        return base_stage(self._state)

    def _needs_own_track(self, node_id: str) -> bool:
        """Unless the old track began and ended with a fresh build's rows, it may hide a fault."""
        node, old = self._nodes[node_id], self._old.get(node_id)
        if old is None or old.obstacle or old.failures or node.kind == "snapshot":
            return True
        if node.keeps_rows:
            return not old.is_like_fresh or self._in_place.may_differ(node)
        return any(loss.harm in ("rule missing", "rule kept") for loss in old.losses)

    def _follow(self, reruns: Reruns, is_old: bool) -> dict[str, Track]:
        """Measure each result of the head's, and run its tests and what it may bear on."""
        followers = {}
        for node_id, track in reruns.tracks.items():
            self._measure(self._state.head, self._nodes[node_id], track, is_old)
            if not track.is_like_fresh:
                followers[node_id] = self._followers(self._nodes[node_id], track, is_old)
        reruns.run_readers(followers)
        return reruns.tracks

    def _sound_on_fresh_builds(self) -> set[str]:
        facts, sound = self._state.facts, set()
        for node in self._nodes.values():
            has_passed = facts.results.get(node.id) in ("pass", "spared", "recorded")
            if has_passed or node.is_ephemeral or node.kind == "source":
                sound.add(node.id)
        return sound - facts.old_failures.keys()

    def _run_base(self, ids: Collection[str], form: Form) -> None:
        """The base's own second run of the nodes that have gone wrong."""
        suspects, failed, to_measure = {}, set[str](), []
        for node_id in ids:
            old, own, _ = self.of(node_id)
            before = self._in_place.base_version(self._nodes[node_id])
            if before is None:
                continue
            if own.differing or own.losses:
                to_measure.append(before.id)
            elif not own.failures and not (old.failures and before.keeps_rows):
                continue
            suspects[node_id] = before.id
            failed.update(old.failures, own.failures)
        if not suspects:
            return
        base, base_ids = self._base.side.project, self._state.plan.base_ids
        runnable = with_ancestors(base, [base_ids[each] for each in failed & base_ids.keys()])
        reruns = Reruns(self._state, self._base, f"twice{form}", runnable)
        old_ids = list(dict.fromkeys(suspects.values()))
        reruns.over_own(old_ids, form)
        reruns.run_readers({each: with_descendants(base, [each]) - {each} for each in old_ids})
        fresh = build_apart(self._state, self._base, f"once{form}", to_measure, form)
        for old_id, built in fresh.items():
            if isinstance(built, Gap):
                reruns.tracks[old_id].obstacle = built
            else:
                self._measure(built, base.nodes[old_id], reruns.tracks[old_id], is_old=False)
        self._twice |= {node_id: reruns.tracks[old_id] for node_id, old_id in suspects.items()}

    def _set_aside_what_varies(self, ids: Collection[str]) -> None:
        """A second fresh build comes last, so even a row that a source got meanwhile shows."""
        state = self._state
        changing = [node_id for node_id in ids if self._own[node_id].differing]
        for node_id, built in build_apart(state, self._head, "anew", changing).items():
            if isinstance(built, Gap):
                self._own[node_id].note_rows(built)
                continue
            rows = AgainstFresh(state, state.head, built, state.nodes[node_id]).rows()
            if isinstance(rows, Gap):
                self._own[node_id].note_rows(rows)
            elif rows.differing:
                self._own[node_id].note_rows(Why.FRESH_BUILDS_DIFFER.gap())

    def _measure(self, fresh: Side, node: Node, track: Track, is_old: bool) -> None:
        state, in_place, result = self._state, self._in_place, track.result
        if result is None:
            return
        old = in_place.predecessor(node) if is_old else None
        if node.kind == "function":
            # With other arguments, the old function may stay beside the new one.
            track.is_like_fresh = old is None or old.properties == node.properties
            return
        held = AgainstFresh(state, fresh, result, node)
        rules = held.rule_losses()
        track.losses = [*held.column_losses(), *(rules or ())]
        is_kept = rules is None and old and in_place.old_version(node)
        if is_kept and old and declared_constraints(old) != declared_constraints(node):
            gap = Why.CONSTRAINTS_UNREAD.gap(node.id, adapter=fresh.project.adapter)
            state.facts.unchecked.append(gap)
        is_in_place = is_old and in_place.updates_in_place(node)
        if not is_in_place and not is_updated_in_place(fresh.project, node):
            track.is_like_fresh = True
            return
        if node.keeps_rows or node.kind == "seed":
            left_out = in_place.unsteady_columns(node) if is_old else ()
            track.note_rows(held.rows(old, left_out))
        if node.kind == "snapshot" and not is_old and track.rows:
            # A version that differs only in columns which `diff.ignore` names is meant.
            is_meant = diff_options(node).ignore and not track.differing
            if not is_meant:
                track.note_rows(held.new_versions())
        is_uncertain = track.uncompared or (is_old and self._has_other_past(node))
        track.is_like_fresh = not (track.losses or track.differing or is_uncertain)

    def _has_other_past(self, node: Node) -> bool:
        """Whether the old relation may show in what no comparison of the result looks at."""
        if self._in_place.is_reshaped(node):
            return True
        return node.materialized not in ("incremental", "seed") and self._in_place.may_differ(node)

    def _followers(self, node: Node, track: Track, is_old: bool) -> Set[str]:
        """The descendants that may fare otherwise than on a fresh build of the node."""
        project = self._state.change.head
        descendants = with_descendants(project, [node.id]) - {node.id}
        is_reshaped = is_old and self._in_place.is_reshaped(node)
        if is_reshaped or not track.rows or track.growth > 0:
            return descendants

        def replaced_children(parent_id: str) -> list[str]:
            """A child that keeps its rows has old ones anyway, and a rehearsal of its own."""
            children = descendants.intersection(project.children[parent_id])
            return [child for child in children if not self._nodes[child].keeps_rows]

        return reachable([node.id], replaced_children) - {node.id}


class AgainstFresh:
    """Holds what a node's later runs have left against a fresh build of it."""

    def __init__(self, state: RunState, fresh: Side, result: Side, node: Node) -> None:
        """`result` must not be what `fresh` was forked from, whose tables it takes for its own."""
        self._state = state
        self._fresh = fresh
        self._result = result
        self._node = node

    @cached_property
    def _columns(self) -> tuple[Columns, Columns] | None:
        """The fresh build's and the result's, if they can be read."""
        fresh, node_id = self._fresh, self._node.id
        known = self._state.facts.columns.get(node_id) if fresh is self._state.head else None
        with suppress(RenderError):
            return known or fresh.columns(node_id), self._result.columns(node_id)
        return None

    def column_losses(self) -> Iterator[Break]:
        """The breaks have no cure yet."""
        wanted, found = self._columns or ((), ())
        kept = {column.name.lower(): column for column in found if not column.parent}
        for column in wanted:
            if column.parent:
                continue
            old = kept.pop(column.name.lower(), None)
            if old is None:
                yield Break("column missing", None, column.name)
            elif not holds_every_value(old.type, column.type, self._fresh.project.adapter):
                yield Break("old type", None, column.name, old.type)
        for column in kept.values():
            yield Break("column kept", None, column.name)

    def rule_losses(self) -> list[Break] | None:
        """The indexes and constraints that differ, or None where the warehouse does not tell."""
        places = (side.sandbox_place(self._node.id) for side in (self._fresh, self._result))
        wanted, kept = map(self._state.connection.warehouse.table_rules, places)
        if wanted is None or kept is None:
            return None
        differences: dict[Harm, set[str]] = defaultdict(set)
        for rule in {*wanted, *kept}:
            named = f"{rule.kind} on ({rule.columns})" if rule.columns else rule.kind
            if rule not in kept:
                differences["rule missing"].add(named)
            elif rule not in wanted:
                differences["rule kept"].add(named)
            elif kept.count(rule) > wanted.count(rule):
                differences["rule repeated"].add(named)
        harms = sorted(differences)
        return [Break(harm, None, detail=", ".join(sorted(differences[harm]))) for harm in harms]

    def rows(self, old: Node | None = None, left_out: Collection[str] = ()) -> RowCounts | Gap:
        """What the result has more, less or otherwise. Of a snapshot, only the open rows count.

        `old` is the base's node, if that has made the result's table.
        """
        node, fresh, adapter = self._node, self._fresh, self._fresh.project.adapter
        if self._state.options.empty:
            return Why.EMPTY_RUN.gap()
        if not diff_options(node).enabled:
            return Why.OPTED_OUT.gap()
        if not can_compare(adapter):
            return Why.NO_DIALECT.gap(adapter=adapter)
        if self._columns is None:
            return Why.NO_COLUMNS.gap()
        wanted, found = self._columns
        names = {name.lower() for name in left_out}
        names.update(column.name.lower() for column in requested_ignores(node, wanted, adapter))
        if node.kind == "snapshot":
            names.update(_snapshot_column(node, name).lower() for name in _SNAPSHOT_COLUMNS)
        ignored = [column.name for column in found if column.name.lower() in names]
        pair = Pair(
            node.id,
            adapter,
            Table(_open_rows(fresh, node, old), wanted),
            Table(_open_rows(self._result, node, old), found),
            key=choose_key(fresh.project, node, wanted, ignored),
            ignored=tuple(IgnoredColumn(name, "") for name in ignored),
            tolerance=tolerance_of(self._state, node),
        )
        job = partial(compare, pair, with_totals=False)
        answer = run_comparisons(fresh, {node.id: job})[node.id]
        if isinstance(answer, RenderError):
            return Why.COMPARISON_FAILED.gap(error=blame.clause(answer))
        if isinstance(answer, NotComparableError):
            is_alike = answer.gap.why in (Why.NO_ROWS, Why.ALL_IGNORED)
            return RowCounts(0, 0) if is_alike else answer.gap
        return answer.diff.rows

    def new_versions(self) -> RowCounts | Gap:
        """How many more versions a snapshot has. The first row of a new key is none."""
        node_id, key = self._node.id, self._node.config.get("unique_key")
        keys = key if isinstance(key, str) else ", ".join(key or ())

        def versions(side: Side, query: Query) -> int:
            rows = f"select count(*) as copies from {side.spelled(node_id)} as t group by {keys}"
            return integers(query(f"select sum(copies - 1) as n from ({rows}) as counted")[0])[0]

        def job(query: Query) -> RowCounts:
            before, after = versions(self._fresh, query), versions(self._result, query)
            return RowCounts(before, after, added=max(after - before, 0))

        answer = self._fresh.run_jobs({node_id: job})[node_id]
        if isinstance(answer, RenderError):
            return Why.COUNT_FAILED.gap(error=blame.clause(answer))
        return answer


def _open_rows(side: Side, node: Node, old: Node | None) -> str:
    """A row with the old version's mark for "current" is open too, since no run will close it."""
    if node.kind != "snapshot":
        return side.spelled(node.id)
    valid_to = _snapshot_column(node, "dbt_valid_to")
    marks = [f"{valid_to} is null"]
    for version in (node, old):
        if version and (for_ever := version.config.get("dbt_valid_to_current")):
            marks.append(f"{valid_to} = {for_ever}")
    condition = f"({' or '.join(marks)})"
    if node.config.get("hard_deletes") == "new_record":
        condition += f" and {_snapshot_column(node, 'dbt_is_deleted')} = 'False'"
    return f"(select * from {side.spelled(node.id)} as versions where {condition})"


def _snapshot_column(snapshot: Node, name: str) -> str:
    return str((snapshot.config.get("snapshot_meta_column_names") or {}).get(name) or name)
