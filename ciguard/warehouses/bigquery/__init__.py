"""BigQuery, which has an API in place of a connection, and bills for each byte read."""

import re
from typing import Any

from ciguard.model.traits import Quotes, Traits, spelled_as

_CLOCKS = {
    **spelled_as("current_timestamp current_timestamp()", "timestamp('{utc}')"),
    **spelled_as("current_date current_date()", "date(timestamp('{utc}'))"),
    **spelled_as("current_datetime current_datetime()", "datetime(timestamp('{utc}'))"),
    **spelled_as("current_time current_time()", "time(timestamp('{utc}'))"),
    "current_date(": "date(timestamp('{utc}'), ",
    "current_datetime(": "datetime(timestamp('{utc}'), ",
    "current_time(": "time(timestamp('{utc}'), ",
}
# A fault in the text and a bad value have one class and one reason, so only the opening tells.
_ABOUT_THE_TEXT = re.compile(
    r"(\d{3} ([A-Z]+ \S+: )?)?"
    r"(Unrecognized name: |Syntax error: |Function not found: |No matching signature "
    r"|Not found: (Table|Dataset) |(Field name|Name|Column name) \w+ (not found|is ambiguous"
    r"|does not exist)|SELECT list expression references |Duplicate column names "
    r"|Access Denied: (Table|Dataset|Project) \S+: "
    r"(User does not have |Permission bigquery\.[\w.]+ denied on )"
    r"|Cannot query over table \S+ without a filter over )"
)


def _error_quotes(error: BaseException, message: str) -> Quotes:
    return "statement" if _ABOUT_THE_TEXT.match(message) else "rows"


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    if materialized == "materialized_view":
        settings["enable_refresh"] = False


TRAITS = Traits(
    sqlglot="bigquery",
    sqlfluff="bigquery",
    gateway="ciguard.warehouses.bigquery.gateway:BigQueryGateway",
    warehouse="ciguard.warehouses.bigquery.warehouse:BigQuery",
    diff_dialect="ciguard.warehouses.bigquery.dialect:BigQueryDialect",
    has_case_sensitive_tables=True,
    # It can query through 15 levels. Three are left for sources that are views.
    deepest_views=12,
    bills_by_the_byte=True,
    has_outside_catalogs=True,
    placeholder_profile={"method": "oauth-secrets", "token": "none", "project": "db"},
    is_fully_watched=True,
    disarm=_disarm,
    clocks=_CLOCKS,
    names_columns_by_text=False,
    error_quotes=_error_quotes,
    schema_grant="Give the target's account `roles/bigquery.user` on the project {database}.",
)
