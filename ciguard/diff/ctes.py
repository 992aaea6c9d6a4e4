"""Finds the CTEs that a part of a template reads. A first run may render them and use none.

A template with all its branches is no SQL that a parser takes, so this goes by tokens.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jinja2 import nodes

from ciguard.canonical.outline import outline
from ciguard.canonical.sql_tokens import MARKER, Dialect, Unprovable, tokenize
from ciguard.jinja.parsing import callee_name, descendants

_STRING_OR_COMMENT = re.compile(r"('[^']*')|--[^\n]*|/\*.*?\*/", re.DOTALL)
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


def ctes_in(statements: Sequence[nodes.Node], dialect: Dialect) -> list[Cte]:
    """List the CTEs of some templates, with those in their macros and `set` blocks."""
    ctes: list[Cte] = []
    for part in descendants(statements):
        if isinstance(part, nodes.Template | nodes.AssignBlock | nodes.CallBlock):
            ctes += _defined_by(part.body, dialect)
        elif isinstance(part, nodes.Macro):
            for cte in _defined_by(part.body, dialect):
                # The macro's arguments go into its CTEs.
                calls = _calls_of(part.name.rpartition("__")[2], statements)
                ctes.append(Cte(cte.name, [*cte.parts, *calls]))
    return ctes


def sql_in(parts: Sequence[nodes.Node]) -> str:
    """Give all the text that these parts may print, without SQL's comments."""
    relations = [*_calls_of("ref", parts), *_calls_of("source", parts)]
    ignored = {id(part) for part in descendants(relations)}
    texts = []
    for part in descendants(parts):
        if isinstance(part, nodes.TemplateData):
            texts.append(_STRING_OR_COMMENT.sub(r" \1", part.data))
        elif isinstance(part, nodes.Const) and id(part) not in ignored:
            texts.append(str(part.value))
    return " ".join(texts)


def _calls_of(name: str, parts: Sequence[nodes.Node]) -> Iterator[nodes.Node]:
    for part in descendants(parts):
        if isinstance(part, nodes.Call) and callee_name(part) == name:
            yield part


def _defined_by(body: list[nodes.Node], dialect: Dialect) -> Iterator[Cte]:
    try:
        outlined = list(outline(body))
        words = [token.text for token in tokenize("".join(text for text, _ in outlined), dialect)]
    except Unprovable:
        yield Cte(None, body)
        return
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
        sql = " ".join(words[start : closings.get(query)])
        parts: list[nodes.Node] = [nodes.TemplateData(sql)]
        first_tag = len(MARKER.findall("".join(words[:start])))
        for tag in tags[first_tag : first_tag + len(MARKER.findall(sql))]:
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
