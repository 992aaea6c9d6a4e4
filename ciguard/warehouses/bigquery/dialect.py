"""BigQuery's SQL for a comparison."""

from collections.abc import Sequence

from ciguard.diff.dialect import Condition, Dialect
from ciguard.sql.column_types import ColumnType


class BigQueryDialect(Dialect):
    name = "bigquery"
    double_type = "float64"
    text_type = "string"
    instant_type = "timestamp"
    # BigQuery allows 1,024K, of which dbt's comment takes some.
    max_characters = 1_040_000

    def quote(self, name: str) -> str:
        escaped = name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n")
        return f"`{escaped}`"

    def text(self, value: str, kind: ColumnType) -> str:
        if kind.family == "text":
            return value
        if kind.name == "bytes":
            return f"to_hex({value})"
        if kind.name == "geography":
            return f"st_astext({value})"
        if kind.is_nested or (kind.family == "other" and kind.name != "time"):
            return f"if({value} is null, null, to_json_string({value}))"
        return super().text(value, kind)

    def common_decimal(self, base: ColumnType, head: ColumnType) -> str:
        return "bignumeric" if "bignumeric" in (base.name, head.name) else "numeric"

    def verbatim(self, text: str) -> str:
        return f"cast({text} as bytes)"

    def hash(self, value: str) -> str:
        digits = f"substr(to_hex(md5(cast({value} as string))), 1, 8)"
        return f"cast(concat('0x', {digits}) as int64)"

    def all_elements(self, left: str, right: str, alike: Condition, variable: str) -> str:
        condition = alike(variable, f"({right})[safe_offset({variable}_at)]")
        elements = f"unnest({left}) as {variable} with offset as {variable}_at"
        return (
            f"(array_length({left}) = array_length({right}) "
            f"and not exists (select 1 from {elements} where not coalesce({condition}, false)))"
        )

    def with_column_names(self, table: str, names: Sequence[str]) -> str:
        # An alias cannot list columns here, but a union takes its names from its first query.
        heading = ", ".join(f"null as {name}" for name in names)
        no_rows = f"select {heading} from unnest([0]) as nothing where false"
        return f"({no_rows} union all select * from {table} as numbered)"
