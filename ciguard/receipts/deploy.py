"""What a receipt says of a node's deploy."""

from ciguard.deploy.breaks import break_finding
from ciguard.deploy.needs import Break, Harm, NodeDeploy
from ciguard.deploy.relations import STORED_QUERIES, is_protected
from ciguard.model.deploy import Cure
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.graph import with_ancestors
from ciguard.model.project import Node
from ciguard.receipts.coverage import Coverage
from ciguard.receipts.receipt import Receipt


def replay_deploy(node: Node, receipt: Receipt, has_same_base: bool) -> Facts:
    """What the rehearsal of the node, and the base's form of its tests, have shown."""
    facts = Facts()
    if has_same_base and receipt.deploy is not None:
        facts.deploy[node.id] = receipt.deploy
        for broken in NodeDeploy.of(receipt.deploy).breaks:
            facts.failures.append(break_finding(node, broken))
        return facts
    if has_same_base:
        facts.failures += [break_finding(node, broken) for broken in _remarked(node, receipt)]
    if node.keeps_rows or node.materialized in ("seed", "function", *STORED_QUERIES):
        why = Why.DEPLOY_NOT_RECORDED if has_same_base else Why.DEPLOY_OF_OTHER_BASE
        facts.unchecked.append(why.gap(node.id))
    return facts


def to_rehearse_again(coverage: Coverage) -> set[str]:
    """The recorded nodes on whose next run the readers that are now due have not been tried."""
    needs = coverage.needs
    again = set()
    for node_id in needs.built & with_ancestors(needs.change.head, coverage.due & needs.built):
        receipt = coverage.held.get(node_id)
        if receipt and receipt.node == node_id and NodeDeploy.of(receipt.deploy).is_unlike_fresh:
            again.add(node_id)
    return again


def _remarked(node: Node, receipt: Receipt) -> list[Break]:
    """An older receipt has the rehearsal's findings as the only remarks that no test made."""
    cure: Cure = "migration" if is_protected(node) else "full refresh"
    breaks = []
    for remark in receipt.remarks:
        if remark.test is None:
            harm: Harm = "column lost" if remark.column else "run fails"
            breaks.append(Break(harm, cure, remark.column))
    return breaks
