"""What a run on this target cannot see of a change."""

from collections.abc import Iterable, Iterator

from ciguard.changes.comparison import Comparison
from ciguard.changes.reasons import listing
from ciguard.changes.written import written_config
from ciguard.findings import Unchecked
from ciguard.project import Node


def blind_spots(comparison: Comparison, changed: Iterable[str]) -> Iterator[Unchecked]:
    """`changed` holds the steps whose own inputs differ."""
    head, side = comparison.head, comparison.head_side
    for node in map(head.nodes.__getitem__, changed):
        if node.owned and side.analysis(node).whole.reads.branches_on_target:
            reason = f"it branches on `target`, and only the branches for {head.target} run"
            yield Unchecked(node.id, "target", reason)
    if side.naming.reads.branches_on_target:
        for change in comparison.naming_changes():
            reason = f"{change}; it names relations by target, and only {head.target} was compared"
            yield Unchecked(None, "target", reason)
    for key, node in sorted(head.disabled.items()):
        if node.owned and (why := _disabled_change(comparison, key, node)):
            yield Unchecked(node.id, "tests" if node.is_test else "build", why)


def _disabled_change(comparison: Comparison, key: str, node: Node) -> str | None:
    head, base = comparison.head, comparison.base
    if key in base.nodes:
        if node.is_test:
            return _lost_parent(comparison, base.nodes[key])
        return f"this change disables it on the target {head.target}"
    old = base.disabled.get(key)
    if old is None or (node != old and _differs(comparison, node, old)):
        why = f"it is {'edited' if old else 'new'}, but disabled on the target {head.target}"
        return f"{why}, or names a node that is missing there" if node.is_test else why
    return None


def _lost_parent(comparison: Comparison, test: Node) -> str | None:
    """dbt only warns of a test that names a missing node, and never runs it again.

    The review of the node that it tests tells of a test that is switched off on purpose.
    """
    head, base = comparison.head, comparison.base
    gone = [each for each in test.parents if each not in head.nodes and each not in head.disabled]
    orphaned = test.test and test.test.generic and set(test.test.subjects) <= set(gone)
    if not gone or orphaned:
        return None
    names = listing(base.nodes[each].name for each in gone)
    return f"it no longer runs: it names {names}, which this change removes or renames"


def _differs(comparison: Comparison, node: Node, old: Node) -> bool:
    written = written_config(comparison.head, node), written_config(comparison.base, old)
    return comparison.is_edited(node, old) or written[0] != written[1]
