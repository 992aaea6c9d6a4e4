"""A template as SQL text with one marker for each tag."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jinja2 import nodes

from ciguard.jinja.parsing import called_name, descendants

# The markers stand for a tag that prints anything, one that prints a relation, and branch tags.
PRINT, RELATION, IF, FOR, ELSE, END = MARKERS = tuple(map(chr, range(0xE000, 0xE006)))
MARKER = re.compile(f"[{''.join(MARKERS)}]")

_SILENT = (nodes.Assign, nodes.AssignBlock, nodes.ExprStmt, nodes.Macro)

# A part is some text, and the tag that the text stands for if it is a marker.
Part = tuple[str, object]


def outline(statements: Iterable[nodes.Node]) -> Iterator[Part]:
    """Yield a template's text in all of its branches, with a marker in place of each tag."""
    for statement in statements:
        if isinstance(statement, nodes.Output):
            yield from map(_printed, statement.nodes)
        elif isinstance(statement, nodes.If):
            yield IF, ("if", statement.test)
            yield from outline(statement.body)
            for branch in statement.elif_:
                yield ELSE, ("elif", branch.test)
                yield from outline(branch.body)
            yield from _closing(statement.else_)
        elif isinstance(statement, nodes.For) and not statement.recursive:
            yield FOR, ("for", statement.target, statement.iter, statement.test)
            yield from outline(statement.body)
            yield from _closing(statement.else_)
        elif isinstance(statement, _SILENT):
            yield "", statement
        else:
            yield PRINT, statement


def _closing(otherwise: list[nodes.Node]) -> Iterator[Part]:
    if otherwise:
        yield ELSE, "else"
        yield from outline(otherwise)
    yield END, "end"


def _printed(node: nodes.Node) -> Part:
    if isinstance(node, nodes.TemplateData):
        return node.data, None
    is_this = isinstance(node, nodes.Name) and node.name == "this"
    if is_this or called_name(node) in ("ref", "source"):
        return RELATION, node
    return PRINT, node


def paths(statements: Sequence[nodes.Node]) -> Iterator[list[nodes.Node]]:
    """Yield the statements with every `if`'s first branch, then with its second, and so on."""
    conditions = [part for part in descendants(statements) if isinstance(part, nodes.If)]
    count = max((len(_branches(condition)) for condition in conditions), default=1)
    for branch in range(count):
        yield list(_path(statements, branch))


def _path(statements: Iterable[nodes.Node], branch: int) -> Iterator[nodes.Node]:
    for statement in statements:
        if isinstance(statement, nodes.Output):
            yield statement
        elif isinstance(statement, nodes.If):
            yield from _path(_chosen(statement, branch), branch)
        elif isinstance(statement, nodes.For | nodes.With | nodes.FilterBlock):
            yield from _path(statement.body, branch)


def _branches(node: nodes.If) -> list[list[nodes.Node]]:
    return [node.body, *(alternative.body for alternative in node.elif_), node.else_]


def _chosen(node: nodes.If, branch: int) -> list[nodes.Node]:
    """The body that an `if` has on the path of this number."""
    # A loop is taken once, so its one round is both its first and its last.
    if _asks_first_or_last(node.test):
        return node.body
    if isinstance(node.test, nodes.Not) and _asks_first_or_last(node.test.node):
        return node.else_
    bodies = _branches(node)
    return bodies[min(branch, len(bodies) - 1)]


def _asks_first_or_last(test: nodes.Node) -> bool:
    return isinstance(test, nodes.Getattr) and test.attr in ("first", "last")
