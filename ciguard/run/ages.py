"""Finds where the two sides of a node read the same data as of different times."""

from collections.abc import Callable, Mapping, Set
from itertools import product

from ciguard.backend.protocol import Side
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import reachable, with_ancestors
from ciguard.model.project import Project
from ciguard.model.sandbox import Sandbox


def mixed_ages(
    head: Side, base: Side, node_id: str, base_ids: Mapping[str, str], is_old: Callable[[str], bool]
) -> Gap | None:
    """Say why a difference may not be the change's own, if there is such a reason.

    That takes a change that swaps one input for another with the same origin, where one of the two
    is a table that this run has not built. `is_old` tells those by their ids, on either side.
    """
    head_inputs = _inputs(head.project, node_id, is_old)
    base_inputs = _inputs(base.project, base_ids[node_id], is_old)
    for new, old in product(sorted(head_inputs - base_inputs), sorted(base_inputs - head_inputs)):
        ages = {_age(head, new, is_old), _age(base, old, is_old)}
        if ages in ({"live"}, {"production"}):
            continue
        origins = with_ancestors(head.project, [new]) & with_ancestors(base.project, [old])
        if any(_reads_outside(head.project, origin) for origin in origins):
            new_name, old_name = head.project.nodes[new].name, base.project.nodes[old].name
            return Why.MIXED_AGES.gap(name=new_name, other=old_name)
    return None


def _inputs(project: Project, node_id: str, is_old: Callable[[str], bool]) -> Set[str]:
    """The sources and the old tables from which a node's rows were worked out in this run."""

    def parents_read(child: str) -> tuple[str, ...]:
        return () if child != node_id and is_old(child) else project.nodes[child].parents

    read = reachable([node_id], parents_read) - {node_id}
    return {ancestor for ancestor in read if not parents_read(ancestor)}


def _age(side: Side, node_id: str, is_old: Callable[[str], bool]) -> str:
    place = side.place(node_id)
    if place is None or not is_old(node_id):
        return "live"
    return "kept" if Sandbox.of_schema(place.schema) else "production"


def _reads_outside(project: Project, node_id: str) -> bool:
    """Whether a node's rows can change while the repository stays the same."""
    node = project.nodes[node_id]
    return not node.parents and node.kind in ("source", "model")
