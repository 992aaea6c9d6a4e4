"""Redshift's SQL for a comparison."""

from ciguard.diff.dialect import Dialect
from ciguard.sql.column_types import ColumnType

_VARCHAR_BYTES = 65535
# These types have no cast to text, or one that loses values.
_TO_TEXT = {
    "super": "json_serialize",
    "geometry": "st_asewkt",
    "geography": "st_asewkt",
    "varbyte": "to_hex",
    "varbinary": "to_hex",
    "binary": "to_hex",
}


class RedshiftDialect(Dialect):
    name = "redshift"
    text_type = f"varchar({_VARCHAR_BYTES})"
    max_entries = 1600

    def text(self, value: str, kind: ColumnType) -> str:
        if kind.family == "boolean":
            return f"case when {value} then 'true' when not {value} then 'false' end"
        if kind.name in _TO_TEXT:
            return f"case when {value} is not null then {_TO_TEXT[kind.name]}({value}) end"
        return super().text(value, kind)

    def is_too_long(self, value: str, kind: ColumnType) -> str | None:
        return f"json_size({value}) > {_VARCHAR_BYTES}" if kind.name == "super" else None

    def verbatim(self, text: str) -> str:
        # Redshift's equality ignores blanks at the end, and may ignore case.
        return f"sha2({text} || '.', 256)"

    def same(self, left: str, right: str) -> str:
        return f"({left} = {right} or ({left} is null and {right} is null))"

    def hash(self, value: str) -> str:
        return f"mod(fnv_hash({value}), 2147483647)"
