"""The canonical form of a template: a dump of its tree that is equal for equal output."""

from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from itertools import groupby
from typing import Any

from jinja2 import nodes

from ciguard.jinja.parsing import called_name, has_jinja, parse


def dump(value: Any) -> str:
    """Write a tree out without line numbers, joining the text on both sides of a comment."""
    if isinstance(value, nodes.Node):
        fields = ",".join(dump(field) for _, field in value.iter_fields())
        return f"{type(value).__name__}({fields})"
    if isinstance(value, list | tuple):
        return f"[{','.join(_dump_items(value))}]"
    return ascii(value)


def _dump_items(items: list[Any] | tuple[Any, ...]) -> Iterator[str]:
    flat: list[Any] = []
    for item in items:
        if isinstance(item, nodes.Output):
            flat.extend(item.nodes)
        else:
            flat.append(item)
    for is_text, run in groupby(flat, lambda item: isinstance(item, nodes.TemplateData)):
        if is_text:
            yield "Text" + ascii("".join(item.data for item in run))
        else:
            yield from map(dump, run)


@lru_cache(maxsize=16384)
def canonical_template(text: str) -> str:
    """Give the canonical form of a macro, a hook or a var.

    Its SQL is kept as it was typed, because its output may land anywhere, even inside a string.
    """
    statements = parse(text)
    if statements is None:
        return ascii(text.replace("\r\n", "\n"))
    match statements:
        case [nodes.Macro(body=body) as macro] if any(map(_returns, body)):
            return dump(_without_text(macro))
    return dump(statements)


def _returns(statement: nodes.Node) -> bool:
    """Say whether the statement calls `return` outside any branch or loop."""
    if not isinstance(statement, nodes.Output | nodes.ExprStmt):
        return False
    return "return" in map(called_name, statement.iter_child_nodes())


def _without_text(block: nodes.Node) -> nodes.Node:
    """Copy a block without the text that it prints, but with the text that it captures.

    dbt throws away what a macro has printed once the macro returns.
    """
    stripped = copy(block)
    for name, parts in block.iter_fields(only=("body", "elif_", "else_", "nodes")):
        kept = []
        for part in parts:
            if _only_prints(part):
                kept.append(_without_text(part))
            elif not isinstance(part, nodes.TemplateData):
                kept.append(part)
        setattr(stripped, name, kept)
    return stripped


def _only_prints(node: nodes.Node) -> bool:
    """Say whether the text inside this node goes straight to the output, and is not captured."""
    if isinstance(node, nodes.For):
        return not node.recursive
    return isinstance(node, nodes.Output | nodes.If)


def canonical_value(value: Any) -> Any:
    """Copy a config value or an argument, with each template in it made canonical."""
    if isinstance(value, str) and has_jinja(value):
        return canonical_template(value)
    if isinstance(value, dict):
        return {key: canonical_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical_value(item) for item in value]
    return value
