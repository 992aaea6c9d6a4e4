"""The one place that decides where a parent is read.

`Placement.choose` has the rule: in a sandbox, if one has a copy that will do; else in production,
if its copy will do; else the parent is built. The subclasses only say which copies will do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Set

from ciguard.backend.protocol import Side
from ciguard.model.gaps import Gap, Why
from ciguard.model.plan import Plan
from ciguard.model.project import Relation
from ciguard.run.ledger import Ledger
from ciguard.run.production import Production
from ciguard.selection.parents import needed_parents, sources_read


class Placement(ABC):
    def __init__(self, side: Side, production: Callable[[], Production | None]) -> None:
        """Finding production takes a parse, so `production` is called only if it is needed."""
        # The parents that are read in production.
        self.deferred: set[str] = set()
        self._side = side
        self._production = production

    def parents_to_build(self, ids: Collection[str]) -> dict[str, str]:
        """The ancestors that are nowhere to be read, with the reason. The others get a place."""
        project = self._side.project
        parents = needed_parents(project, ids, self._place_all)
        own_sources = [node_id for node_id in ids if project.nodes[node_id].kind == "source"]
        self._place_sources([*own_sources, *sources_read(project, [*ids, *parents])])
        return parents

    def choose(self, node_id: str) -> Relation | None:
        """Decide where to read the node, or return None to have it built."""
        if place := self._sandbox_copy(node_id):
            return place
        if self._must_be_fresh(node_id):
            return None
        production = self._production()
        if production and production.has(node_id) and self._is_current(node_id, production):
            self.deferred.add(node_id)
            return production.places[node_id]
        return None

    def _place_all(self, ids: Collection[str]) -> Set[str]:
        found = set()
        for node_id in ids:
            if place := self.choose(node_id):
                self._side.read_at(node_id, place)
                found.add(node_id)
        return found

    def _place_sources(self, ids: Collection[str]) -> None:
        for source_id in ids:
            production = self._production()
            if production and (place := self._source_place(source_id, production)):
                self._side.read_at(source_id, place)

    @abstractmethod
    def _sandbox_copy(self, node_id: str) -> Relation | None:
        """A copy that this run has already, or that a sandbox has kept, and that is still right."""

    def _source_place(self, source_id: str, production: Production) -> Relation | None:
        """Where to read a source, or None to leave it where this side has it.

        The base may read a source that the head no longer does, or reads elsewhere.
        """
        if self._side.place(source_id):
            return None
        return production.unchanged_source(source_id)

    def _must_be_fresh(self, node_id: str) -> bool:
        """Whether production's copy is wrong for this side, whatever it holds."""
        return False

    def _is_current(self, node_id: str, production: Production) -> bool:
        """Whether production's copy was built from this code."""
        return production.behind(node_id) is None


