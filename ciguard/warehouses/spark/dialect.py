"""The SQL of Spark and Databricks for a comparison."""

from ciguard.diff.dialect import Condition, Dialect
from ciguard.sql.column_types import ColumnType

# By default, JSON keeps only the milliseconds of a timestamp.
_JSON_OPTIONS = (
    "map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSXXX', "
    "'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
)


class SparkDialect(Dialect):
    name = "spark"
    double_type = "double"
    text_type = "string"
    instant_type = "timestamp"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str, kind: ColumnType) -> str:
        text = self.readable(value, kind)
        if not kind.holds_variants:
            return text
        # JSON does not tell a date from a string.
        variant = f"to_variant_object({value})" if kind.is_nested else value
        return f"concat({text}, schema_of_variant({variant}))"

    def readable(self, value: str, kind: ColumnType) -> str:
        # A cast does not quote the strings in a nested value. A nested type has no name.
        if kind.name in ("", "variant"):
            return f"to_json({value}, {_JSON_OPTIONS})"
        if kind.name == "binary":
            return f"hex({value})"
        if kind.name in ("geography", "geometry"):
            return f"concat(st_srid({value}), ';', hex(st_asbinary({value})))"
        return super().text(value, kind)

    def verbatim(self, text: str) -> str:
        return f"cast({text} as binary)"

    def hash(self, value: str) -> str:
        return f"cast(hash({value}) as bigint)"

    def any_value(self, value: str) -> str:
        return f"first({value})"

    def all_elements(self, left: str, right: str, alike: Condition, variable: str) -> str:
        condition = alike(f"{variable}_one", f"{variable}_other")
        verdict = f"({variable}_one, {variable}_other) -> coalesce({condition}, false)"
        return (
            f"(size({left}) = size({right}) and {left} is not null and {right} is not null "
            f"and not array_contains(zip_with({left}, {right}, {verdict}), false))"
        )
