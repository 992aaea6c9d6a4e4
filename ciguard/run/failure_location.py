"""Finds the file and the line that made a node fail."""

import re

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
from ciguard.model.graph import inlined_parents
from ciguard.model.project import Location, Node
from ciguard.model.run import FailedStatement

_MACRO = re.compile(r"> (?:in|called by) macro (\w+)")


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
