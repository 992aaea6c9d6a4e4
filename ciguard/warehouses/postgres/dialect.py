"""Postgres's SQL for a comparison."""

from ciguard.diff.dialect import Condition, Dialect
from ciguard.sql.column_types import ColumnType


class PostgresDialect(Dialect):
    name = "postgres"
    text_type = "text"
    max_entries = 1600
    # Without it, a join hands on the columns of both tables, which may be too many for one row.
    fence = " offset 0"

    def text(self, value: str, kind: ColumnType) -> str:
        # `replace` refuses a collation that ignores case.
        return f'(cast({value} as text) collate "C")'

    def common_decimal(self, base: ColumnType, head: ColumnType) -> str:
        return "numeric"

    def verbatim(self, text: str) -> str:
        return text

    def notation(self, value: str, kind: ColumnType) -> str | None:
        # Such a column keeps 1.0 and 1.00 apart.
        if kind.family == "decimal" and kind.scale is None:
            return f"concat(scale({value}), ',')"
        return super().notation(value, kind)

    def is_null(self, value: str, kind: ColumnType) -> str:
        # `is null` also holds for a composite value whose fields are all null.
        return f"num_nulls({value}) = 1"

    def hash(self, value: str) -> str:
        # It uses the hash function of the element's type, for which 1.0 and 1.00 are equal.
        return f"cast(hash_array(array[{value}]) as bigint)"

    def any_value(self, value: str) -> str:
        # Postgres has `any_value` only since version 16.
        return f"min({value})"

    def all_elements(self, left: str, right: str, alike: Condition, variable: str) -> str:
        condition = alike(f"{variable}.one", f"{variable}.other")
        elements = f"unnest({left}, {right}) as {variable} (one, other)"
        return (
            f"(array_dims({left}) = array_dims({right}) "
            f"and not exists (select 1 from {elements} where not coalesce({condition}, false)))"
        )
