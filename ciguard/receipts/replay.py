"""From receipts back to the facts of the runs that wrote them."""

from collections.abc import Iterator, Set

from ciguard.deploy.in_place import defines_more
from ciguard.deploy.needs import Break, Harm, NodeDeploy, break_finding
from ciguard.deploy.relations import STORED_QUERIES, is_protected
from ciguard.model.facts import Columns, Facts, Lineage
from ciguard.model.gaps import UNBUILDABLE, Gap, Why
from ciguard.model.project import Node, Project
from ciguard.model.report import Cure, Finding
from ciguard.model.settings import compares_data
from ciguard.model.wording import count
from ciguard.receipts.coverage import Coverage
from ciguard.receipts.receipt import Receipt, Shape


def replay(coverage: Coverage, due: Set[str] = frozenset()) -> Facts:
    """The facts that the receipts hold, but for the nodes in `due`, which are about to run."""
    needs = coverage.needs
    head = needs.change.head
    facts = Facts()
    for node_id in needs.empty:
        facts.results[node_id] = "skipped"
        facts.unchecked.append(Why.EMPTY_FILE.gap(node_id))

    for node_id, receipt in coverage.held.items():
        if node_id in due:
            continue
        node = head.nodes[node_id]
        if not node.is_test:
            _replay_shape(node_id, receipt.head, facts.columns, facts.lineage)
            if receipt.expressions:
                facts.sound_expressions[node_id] = set(receipt.expressions)
        if node_id not in needs.built:
            continue
        is_unbuilt = any(gap.node == node_id and gap.why in UNBUILDABLE for gap in receipt.gaps)
        facts.results[node_id] = "skipped" if is_unbuilt else "recorded"
        if node.is_test:
            facts.failures += _test_warnings(head, node, receipt)
            facts.unchecked += [gap for gap in receipt.gaps if gap.node == node_id]
            continue
        if base := coverage.base_of(node_id):
            _replay_shape(node_id, base, facts.base_columns, facts.base_lineage)
        else:
            facts.unchecked.append(Why.COLUMNS_OF_OTHER_BASE.gap(node_id))
        facts.unchecked += _gaps_of_build(receipt)
        if needs.change.base and compares_data(needs.settings, needs.options):
            _replay_diff(node, coverage, facts)
        facts.add(replay_deploy(node, receipt, coverage.has_same_base(receipt)))

    # A node with an unfinished receipt may not be built again, so what its build left out stands.
    for node_id in sorted(due):
        if unfinished := coverage.unfinished(node_id):
            facts.unchecked += _gaps_of_build(unfinished)
    return facts


def _replay_shape(
    node_id: str, shape: Shape, columns: dict[str, Columns], lineage: dict[str, Lineage]
) -> None:
    if shape.columns is not None:
        columns[node_id] = shape.columns
    if shape.lineage is not None:
        lineage[node_id] = shape.lineage


def _replay_diff(node: Node, coverage: Coverage, facts: Facts) -> None:
    receipt = coverage.held[node.id]
    if receipt.likeness and coverage.has_same_base(receipt):
        facts.likeness[node.id] = receipt.likeness
        if receipt.diff:
            facts.diffs[node.id] = receipt.diff
        return
    may_differ = node.id not in coverage.needs.change.plan.unaffected
    is_listed = any(gap.check == "data" for gap in receipt.gaps)
    if may_differ and node.has_rows and not is_listed:
        facts.unchecked.append(Why.DATA_NOT_RECORDED.gap(node.id))


def _gaps_of_build(receipt: Receipt) -> list[Gap]:
    """Those of its tests count only where the receipt holds for them."""
    return [gap for gap in receipt.gaps if gap.node in (receipt.node, None)]


def _test_warnings(head: Project, test: Node, receipt: Receipt) -> Iterator[Finding]:
    subject_id = test.main_subject
    for remark in receipt.remarks:
        if remark.test != test.id:
            continue
        selection = head.nodes[subject_id].name if subject_id else "--all"
        message = f"The test {test.name} gave a warning when it was last run."
        if remark.old_rows is not None:
            rows = count(remark.old_rows, "row")
            message = f"The test {test.name} found {rows} when it was last run, as on main."
        if Why.MAY_BE_WORSE.gap(test.id) in receipt.gaps:
            message = f"The test {test.name} fails on main too, but may have got worse."
        yield Finding(
            remark.rule,
            remark.severity,
            message,
            f"`ciguard check {selection}` runs it again and shows the details.",
            node=subject_id,
            column=remark.column,
            test=test.id,
            path=test.path,
        )


def replay_deploy(node: Node, receipt: Receipt, has_same_base: bool) -> Facts:
    """What the rehearsal of the node, and the base's form of its tests, have shown."""
    facts = Facts()
    if has_same_base and receipt.deploy is not None:
        facts.deploy[node.id] = receipt.deploy
        for broken in NodeDeploy.of(receipt.deploy).breaks:
            facts.failures.append(break_finding(node, broken))
        return facts
    for remark in receipt.remarks:
        # An older receipt has the rehearsal's findings as the only remarks that no test made.
        if has_same_base and remark.test is None:
            cure: Cure = "migration" if is_protected(node) else "full refresh"
            harm: Harm = "column lost" if remark.column else "run fails"
            facts.failures.append(break_finding(node, Break(harm, cure, remark.column)))
    is_kept = node.materialized in ("seed", "function", "streaming_table", *STORED_QUERIES)
    if node.keeps_rows or is_kept or defines_more(node):
        why = Why.DEPLOY_NOT_RECORDED if has_same_base else Why.DEPLOY_OF_OTHER_BASE
        facts.unchecked.append(why.gap(node.id))
    return facts
