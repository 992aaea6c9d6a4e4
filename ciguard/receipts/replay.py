"""From receipts back to the facts of the runs that wrote them."""

from collections.abc import Iterator, Set

from ciguard.model.facts import Facts
from ciguard.model.project import Node, Project
from ciguard.model.report import Finding, Unchecked
from ciguard.model.settings import compares_data
from ciguard.receipts.coverage import Coverage
from ciguard.receipts.deploy import replay_deploy
from ciguard.receipts.receipt import PROJECT_HOOKS, Receipt

_LEFT_OUT = {
    "batches": "the recorded run built only its last batches",
    "columns": "the recorded run could not read them",
    "constraints": "the recorded run left out its foreign keys",
    "data": "the recorded run could not compare it",
    "export": "the recorded run did not write its file",
    "grants": "the recorded run skipped its grants",
    "hook": "the recorded run skipped a hook",
    "incremental": "the recorded run could not rehearse it",
    "worsening": "it fails on main too, and its rows do not show whether it has got worse",
}
_OTHER_BASE = "it was tested against another base, so `ciguard test` will compare it with this one"
_NOT_COMPARED = "no recorded run has compared it with this base. `ciguard diff` does"
_DETAILS = "`ciguard check {}` runs it again and shows the details."


def replay(coverage: Coverage, due: Set[str] = frozenset()) -> Facts:
    """The facts that the receipts hold, but for the nodes in `due`, which are about to run."""
    needs = coverage.needs
    head = needs.change.head
    facts = Facts()
    for node_id in needs.empty:
        facts.results[node_id] = "skipped"
        facts.unchecked.append(Unchecked(node_id, "build", "its file is empty"))

    for node_id, receipt in coverage.held.items():
        if node_id in due:
            continue
        node = head.nodes[node_id]
        if not node.is_test:
            _replay_output(node_id, receipt, facts)
        if node_id not in needs.built:
            continue
        facts.results[node_id] = "recorded"
        if node.is_test:
            facts.failures += _test_warnings(head, node, receipt)
            if any(remark.may_be_worse for remark in receipt.remarks if remark.test == node_id):
                facts.unchecked.append(Unchecked(node_id, "worsening", _LEFT_OUT["worsening"]))
            if receipt.node == node_id and "batches" in receipt.unchecked:
                facts.unchecked.append(Unchecked(node_id, "batches", _LEFT_OUT["batches"]))
            continue
        _replay_base(node_id, coverage, facts)
        facts.unchecked += _left_out(receipt)
        if needs.change.base and compares_data(needs.settings, needs.options):
            _replay_diff(node, coverage, facts)
        facts.add(replay_deploy(node, receipt, coverage.has_same_base(receipt)))

    # A node with an unfinished receipt may not be built again, so what its build left out stands.
    for node_id in sorted(due):
        if unfinished := coverage.unfinished(node_id):
            facts.unchecked += _left_out(unfinished)
    return facts


def _replay_output(node_id: str, receipt: Receipt, facts: Facts) -> None:
    if receipt.head.columns is not None:
        facts.columns[node_id] = receipt.head.columns
    if receipt.head.lineage is not None:
        facts.lineage[node_id] = receipt.head.lineage


def _replay_base(node_id: str, coverage: Coverage, facts: Facts) -> None:
    base = coverage.base_of(node_id)
    if base is None:
        facts.unchecked.append(Unchecked(node_id, "columns", _OTHER_BASE))
        return
    if base.columns is not None:
        facts.base_columns[node_id] = base.columns
    if base.lineage is not None:
        facts.base_lineage[node_id] = base.lineage


def _replay_diff(node: Node, coverage: Coverage, facts: Facts) -> None:
    receipt = coverage.held[node.id]
    if receipt.likeness and coverage.has_same_base(receipt):
        facts.likeness[node.id] = receipt.likeness
        if receipt.diff:
            facts.diffs[node.id] = receipt.diff
        return
    may_differ = node.id not in coverage.needs.change.plan.unaffected
    if may_differ and node.has_rows and "data" not in receipt.unchecked:
        facts.unchecked.append(Unchecked(node.id, "data", _NOT_COMPARED))


def _left_out(receipt: Receipt) -> Iterator[Unchecked]:
    """The checks that the receipt's run did not make, each with a general reason."""
    for check in receipt.unchecked:
        if check == PROJECT_HOOKS:
            yield Unchecked(None, "hook", "the recorded run skipped a hook of the project")
        else:
            reason = _LEFT_OUT.get(check, "the recorded run left this out")
            yield Unchecked(receipt.node, check, reason)


def _test_warnings(head: Project, test: Node, receipt: Receipt) -> Iterator[Finding]:
    subject_id = test.main_subject
    for remark in receipt.remarks:
        if remark.test != test.id:
            continue
        selection = head.nodes[subject_id].name if subject_id else "--all"
        message = f"The test {test.name} gave a warning when it was last run."
        if remark.old_rows is not None:
            rows = "1 row" if remark.old_rows == 1 else f"{remark.old_rows:,} rows"
            message = f"The test {test.name} found {rows} when it was last run, as on main."
        if remark.may_be_worse:
            message = f"The test {test.name} fails on main too, but may have got worse."
        yield Finding(
            remark.rule,
            remark.severity,
            message,
            _DETAILS.format(selection),
            node=subject_id,
            column=remark.column,
            test=test.id,
            path=test.path,
        )
