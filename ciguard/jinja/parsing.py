"""Jinja's syntax tree for dbt's templates."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from ciguard.model.errors import CiguardError

# dbt hands a text that has none of these marks to the warehouse as it is.
_TAG_MARK = re.compile(r"\{[{%#]|[#}%]\}")
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_TAG = re.compile(r"\{#.*?(?:#\}|\Z)|\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)", re.DOTALL)
_BLOCK = re.compile(r"\{%[-+]?\s*(end)?(?:if|for|macro|call|filter|with)\b")
_BRACKET_OR_STRING = re.compile(r"""[()\[\]]|'[^']*'|"[^"]*\"""")
_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}

# These are the largest and the deepest code that ciguard reads. Data files have no limit.
MAX_CODE_CHARACTERS = 5_000_000
MAX_JINJA_DEPTH = 50
# Long chains of operators make a tree deep with no bracket, and the walks over it recurse.
_MAX_TREE_DEPTH = 200


class _DbtBlocks(Extension):
    """Parses each block that dbt adds to Jinja as a macro."""

    tags = {"test", "data_test", "materialization", "snapshot"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node | list[nodes.Node]:
        tag = next(parser.stream).value
        block = nodes.Macro(parser.parse_assign_target(name_only=True).name, [], [], [])
        if tag.endswith("test"):
            parser.parse_signature(block)
        while parser.stream.current.type not in ("block_end", "eof"):
            block.name += f" {next(parser.stream).value}"
        body = parser.parse_statements((f"name:end{tag}",), drop_needle=True)
        if tag == "snapshot":
            # A snapshot's body is a query like a model's, so it stays at the top level.
            return [block, *body]
        block.body = body
        return block


ENVIRONMENT = Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", _DbtBlocks])


def has_jinja(text: str) -> bool:
    return _TAG_MARK.search(text) is not None


def without_comments(text: str) -> str:
    """Strip Jinja's comments without parsing, for text that is only searched for names."""
    return _COMMENT.sub("", text)


@lru_cache(maxsize=512)
def parse(text: str) -> tuple[nodes.Node, ...] | None:
    """Give a template's statements, or None if it cannot be read and only its text can count."""
    if not has_jinja(text):
        return (nodes.Output([nodes.TemplateData(text)]),)
    try:
        template = ENVIRONMENT.parse(text)
    except (TemplateSyntaxError, RecursionError):
        return None
    level: list[nodes.Node] = [template]
    for _ in range(_MAX_TREE_DEPTH):
        level = list(chain.from_iterable(node.iter_child_nodes() for node in level))
        if not level:
            return tuple(template.body)
    return None


def check_code(code: str, name: str) -> None:
    """Refuse, at the cost of one pass over the text, what would take minutes or the whole stack."""
    if len(code) > MAX_CODE_CHARACTERS:
        raise CiguardError(
            f"{name} has {len(code):,} characters, and the limit is {MAX_CODE_CHARACTERS:,}.",
            "Move its data to a seed, or split it.",
        )
    if _depth(code) > MAX_JINJA_DEPTH:
        raise CiguardError(
            f"{name} nests Jinja blocks or brackets more than {MAX_JINJA_DEPTH} deep.",
            "Move the inner part to a macro.",
        )


def _depth(code: str) -> int:
    """Measure how deep Jinja's blocks nest, or the brackets within one tag if those go deeper."""
    deepest = open_blocks = 0
    for tag in _TAG.findall(code):
        if tag.startswith("{#"):
            continue
        if block := _BLOCK.match(tag):
            is_end = block[1] is not None
            open_blocks += -1 if is_end else 1
        deepest = max(deepest, open_blocks)
        open_brackets = 0
        for mark in _BRACKET_OR_STRING.findall(tag):
            open_brackets += _BRACKETS.get(mark, 0)
            deepest = max(deepest, open_brackets)
    return deepest


def descendants(statements: Iterable[nodes.Node]) -> Iterator[nodes.Node]:
    """Yield these parts of a template and all that is inside them."""
    for statement in statements:
        yield statement
        yield from statement.find_all(nodes.Node)


def strings_in(value: Any, with_keys: bool = True) -> Iterator[str]:
    """Yield every string in some nested data."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | tuple):
            pending.extend(reversed(value))
        elif value and isinstance(value, Mapping):
            pending.append([*value, *value.values()] if with_keys else list(value.values()))


def called_name(node: nodes.Node) -> str | None:
    """Give `f` for the call `f(...)`, and None for anything else."""
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name):
        return node.node.name
    return None


def callee_name(call: nodes.Call) -> str | None:
    """Give `f` for both `f(...)` and `owner.f(...)`."""
    if isinstance(call.node, nodes.Getattr):
        return call.node.attr
    return called_name(call)
