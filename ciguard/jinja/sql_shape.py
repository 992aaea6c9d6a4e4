"""The CTEs, aliases and clauses in a template's SQL.

A template with all its branches is no SQL that a parser takes, so this goes by tokens.
"""

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from jinja2 import nodes

from ciguard.jinja.flow import names_in
from ciguard.jinja.outline import MARKER, RELATION, outline
from ciguard.jinja.parsing import callee_name, descendants
from ciguard.jinja.text import blanked
from ciguard.model.dialects import sqlglot_dialect
from ciguard.sql.lexer import ends_open, tokens_of

_BEFORE_QUERY = ("not", "materialized")
# A filter gives other rows before these words than after them.
_COMBINING = ("over", "group", "distinct", "qualify", "union", "limit")


class Cte(NamedTuple):
    """A first run may render a CTE that only a later one reads."""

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


class SqlShape:
    """The words of a template's SQL in all its branches, with markers in the place of its tags."""

    def __init__(self, body: list[nodes.Node], adapter: str) -> None:
        self._body = body
        self._dialect = sqlglot_dialect(adapter)
        outlined = list(outline(body))
        self._text = "".join(text for text, _ in outlined)
        self._tags = [tag for text, tag in outlined if text and tag is not None]
        # An empty word at each end stops whatever looks behind or ahead.
        self._tokens = [(0, ""), *tokens_of(self._text, self._dialect), (len(self._text), "")]
        self._words = [word.lower() for _, word in self._tokens]
        # These give the position of each bracket's partner.
        self._closings: dict[int, int] = {}
        unclosed = []
        for position, word in enumerate(self._words):
            if word == "(":
                unclosed.append(position)
            elif word == ")" and unclosed:
                self._closings[unclosed.pop()] = position
        self._openings = {closing: opening for opening, closing in self._closings.items()}

    def ctes(self) -> Iterator[Cte]:
        if ends_open(self._text, self._dialect):
            yield Cte(None, self._body)
            return
        for position in self._positions("as"):
            query = position + 1
            while self._words[query] in _BEFORE_QUERY:
                query += 1
            if self._words[query] == "(":
                # A list of columns may stand between the name and `as`.
                start = self._openings.get(position - 1, position) - 1
                _, word = self._tokens[start]
                name = None if MARKER.search(word) else word.strip('"`')
                yield Cte(name, self._parts(start, self._closings.get(query, -1)))

    def aliases(self) -> Iterator[tuple[str, list[nodes.Node]]]:
        """Yield each name that a select list gives with `as`, and its entry's SQL and Jinja."""
        for position in self._positions("as"):
            alias = self._words[position + 1]
            start = self._before(position, "(", ",", "select", "from", "join")
            if alias != "(" and self._words[start] in (",", "select"):
                yield alias.strip('"`'), self._parts(start + 1, position + 2)

    def landmarks(self) -> list[str]:
        """List its relations and the words that combine rows, sorted."""
        return sorted(word for word in self._words if word in (*_COMBINING, RELATION))

    def places_of(self, names: Set[str]) -> Iterator[tuple[int, int]]:
        """For each tag that uses these names, count the landmarks of each sort that come after it.

        A word in the tag's own `select` counts too, since it acts after `where`.
        """
        selects = {at: self._before(at, "select") for at in self._positions(*_COMBINING)}
        for position, word in enumerate(self._words):
            if MARKER.search(word) and names_in(*self._parts(position, position + 1)) & names:
                own = self._before(position, "select")
                combining = sum(at > position or select == own for at, select in selects.items())
                yield combining, self._words[position:].count(RELATION)

    def _positions(self, *words: str) -> list[int]:
        return [position for position, word in enumerate(self._words) if word in words]

    def _before(self, position: int, *words: str) -> int:
        """Where the nearest of these words is, or 0. Closed brackets are passed over."""
        while position > 0 and self._words[position] not in words:
            position = self._openings.get(position, position) - 1
        return position

    def _parts(self, start: int, end: int) -> list[nodes.Node]:
        """The SQL of the words from `start` to before `end`, and the Jinja among them."""
        end = min(end, len(self._tokens) - 1)
        sql = " ".join(word for _, word in self._tokens[start:end])
        parts: list[nodes.Node] = [nodes.TemplateData(sql)]
        first_tag = len(MARKER.findall(self._text, 0, self._tokens[start][0]))
        end_tag = len(MARKER.findall(self._text, 0, self._tokens[end][0]))
        for tag in self._tags[first_tag:end_tag]:
            items = tag if isinstance(tag, tuple) else [tag]
            parts += [item for item in items if isinstance(item, nodes.Node)]
        return parts


def ctes_in(statements: Sequence[nodes.Node], adapter: str) -> Iterator[Cte]:
    """Yield the CTEs of some templates, with those in their macros and `set` blocks."""
    for part in descendants(statements):
        if isinstance(part, nodes.Template | nodes.AssignBlock | nodes.CallBlock):
            yield from SqlShape(part.body, adapter).ctes()
        elif isinstance(part, nodes.Macro):
            for cte in SqlShape(part.body, adapter).ctes():
                # The macro's arguments go into its CTEs.
                calls = _calls_of(part.name.rpartition("__")[2], statements)
                yield Cte(cte.name, [*cte.parts, *calls])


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
