"""Spark, on which Databricks builds."""

import re
from typing import Any

from ciguard.model.driver_errors import named_class
from ciguard.model.traits import Quotes, Traits, remove_keys, spelled_as

_STAMP = "cast('{utc}' as timestamp)"
_CLOCKS = {
    **spelled_as("current_timestamp current_timestamp() now()", _STAMP),
    **spelled_as("current_date current_date()", f"cast({_STAMP} as date)"),
    "localtimestamp()": f"cast({_STAMP} as timestamp_ntz)",
    "unix_timestamp()": f"unix_timestamp({_STAMP})",
}
# The SQLSTATE does not tell, since a value that does not fit a format has that of bad syntax.
_CLASSES_OF_THE_TEXT = (
    "AMBIGUOUS_REFERENCE",
    "COLUMN_ALREADY_EXISTS",
    "INCOMPATIBLE_COLUMN_TYPE",
    "MISSING_AGGREGATION",
    "NUM_COLUMNS_MISMATCH",
    "PARSE_SYNTAX_ERROR",
    "SCHEMA_NOT_FOUND",
    "TABLE_OR_VIEW_NOT_FOUND",
    "UNRESOLVED_COLUMN",
    "UNRESOLVED_ROUTINE",
    "WRONG_NUM_ARGS",
)
# A query's plan spells out the views that it reads, whose SQL may have been made from rows.
_PLAN = re.compile(r"^[+:]- ", re.MULTILINE)


def _error_quotes(error: BaseException, message: str) -> Quotes:
    if named_class(error) in _CLASSES_OF_THE_TEXT and not _PLAN.search(message):
        return "statement"
    return "rows"


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    remove_keys(settings.get("options"), "path")


TRAITS = Traits(
    sqlglot="spark",
    sqlfluff="sparksql",
    diff_dialect="ciguard.warehouses.spark.dialect:SparkDialect",
    single_floats=("float", "real"),
    placeholder_profile={"method": "session", "host": "127.0.0.1"},
    disarm=_disarm,
    clocks=_CLOCKS,
    error_quotes=_error_quotes,
)
