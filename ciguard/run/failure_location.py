"""Finds the file and the line that made a node fail, or the edit that made a test fail."""

import re
from dataclasses import replace

from ciguard.backend.protocol import Side
from ciguard.jinja.error_lines import (
    failing_line,
    line_calling,
    line_in_template,
    line_in_traceback,
    line_like,
    line_naming,
    source_line,
)
from ciguard.model.graph import inlined_parents, reachable
from ciguard.model.plan import Change
from ciguard.model.project import Location, Node, Project
from ciguard.model.report import Finding
from ciguard.model.run import FailedStatement
from ciguard.model.wording import listing

_MACRO = re.compile(r"> (?:in|called by) macro (\w+)")
_RELATIONSHIPS = ("relationships", "dbt_utils.relationships_where")


def locate_failure(
    side: Side, node: Node, message: str, cause: str, statement: FailedStatement | None
) -> Location:
    """Where to look for a failure. `message` is dbt's whole text, and `cause` the report's."""
    if node.kind == "seed":
        return Location(node.path)
    if node.language == "python" and "Traceback" in message:
        return Location(node.path, line_in_traceback(message, file_text(side, node)))
    if statement and (location := _locate_statement(side, node, statement)):
        return location

    text = file_text(side, node)
    macros = _MACRO.findall(message)
    if not statement and not macros:
        return Location(node.path, line_in_template(message, text))
    if line := line_naming(cause, text):
        return Location(node.path, line)
    # Of the macros on the way to the error, only the outermost of the user's is in this file.
    return Location(node.path, line_calling(reversed(macros), text))


def file_text(side: Side, node: Node) -> str:
    """The text of the node's file, or only its code where the side does not have the file."""
    file = side.files.root / node.path
    if not file.is_file():
        return node.code
    return file.read_text(encoding="utf-8")


def _locate_statement(side: Side, node: Node, statement: FailedStatement) -> Location | None:
    """Trace the line that the warehouse has named back to a file, if it has named one."""
    sql = statement.sql
    index = failing_line(statement.message, sql)
    if index is None:
        return None
    if _holds_own_sql(side, node, sql):
        author = _author_of(side, node, sql, index)
        return Location(author.path, source_line(sql, index, file_text(side, author)))
    if line := line_like(sql.split("\n")[index], file_text(side, node)):
        return Location(node.path, line)
    return None


def _holds_own_sql(side: Side, node: Node, statement: str) -> bool:
    """Whether a statement has the node's SQL in it.

    If not, it is a hook's, a `run_query`'s or dbt's own, and its lines are not the file's.
    """
    last_line = side.own_sql(node.id).strip().rpartition("\n")[2].strip()
    return bool(last_line) and last_line in statement


def _author_of(side: Side, node: Node, statement: str, index: int) -> Node:
    """The ephemeral parent that this line of the statement came from, or else the node itself."""
    for parent in inlined_parents(side.project, node):
        sql = side.own_sql(parent.id)
        if not sql or sql not in statement:
            continue
        first_line = statement.count("\n", 0, statement.index(sql))
        if first_line <= index <= first_line + sql.count("\n"):
            return parent
    return node


def other_side(project: Project, test: Node) -> Node | None:
    """The node in which a `relationships` test looks values up. Other tests have none."""
    if test.test is None or test.test.generic not in _RELATIONSHIPS:
        return None
    others = [parent_id for parent_id in test.parents if parent_id != test.main_subject]
    if others:
        return project.nodes.get(others[0])
    # A model of another project is among the refs, but is no parent.
    return None if len(test.refs) > 1 else project.nodes.get(test.main_subject or "")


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
