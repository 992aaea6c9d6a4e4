"""Matching the columns that the YAML lists with those that the warehouse has."""

import re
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
    by_key = built_by_key(adapter, built)
    parents = {column.name: column.parent for column in built}
    structs = set(parents.values())

    def opaque_holder(column: Column) -> str | None:
        """The built column, such as a JSON one, in which a dotted name can be an unseen field."""
        for name in enclosing_names(column.name):
            if found := find_column(adapter, by_key, name, column.quoted):
                is_opaque = found.name not in structs and _NESTED_TYPE.search(found.type)
                return found.name if is_opaque else None
        return None

    listed: dict[str, Column] = {}
    stale = []
    # These are the built columns of which the YAML lists a field.
    opened: set[str] = set()
    for column in node.columns:
        if match := find_column(adapter, by_key, column.name, column.quoted):
            listed[match.name] = column
            holder = match.parent
        else:
            holder = opaque_holder(column)
            if holder is None:
                stale.append(column)
        while holder:
            opened.add(holder)
            holder = parents.get(holder)

    # A struct is listed as one column or by all its fields.
    implied = opened - listed.keys()
    unlisted = []
    for each in built:
        holder = each.parent
        while holder in implied:
            holder = parents.get(holder)
        if holder is None and each.name not in listed and each.name not in opened:
            unlisted.append(each)
    return Drift(listed, stale, unlisted, [each for each in built if each.name in implied])
