"""Whether the output of a template is self-contained."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from jinja2 import nodes

from ciguard.canonical.sql_tokens import Engine, Unprovable, ends_in_comment, tokenize
from ciguard.jinja.outline import MARKER, PRINT, Part, outline
from ciguard.jinja.parsing import callee_name, has_jinja, parse

_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock, nodes.With)
_NEVER_PRINTED = ("config", "log", "print", "raise_compiler_error", "warn", "split", "startswith")


def provable_outline(statements: Iterable[nodes.Node]) -> Iterator[Part]:
    """Outline a template, unless its own text has a character that would pass for a marker."""
    for text, tag in outline(statements):
        if tag is None and MARKER.search(text):
            raise Unprovable
        yield text, tag


@lru_cache(maxsize=16384)
def may_leave_open(template: str, engine: Engine, itself: bool = True) -> bool:
    """Say whether a template could print an open quote or comment.

    That would turn the layout after it into data. Without `itself`, the template's top-level text
    is left out, because that is the SQL being asked about.
    """
    statements = parse(template)
    if statements is None:
        return True
    try:
        texts: list[str] = []
        for statement in statements:
            texts.extend(_printable(statement))
        if itself:
            texts.append(_text(statements))
        return any(_is_open(text, engine) for text in texts)
    except Unprovable:
        return True


def _is_open(text: str, engine: Engine) -> bool:
    """Say whether the text may change how what follows it is read. An open quote raises."""
    if text in ("<", ">", "!") or ends_in_comment(text, engine):
        return True
    return any(token.kind == "operator" and "*/" in token.text for token in tokenize(text, engine))


def _text(statements: Iterable[nodes.Node]) -> str:
    return "".join(text for text, _ in provable_outline(statements))


def _printable(node: nodes.Node) -> Iterator[str]:
    """Yield the string constants and the captured text that may end up in the output."""
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        # dbt may render a string that holds Jinja of its own.
        statements = parse(node.value) if has_jinja(node.value) else None
        yield _text(statements) if statements else node.value
    elif isinstance(node, _CAPTURING):
        yield _text(node.body)
    elif isinstance(node, nodes.Concat):
        yield "".join(str(it.value) if isinstance(it, nodes.Const) else PRINT for it in node.nodes)
    for child in _printable_children(node):
        yield from _printable(child)


def _printable_children(node: nodes.Node) -> Iterable[nodes.Node]:
    """Give the children whose strings may be printed, apart from the constants joined by `~`."""
    if isinstance(node, nodes.Concat):
        return [operand for operand in node.nodes if not isinstance(operand, nodes.Const)]
    if isinstance(node, nodes.Compare):
        return []
    if isinstance(node, nodes.Call | nodes.Filter):
        name = node.name if isinstance(node, nodes.Filter) else callee_name(node)
        if name in _NEVER_PRINTED:
            return node.iter_child_nodes(only=("node",))
        if name == "replace" and node.args:
            # The first argument is only searched for.
            return [child for child in node.iter_child_nodes() if child is not node.args[0]]
    return node.iter_child_nodes()
