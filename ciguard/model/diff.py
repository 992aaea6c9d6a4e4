"""How a node's rows differ between the base and the head.

A `Diff` holds a value only where `diff/disclosure.py` allows it. A value is text, or None for null.
"""

from dataclasses import dataclass, replace
from typing import Literal

DiffStatus = Literal["identical", "reshaped", "differs", "new"]
# The first three are ranges of dates.
ExtentKind = Literal["oldest", "newest", "between", "values", "null", "not null"]
MAY_BE_SENSITIVE = "the column may be sensitive"


@dataclass(frozen=True)
class RowCounts:
    # All but `head` are None for a new node.
    base: int | None
    head: int
    # Without a key, these count whole rows, and `changed` is None.
    added: int | None = None
    removed: int | None = None
    changed: int | None = None

    @property
    def altered(self) -> int:
        """A removed row and an added one count as one, so that this holds without a key too."""
        return (self.changed or 0) + min(self.added or 0, self.removed or 0)

    @property
    def differing(self) -> int:
        return (self.added or 0) + (self.removed or 0) + (self.changed or 0)


@dataclass(frozen=True)
class NullCounts:
    base: int
    head: int


@dataclass(frozen=True)
class ColumnDiff:
    """A column that both sides have, and whose values differ."""

    name: str
    # The rows that both sides have, and in which its value differs. It is None without a key.
    changed: int | None
    nulls: NullCounts
    # The change of its sum, as a fraction of the base's, to two significant digits.
    sum_change: float | None = None
    # The largest relative change of a float, to one significant digit, if it is tiny.
    largest_change: float | None = None
    # Of a column of numbers, this completes "its sum is left out, because ...".
    why_no_sum: str | None = None


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    # It completes "it is left out, because ...".
    reason: str


@dataclass(frozen=True)
class Where:
    """The column that best tells the differing rows from the others."""

    column: str
    # Of a date, these are the first and the last. It is None unless all of them may be shown.
    values: tuple[str | None, ...] | None
    # The share of the differing rows, and of all rows, that have those values.
    of_differing: float
    of_all: float


@dataclass(frozen=True)
class Extent:
    """What can be said of a `Where` without its values."""

    kind: ExtentKind
    # How many values it has, and how many its column has.
    size: int
    distinct: int


@dataclass(frozen=True)
class Group:
    """The rows that share a value in one of the columns under `by`."""

    column: str
    value: str | None
    rows: int
    differing: int
    # The change of a column's sum in these rows. It is the one that moved most in the whole node.
    sum_column: str | None = None
    sum_change: float | None = None


@dataclass(frozen=True)
class Transition:
    """The rows in which a category went from one value to another."""

    column: str
    old: str | None
    new: str | None
    rows: int


@dataclass(frozen=True)
class Diff:
    node: str
    status: DiffStatus
    key: tuple[str, ...] | None
    rows: RowCounts
    columns: tuple[ColumnDiff, ...] = ()
    ignored: tuple[IgnoredColumn, ...] = ()
    # Sentences that help to read the counts, such as why the key was not used.
    hints: tuple[str, ...] = ()
    # The edited nodes that its difference may come from, parents first. Only a report has them.
    origins: tuple[str, ...] = ()
    # The key, if the rows match far better without it. `rows` then counts whole rows but for it.
    dealt_key: tuple[str, ...] | None = None
    where: Where | None = None
    extent: Extent | None = None
    # Of each column, those that moved most, and the commonest, come first.
    groups: tuple[Group, ...] = ()
    transitions: tuple[Transition, ...] = ()

    def without_values(self) -> "Diff":
        where = replace(self.where, values=None) if self.where else None
        return replace(self, where=where, groups=(), transitions=())

    @property
    def column_names(self) -> set[str]:
        return {column.name for column in self.columns}

    @property
    def is_resized_without_key(self) -> bool:
        """Then every column's values differ, so it tells nothing that one of them does."""
        return self.key is None and self.rows.base != self.rows.head


@dataclass(frozen=True)
class DiffCost:
    """What the builds for a comparison, the comparisons and the reruns of tests took together."""

    builds: int
    seconds: float
    bytes_billed: int | None = None
    cost: float | None = None


@dataclass(frozen=True)
class ExampleRow:
    """A row that differs. Each value is text, or None for null."""

    key: tuple[str | None, ...]
    # A side that lacks the row has None.
    base: tuple[str | None, ...] | None
    head: tuple[str | None, ...] | None
    # Without a key, one side may have the same row several times more.
    copies: int = 1


@dataclass(frozen=True)
class Examples:
    """Some of a node's differing rows. They are for the terminal alone, and go into no report."""

    node: str
    key: tuple[str, ...]
    columns: tuple[str, ...]
    rows: tuple[ExampleRow, ...]
    # How many more columns the rows have than are shown.
    more_columns: int = 0
