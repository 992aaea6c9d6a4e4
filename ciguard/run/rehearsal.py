"""Runs a change over what production has, as its next two runs will, and judges the result.

Every node is rehearsed in the same way. `tracks.py` sets up its old relation, runs the change over
that, and holds the result against a fresh build. What shows only on the track `old` is cured with
the old relation. What shows on `own` too needs a fix. What shows on `twice` as well is the base's
fault, and does not count. A full refresh is tried before it is advised.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from ciguard.backend.protocol import Form
from ciguard.deploy.in_place import InPlace, hooks_of
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.deploy.relations import STORED_QUERIES
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import Cure
from ciguard.run import blame
from ciguard.run.few_rows import shaped_by_rows
from ciguard.run.reruns import Track
from ciguard.run.retesting import rehearse_new_tests
from ciguard.run.stages import Attempt
from ciguard.run.start_hooks import rehearse_start_hooks
from ciguard.run.state import RunState
from ciguard.run.tracks import Tracks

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
    unsettled = unrehearsed(state.change, built, state.facts)
    due = list(filter(state.in_place.needs_rehearsal, map(state.nodes.__getitem__, unsettled)))
    if state.ledger and state.head.made_by_hooks():
        # A rehearsed hook may rewrite a table that another has made, and a new build restores that.
        hooked = [node.id for node in due if hooks_of(node) and state.settings.rehearse]
        state.ledger.enter(dict.fromkeys(hooked, ""))
    by_form = _runnable_by_form(state, due, built)
    with state.connection.hooks_guarded():
        if any(by_form.values()):
            state.progress.phase("Trying production's next run on a copy")
        tracks = Tracks(state)
        for form, ids in by_form.items():
            tracks.run(ids, form)
        _report(state, tracks, due)
        rehearse_start_hooks(state, unsettled)
        state.facts.rehearsed.update(unsettled)
        rehearse_new_tests(state, built)


def _runnable_by_form(
    state: RunState, nodes: list[Node], built: Collection[str]
) -> dict[Form, list[str]]:
    """Where only a node's definitions matter, it gets no rows. What cannot be run is listed."""
    without_rows, unchecked = shaped_by_rows(state, built), state.facts.unchecked
    ids: dict[Form, list[str]] = {"real": [], "empty": [], "refreshed": []}
    for node in nodes:
        if not state.settings.rehearse:
            unchecked.append(Why.REHEARSE_OFF.gap(node.id))
        elif node.id in without_rows:
            unchecked.append(Why.REHEARSAL_WITHOUT_ROWS.gap(node.id))
        elif node.kind == "model" and node.language != "sql":
            # Its incremental run may put a table outside the sandbox, which the guard refuses.
            unchecked.append(Why.PYTHON_MODEL.gap(node.id))
        elif node.is_streaming:
            continue
        elif state.in_place.updates_in_place(node):
            ids["real"].append(node.id)
        else:
            # Production drops a stored query with a parent, but a rehearsal leaves parents alone.
            ids["refreshed" if node.materialized in STORED_QUERIES else "empty"].append(node.id)
    return ids


def _report(state: RunState, tracks: Tracks, nodes: list[Node]) -> None:
    faults = {node.id: _Faults(state, tracks, node).find() for node in nodes}
    to_refresh = []
    for node_id, found in faults.items():
        if any(fault.broken.cure == "full refresh" for fault in found):
            to_refresh.append(node_id)
    beyond_refresh = tracks.failing_refresh(to_refresh)
    for node in nodes:
        breaks = []
        for broken, cause, line in faults[node.id]:
            if broken.cure == "full refresh" and node.id in beyond_refresh:
                broken = replace(broken, cure="migration")
            breaks.append(broken)
            finding = break_finding(node, broken, cause, line)
            if hidden := blame.hidden_ref(cause or ""):
                finding = replace(break_finding(node, broken, hidden[0], line), fix=hidden[1])
            state.facts.failures.append(finding)
        entry = NodeDeploy(tuple(breaks), is_unlike_fresh=tracks.is_unlike_fresh(node.id))
        state.facts.deploy[node.id] = entry.stored()


class Fault(NamedTuple):
    broken: Break
    # The warehouse's message, and the line of the node's file that it points to.
    cause: str | None = None
    line: int | None = None


