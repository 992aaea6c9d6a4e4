"""From the facts of a run to the receipts that it has earned."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from ciguard.columns.unnamed import is_unnamed, without_values
from ciguard.deploy.needs import NodeDeploy
from ciguard.model.facts import Columns, Facts, Lineage
from ciguard.model.gaps import KEPT_DETAILS, UNBUILDABLE, Gap, Why
from ciguard.model.project import Node
from ciguard.receipts.coverage import Needs
from ciguard.receipts.receipt import Receipt, Remark, Shape

# A node has passed if it did so in this run, if a receipt says that it did, or if it was spared.
_PASSED = frozenset({"pass", "recorded", "spared"})
# No run can do better for a test that needs older batches, or for a package's own tables.
_AS_GOOD_AS_PASSED = frozenset({*UNBUILDABLE, Why.BATCHES_MAY_EXPLAIN, Why.PACKAGE_TEST})


def earned(
    needs: Needs, facts: Facts, ran: Set[str], refused: Set[str], branch: str | None
) -> list[Receipt]:
    """The receipts that the nodes in `ran` have earned.

    `refused` are the nodes with an error that no waiver excuses, or with a step still to do.
    """
    nodes = needs.change.head.nodes
    issuer = _Issuer(needs, without_values(needs.change, facts, needs.settings), branch)
    candidates = []
    for node_id in needs.ids:
        if node_id in ran and node_id not in refused and issuer.has_earned(nodes[node_id]):
            candidates.append(issuer.receipt(nodes[node_id]))

    # A test goes into its node's receipt. It has one of its own only if the node needed no run.
    included_tests: set[str] = set()
    unearned = set(ran & needs.built)
    for receipt in candidates:
        included_tests.update(receipt.tests)
        unearned.discard(receipt.node)
    receipts = []
    for receipt in candidates:
        if receipt.node not in included_tests and unearned.isdisjoint(nodes[receipt.node].subjects):
            receipts.append(receipt)
    return receipts


def cut_off(receipt: Receipt) -> Receipt:
    """Reduce a receipt to what is true of a run that stopped before it had read the columns."""
    gaps = tuple(gap for gap in receipt.gaps if gap.check != "columns")
    return replace(receipt, finished=False, head=Shape(), base=Shape(), diff=None, gaps=gaps)


def _shape(columns: Columns | None, lineage: Lineage | None) -> Shape:
    """A parent's receipt may number its unnamed columns in another way, so none is an origin."""
    if lineage is None:
        return Shape(columns)
    kept = dict(lineage)
    for column, origins in lineage.items():
        if any(is_unnamed(origin.column) for origin in origins or ()):
            kept[column] = None
    return Shape(columns, kept)


class _Issuer:
    """Makes the receipts of single nodes from the facts of one run."""

    def __init__(self, needs: Needs, facts: Facts, branch: str | None) -> None:
        self._needs = needs
        self._facts = facts
        self._branch = branch
        self._all_passed = _PASSED.issuperset(facts.results.values())
        # A remark is kept under the test that warned, or else under its node.
        self._remarks: dict[str | None, list[Remark]] = defaultdict(list)
        for finding in facts.failures:
            old_rows = facts.old_failures.get(finding.test or "")
            remark = Remark(finding.rule, finding.severity, finding.column, finding.test, old_rows)
            self._remarks[finding.test or finding.node].append(remark)
        self._gaps: dict[str | None, list[Gap]] = defaultdict(list)
        for gap in facts.unchecked:
            if gap.node or gap.check == "hook":
                public = tuple((name, text) for name, text in gap.details if name in KEPT_DETAILS)
                self._gaps[gap.node].append(replace(gap, details=public))

    def has_earned(self, node: Node) -> bool:
        if node.id not in self._needs.built:
            # A node whose columns were not read is looked at again, unless that cannot go better.
            return node.id in self._facts.columns or self._all_passed
        if self._facts.results.get(node.id) == "recorded":
            return False
        return all(map(self._has_passed, [node.id, *self._planned_tests(node)]))

    def _has_passed(self, node_id: str) -> bool:
        is_excused = any(gap.why in _AS_GOOD_AS_PASSED for gap in self._gaps[node_id])
        return is_excused or self._facts.results.get(node_id) in _PASSED

    def receipt(self, node: Node) -> Receipt:
        needs, facts = self._needs, self._facts
        was_built = node.id in needs.built
        test_ids = sorted(self._planned_tests(node)) if was_built else []
        remarks, gaps, base_alone = [], list(self._gaps[None]), {}
        for node_id in (node.id, *test_ids):
            remarks += self._remarks[node_id]
            gaps += self._gaps[node_id]
            if node_id in facts.spared or node_id in facts.old_failures:
                base_alone[node_id] = needs.base_keys[node_id]
        receipt = Receipt(
            node=node.id,
            key=needs.keys[node.id],
            branch=self._branch,
            vars=needs.vars,
            passed=was_built,
            tests={test_id: needs.keys[test_id] for test_id in test_ids},
            parents={parent_id: needs.keys[parent_id] for parent_id in sorted(node.parents)},
            head=_shape(facts.columns.get(node.id), facts.lineage.get(node.id)),
            base_key=needs.base_keys.get(node.id) if was_built else None,
            base=_shape(facts.base_columns.get(node.id), facts.base_lineage.get(node.id)),
            expressions=tuple(sorted(facts.sound_expressions.get(node.id, ()))),
            remarks=tuple(remarks),
            gaps=tuple(sorted(set(gaps), key=repr)),
            base_alone=base_alone,
            spared=node.id in facts.spared,
            diff=facts.diffs[node.id].without_values() if node.id in facts.diffs else None,
            likeness=facts.likeness.get(node.id),
            deploy=facts.deploy.get(node.id, {}),
            rehearse=needs.settings.rehearse,
        )
        if NodeDeploy.of(receipt.deploy).is_unlike_fresh:
            tried = filter(self._has_passed, needs.readers_of(node.id))
            receipt = replace(receipt, readers=tuple(sorted(needs.keys[each] for each in tried)))
        return replace(receipt, absent=tuple(sorted(needs.perhaps_unnamed(receipt))))

    def _planned_tests(self, node: Node) -> list[str]:
        """The ids of the node's tests in the plan. One that --exclude left out stays due."""
        tests = self._needs.change.head.tests_of(node.id)
        return [test.id for test in tests if test.id in self._needs.built]
