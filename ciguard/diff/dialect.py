"""What a comparison asks of a warehouse's SQL, with the answers that most warehouses share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from sqlglot import exp

from ciguard.diff.pair import NotComparableError
from ciguard.model.gaps import Why
from ciguard.model.traits import traits_of
from ciguard.sql.column_types import ColumnType
from ciguard.sql.quoting import quoted_name

# Given the SQL of two values, it returns a condition.
Condition = Callable[[str, str], str]


class Dialect(ABC):
    """Every method takes SQL and returns SQL. A null value gives null, unless it says otherwise."""

    # The dialect's name in sqlglot.
    name: str
    double_type = "double precision"
    text_type = "varchar"
    instant_type = "timestamptz"
    # The most entries that a select list is given.
    max_entries = 8000
    # The most characters that a statement may have, where that is limited.
    max_characters: int | None = None
    # At the end of a subquery, it has that computed before the query around it.
    fence = ""

    def quote(self, name: str) -> str:
        return quoted_name(name)

    def literal(self, text: str) -> str:
        return exp.Literal.string(text).sql(self.name)

    def double(self, value: str) -> str:
        return f"cast({value} as {self.double_type})"

    def text(self, value: str, kind: ColumnType) -> str:
        """The value as text, which no other value of its type shares."""
        return f"cast({value} as {self.text_type})"

    def readable(self, value: str, kind: ColumnType) -> str:
        """The value as text for people."""
        return self.text(value, kind)

    def is_too_long(self, value: str, kind: ColumnType) -> str | None:
        """Whether `text` would fail for the value's length, if it can for this type."""
        return None

    def common_decimal(self, base: ColumnType, head: ColumnType) -> str | None:
        """A type that holds every value of two exact types, if the warehouse always has one."""
        return None

    def instant(self, value: str) -> str:
        """A date or a timestamp, in a type that holds them all."""
        return f"cast({value} as {self.instant_type})"

    @abstractmethod
    def verbatim(self, text: str) -> str:
        """Text in a form that is compared byte by byte, whatever its collation."""

    def has_strict_equality(self, kind: ColumnType) -> bool:
        """Whether values of this type can be grouped, and are equal only if they are the same."""
        return kind.is_number or kind.is_moment or kind.family == "boolean"

    def notation(self, value: str, kind: ColumnType) -> str | None:
        """Short text, never null, that tells apart equal numbers which print differently."""
        if kind.family == "float":
            return f"case when {value} = 0 then {self.text(value, kind)} else '' end"
        return None

    def is_null(self, value: str, kind: ColumnType) -> str:
        return f"{value} is null"

    def same(self, left: str, right: str) -> str:
        """Whether two values are equal, both null or both NaN. Null may stand for false."""
        return f"({left} is not distinct from {right})"

    @abstractmethod
    def hash(self, value: str) -> str:
        """An integer of about 32 bits, so that a sum of many does not overflow."""

    def any_value(self, value: str) -> str:
        return f"any_value({value})"

    def field(self, struct: str, name: str) -> str:
        return f"({struct}).{self.quote(name)}"

    def all_elements(self, left: str, right: str, alike: Condition, variable: str) -> str:
        """Whether two arrays have one shape, and are alike at each position.

        `variable` is a name that is free for use. Without typed arrays, nothing can be told.
        """
        return "false"

    def with_column_names(self, table: str, names: Sequence[str]) -> str:
        """A table whose columns are named by position, since its own names may be repeated."""
        return f"(select * from {table} as numbered ({', '.join(names)}))"


def dialect_of(adapter: str) -> Dialect:
    name = traits_of(adapter).diff_dialect
    if name is None:
        raise NotComparableError(Why.NO_DIALECT.gap(adapter=adapter))
    dialect: Dialect = resolve_name(name)()
    return dialect
