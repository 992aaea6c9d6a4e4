"""Follows, node by node, how the head's rows relate to the base's."""

from collections.abc import Iterable, Mapping

from ciguard.model.facts import Likeness
from ciguard.model.graph import in_order, walk, with_descendants
from ciguard.model.plan import Change
from ciguard.model.project import Node

# A node that only passes its parents' rows on has the first of these that any parent has.
_LEAST_ALIKE_FIRST: tuple[Likeness, ...] = ("different", "unknown", "close", "exact")


class Likenesses:
    """A node is settled once it is known what its children need."""

    def __init__(self, change: Change, may_spare: bool) -> None:
        plan = change.plan
        self._project = change.head
        self._plan = plan
        affected = set(plan.left_out)
        for planned in plan.nodes.values():
            if (planned.changed or planned.via) and planned.id not in plan.unaffected:
                affected.add(planned.id)
        nodes = change.head.nodes
        # The nodes whose rows may differ between the sides, parents first.
        self.affected = [
            node_id for node_id in in_order(change.head, affected) if not nodes[node_id].is_test
        ]
        self._settled: dict[str, Likeness] = {}
        self._is_affected = frozenset(self.affected)
        self._unsparable = set() if may_spare else set(self.affected)
        # These are compared last, if the limit leaves room. Until then they count as different.
        self.put_off: set[str] = set()
        self.spare_nothing_below(self._is_affected & (plan.reconfigured | plan.left_out))

    def of(self, node_id: str) -> Likeness | None:
        """None means that the node is not settled yet."""
        if node_id not in self._is_affected:
            return "exact"
        if node_id in self.put_off:
            return "different"
        return self._settled.get(node_id)

    def of_parents(self, node: Node) -> Likeness | None:
        """The least alike of a node's parents, once all of them are settled."""
        found = {self.of(parent) for parent in node.parents}
        if None in found:
            return None
        for likeness in _LEAST_ALIKE_FIRST:
            if likeness in found:
                return likeness
        return "exact"

    def settle(self, likenesses: Mapping[str, Likeness]) -> None:
        self._settled.update(likenesses)
        self.spare_nothing_below(
            node_id for node_id, likeness in likenesses.items() if likeness in ("close", "unknown")
        )

    def settle_without_rows(self, node: Node) -> None:
        """Settle a node that has no rows to compare, or is left out, if its parents are settled."""
        is_left_out = node.id in self._plan.left_out
        if self.of(node.id) or (node.has_rows and not is_left_out):
            return
        if inherited := self.of_parents(node):
            may_differ_itself = is_left_out or self._plan.nodes[node.id].changed
            self.settle({node.id: "different" if may_differ_itself else inherited})

    def settled_among(self, ids: Iterable[str]) -> dict[str, Likeness]:
        """What a later run must know of these nodes. One that is unaffected is as on the base."""
        found: dict[str, Likeness] = {}
        for node_id in ids:
            likeness = self.of(node_id)
            if likeness == "exact" and node_id in self._unsparable:
                likeness = "close"
            is_put_off = node_id in self.put_off
            if likeness and not is_put_off and not self._project.nodes[node_id].is_test:
                found[node_id] = likeness
        return found

    def spare_nothing_below(self, ids: Iterable[str]) -> None:
        new = set(ids) - self._unsparable
        self._unsparable |= with_descendants(self._project, new)

    def may_be_spared(self, node: Node) -> bool:
        """Whether nothing that is known so far asks for a build of the node."""
        if node.id not in self._is_affected or node.id in self._unsparable:
            return False
        if self._plan.nodes[node.id].changed or self.inlines_a_change(node):
            return False
        return all(self.of(parent) in ("exact", None) for parent in node.parents)

    def may_spare_below(self, node_id: str) -> bool:
        return node_id not in self._unsparable

    def is_shared(self, node_id: str) -> bool:
        """Whether the base can read the head's copy of a node, as if it were its own."""
        is_exact = self.of(node_id) == "exact" and node_id not in self._unsparable
        return is_exact and not self._is_changed_text(node_id)

    def inlines_a_change(self, node: Node) -> bool:
        """Whether the text of a changed view or ephemeral model runs inside this node."""

        def inlined(node_id: str) -> tuple[str, ...]:
            parent = self._project.nodes[node_id]
            return parent.parents if node_id in self._is_affected and not parent.has_rows else ()

        return any(map(self._is_changed_text, walk(node.parents, inlined)))

    def _is_changed_text(self, node_id: str) -> bool:
        planned = self._plan.nodes.get(node_id)
        if planned is None or not planned.changed or node_id not in self._is_affected:
            return False
        return self._project.nodes[node_id].materialized in ("view", "ephemeral")
