"""What a column's type, as the warehouse spells it, means for a comparison."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from sqlglot import exp
from sqlglot.errors import SqlglotError

from ciguard.model.traits import traits_of
from ciguard.sql.type_families import PLAIN_FAMILIES, Family, written_scale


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
