"""Gives nodes on both sides, each from its own code and both from inputs of one age."""

from collections.abc import Collection, Mapping, Set
from itertools import product

from ciguard.backend.protocol import Side
from ciguard.diff.comparison import can_compare
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import reachable, with_ancestors
from ciguard.model.project import Node, Project
from ciguard.model.sandbox import Sandbox
from ciguard.run.base import build_base_rows, why_failed
from ciguard.run.placement import place_for_head
from ciguard.run.state import RunState, Stage


def obstacle(state: RunState) -> Gap | None:
    """Why no node of the base can be held against the head's, if that is so."""
    head, base = state.change.head, state.change.base
    assert base is not None
    if state.options.empty:
        return Why.EMPTY_RUN.gap()
    if not can_compare(head.adapter):
        return Why.NO_DIALECT.gap(adapter=head.adapter)
    if state.options.sample:
        for node_id, base_id in state.plan.base_ids.items():
            node, old = head.nodes[node_id], base.nodes[base_id]
            if node.config.get("event_time") != old.config.get("event_time"):
                return Why.EVENT_TIME_EDITED.gap(name=node.name)
    # One process runs both sides, and Python loads a module only once.
    if head.plugin_files != base.plugin_files:
        return Why.PLUGIN_EDITED.gap()
    modules = {path for path in state.changed_paths if path.endswith(".py")}
    if modules and state.reads_any(modules - {node.path for node in head.nodes.values()}):
        return Why.MODULE_EDITED.gap()
    if state.plan.prepares_differently:
        if state.settings.hooks == "all":
            return Why.START_FOR_HEAD_ALONE.gap()
        if any(gap.why is Why.START_HOOK_SKIPPED for gap in state.facts.unchecked):
            return Why.START_EDITED.gap()
    return None


def build_both_sides(state: RunState, base_ids: Mapping[str, str]) -> tuple[Side, dict[str, Gap]]:
    """Give the side on which to read the head's nodes, and why any cannot be had on both.

    `base_ids` has the base's id of each node, by the head's.
    """
    head, problems = _fresh_head(state, base_ids)
    wanted = {node_id: base_ids[node_id] for node_id in base_ids if node_id not in problems}
    return head, problems | build_base_rows(state, wanted)


def mixed_ages(state: RunState, head: Side, node_id: str) -> Gap | None:
    """Why a difference may not be the change's own, if there is such a reason.

    That takes a change that swaps one input for another with the same origin, where one of the two
    is a table that this run has not built.
    """
    base = state.base.side
    head_inputs = _inputs(state, head.project, node_id)
    base_inputs = _inputs(state, base.project, state.plan.base_ids[node_id])
    for new, old in product(sorted(head_inputs - base_inputs), sorted(base_inputs - head_inputs)):
        if {_age(state, head, new), _age(state, base, old)} in ({"live"}, {"production"}):
            continue
        origins = with_ancestors(head.project, [new]) & with_ancestors(base.project, [old])
        if any(state.nodes[origin].reads_outside for origin in origins):
            new_name, old_name = head.project.nodes[new].name, base.project.nodes[old].name
            return Why.MIXED_AGES.gap(name=new_name, other=old_name)
    return None


def _fresh_head(state: RunState, ids: Collection[str]) -> tuple[Side, dict[str, Gap]]:
    """A table that `test` kept from an earlier run stems from older inputs than the base's.

    Such a table, and all that was built on it, is built once more in an area of its own,
    unless the base's table was kept with it.
    """
    stale: list[Node] = []
    for node in map(state.nodes.__getitem__, state.unshared_ancestry(ids)):
        is_kept = node.has_rows and node.id not in state.built_now | state.paired
        if is_kept or any(parent.id in node.parents for parent in stale):
            stale.append(node)
    if not stale:
        return state.head, {}
    side = state.head.fork(state.for_comparing, "fresh")
    for node_id, place in state.fresh_places.items():
        if node_id in state.refreshed or not side.place(node_id):
            side.read_at(node_id, place)
    due = [node.id for node in stale if node.has_rows and node.id not in state.refreshed]
    due = [*place_for_head(state, side, due), *due]
    fresh = Stage(side)
    run = fresh.build(due)
    state.allowance.builds += len(due)
    state.refreshed.update(fresh.copies)
    for node_id in state.nodes.keys() - fresh.failed:
        if read_at := side.place(node_id):
            state.fresh_places[node_id] = read_at
    if failure := why_failed(side, run, "a second build of"):
        return side, {node.id: failure for node in stale if node.id in ids}
    return side, {}


def _is_old_table(state: RunState, node: Node) -> bool:
    is_new = any(
        node.id in built for built in (state.built_now, state.refreshed, state.base.copies)
    )
    return node.has_rows and node.materialized != "view" and not is_new


def _inputs(state: RunState, project: Project, node_id: str) -> Set[str]:
    """The sources and the old tables from which a node's rows were worked out in this run."""

    def parents_read(child_id: str) -> tuple[str, ...]:
        child = project.nodes[child_id]
        return () if child_id != node_id and _is_old_table(state, child) else child.parents

    read = reachable([node_id], parents_read) - {node_id}
    return {ancestor for ancestor in read if not parents_read(ancestor)}


def _age(state: RunState, side: Side, node_id: str) -> str:
    place = side.place(node_id)
    if place is None or not _is_old_table(state, side.project.nodes[node_id]):
        return "live"
    return "kept" if Sandbox.of_schema(place.schema) else "production"
