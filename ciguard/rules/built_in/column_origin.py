"""Finds the edit that took a column away, which may lie in one of a model's ancestors."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ciguard.jinja.text import blanked
from ciguard.model.graph import walk
from ciguard.model.project import Location, Node
from ciguard.model.report import ColumnChange
from ciguard.rules.context import Context

_WORD = re.compile(r"[\w$]+")


def rename_remark(lost: ColumnChange) -> str:
    """The sentence to append about a lost column's new name, if any. A guess is a question."""
    if lost.after is None:
        return ""
    if lost.guessed:
        return f" Renamed to `{lost.after}`?"
    return f" Renamed to `{lost.after}`."


def edited_origin(context: Context, lost: ColumnChange) -> Node | None:
    """The edited node that lost the column first: the one that `lost` is about, or an ancestor."""
    nodes = context.change.head.nodes

    def parents_that_lost_it(node_id: str) -> Iterator[str]:
        for parent_id in nodes[node_id].parents:
            if lost.column in context.lost_columns[parent_id]:
                yield parent_id

    for node_id in walk([lost.node], parents_that_lost_it):
        if node_id in context.change.plan.edited:
            return nodes[node_id]
    return None


def edit_location(context: Context, node: Node, lost: ColumnChange) -> Location:
    """The line of an edited node that has the column's new name, or else where the old one was."""
    if node.kind == "seed":
        return Location(node.path, 1)
    adapter = context.change.head.adapter
    index = _Lines.of(node.code, adapter).last_naming(lost.after) if lost.after else None
    before = context.base_node(node.id)
    if index is None and before:
        deleted, places = _deleted_lines(before.code, node.code, adapter)
        old_index = deleted.last_naming(lost.column)
        if old_index is not None:
            index = places[old_index]
    return Location(node.path, node.first_line + (index or 0))


class _Lines:
    """The lines of some SQL, in which a wide model's columns can each be looked up quickly."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._last_by_word = {}
        for index, line in enumerate(self._lines):
            for word in _WORD.findall(line.lower()):
                self._last_by_word[word] = index

    @staticmethod
    @lru_cache(maxsize=8)
    def of(code: str, adapter: str) -> "_Lines":
        return _Lines(blanked(code, adapter, "comment").splitlines())

    def last_naming(self, column: str) -> int | None:
        """The last, because a query's own columns come after those of its CTEs."""
        if _WORD.fullmatch(column):
            return self._last_by_word.get(column.lower())
        name = re.compile(rf"(?<![\w$]){re.escape(column)}(?![\w$])", re.IGNORECASE)
        for index in reversed(range(len(self._lines))):
            if name.search(self._lines[index]):
                return index
        return None


@lru_cache(maxsize=8)
def _deleted_lines(old_code: str, code: str, adapter: str) -> tuple[_Lines, list[int | None]]:
    """The old code with only its deleted lines, and where each old line stood in the new code.

    That place is told by the nearest line above it that the new code has once.
    """
    lines = code.splitlines()
    indexes: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        indexes.setdefault(line.strip(), []).append(index)
    deleted = []
    places: list[int | None] = []
    place = None
    uncommented = blanked(old_code, adapter, "comment").splitlines()
    for line, sql in zip(old_code.splitlines(), uncommented, strict=True):
        kept_at = indexes.get(line.strip(), [])
        deleted.append("" if kept_at else sql)
        places.append(place)
        if len(kept_at) == 1:
            place = min(kept_at[0] + 1, len(lines) - 1)
    return _Lines(deleted), places
