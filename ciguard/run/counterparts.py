"""Gives nodes on both sides, each from its own code and both from the same inputs."""

from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from ciguard.backend.protocol import Side
from ciguard.backend.schemas import Schemas
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap
from ciguard.model.graph import ancestors_first
from ciguard.model.plan import Change
from ciguard.model.project import Relation
from ciguard.run.ages import mixed_ages
from ciguard.run.allowance import Allowance
from ciguard.run.base import BaseBuild, why_failed
from ciguard.run.likeness import Likenesses
from ciguard.run.placement import HeadPlacement


@dataclass(frozen=True)
class Prepared:
    # The side on which to read the head's version of the nodes.
    head: Side
    # Why a node cannot be had on both sides, by its id.
    problems: Mapping[str, Gap]


@dataclass
class Counterparts:
    change: Change
    head: Side
    schemas: Schemas
    likenesses: Likenesses
    allowance: Allowance
    # What the head has built in this run. It grows as the run goes on.
    built_now: Set[str]
    open_base: Callable[[], BaseBuild]
    placement_for: Callable[[Side], HeadPlacement]

    def __post_init__(self) -> None:
        # Where the head's nodes are that were built once more, and the parents that those read.
        self._fresh_places: dict[str, Relation] = {}
        self._refreshed: set[str] = set()
        # Whether the second build of each node has passed.
        self._built_again: dict[str, bool] = {}

    @cached_property
    def base(self) -> BaseBuild:
        return self.open_base()

    def prepare(self, base_ids: Mapping[str, str], known: Facts) -> Prepared:
        """Build the base's version of these nodes, and the head's again where that is too old.

        `base_ids` has the base's id of each, by the head's.
        """
        head, problems = self._fresh_head(base_ids)
        unshared = {
            node_id
            for node_id in self.likenesses.affected
            if not self.likenesses.is_shared(node_id)
        }
        wanted = {node_id: base_ids[node_id] for node_id in base_ids if node_id not in problems}
        builds_before = self.base.builds
        problems |= self.base.build_rows(wanted, unshared, known, self._fresh_places)
        self.allowance.builds += self.base.builds - builds_before
        return Prepared(head, problems)

    def unshared_ancestry(self, ids: Collection[str]) -> list[str]:
        """These nodes, and the ancestors of which each side needs its own copy, parents first."""

        def unshared_parents(node_id: str) -> list[str]:
            parents = self.change.head.nodes[node_id].parents
            return [parent for parent in parents if not self.likenesses.is_shared(parent)]

        return ancestors_first(ids, unshared_parents)

    def to_build_again(self, ids: Collection[str]) -> list[str]:
        """These nodes, and the ancestors of which each side has its own. A seed cannot vary."""
        nodes = self.change.head.nodes
        ancestry = [nodes[node_id] for node_id in self.unshared_ancestry(ids)]
        stored = [node.id for node in ancestry if node.has_rows and node.kind != "seed"]
        return [node_id for node_id in stored if node_id not in self._built_again]

    def build_again(self, head: Side, ids: Collection[str]) -> tuple[Side, set[str]]:
        """Give a side that has second builds of the head's nodes, and the ids of those."""
        side = head.fork(self.schemas, "second")
        for node_id in self._built_again:
            side.read_at(node_id, side.sandbox_place(node_id))
        due = self.to_build_again(ids)
        side.clear(due)
        run = side.build(due)
        self.allowance.builds += len(due)
        self._built_again |= {node_id: run.passed(node_id) for node_id in due}
        return side, {node_id for node_id, passed in self._built_again.items() if passed}

    def mixed_ages(self, head: Side, node_id: str) -> Gap | None:
        base = self.base.side

        def is_old(parent_id: str) -> bool:
            node = self.change.head.nodes.get(parent_id) or base.project.nodes[parent_id]
            is_table = node.has_rows and node.materialized != "view"
            is_new = parent_id in self.built_now or parent_id in self._refreshed
            return is_table and not is_new and not self.base.has_built(parent_id)

        return mixed_ages(head, base, node_id, self.change.plan.base_ids, is_old)

    def _fresh_head(self, ids: Collection[str]) -> tuple[Side, dict[str, Gap]]:
        """A table that `test` kept from an earlier run stems from older inputs than the base's.

        Such a table, and all that was built on it, is built once more in an area of its own.
        """
        nodes = self.change.head.nodes
        stale = []
        for node_id in self.unshared_ancestry(ids):
            node = nodes[node_id]
            is_kept = node.has_rows and node_id not in self.built_now
            if is_kept or any(parent in stale for parent in node.parents):
                stale.append(node_id)
        if not stale:
            return self.head, {}
        side = self.head.fork(self.schemas, "fresh")
        for node_id, place in self._fresh_places.items():
            if node_id in self._refreshed or not side.place(node_id):
                side.read_at(node_id, place)
        due = [node_id for node_id in stale if nodes[node_id].has_rows]
        due = [node_id for node_id in due if node_id not in self._refreshed]
        due = [*self.placement_for(side).parents_to_build(due), *due]
        side.clear(due)
        run = side.build(due)
        self.allowance.builds += len(due)
        self._refreshed.update(filter(run.passed, due))
        for node_id in nodes:
            read_at = side.place(node_id)
            if read_at and (node_id not in due or run.passed(node_id)):
                self._fresh_places[node_id] = read_at
        if failure := why_failed(side, run, "a second build of"):
            return side, dict.fromkeys(set(ids).intersection(stale), failure)
        return side, {}
