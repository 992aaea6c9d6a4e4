"""Each warehouse's ways to read the clock, and what gives the same value at a fixed instant.

A spelling is `name`, `name()`, `name(n)` with a precision, or `name(` with any arguments, which
stay. Only those that the warehouse accepts in a table are here, so that it still refuses the rest.
The warehouse converts the instant itself, in the session's time zone.
"""

from datetime import datetime, timezone


def _all(spellings: str, expression: str) -> dict[str, str]:
    return dict.fromkeys(spellings.split(), expression)


def _as(type_name: str) -> str:
    return f"cast(cast('{{utc}}' as timestamptz) as {type_name})"


def _unless_column(function: str, pinned: str) -> str:
    """DuckDB takes a bare word for the clock only where no column has that name."""
    is_clock = f"cast({{name}} as text) = cast({function} as text)"
    return f"case when {is_clock} then cast_to_type({pinned}, {{name}}) else {{name}} end"


def _named(type_name: str) -> str:
    """Postgres names a column after a subquery's column wherever it would after a function."""
    return f'(select {_as(type_name)} as "{{name}}")'


_DUCKDB = {
    **_all("now() get_current_timestamp() transaction_timestamp()", _as("timestamptz")),
    **_all("today() current_date()", _as("date")),
    "get_current_time()": _as("timetz"),
    "current_localtimestamp()": _as("timestamp"),
    "current_localtime()": f"cast({_as('timestamp')} as time)",
    "current_timestamp": _unless_column("now()", _as("timestamptz")),
    "current_date": _unless_column("today()", _as("date")),
    "current_time": _unless_column("get_current_time()", _as("timetz")),
    "localtimestamp": _unless_column("current_localtimestamp()", _as("timestamp")),
    "localtime": _unless_column("current_localtime()", f"cast({_as('timestamp')} as time)"),
}
# `clock_timestamp()` is not here, since a query may rely on it to differ from row to row.
_POSTGRES = {
    **_all("now() transaction_timestamp() statement_timestamp()", _named("timestamptz")),
    **_all("current_timestamp current_timestamp(n)", _named("timestamptz{precision}")),
    **_all("localtimestamp localtimestamp(n)", _named("timestamp{precision}")),
    **_all("current_time current_time(n)", _named("timetz{precision}")),
    **_all("localtime localtime(n)", _named("time{precision}")),
    "current_date": _named("date"),
}
# Postgres's other functions run only on the leader node.
_REDSHIFT = {
    "sysdate": _as("timestamp"),
    "getdate()": f"date_trunc('second', {_as('timestamp')})",
    "current_date": _as("date"),
}
# A number is read in the same way whatever the session's input formats are.
_LOCAL = "to_timestamp_ltz({milliseconds}, 3)"
_SNOWFLAKE = {
    **_all(
        "current_timestamp current_timestamp() current_timestamp(n) getdate() systimestamp() "
        "localtimestamp localtimestamp() localtimestamp(n)",
        f"cast({_LOCAL} as timestamp_ltz{{precision}})",
    ),
    **_all(
        "current_time current_time() current_time(n) localtime localtime()",
        f"cast({_LOCAL} as time{{precision}})",
    ),
    **_all("current_date current_date()", f"cast({_LOCAL} as date)"),
    "sysdate()": "cast(to_timestamp_ntz({milliseconds}, 3) as timestamp_ntz)",
}
_BIGQUERY = {
    **_all("current_timestamp current_timestamp()", "timestamp('{utc}')"),
    **_all("current_date current_date()", "date(timestamp('{utc}'))"),
    **_all("current_datetime current_datetime()", "datetime(timestamp('{utc}'))"),
    **_all("current_time current_time()", "time(timestamp('{utc}'))"),
    "current_date(": "date(timestamp('{utc}'), ",
    "current_datetime(": "datetime(timestamp('{utc}'), ",
    "current_time(": "time(timestamp('{utc}'), ",
}
_STAMP = "cast('{utc}' as timestamp)"
_SPARK = {
    **_all("current_timestamp current_timestamp() now()", _STAMP),
    **_all("current_date current_date()", f"cast({_STAMP} as date)"),
    "localtimestamp()": f"cast({_STAMP} as timestamp_ntz)",
    "unix_timestamp()": f"unix_timestamp({_STAMP})",
}

CLOCKS = {
    "bigquery": _BIGQUERY,
    "databricks": {**_SPARK, "getdate()": _STAMP, "curdate()": _SPARK["current_date"]},
    "duckdb": _DUCKDB,
    "postgres": _POSTGRES,
    "redshift": _REDSHIFT,
    "snowflake": _SNOWFLAKE,
    "spark": _SPARK,
}


def filled_in(expression: str, instant: datetime, name: str, precision: str) -> str:
    return expression.format(
        utc=instant.astimezone(timezone.utc).isoformat(" "),
        milliseconds=int(instant.timestamp() * 1000),
        name=name,
        precision=precision,
    )
