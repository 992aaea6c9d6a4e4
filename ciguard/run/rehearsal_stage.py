"""One side's nodes in areas of their own, with all the parents that they need there."""

from collections.abc import Callable, Collection, Mapping, Set

from ciguard.backend.protocol import Form, Side
from ciguard.backend.schemas import Schemas
from ciguard.model.facts import Facts
from ciguard.model.graph import reachable
from ciguard.model.project import Relation
from ciguard.run.builder import Builder
from ciguard.run.placement import Placement
from ciguard.run.production import Production


class Stage(Placement):
    """Nothing that is built here is seen by the run's own build, or counts as its result."""

    def __init__(
        self,
        side: Side,
        scratch: Schemas,
        production: Callable[[], Production | None],
        copies: Mapping[str, Relation],
        affected: Set[str],
        form: Form,
    ) -> None:
        """`side` is a fork. It builds in this `form` the parents of which there are no `copies`."""
        super().__init__(side, production)
        self.project = side.project
        self._scratch = scratch
        self._copies = dict(copies)
        self._affected = affected
        self._form = form
        self._failed: set[str] = set()

    def fork(self, area: str) -> Side:
        return self._side.fork(self._scratch, area)

    def ready(self, ids: Collection[str]) -> list[str]:
        """Those of these nodes whose parents can be read, once the missing ones are built."""
        self._build(self.parents_to_build(ids))
        blocked = reachable(self._failed, self.project.children.__getitem__)
        return [node_id for node_id in ids if node_id not in blocked]

    def places(self, ids: Collection[str]) -> dict[str, Relation]:
        """Where these nodes themselves can be read, as far as they can be had."""
        sources = {node_id for node_id in ids if self.project.nodes[node_id].kind == "source"}
        found = self._place_all(set(ids) - sources)
        ready = self.ready(sorted(set(ids) - found))
        self._build([node_id for node_id in ready if node_id not in sources])
        places = {}
        for node_id in {*found, *ready} - self._failed:
            if place := self._side.relation(node_id):
                places[node_id] = place
        return places

    def _build(self, ids: Collection[str]) -> None:
        ids = [node_id for node_id in ids if node_id not in self._failed]
        run = self._side.build(ids, self._form)
        for node_id in ids:
            if run.passed(node_id) and (place := self._side.place(node_id)):
                self._copies[node_id] = place
            else:
                self._failed.add(node_id)

    def _sandbox_copy(self, node_id: str) -> Relation | None:
        return self._copies.get(node_id)

    def _must_be_fresh(self, node_id: str) -> bool:
        return node_id in self._affected


def head_stage(builder: Builder, known: Facts, area: str) -> Stage:
    side = builder.head.fork(builder.scratch, area)
    if not builder.head.has_run_hooks:
        side.add_hooks(with_end=False)
    copies, affected = _head_copies(builder, known), _affected(builder, known)
    return Stage(side, builder.scratch, lambda: builder.production, copies, affected, "real")


def base_stage(builder: Builder, known: Facts) -> Stage:
    """It reads the head's copy of what the change leaves as it is. Other parents are views."""
    base = builder.base_build()
    head_copies, affected = _head_copies(builder, known), _affected(builder, known)
    copies, affected_in_base = {}, set()
    for node_id, base_id in builder.change.plan.base_ids.items():
        if node_id in affected:
            affected_in_base.add(base_id)
        elif node_id in head_copies:
            copies[base_id] = head_copies[node_id]
    for base_id in filter(base.has_built, base.side.project.nodes):
        copies[base_id] = base.side.sandbox_place(base_id)
    side = base.side.fork(builder.scratch, "before")
    return Stage(
        side, builder.scratch, lambda: builder.production, copies, affected_in_base, "columns"
    )


def _head_copies(builder: Builder, known: Facts) -> dict[str, Relation]:
    copies = {}
    for node_id in builder.change.head.nodes:
        place = builder.head.place(node_id)
        if place and known.results.get(node_id) not in ("fail", "skipped"):
            copies[node_id] = place
    return copies


def _affected(builder: Builder, known: Facts) -> Set[str]:
    """The nodes whose rows may differ between the sides."""
    plan = builder.change.plan
    return plan.left_out.union(plan.to_build) - plan.unaffected - known.spared
