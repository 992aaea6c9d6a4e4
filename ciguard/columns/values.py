"""What is known about where a query's columns come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Value:
    """What one column or expression is computed from."""

    # Each origin is a parent's id and the name of its column.
    origins: frozenset[tuple[str, str]] = frozenset()
    # The origins are passed through as they are.
    unchanged: bool = False
    # There are no origins besides those that were found.
    known: bool = True
    # Two values have one formula if they are computed in the same way, whatever they are called.
    formula: int = 0


UNKNOWN = Value(known=False)


def parent_column(parent: str, name: str, new_name: str | None = None) -> Value:
    """The value of a parent's column. Its formula reads as if it were called `new_name`."""
    formula = hash((parent, new_name or name))
    return Value(frozenset({(parent, name)}), unchanged=True, formula=formula)


def combine(values: Iterable[Value], how: object = None, unchanged: bool = False) -> Value:
    """The value that is computed from these. `how` tells one computation from another."""
    origins: set[tuple[str, str]] = set()
    known = True
    formulas = []
    for value in values:
        origins |= value.origins
        unchanged = unchanged and value.unchanged
        known = known and value.known
        formulas.append(value.formula)
    return Value(frozenset(origins), unchanged, known, hash((how, *formulas)))


@dataclass(frozen=True)
class Row:
    """The columns of a table or a query."""

    columns: tuple[tuple[str, Value], ...] = ()
    # The value of any other column, where not all can be named.
    rest: Value | None = None
    # The parent that any other column comes from unchanged, where its columns were not read.
    owner: str | None = None

    @cached_property
    def by_name(self) -> Mapping[str, Value]:
        """The value of each named column. Of two columns with one name, the first counts."""
        return dict(reversed(self.columns))

    def may_have(self, name: str) -> bool:
        return name in self.by_name or self.rest is not None

    def get(self, name: str) -> Value:
        if name in self.by_name:
            return self.by_name[name]
        if self.owner:
            return parent_column(self.owner, name)
        return self.rest or UNKNOWN

    def whole(self) -> Value:
        """The value of an expression that reads every column of the row."""
        values = [value for _, value in self.columns]
        if self.rest:
            values.append(self.rest)
        return combine(values)


def stack(left: Row, right: Row, by_name: bool) -> Row:
    """The row of a union of two queries, whose columns are matched by name or by position."""
    if left.rest or right.rest:
        return Row(rest=UNKNOWN)
    if by_name:
        # The query that lacks a column gives nulls for it.
        names = dict(left.columns + right.columns)
        left = Row(tuple((name, left.by_name.get(name, Value())) for name in names))
        right = Row(tuple((name, right.by_name.get(name, Value())) for name in names))
    columns = []
    for (name, first), (_, second) in zip(left.columns, right.columns, strict=False):
        columns.append((name, combine([first, second], "union", unchanged=True)))
    return Row(tuple(columns))
