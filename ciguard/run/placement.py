"""The one place that decides where a parent is read.

It is read in a sandbox, if one has a copy that will do; else in production, if its copy will do;
else it is built. The `place_for` functions differ in which copies will do, and tell the side where
those are. The two for builds give the parents that must be built too, each with a reader's name.
"""

from collections.abc import Callable, Collection, Set
from functools import partial

from ciguard.backend.protocol import Side
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.run.ledger import Ledger
from ciguard.run.production import Production
from ciguard.run.state import RunState, Stage
from ciguard.selection.parents import needed_parents, relations_read, sources_read


def place_for_head(state: RunState, side: Side, ids: Collection[str]) -> dict[str, str]:
    """For building the change. `side` is the head, or a fork of it."""
    # It grows as the search finds parents that are nowhere to be read.
    rebuilt = set(ids)
    # A unit test runs in its model's schema, so that model must not be read in production.
    unit_tested: set[str] = set()
    for node in map(state.nodes.__getitem__, ids):
        if node.kind == "unit_test":
            unit_tested.update(node.parents)
    needs_sandbox = state.altered | unit_tested

    def choose(node_id: str) -> Relation | None:
        place = side.place(node_id)
        if place is None or (node_id in unit_tested and node_id in state.deferred):
            place = kept_copy(state, node_id, rebuilt)
        if place is None and node_id not in needs_sandbox:
            place = _current_in_production(state, node_id)
        if place is None:
            rebuilt.add(node_id)
        return place

    parents = _search(side, ids, choose)
    for source_id in _sources(side, ids, parents):
        if state.production and (place := _source_for_head(state, state.production, source_id)):
            side.read_at(source_id, place)
    return parents


def place_for_stage(
    state: RunState, stage: Stage, ids: Collection[str], differing: Set[str]
) -> dict[str, str]:
    """For the base and for rehearsals. The sides may differ in `differing`, by the head's ids."""
    parents = _search(stage.side, ids, partial(stage_copy, state, stage, differing))
    # The base may read a source that the head no longer does, or reads elsewhere.
    for source_id in _sources(stage.side, ids, parents):
        production = None if stage.side.place(source_id) else state.production
        if production and (place := production.unchanged_source(source_id)):
            stage.side.read_at(source_id, place)
    return parents


def stage_copy(state: RunState, stage: Stage, differing: Set[str], node_id: str) -> Relation | None:
    """The head's copy comes first, so that both sides read the very same rows."""
    is_base = stage.side.project is not state.change.head
    head_id = state.plan.head_ids.get(node_id) if is_base else node_id
    may_differ = head_id in differing
    if head_id and not (is_base and may_differ) and (place := state.head_copy(head_id)):
        return place
    if may_differ or node_id in stage.copies:
        return stage.copies.get(node_id)
    production = state.production
    if production and production.has(node_id) and not production.behind(node_id):
        return production.places[node_id]
    return None


def place_for_reading(
    side: Side, production: Production | None, ledger: Ledger, ids: Collection[str]
) -> None:
    """For compiling without a build. Any copy will do, and the target's own is the last resort."""
    nodes = side.project.nodes
    # A template that queries may read a source that dbt's parse did not see.
    wanted = {node.id for node in nodes.values() if node.kind == "source"}
    for node_id in ids:
        wanted.update(relations_read(side.project, [node_id], set()))
    for node_id in sorted(wanted):
        if ledger.holds(node_id):
            side.read_at(node_id, ledger.place(node_id))
        elif production and production.has(node_id):
            side.read_at(node_id, production.places[node_id])


def kept_copy(state: RunState, node_id: str, rebuilt: Set[str]) -> Relation | None:
    """Where the kept sandbox has a node, if a build would give the same now."""
    if state.ledger and state.ledger.reusable(node_id, state.plan.fingerprints, rebuilt):
        return state.ledger.place(node_id)
    return None


def _search(
    side: Side, ids: Collection[str], choose: Callable[[str], Relation | None]
) -> dict[str, str]:
    def place_all(level: Collection[str]) -> set[str]:
        found = set()
        for node_id in level:
            if place := choose(node_id):
                side.read_at(node_id, place)
                found.add(node_id)
        return found

    return needed_parents(side.project, ids, place_all)


def _sources(side: Side, ids: Collection[str], parents: Collection[str]) -> list[str]:
    own = [node_id for node_id in ids if side.project.nodes[node_id].kind == "source"]
    return [*own, *sources_read(side.project, [*ids, *parents])]


def _current_in_production(state: RunState, node_id: str) -> Relation | None:
    production = state.production
    if production is None or not production.has(node_id):
        return None
    if difference := production.outdated(node_id, state.is_changed):
        state.facts.unchecked.append(Why.PRODUCTION_OUTDATED.gap(node_id, difference=difference))
        return None
    state.deferred.add(node_id)
    return production.places[node_id]


def _source_for_head(state: RunState, production: Production, source_id: str) -> Relation | None:
    # Production's place for a changed source is the base's, and would hide the edit.
    if source_id in state.affected or production.behind(source_id) or not production.has(source_id):
        return production.source_after_change(source_id)
    place = production.places[source_id]
    if place != state.head.relation(source_id) and (problem := production.unreadable(source_id)):
        state.facts.unchecked.append(Why.PRODUCTION_UNREADABLE.gap(source_id, error=problem))
        return None
    return place
