"""Snowflake's SQL for a comparison."""

from ciguard.diff.dialect import Dialect
from ciguard.sql.column_types import ColumnType

_SEMI_STRUCTURED = ("variant", "object", "array")
# A plain cast follows the session's formats, which leave out the last digits of a second.
_FORMATS = {
    "date": "YYYY-MM-DD",
    "time": "HH24:MI:SS.FF9",
    "datetime": "YYYY-MM-DD HH24:MI:SS.FF9",
    "timestamp": "YYYY-MM-DD HH24:MI:SS.FF9",
    "timestamp_ntz": "YYYY-MM-DD HH24:MI:SS.FF9",
    "timestamp_ltz": "YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM",
    "timestamp_tz": "YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM",
}


class SnowflakeDialect(Dialect):
    name = "snowflake"
    instant_type = "timestamp_ltz"

    def text(self, value: str, kind: ColumnType) -> str:
        if kind.name in _FORMATS:
            return f"to_char({value}, '{_FORMATS[kind.name]}')"
        if kind.name in ("geography", "geometry"):
            return f"st_asewkt({value})"
        if kind.name == "binary":
            return f"hex_encode({value})"
        if kind.name == "vector":
            return f"to_json(cast({value} as array))"
        if kind.name in _SEMI_STRUCTURED or kind.text.startswith("map"):
            return f"to_json(cast({value} as variant))"
        if kind.family == "text":
            return f"collate({value}, '')"
        return super().text(value, kind)

    def verbatim(self, text: str) -> str:
        return text

    def has_strict_equality(self, kind: ColumnType) -> bool:
        # Equality ignores a timestamp's offset.
        if kind.name == "timestamp_tz":
            return False
        # The order of an object's keys in its text is not defined.
        return kind.text in _SEMI_STRUCTURED or super().has_strict_equality(kind)

    def hash(self, value: str) -> str:
        return f"mod(hash({value}), 2147483647)"
