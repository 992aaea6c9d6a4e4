"""Which of a change's nodes the receipts vouch for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from functools import cached_property

from ciguard.columns.drift import drift_of
from ciguard.columns.unnamed import has_unnamed
from ciguard.deploy.needs import NodeDeploy
from ciguard.model.digest import digest
from ciguard.model.gaps import Why
from ciguard.model.graph import reachable
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.settings import Options, Settings, may_spare
from ciguard.receipts.receipt import Receipt, Shape
from ciguard.rules.inspection import to_inspect_if_spared
from ciguard.selection.receipt_keys import receipt_keys
from ciguard.selection.same_tests import same_test


class Needs:
    """The nodes of a change that need a receipt, and the keys that those must have.

    Every id is the head's, even in `base_keys`.
    """

    def __init__(
        self,
        change: Change,
        inspected: Set[str] = frozenset(),
        settings: Settings | None = None,
        options: Options | None = None,
    ) -> None:
        """`inspected` are unaffected nodes whose columns and lineage the rules need."""
        head = change.head
        self.change = change
        self.settings = settings or Settings()
        self.options = options or Options()
        # No run can earn a receipt for a model with an empty file, so none is asked for.
        self.empty = [each for each in change.plan.to_build if head.nodes[each].is_empty]
        to_build = [each for each in change.plan.to_build if not head.nodes[each].is_empty]
        # These nodes must have been built and tested. The others in `ids` need only be looked at.
        self.built = frozenset(to_build)
        self.ids = [*to_build, *sorted(inspected)]
        self.vars = digest(sorted(head.cli_vars.items())) if head.cli_vars else None

        with_parents = set(self.ids)
        for node_id in self.ids:
            with_parents.update(head.nodes[node_id].parents)
        self.keys = keys_of(head, with_parents, change.plan.ignoring_graph)
        self.base_keys = _base_keys(change, with_parents)

    @cached_property
    def inspected_if_spared(self) -> Set[str]:
        """The nodes whose columns or lineage the rules need, even if they are not built."""
        return to_inspect_if_spared(self.change, self.settings)

    @property
    def relevant_ids(self) -> set[str]:
        """The nodes whose receipts may have something to say, under their old names too."""
        base_ids = self.change.plan.base_ids
        return {*self.keys, *(base_ids.get(node_id, node_id) for node_id in self.base_keys)}

    def readers_of(self, node_id: str) -> Set[str]:
        """The nodes and the tests below this one that must have been run."""
        children = self.change.head.children
        return self.built & reachable(children[node_id], children.__getitem__)

    def perhaps_unnamed(self, receipt: Receipt) -> set[str]:
        """The names in the YAML, of either side, that may be unnamed columns of the receipt."""
        head, base = self.change.head, self.change.base
        sides = [(head.nodes[receipt.node], receipt.head.columns)]
        if base and (base_id := self.change.plan.base_ids.get(receipt.node)):
            sides.append((base.nodes[base_id], receipt.base.columns or receipt.head.columns))
        names = set()
        for node, columns in sides:
            if columns and has_unnamed(columns):
                names |= {column.name for column in drift_of(head.adapter, node, columns).stale}
        return names.difference(receipt.absent)


def keys_of(
    project: Project, ids: Collection[str], ignoring_graph: frozenset[str] = frozenset()
) -> dict[str, str]:
    """The receipt keys of these nodes. With no nodes, the slow analysis is not even begun."""
    return receipt_keys(project, ids, ignoring_graph) if ids else {}


def _base_keys(change: Change, ids: Iterable[str]) -> dict[str, str]:
    """The key that each of these nodes has on the base. A new node is left out."""
    if change.base is None:
        return {}
    base_ids = {}
    for node_id in ids:
        node = change.head.nodes[node_id]
        if node_id in change.plan.base_ids:
            base_ids[node_id] = change.plan.base_ids[node_id]
        elif node.kind == "test" and (base_id := same_test(change, node)):
            base_ids[node_id] = base_id
    keys = keys_of(change.base, base_ids.values(), change.plan.ignoring_graph)
    return {node_id: keys[base_id] for node_id, base_id in base_ids.items()}


class Coverage:
    """Matches what a change needs with the receipts that there are."""

    def __init__(self, needs: Needs, receipts: Iterable[Receipt]) -> None:
        self.needs = needs
        self._by_node_and_key: dict[tuple[str, str], list[Receipt]] = defaultdict(list)
        for receipt in receipts:
            if receipt.vars != needs.vars:
                continue
            self._by_node_and_key[receipt.node, receipt.key].append(receipt)
            for test_id, key in receipt.tests.items():
                self._by_node_and_key[test_id, key].append(receipt)

        # A test may be held by the receipt of the node that it tests.
        self.held: dict[str, Receipt] = {}
        self.missing: list[str] = []
        for node_id in needs.ids:
            node = needs.change.head.nodes[node_id]
            enough = [each for each in self.at_present_key(node_id) if self._is_enough(each, node)]
            if enough:
                self.held[node_id] = max(enough, key=self._knowledge)
            else:
                self.missing.append(node_id)

    @property
    def due(self) -> set[str]:
        """The nodes that `test` runs: those with no receipt, or whose base no run has seen."""
        nodes = self.needs.change.head.nodes
        due = set(self.missing)
        if self.needs.options.expect_same:
            return due | self.needs.built
        for node_id in self.needs.built & self.held.keys():
            if not nodes[node_id].is_test and self.base_of(node_id) is None:
                due.add(node_id)
        return due

    def unfinished(self, node_id: str) -> Receipt | None:
        """The receipt of a run that built and tested the node, and was then cut off."""
        for receipt in self.at_present_key(node_id):
            if receipt.node == node_id and not receipt.finished:
                return receipt
        return None

    def at_present_key(self, node_id: str) -> list[Receipt]:
        """All the receipts for the node as it is now, whether or not they are enough."""
        return self._by_node_and_key.get((node_id, self.needs.keys[node_id]), [])

    def has_same_base(self, receipt: Receipt) -> bool:
        """Whether the receipt's node was compared with the version that the base has today."""
        return receipt.base_key == self.needs.base_keys.get(receipt.node)

    def was_not_rehearsed(self, receipt: Receipt, node: Node) -> bool:
        """Whether `rehearse: false`, which is no longer set, has left out a run of the node."""
        if receipt.rehearse or not self.needs.settings.rehearse:
            return False
        if node.is_test:
            return any(self.needs.change.head.nodes[parent].keeps_rows for parent in node.parents)
        return any(gap.why is Why.REHEARSE_OFF for gap in receipt.gaps)

    def untried_readers(self, receipt: Receipt) -> list[str]:
        """What is below the receipt's node, and has not been tried on that node's next run.

        Its own receipt cannot say so: on a stacked branch, it was earned on a fresh build.
        """
        if not (self.needs.settings.rehearse and NodeDeploy.of(receipt.deploy).is_unlike_fresh):
            return []
        untried = []
        for node_id in self.needs.readers_of(receipt.node):
            if receipt.readers is None:
                was_tried = receipt.branch in [own.branch for own in self.at_present_key(node_id)]
            else:
                was_tried = self.needs.keys[node_id] in receipt.readers
            if not was_tried:
                untried.append(node_id)
        return untried

    def base_of(self, node_id: str) -> Shape | None:
        """The shape that a node with a receipt has on today's base, if any run has seen it."""
        receipt = self.held[node_id]
        base_key = self.needs.base_keys.get(node_id)
        if base_key is None:
            return Shape()
        if self.has_same_base(receipt):
            return receipt.base
        # The change that made the base what it is may have left a receipt of its own.
        base_id = self.needs.change.plan.base_ids[node_id]
        for earlier in self._by_node_and_key.get((base_id, base_key), ()):
            # Two runs do not give their unnamed columns the same numbers.
            is_numbered = has_unnamed(earlier.head.columns) or has_unnamed(receipt.head.columns)
            if earlier.head.columns and not is_numbered:
                return earlier.head
        return None

    def _knowledge(self, receipt: Receipt) -> tuple[bool, bool]:
        return self.has_same_base(receipt), receipt.head.columns is not None

    def _is_enough(self, receipt: Receipt, node: Node) -> bool:
        if node.id in receipt.base_alone and not self._is_still_excused(receipt, node):
            return False
        if self.was_not_rehearsed(receipt, node):
            return False
        if node.is_test:
            return True
        if not receipt.finished or self.needs.perhaps_unnamed(receipt):
            return False
        if node.id not in self.needs.built:
            return True
        if not receipt.passed or self.untried_readers(receipt):
            return False
        # A rehearsal over the table of one base says nothing about another base.
        base_key = self.needs.base_keys.get(node.id)
        meets_the_bases_table = node.keeps_rows and base_key not in (None, receipt.key)
        return self.has_same_base(receipt) or not meets_the_bases_table

    def _is_still_excused(self, receipt: Receipt, node: Node) -> bool:
        """Whether a node that was spared, or a test that failed as on the base, would be now."""
        needs = self.needs
        if node.id not in needs.built:
            return receipt.head.columns is not None
        if receipt.base_alone[node.id] != needs.base_keys.get(node.id):
            return False
        for remark in receipt.remarks:
            if remark.test == node.id and remark.old_rows is not None:
                return needs.settings.enforce != "all" and bool(same_test(needs.change, node))
        if needs.change.plan.nodes[node.id].changed:
            return False
        if receipt.head.columns is None and node.id in needs.inspected_if_spared:
            return False
        return may_spare(needs.settings, needs.options)
