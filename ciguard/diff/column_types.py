"""What a column's type, as the warehouse spells it, means for a comparison."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from sqlglot import exp
from sqlglot.errors import SqlglotError


class Family(Enum):
    EXACT_NUMBER = auto()
    FLOAT = auto()
    TEXT = auto()
    # Dates and timestamps.
    MOMENT = auto()
    BOOLEAN = auto()
    ARRAY = auto()
    STRUCT = auto()
    MAP = auto()
    # Such a type may have no equality, or one that takes different values for the same.
    OTHER = auto()


_INTEGER = re.compile(r"u?(tiny|small|big|huge|byte)?int(eger)?\d*|long(integer)?")
_NAMES = {
    Family.EXACT_NUMBER: ("decimal", "numeric", "number", "bignumeric", "bigdecimal", "fixed"),
    Family.FLOAT: ("double", "float", "float4", "float8", "float64", "real"),
    Family.TEXT: ("text", "string", "varchar", "char", "character", "bpchar"),
    Family.MOMENT: (
        *("date", "datetime", "timestamp", "timestamptz", "timestamp_s", "timestamp_ms"),
        *("timestamp_ntz", "timestamp_ltz", "timestamp_tz"),
    ),
    Family.BOOLEAN: ("boolean", "bool"),
}
# The names of the floats of four bytes, in each of sqlglot's dialects that has one.
_SINGLE_FLOATS = {
    "duckdb": ("float", "float4", "real"),
    "postgres": ("float4", "real"),
    "redshift": ("float4", "real"),
    "spark": ("float", "real"),
}
_DIGITS = re.compile(r"\(\s*\d+\s*(?:,\s*(\d+)\s*)?\)")


@dataclass(frozen=True)
class ColumnType:
    text: str
    # The first word of a scalar type.
    name: str
    family: Family
    # It is a float of four bytes.
    is_single: bool = False
    # The decimal places of an exact number, if the type tells them.
    scale: int | None = None
    # A struct's fields, a map's key and value, or an array's element.
    members: tuple[tuple[str, "ColumnType"], ...] = ()

    @property
    def is_number(self) -> bool:
        return self.family in (Family.EXACT_NUMBER, Family.FLOAT)

    @property
    def is_nested(self) -> bool:
        return self.family in (Family.ARRAY, Family.STRUCT, Family.MAP)

    @property
    def holds_floats(self) -> bool:
        return self.family is Family.FLOAT or any(kind.holds_floats for _, kind in self.members)


@cache
def read_type(text: str, dialect: str) -> ColumnType:
    """Read a type's text. What is not understood is `OTHER`, and is compared strictly."""
    text = text.strip().lower()
    if text.endswith(("]", ">")) or text.startswith(("struct", "map")):
        return _nested(text, dialect)
    name = re.split(r"[ (]", text)[0]
    if _INTEGER.fullmatch(name):
        return ColumnType(text, name, Family.EXACT_NUMBER, scale=0)
    if name in _SINGLE_FLOATS.get(dialect, ()):
        return ColumnType(text, name, Family.FLOAT, is_single=True)
    digits = _DIGITS.search(text)
    if digits and name in _NAMES[Family.EXACT_NUMBER]:
        return ColumnType(text, name, Family.EXACT_NUMBER, scale=int(digits[1] or 0))
    for family, names in _NAMES.items():
        if name in names:
            return ColumnType(text, name, family)
    return ColumnType(text, name, Family.OTHER)


def _nested(text: str, dialect: str) -> ColumnType:
    unknown = ColumnType(text, "", Family.OTHER)
    # Snowflake keeps the case of the fields' names, which the type's text has lost.
    if dialect == "snowflake":
        return unknown
    if text.endswith("]") and "[" in text:
        element = read_type(text[: text.rindex("[")], dialect)
        return ColumnType(text, "", Family.ARRAY, members=(("element", element),))
    try:
        parsed = exp.DataType.build(text, dialect=dialect)
    except (SqlglotError, ValueError):
        return unknown
    parts = parsed.expressions
    if parsed.is_type("array") and len(parts) == 1:
        family, named = Family.ARRAY, [("element", parts[0])]
    elif parsed.is_type("map") and len(parts) == 2:
        family, named = Family.MAP, [("key", parts[0]), ("value", parts[1])]
    elif parsed.is_type("struct") and all(isinstance(part, exp.ColumnDef) for part in parts):
        family, named = Family.STRUCT, [(part.name, part.kind) for part in parts]
    else:
        return unknown
    members = tuple((name, read_type(kind.sql(dialect), dialect)) for name, kind in named)
    return ColumnType(text, "", family, members=members)
