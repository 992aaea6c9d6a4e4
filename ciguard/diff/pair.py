"""What is compared, and what comes of it."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from ciguard.model.diff import Diff, IgnoredColumn
from ciguard.model.facts import Columns
from ciguard.model.gaps import Gap
from ciguard.model.settings import DiffSettings

# Sends one query through the guard, and returns its rows. A failure is a RenderError.
Query = Callable[[str], Sequence[Sequence[Any]]]


@dataclass(frozen=True)
class Table:
    # What can follow `from`: a quoted name, or a query in brackets.
    sql: str
    columns: Columns


@dataclass(frozen=True)
class Pair:
    """A node on both sides. Every column is named as in the head."""

    node: str
    adapter: str
    base: Table
    head: Table
    # The base's name of each column that the change has renamed.
    base_names: Mapping[str, str] = field(default_factory=dict)
    key: tuple[str, ...] | None = None
    ignored: tuple[IgnoredColumn, ...] = ()
    # These columns are or may be sensitive.
    sensitive: Set[str] = frozenset()
    # The head's name of each of the base's sandbox schemas, if the data may hold such a name.
    head_schemas: Mapping[str, str] = field(default_factory=dict)
    tolerance: float = DiffSettings.tolerance

    def without(self, names: Collection[str], reason: str) -> "Pair":
        """The pair with these columns ignored too. It loses a key that holds one of them."""
        known = {column.name for column in self.ignored}
        added = [IgnoredColumn(name, reason) for name in sorted(set(names) - known)]
        key = self.key if set(self.key or ()).isdisjoint(names) else None
        return replace(self, key=key, ignored=(*self.ignored, *added))


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    diff: Diff
    # The shared columns are equal without any tolerance, and with no sandbox's name replaced.
    is_exact: bool
    # Nothing differs but the order of the columns.
    is_reordered: bool = False


class NotComparableError(Exception):
    """Two relations cannot be compared."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap.reason)
        self.gap = gap


@dataclass(frozen=True)
class Tally:
    added: int
    removed: int
    # It is None without a key, and so are the counts of `columns`.
    changed: int | None
    # The changed rows of each column whose values differ.
    columns: Mapping[str, int | None]
    is_exact: bool

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed)


def integers(row: Sequence[Any]) -> list[int]:
    """Read counts, whatever type the driver gives them. A sum over no rows is null."""
    return [int(value or 0) for value in row]