class HeadPlacement(Placement):
    """For building the change."""

    def __init__(
        self,
        side: Side,
        production: Callable[[], Production | None],
        plan: Plan,
        ledger: Ledger | None,
        spared: set[str],
    ) -> None:
        """All the placements of one run share `spared`."""
        super().__init__(side, production)
        self._spared = spared
        self._plan = plan
        self._ledger = ledger
        self._affected = plan.left_out.union(plan.to_build)
        self._changed_sources = {node_id for step in plan.nodes.values() for node_id in step.via}
        self._unchecked: list[Gap] = []
        # What this run builds. It grows as the search finds parents that are nowhere to be read.
        self._rebuilt: set[str] = set()
        # A unit test runs in its model's schema, so that model must not be read in production.
        self._unit_tested: set[str] = set()

    def parents_to_build(self, ids: Collection[str]) -> dict[str, str]:
        nodes = self._side.project.nodes
        self._rebuilt = set(ids)
        self._unit_tested = set()
        for node_id in ids:
            if nodes[node_id].kind == "unit_test":
                self._unit_tested.update(nodes[node_id].parents)
        return super().parents_to_build(ids)

    def reuse(
        self, ids: Collection[str], passed_before: Collection[str], parents: Collection[str]
    ) -> list[str]:
        """Those of these nodes that passed before, and that the kept sandbox still has."""
        reused = []
        still_to_build = {*parents, *ids}
        for node_id in ids:
            if node_id in passed_before and (
                place := self._kept(node_id, still_to_build - {node_id})
            ):
                self._side.read_at(node_id, place)
                still_to_build.remove(node_id)
                reused.append(node_id)
        return reused

    def release(self, spared: Collection[str]) -> None:
        """From now on, treat these nodes as unchanged: they would give what they give on main."""
        self._spared.update(spared)

    def take_unchecked(self) -> list[Gap]:
        """Where production's copy was passed over, since the last call."""
        unchecked, self._unchecked = self._unchecked, []
        return unchecked

    def _place_all(self, ids: Collection[str]) -> Set[str]:
        found = super()._place_all(ids)
        self._rebuilt.update(set(ids) - found)
        return found

    def _sandbox_copy(self, node_id: str) -> Relation | None:
        place = self._side.place(node_id)
        needs_moving = node_id in self._unit_tested and node_id in self.deferred
        if place and not needs_moving:
            return place
        return self._kept(node_id, self._rebuilt)

    def _kept(self, node_id: str, rebuilt: Set[str]) -> Relation | None:
        ledger = self._ledger
        if ledger and ledger.reusable(node_id, self._plan.fingerprints, rebuilt):
            return ledger.place(node_id)
        return None

    def _must_be_fresh(self, node_id: str) -> bool:
        is_affected = node_id in self._affected and node_id not in self._spared
        return is_affected or node_id in self._unit_tested

    def _is_current(self, node_id: str, production: Production) -> bool:
        if difference := production.outdated(node_id):
            self._unchecked.append(Why.PRODUCTION_OUTDATED.gap(node_id, difference=difference))
        return difference is None

    def _source_place(self, source_id: str, production: Production) -> Relation | None:
        # Production's place for a changed source is the base's, and would hide the edit.
        has_moved = source_id in self._changed_sources or production.behind(source_id)
        if has_moved or not production.has(source_id):
            return production.source_after_change(source_id)
        place = production.places[source_id]
        if place != self._side.relation(source_id) and (
            problem := production.unreadable(source_id)
        ):
            self._unchecked.append(Why.PRODUCTION_UNREADABLE.gap(source_id, error=problem))
            return None
        return place


class BasePlacement(Placement):
    """For building the base. Its ids are the base's."""

    def __init__(
        self,
        side: Side,
        production: Callable[[], Production | None],
        head_copies: Mapping[str, Relation],
    ) -> None:
        """`head_copies` says where the head's build has each node that it could read."""
        super().__init__(side, production)
        # The nodes that the base's own build has.
        self.built: set[str] = set()
        # The nodes that may differ between the sides, so that no other copy can stand in.
        self.differing_base_ids: Set[str] = frozenset()
        # The nodes for which the head's copy comes first, so that both sides read the same rows.
        self.shared_base_ids: Set[str] = frozenset()
        self._head_copies = head_copies

    def _sandbox_copy(self, node_id: str) -> Relation | None:
        head_copy = None if node_id in self.differing_base_ids else self._head_copies.get(node_id)
        if node_id in self.built and not (head_copy and node_id in self.shared_base_ids):
            return self._side.sandbox_place(node_id)
        return head_copy

    def _must_be_fresh(self, node_id: str) -> bool:
        return node_id in self.differing_base_ids


class ReadingPlacement(Placement):
    """For compiling without a build. Any copy will do, and the target's own is the last resort."""

    def __init__(self, side: Side, production: Production | None, ledger: Ledger) -> None:
        super().__init__(side, lambda: production)
        self._ledger = ledger

    def locate(self, ids: Collection[str]) -> None:
        """Give a place to the parents of each of these nodes, also to those among them."""
        for node_id in ids:
            needed_parents(self._side.project, [node_id], self._place_all)
        # A template that queries may read a source that dbt's parse did not see.
        nodes = self._side.project.nodes.values()
        self._place_sources([node.id for node in nodes if node.kind == "source"])

    def _place_all(self, ids: Collection[str]) -> Set[str]:
        """Nothing is built, so the search ends at the first parent that has a relation."""
        super()._place_all(ids)
        return set(ids)

    def _sandbox_copy(self, node_id: str) -> Relation | None:
        return self._ledger.place(node_id) if self._ledger.holds(node_id) else None

    def _is_current(self, node_id: str, production: Production) -> bool:
        return True

    def _source_place(self, source_id: str, production: Production) -> Relation | None:
        return production.places[source_id] if production.has(source_id) else None
