"""What a column's type, as the warehouse spells it, means for a comparison."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from sqlglot import exp
from sqlglot.errors import SqlglotError

from ciguard.model.traits import traits_of
from ciguard.sql.type_families import PLAIN_FAMILIES, Family, written_scale

# The bits of each integer type that has not 32. An unsigned one has a `u` before its name.
_BITS = {"tinyint": 8, "int1": 8, "smallint": 16, "int2": 16, "hugeint": 128, "int128": 128}
_BITS |= dict.fromkeys(("bigint", "int8", "int64", "long", "longinteger"), 64)
_SIZE = re.compile(r" ?\( ?(\d+)[^)]*\)")


@dataclass(frozen=True)
class ColumnType:
    text: str
    # The first word of a scalar type.
    name: str
    # An "other" may have no equality, or one that takes different values for the same.
    family: Family | Literal["map"]
    # It is a float of four bytes.
    is_single: bool = False
    # The decimal places of an exact number, if the type tells them.
    scale: int | None = None
    # A struct's fields, a map's key and value, or an array's element.
    members: tuple[tuple[str, "ColumnType"], ...] = ()

    @property
    def is_number(self) -> bool:
        return self.family in ("integer", "decimal", "float")

    @property
    def is_moment(self) -> bool:
        return self.family in ("date", "timestamp")

    @property
    def is_nested(self) -> bool:
        return self.family in ("array", "struct", "map")

    @property
    def holds_floats(self) -> bool:
        return self.family == "float" or any(kind.holds_floats for _, kind in self.members)

    @property
    def holds_variants(self) -> bool:
        return self.name == "variant" or any(kind.holds_variants for _, kind in self.members)


@cache
def read_type(text: str, dialect: str) -> ColumnType:
    """Read a type's text. What is not understood is "other", and is compared strictly."""
    text = text.strip().lower()
    if text.endswith(("]", ">")) or text.startswith(("struct", "map")):
        return _nested(text, dialect)
    name = re.split(r"[ (]", text)[0]
    family = PLAIN_FAMILIES.get(name, "other")
    if family == "integer":
        return ColumnType(text, name, family, scale=0)
    if family == "decimal":
        scale = written_scale(text)
        # A negative scale is no size to cast to.
        return ColumnType(text, name, family, scale=None if scale and scale < 0 else scale)
    return ColumnType(text, name, family, is_single=name in traits_of(dialect).single_floats)


def holds_every_value(old_text: str, new_text: str, dialect: str) -> bool:
    """Whether a column of the old type takes any value of the new one as it is."""
    old, new = read_type(old_text, dialect), read_type(new_text, dialect)
    if old.text == new.text:
        return True
    if old.is_number and new.is_number:
        if new.family == "float":
            return old.family == "float" and (new.is_single or not old.is_single)
        ranges = zip(_capacity(old, dialect), _capacity(new, dialect), strict=True)
        return all(has >= needs for has, needs in ranges)
    if old.family == new.family == "array":
        return holds_every_value(old.members[0][1].text, new.members[0][1].text, dialect)
    if old.family == new.family == "text":
        is_padded = _SIZE.sub("", old.text) in ("char", "character", "bpchar")
        return _size(old) >= _size(new) and not is_padded
    if old.family == new.family == "timestamp":
        return _SIZE.sub("", old.text) == _SIZE.sub("", new.text) and _size(old) >= _size(new)
    return (old.family, new.family) == ("timestamp", "date")


def _size(kind: ColumnType) -> float:
    size = _SIZE.search(kind.text)
    return int(size[1]) if size else math.inf


def _capacity(kind: ColumnType, dialect: str) -> tuple[float, float, float]:
    """How far a type's numbers reach below zero and above it, and their decimal places."""
    if kind.family == "float":
        exact = 2 ** (24 if kind.is_single else 53)
        return exact, exact, 0
    if not traits_of(dialect).has_integers and _size(kind) == math.inf:
        return 10**38 - 1, 10**38 - 1, 0
    if kind.family == "integer":
        bits = _BITS.get(kind.name.removeprefix("u"), 32)
        if kind.name.startswith("u"):
            return 0, 2**bits - 1, 0
        return 2 ** (bits - 1), 2 ** (bits - 1) - 1, 0
    if _size(kind) == math.inf:
        # Without a size, a `bignumeric` still has more places than a `numeric`.
        return math.inf, math.inf, math.inf if kind.name.startswith("big") else 1000
    scale = written_scale(kind.text) or 0
    largest = 10 ** (int(_size(kind)) - scale) - 1
    return largest, largest, scale


def _nested(text: str, dialect: str) -> ColumnType:
    unknown = ColumnType(text, "", "other")
    if traits_of(dialect).has_case_sensitive_fields:
        return unknown
    if text.endswith("]") and "[" in text:
        element = read_type(text[: text.rindex("[")], dialect)
        return ColumnType(text, "", "array", members=(("element", element),))
    try:
        parsed = exp.DataType.build(text, dialect=dialect)
    except (SqlglotError, ValueError):
        return unknown
    parts = parsed.expressions
    family: Literal["array", "map", "struct"]
    if parsed.is_type("array") and len(parts) == 1:
        family, named = "array", [("element", parts[0])]
    elif parsed.is_type("map") and len(parts) == 2:
        family, named = "map", [("key", parts[0]), ("value", parts[1])]
    elif parsed.is_type("struct") and all(isinstance(part, exp.ColumnDef) for part in parts):
        family, named = "struct", [(part.name, part.kind) for part in parts]
    else:
        return unknown
    members = tuple((name, read_type(kind.sql(dialect), dialect)) for name, kind in named)
    return ColumnType(text, "", family, members=members)
