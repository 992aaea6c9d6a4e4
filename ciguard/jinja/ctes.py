"""Finds the CTEs that a part of a template reads. A first run may render them and use none.

A template with all its branches is no SQL that a parser takes, so this goes by tokens.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jinja2 import nodes

from ciguard.jinja.outline import MARKER, outline
from ciguard.jinja.parsing import callee_name, descendants
from ciguard.jinja.text import blanked
from ciguard.model.dialects import sqlglot_dialect
from ciguard.sql.lexer import ends_open, tokens_of

_BEFORE_QUERY = ("not", "materialized")


@dataclass
class Cte:
    # This is None where the name cannot be told, so that anything may read it.
    name: str | None
    # These are its SQL and the Jinja in it.
    parts: list[nodes.Node]

    def is_named_in(self, sql: str) -> bool:
        if self.name is None:
            return True
        # A name before a dot only qualifies a column.
        pattern = rf"""(?<![\w.]){re.escape(self.name)}(?!\w|["`]?\.)"""
        return re.search(pattern, sql, re.IGNORECASE) is not None


def ctes_in(statements: Sequence[nodes.Node], adapter: str) -> list[Cte]:
    """List the CTEs of some templates, with those in their macros and `set` blocks."""
    ctes: list[Cte] = []
    for part in descendants(statements):
        if isinstance(part, nodes.Template | nodes.AssignBlock | nodes.CallBlock):
            ctes += _defined_by(part.body, adapter)
        elif isinstance(part, nodes.Macro):
            for cte in _defined_by(part.body, adapter):
                # The macro's arguments go into its CTEs.
                calls = _calls_of(part.name.rpartition("__")[2], statements)
                ctes.append(Cte(cte.name, [*cte.parts, *calls]))
    return ctes


def sql_in(parts: Sequence[nodes.Node], adapter: str) -> str:
    """Give all the text that these parts may print, without SQL's comments."""
    relations = [*_calls_of("ref", parts), *_calls_of("source", parts)]
    ignored = {id(part) for part in descendants(relations)}
    texts = []
    for part in parts:
        pieces = []
        for inner in descendants([part]):
            if isinstance(inner, nodes.TemplateData):
                pieces.append(inner.data)
            elif isinstance(inner, nodes.Const) and id(inner) not in ignored:
                texts.append(str(inner.value))
        texts.append(blanked(" ".join(pieces), adapter, "comment"))
    return " ".join(texts)


def _calls_of(name: str, parts: Sequence[nodes.Node]) -> Iterator[nodes.Node]:
    for part in descendants(parts):
        if isinstance(part, nodes.Call) and callee_name(part) == name:
            yield part


def _defined_by(body: list[nodes.Node], adapter: str) -> Iterator[Cte]:
    dialect = sqlglot_dialect(adapter)
    outlined = list(outline(body))
    template = "".join(text for text, _ in outlined)
    if ends_open(template, dialect):
        yield Cte(None, body)
        return
    # An empty word at each end stops whatever looks behind or ahead.
    tokens = [(0, ""), *tokens_of(template, dialect), (len(template), "")]
    offsets, words = zip(*tokens, strict=True)
    tags = [tag for text, tag in outlined if text and tag is not None]
    closings = _closing_brackets(words)
    openings = {closing: opening for opening, closing in closings.items()}
    for position, word in enumerate(words):
        if word.lower() != "as":
            continue
        query = position + 1
        while words[query].lower() in _BEFORE_QUERY:
            query += 1
        if words[query] != "(":
            continue
        # A list of columns may stand between the name and `as`.
        start = openings.get(position - 1, position) - 1
        end = closings.get(query, -1)
        parts: list[nodes.Node] = [nodes.TemplateData(" ".join(words[start:end]))]
        first_tag = len(MARKER.findall(template, 0, offsets[start]))
        end_tag = len(MARKER.findall(template, 0, offsets[end]))
        for tag in tags[first_tag:end_tag]:
            items = tag if isinstance(tag, tuple) else [tag]
            parts += [item for item in items if isinstance(item, nodes.Node)]
        name = None if MARKER.search(words[start]) else words[start].strip('"`')
        yield Cte(name, parts)


def _closing_brackets(words: Sequence[str]) -> dict[int, int]:
    """Give the position of each opening bracket's partner."""
    closings, unclosed = {}, []
    for position, word in enumerate(words):
        if word == "(":
            unclosed.append(position)
        elif word == ")" and unclosed:
            closings[unclosed.pop()] = position
    return closings
