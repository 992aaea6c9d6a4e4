"""Runs a change over what production has, as its next two runs will, and judges the result.

Every node is rehearsed in the same way. `tracks.py` sets up its old relation, runs the change over
that, and holds the result against a fresh build. `faults.py` says what is wrong with the result,
and what would cure it. A full refresh is then tried, before it is advised.
"""

from collections.abc import Collection
from dataclasses import replace

from ciguard.backend.protocol import Form
from ciguard.deploy.in_place import InPlace, has_hooks
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.deploy.relations import STORED_QUERIES
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import Finding
from ciguard.run import blame
from ciguard.run.faults import Faults
from ciguard.run.results import shaped_by_rows
from ciguard.run.retesting import rehearse_new_tests
from ciguard.run.start_hooks import rehearse_start_hooks
from ciguard.run.state import RunState
from ciguard.run.tracks import Tracks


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
    tracks = Tracks(state)
    unsettled = unrehearsed(state.change, built, state.facts)
    due = list(filter(tracks.in_place.needs_rehearsal, map(state.nodes.__getitem__, unsettled)))
    if state.ledger and state.head.made_by_hooks():
        # A rehearsed hook may rewrite a table that another has made, and a new build restores that.
        hooked = [node.id for node in due if has_hooks(node) and state.settings.rehearse]
        state.ledger.enter(dict.fromkeys(hooked, ""))
    by_form = _runnable_by_form(state, tracks.in_place, due, built)
    with state.connection.hooks_guarded():
        if any(by_form.values()):
            state.progress.phase("Trying production's next run on a copy")
        for form, ids in by_form.items():
            tracks.run(ids, form)
        _report(state, tracks, due)
        rehearse_start_hooks(state, unsettled)
        state.facts.rehearsed.update(unsettled)
        rehearse_new_tests(state, built)


def _runnable_by_form(
    state: RunState, in_place: InPlace, nodes: list[Node], built: Collection[str]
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
        elif not node.is_streaming:
            ids[_form(in_place, node)].append(node.id)
    return ids


def _form(in_place: InPlace, node: Node) -> Form:
    if in_place.updates_in_place(node):
        return "real"
    # Production drops it with a parent in each run, but a rehearsal leaves the parents alone.
    return "refreshed" if node.materialized in STORED_QUERIES else "empty"


def _report(state: RunState, tracks: Tracks, nodes: list[Node]) -> None:
    faults = {node.id: Faults(state, tracks, node).find() for node in nodes}
    to_refresh = []
    for node_id, found in faults.items():
        if any(fault.broken.cure == "full refresh" for fault in found):
            to_refresh.append(node_id)
    beyond_refresh = tracks.failing_refresh(to_refresh)
    for node in nodes:
        breaks = []
        for broken, cause, line in faults[node.id]:
            is_futile = broken.cure == "full refresh" and node.id in beyond_refresh
            breaks.append(replace(broken, cure="migration") if is_futile else broken)
            state.facts.failures.append(_finding(node, breaks[-1], cause, line))
        entry = NodeDeploy(tuple(breaks), is_unlike_fresh=tracks.is_unlike_fresh(node.id))
        state.facts.deploy[node.id] = entry.stored()


def _finding(node: Node, broken: Break, cause: str | None, line: int | None) -> Finding:
    if hidden := blame.hidden_ref(cause or ""):
        return replace(break_finding(node, broken, hidden[0], line), fix=hidden[1])
    return break_finding(node, broken, cause, line)
