"""Says which side of a failed `relationships` test the change has touched."""

from dataclasses import replace

from ciguard.model.graph import reachable
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.report import Finding
from ciguard.model.wording import listing

_RELATIONSHIPS = ("relationships", "dbt_utils.relationships_where")


def other_side(project: Project, test: Node) -> Node | None:
    """The node in which a `relationships` test looks values up. Other tests have none."""
    if test.test is None or test.test.generic not in _RELATIONSHIPS:
        return None
    others = [parent_id for parent_id in test.parents if parent_id != test.main_subject]
    return project.nodes.get(others[0] if others else test.main_subject or "")


def pointed_at_change(finding: Finding, change: Change) -> Finding:
    """Moves a failed `relationships` test to the touched file. Other findings stay as they are."""
    test = change.head.nodes.get(finding.test or "")
    if finding.rule != "test-failed" or test is None or change.base is None:
        return finding
    subject = change.head.nodes.get(test.main_subject or "")
    other = other_side(change.head, test)
    if subject is None or other is None or other is subject:
        return finding
    above_subject, above_other = _edits_above(change, subject), _edits_above(change, other)
    if above_subject and above_other:
        said = f"The change touched both {subject.name} and {other.name}."
    elif above_subject:
        said = f"The change touched {_through(subject, above_subject)}, and not {other.name}."
    elif above_other:
        said = f"The change touched {_through(other, above_other)}, and not {subject.name}."
    else:
        said = f"The change touched neither {subject.name} nor {other.name}."
    # The warehouse's own message may end in a line of SQL.
    separator = " " if finding.message.endswith(".") else "\n"
    finding = replace(finding, message=f"{finding.message}{separator}{said}")
    edits = {node.path for node in above_subject + above_other}
    planned_test = change.plan.nodes.get(test.id)
    if len(edits) == 1 and not (planned_test and planned_test.changed):
        return replace(finding, path=edits.pop(), line=None)
    return finding


def _edits_above(change: Change, node: Node) -> list[Node]:
    """The changed nodes from which the change reaches this one. It may be one of them.

    The plan does not say why a node that it leaves out is affected, so that counts as changed.
    """
    planned = change.plan.nodes

    def via(node_id: str) -> tuple[str, ...]:
        return planned[node_id].via if node_id in planned else ()

    edits = []
    for node_id in sorted(reachable([node.id], via)):
        step = planned.get(node_id)
        is_changed_source = node_id != node.id and change.head.nodes[node_id].kind == "source"
        is_changed = step and step.changed and step.action == "build"
        if is_changed or (is_changed_source and not step) or node_id in change.plan.left_out:
            edits.append(change.head.nodes[node_id])
    return edits


def _through(node: Node, edits: list[Node]) -> str:
    if node in edits:
        return node.name
    return f"{node.name} (through {listing(edit.name for edit in edits)})"
