"""Matching the columns that the YAML lists with those that the warehouse has."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ciguard.columns.names import built_by_key, enclosing_names, find_column
from ciguard.model.facts import BuiltColumn, Columns
from ciguard.model.project import Column, Node

# Types whose values have fields that the warehouse may not list.
_NESTED_TYPE = re.compile(r"struct|record|json|variant|object|super|map|array|\[\]", re.IGNORECASE)


@dataclass(frozen=True)
class Drift:
    """How the columns in a node's YAML differ from those that were built."""

    # The YAML's column for each built one that it lists, by the warehouse's name.
    listed: dict[str, Column]
    # The YAML has these, and the built table does not.
    stale: list[Column]
    # The built table has these, and the YAML does not.
    unlisted: list[BuiltColumn]
    # These structs are listed only by their fields.
    implied: list[BuiltColumn]


def drift_of(adapter: str, node: Node, built: Columns) -> Drift:
    """Matches the columns that a node's YAML lists with the built ones."""
    table = _BuiltTable(adapter, built)
    listed: dict[str, Column] = {}
    stale = []
    # These are the built columns of which the YAML lists a field.
    opened: set[str] = set()
    for column in node.columns:
        match = table.find(column.name, column.quoted)
        if match:
            listed[match.name] = column
            holder = table.struct_of(match)
        else:
            holder = table.opaque_holder(column)
            if holder is None:
                stale.append(column)
        while holder:
            opened.add(holder.name)
            holder = table.struct_of(holder)
    implied_names = opened - listed.keys()
    implied = [column for column in built if column.name in implied_names]
    return Drift(listed, stale, list(_unlisted(built, set(listed), opened)), implied)


class _BuiltTable:
    """Looks up built columns by the warehouse's rules for names."""

    def __init__(self, adapter: str, built: Columns) -> None:
        self._adapter = adapter
        self._by_key = built_by_key(adapter, built)
        self._structs = {column.parent for column in built}

    def find(self, name: str, quoted: bool) -> BuiltColumn | None:
        return find_column(self._adapter, self._by_key, name, quoted)

    def struct_of(self, field: BuiltColumn) -> BuiltColumn | None:
        if not field.parent:
            return None
        return self.find(field.parent, quoted=True)

    def opaque_holder(self, column: Column) -> BuiltColumn | None:
        """The built column, such as a JSON one, in which a dotted name can be an unseen field."""
        for name in enclosing_names(column.name):
            holder = self.find(name, column.quoted)
            if holder is None:
                continue
            if holder.name not in self._structs and _NESTED_TYPE.search(holder.type):
                return holder
            return None
        return None


def _unlisted(built: Columns, listed: set[str], opened: set[str]) -> Iterator[BuiltColumn]:
    """The columns that the YAML lacks. A struct is listed as one column or by all its fields."""
    parents = {column.name: column.parent for column in built}
    for column in built:
        if column.name in listed or column.name in opened:
            continue
        holder = column.parent
        while holder in opened and holder not in listed:
            holder = parents[holder]
        if holder is None:
            yield column
