"""DuckDB's SQL for a comparison."""

from ciguard.diff.dialect import Condition, Dialect
from ciguard.sql.column_types import ColumnType


class DuckDBDialect(Dialect):
    name = "duckdb"
    double_type = "double"

    def text(self, value: str, kind: ColumnType) -> str:
        text = self.readable(value, kind)
        if kind.holds_variants:
            # Only its encoding tells a date inside it from a string. Some types have none.
            encoded = f"try(variant_to_parquet_variant(cast({value} as variant)))"
            text = f"{text} || coalesce(cast({encoded} as varchar), '')"
        # Before DuckDB 1.3, the cast does not quote the strings in a list. JSON alone would not
        # do either, since it rounds wide decimals.
        if kind.is_nested or kind.name in ("", "union", "variant"):
            return f"({text} || cast(to_json({value}) as varchar))"
        return text

    def readable(self, value: str, kind: ColumnType) -> str:
        if kind.family == "text":
            return value
        return f"cast({value} as varchar)"

    def instant(self, value: str) -> str:
        # Dates reach further than timestamps do.
        converted = f"cast(try_cast({value} as timestamptz) as varchar)"
        return f"coalesce({converted}, cast({value} as varchar))"

    def verbatim(self, text: str) -> str:
        return f"encode({text})"

    def hash(self, value: str) -> str:
        return f"cast(hash({value}) >> 32 as bigint)"

    def all_elements(self, left: str, right: str, alike: Condition, variable: str) -> str:
        condition = alike(f"({left})[{variable}]", f"({right})[{variable}]")
        verdicts = f"[coalesce({condition}, false) for {variable} in range(1, len({left}) + 1)]"
        return f"(len({left}) = len({right}) and not list_contains({verdicts}, false))"
