"""SQL that says whether two values are the same, even if their types are not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ciguard.diff.dialect import Dialect
from ciguard.sql.column_types import ColumnType, read_type

_MAX_DIGITS = 38
# A float of four bytes has seven digits, so this allows for noise in the last one.
_SINGLE_TOLERANCE = 1e-6


def chain(operator: str, operands: Sequence[str]) -> str:
    """Join operands in a balanced tree, since parsers limit the depth of an expression."""
    if len(operands) <= 8:
        return "(" + f" {operator} ".join(operands) + ")"
    middle = len(operands) // 2
    return f"({chain(operator, operands[:middle])} {operator} {chain(operator, operands[middle:])})"


def floats_close(left: str, right: str, tolerance: float) -> str:
    """Whether two doubles differ by at most this fraction of the larger.

    The usual subtraction could overflow, and would find an infinity close to everything.
    """
    shrunk_left, shrunk_right = (f"{value} * {1 - tolerance!r}e0" for value in (left, right))
    positive = f"{shrunk_left} <= {right} and {shrunk_right} <= {left}"
    negative = f"{shrunk_left} >= {right} and {shrunk_right} >= {left}"
    return f"(({positive}) or ({negative}))"


@dataclass(frozen=True)
class Values:
    """How the values of one column, or of one part of a nested column, are compared."""

    dialect: Dialect
    base: ColumnType
    head: ColumnType
    # The head's name of each of the base's sandbox schemas.
    head_schemas: Mapping[str, str]
    double_tolerance: float

    @property
    def is_retyped(self) -> bool:
        return self.base.text != self.head.text

    @property
    def are_numbers(self) -> bool:
        return self.base.is_number and self.head.is_number

    @property
    def are_floats(self) -> bool:
        """Whether both sides are numbers, and at least one is a float."""
        return self.are_numbers and "float" in (self.base.family, self.head.family)

    @property
    def tolerance(self) -> float:
        """How far apart two floats may be, as a fraction of the larger."""
        if self.base.is_single or self.head.is_single:
            return max(_SINGLE_TOLERANCE, self.double_tolerance)
        return self.double_tolerance

    @property
    def has_loose_members(self) -> bool:
        """Whether two nested values may be alike although their texts differ."""
        if not self.base.is_nested or self.base.family != self.head.family:
            return False
        if dict(self.base.members).keys() != dict(self.head.members).keys():
            return False
        return self.is_retyped or self.head.holds_floats

    def strict(self, value: str, kind: ColumnType) -> str:
        """One side's value, in a form that can be grouped and compared with the other side's."""
        converted = self._without_text(value, kind)
        return converted or self.dialect.verbatim(self.dialect.text(value, kind))

    def normal(self, value: str, kind: ColumnType) -> str:
        """The strict form, with the head's sandbox named in place of the base's."""
        converted = self._without_text(value, kind)
        if converted:
            return converted
        text = self.dialect.text(value, kind)
        for base_name, head_name in self.head_schemas.items():
            for old, new in ((base_name, head_name), (base_name.upper(), head_name.upper())):
                text = f"replace({text}, {self.dialect.literal(old)}, {self.dialect.literal(new)})"
        return self.dialect.verbatim(text)

    def notation(self, value: str, kind: ColumnType) -> str | None:
        """Text that tells apart numbers which are equal but print differently, such as -0 and 0."""
        if self.is_retyped:
            return None
        return self.dialect.notation(value, kind)

    def exactly_same(self, base: str, head: str) -> str:
        same = self.dialect.same(self.strict(base, self.base), self.strict(head, self.head))
        base_notation = self.notation(base, self.base)
        if base_notation is None:
            return same
        return f"({same} and {base_notation} = {self.notation(head, self.head)})"

    def alike(self, base: str, head: str, depth: int = 0) -> str:
        """Whether two values count as the same. Null may stand for false."""
        left, right = self.normal(base, self.base), self.normal(head, self.head)
        same = self.dialect.same(left, right)
        if self.are_floats:
            return f"({same} or {floats_close(left, right, self.tolerance)})"
        if not self.has_loose_members:
            return same
        members = self._members_alike(base, head, depth)
        by_members = f"({base} is not null and {head} is not null and {members})"
        if depth == 0:
            return f"({same} or {by_members})"
        return f"(({base} is null and {head} is null) or {by_members})"

    def _members_alike(self, base: str, head: str, depth: int) -> str:
        def fields_alike(left: str, right: str) -> str:
            conditions = []
            for name, _ in self.head.members:
                fields = self.dialect.field(left, name), self.dialect.field(right, name)
                conditions.append(self._member(name).alike(*fields, depth + 1))
            return chain("and", conditions)

        def elements_alike(left: str, right: str) -> str:
            return self._member("element").alike(left, right, depth + 1)

        variable = f"ciguard_item_{depth}"
        if self.head.family == "array":
            return self.dialect.all_elements(base, head, elements_alike, variable)
        if self.head.family == "map":
            entries = f"map_entries({base})", f"map_entries({head})"
            return self.dialect.all_elements(*entries, fields_alike, variable)
        return fields_alike(base, head)

    def _member(self, name: str) -> "Values":
        base, head = dict(self.base.members)[name], dict(self.head.members)[name]
        return replace(self, base=base, head=head)

    def _without_text(self, value: str, kind: ColumnType) -> str | None:
        """The value in a type that both sides share, unless only its text will do."""
        if self.are_floats:
            return self.dialect.double(value)
        if not self.is_retyped:
            may_name_sandbox = self.head_schemas and kind.family == "other"
            if may_name_sandbox or not self.dialect.has_strict_equality(kind):
                return None
            return value
        if self.are_numbers:
            return self._common_decimal(value, kind)
        if self.base.is_moment and self.head.is_moment:
            return self.dialect.instant(value)
        return None

    def _common_decimal(self, value: str, kind: ColumnType) -> str | None:
        if decimal := self.dialect.common_decimal(self.base, self.head):
            return f"cast({value} as {decimal})"
        if self.base.scale is None or self.head.scale is None:
            return None
        scale = max(self.base.scale, self.head.scale)
        common = read_type(f"decimal({_MAX_DIGITS}, {scale})", self.dialect.name)
        rescaled = self.dialect.text(f"cast({value} as {common.text})", common)
        # The cast would fail for a number that leaves no room for the decimal places.
        fits = f"abs({self.dialect.double(value)}) < 0.999999e{_MAX_DIGITS - scale}"
        return f"case when {fits} then {rescaled} else {self.dialect.text(value, kind)} end"