class _Faults:
    """Reads from a node's tracks what goes wrong in production, and what would cure that."""

    def __init__(self, state: RunState, tracks: Tracks, node: Node) -> None:
        self._state = state
        self._facts = state.facts
        self._in_place = state.in_place
        self._node = node
        self._old, self._own, self._twice = tracks.of(node.id)

    def find(self) -> list[Fault]:
        """It also lists what the tracks have left unchecked."""
        node, own, twice = self._node, self._own, self._twice
        if obstacle := self._old.obstacle or own.obstacle:
            self._list(obstacle)
        faults: list[Fault] = []
        # Otherwise it does not build without rows, whatever it meets.
        if not own.obstacle or self._in_place.updates_in_place(node):
            if twice.obstacle:
                self._list(Why.NO_BASE_RERUN.gap(obstacle=twice.obstacle.reason))
            faults += self._failures()
            faults += [Fault(loss) for loss in own.losses if loss not in twice.losses]
            faults += map(Fault, self._changed_rows())
        # What is silently wrong needs no finding beside a failure that has the same cure.
        if all(fault.broken.cure in (None, "prior run") for fault in faults):
            cure = self._in_place.cure(node)
            faults += [Fault(replace(leftover, cure=cure)) for leftover in self._leftovers()]
        return faults

    def _list(self, gap: Gap) -> None:
        self._facts.unchecked.append(gap.at(self._node.id))

    def _failures(self) -> Iterator[Fault]:
        """Both runs must pass, and so must the node's tests and descendants."""
        node, old, own = self._node, self._old, self._own
        for failed_id, failure in (old.failures | own.failures).items():
            failed = self._state.nodes[failed_id]
            cure = None if failed_id in own.failures else self._in_place.cure(node)
            if refused := failure.run.incidents.refused.get(failed_id):
                if failed is node:
                    self._facts.failures.append(blame.node_failure(failure.side, node, failure.run))
                else:
                    self._list(Why.READER_REFUSED.gap(name=failed.name, what=refused.what))
            elif not self._fails_on_base(failed) or (failed is node and cure):
                yield _explained(node, failed, failure, cure)
            elif failed is node:
                yield Fault(Break("fails on the base", None))
        for test_id, (side, run) in (old.early_failures | own.early_failures).items():
            test = self._state.nodes[test_id]
            broken = Break("unit test fails", "prior run", detail=test.name)
            yield Fault(broken, blame.what_went_wrong(side, test, run))

    def _fails_on_base(self, failed: Node) -> bool:
        met = self._in_place.met_version(failed) if failed is self._node else None
        base_id = met.id if met else self._state.plan.base_ids.get(failed.id)
        return base_id in self._twice.failures

    def _changed_rows(self) -> Iterator[Break]:
        """With no new rows in the sources, a run must change nothing."""
        node, own, twice = self._node, self._own, self._twice
        if own.uncompared and node.keeps_rows and not self._state.options.empty:
            self._list(Why.RERUN_NOT_COMPARED.gap(obstacle=own.uncompared.reason))
        elif _does_more_harm(own, twice):
            before = self._in_place.old_version(node)
            was_incremental = before is not None and before.keeps_rows
            meant_so = before and was_incremental and _means_to_add_only_new(before, twice)
            if meant_so or _means_to_add_only_new(node, own):
                yield Break("rerun", None, rows=own.rows)
            elif not was_incremental:
                yield Break("appends", None, rows=own.rows)

    def _leftovers(self) -> Iterator[Break]:
        """The result must be what a fresh build gives."""
        node = self._node
        if self._in_place.has_new_query(node):
            yield Break("old query", None)
            return
        losses = [loss for loss in self._old.losses if loss not in self._own.losses]
        yield from losses
        if losses or self._in_place.old_version(node) is None:
            return
        if node.kind == "seed" and self._old.differing:
            yield Break("columns swapped", None)
        if node.keeps_rows:
            yield from self._stale_rows()

    def _stale_rows(self) -> Iterator[Break]:
        """Only the data diff tells what the change does to rows from what varies by itself."""
        node, old, state = self._node, self._old, self._state
        diff, pair = self._facts.diffs.get(node.id), state.pairs.get(node.id)
        alters_rows = diff and (diff.rows.changed or diff.rows.removed or diff.dealt_key)
        is_alike = old.rows and not old.differing
        # A model's run may renew every row here, but production has older ones that none reaches.
        # Its hooks do reach them.
        is_renewed = is_alike and (node.kind == "snapshot" or self._in_place.differs_by_hooks(node))
        # A sample in which nothing differs says nothing of production's older rows.
        is_compared = pair and (old.differing or not self._facts.sampled)
        if alters_rows and not is_renewed:
            yield Break("old rows", None)
        elif not is_alike and (renamed := self._in_place.renamed_columns(node)):
            yield from (Break("column emptied", None, name) for name in renamed)
        elif not is_compared and self._in_place.may_differ(node):
            if not is_renewed:
                self._list_old_rows()
        elif not old.differing:
            return
        elif diff and diff.rows.added and old.rows and old.rows.removed:
            yield Break("rows missing", None)
        elif not self._own.is_like_fresh:
            # It differs from a fresh build without the old rows too.
            return
        elif pair and pair.head_schemas:
            # The old rows name the base's sandbox, where production's have the same name as ever.
            if old.growth:
                self._list_old_rows()
        elif old.growth > 0:
            yield Break("rows repeated", None)
        elif node.id not in state.varying:
            yield Break("old rows", None)

    def _list_old_rows(self) -> None:
        listed = {gap.node for gap in self._facts.unchecked if gap.check == "incremental"}
        if self._node.id not in listed:
            self._list(Why.OLD_MEANING.gap())


def _does_more_harm(own: Track, twice: Track) -> bool:
    """A base that alters two rows is no excuse for a change that doubles two."""
    harms = zip(_harm(own), _harm(twice), strict=True)
    return bool(own.differing) and any(by_change > by_base for by_change, by_base in harms)


def _harm(track: Track) -> tuple[int, int, int]:
    """The rows that a run adds, drops and alters, counted alike with a key and without one."""
    return max(track.growth, 0), max(-track.growth, 0), track.rows.altered if track.rows else 0


def _means_to_add_only_new(node: Node, track: Track) -> bool:
    is_overwriting = node.config.get("incremental_strategy") in _OVERWRITING
    return bool(node.config.get("unique_key")) or track.has_filter or is_overwriting


def _explained(node: Node, failed: Node, failure: Attempt, cure: Cure | None) -> Fault:
    side, run = failure
    if failed is not node:
        broken = Break("test fails" if failed.is_test else "child fails", cure, detail=failed.name)
        return Fault(broken, blame.what_went_wrong(side, failed, run))
    cause, location = blame.cause_and_location(side, node, run)
    line = location.line if location.path == node.path else None
    return Fault(Break("run fails", None if blame.hidden_ref(cause) else cure), cause, line)
