"""Snowflake, where a login may ask a person, and a read may change what it reads."""

import re
from typing import Any

from ciguard.model.driver_errors import server_message, sqlstate
from ciguard.model.traits import Quotes, Traits, spelled_as

# A number is read in the same way whatever the session's input formats are.
_LOCAL = "to_timestamp_ltz({milliseconds}, 3)"
_CLOCKS = {
    **spelled_as(
        "current_timestamp current_timestamp() current_timestamp(n) getdate() systimestamp() "
        "localtimestamp localtimestamp() localtimestamp(n)",
        f"cast({_LOCAL} as timestamp_ltz{{precision}})",
    ),
    **spelled_as(
        "current_time current_time() current_time(n) localtime localtime()",
        f"cast({_LOCAL} as time{{precision}})",
    ),
    **spelled_as("current_date current_date()", f"cast({_LOCAL} as date)"),
    "sysdate()": "cast(to_timestamp_ntz({milliseconds}, 3) as timestamp_ntz)",
}
# Syntax, names and types, and a missing schema. The compiler's other errors may quote a value.
_STATES_OF_THE_TEXT = ("42", "02000")
_UNSEEN = re.compile(r"002003 [^']*'(.+)' does not exist or not authorized")


def _error_quotes(error: BaseException, message: str) -> Quotes:
    # A script's error has the same state and another opening, and its SQL may be made from rows.
    is_compilers = str(getattr(error, "raw_msg", "")).startswith("SQL compilation error")
    if is_compilers and sqlstate(error).startswith(_STATES_OF_THE_TEXT):
        return "statement"
    return "rows"


def _unseen_name(error: BaseException) -> str | None:
    unseen = _UNSEEN.match(server_message(error))
    return unseen[1].replace('"', "") if unseen else None


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    if settings.get("auto_refresh"):
        settings["auto_refresh"] = False
    if materialized == "interactive_table":
        settings.pop("target_lag", None)
        settings.pop("snowflake_initialization_warehouse", None)
    elif settings.get("target_lag"):
        # The table then refreshes only for a dynamic table that reads it, and none has a lag.
        # Unlike `scheduler`, this is known to every version of the adapter.
        settings["target_lag"] = "downstream"
        if str(settings.get("initialize")).lower() == "on_schedule":
            settings["initialize"] = "ON_CREATE"


TRAITS = Traits(
    sqlglot="snowflake",
    sqlfluff="snowflake",
    gateway="ciguard.warehouses.snowflake.gateway:SnowflakeGateway",
    grant_on_schema="grant usage on schema {name} to role {role}",
    diff_dialect="ciguard.warehouses.snowflake.dialect:SnowflakeDialect",
    fold=str.upper,
    has_integers=False,
    has_case_sensitive_fields=True,
    has_outside_catalogs=True,
    placeholder_profile={"account": "none", "user": "nobody", "password": "none", "database": "db"},
    disarm=_disarm,
    clocks=_CLOCKS,
    columns_hide_clocks=False,
    error_quotes=_error_quotes,
    schema_grant="Have an administrator run: "
    "grant create schema on database {database} to role {role};",
    unseen_name=_unseen_name,
)
