"""Finds the column that a name stands for, by the warehouse's rules for letter case and length."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from ciguard.model.dialects import column_key
from ciguard.model.facts import BuiltColumn, Columns
from ciguard.model.project import Column, Node

_Found = TypeVar("_Found")


def spellings(adapter: str, name: str, quoted: bool = False) -> tuple[str, str]:
    """The keys of the built columns that a name in YAML can mean, the likelier first.

    The exact spelling always counts: `Start (ET)` is rarely given `quote: true`.
    """
    return column_key(adapter, name, True), column_key(adapter, name, quoted)


def listed_columns(adapter: str, node: Node) -> dict[str, Column]:
    """A node's documented columns, by the key of each built column that they can mean."""
    keyed = [(spellings(adapter, column.name, column.quoted), column) for column in node.columns]
    listed = {}
    for (_, folded), column in keyed:
        listed[folded] = column
    # An exact spelling overrides another column's folded one.
    for (exact, _), column in keyed:
        listed[exact] = column
    return listed


def built_by_key(adapter: str, built: Iterable[BuiltColumn]) -> dict[str, BuiltColumn]:
    """Built columns, by the key under which the warehouse tells names apart."""
    return {column_key(adapter, column.name, True): column for column in built}


def find_column(
    adapter: str, by_key: Mapping[str, _Found], name: str, quoted: bool = False
) -> _Found | None:
    """The built or listed column that a name stands for. A warehouse's own name is `quoted`."""
    for key in spellings(adapter, name, quoted):
        if key in by_key:
            return by_key[key]
    return None


def built_names(adapter: str, built: Iterable[BuiltColumn], names: Iterable[str]) -> list[str]:
    """The exact names of the built columns that these names stand for, where there are such."""
    by_key = built_by_key(adapter, built)
    found = [find_column(adapter, by_key, name) for name in names]
    return [column.name for column in found if column]


def enclosing_names(name: str) -> Iterator[str]:
    """The names of the structs around a dotted name, innermost first: `a.b`, `a` for `a.b.c`."""
    while name := name.rpartition(".")[0]:
        yield name


class ColumnFinder:
    """Finds the built column that a person means by a name. A struct's field is no column."""

    def __init__(self, columns: Columns, adapter: str) -> None:
        self._adapter = adapter
        self._by_key = built_by_key(adapter, (item for item in columns if not item.parent))
        self.names = [column.name for column in self._by_key.values()]

    def find(self, written: str) -> str | None:
        """The column's exact name, or None if the text names no column, or may name several."""
        written = written.strip()
        if column := find_column(self._adapter, self._by_key, written):
            return column.name
        alike = [name for name in self.names if name.casefold() == written.casefold()]
        if len(alike) == 1:
            return alike[0]
        return None
