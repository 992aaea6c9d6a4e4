"""Postgres, which itself keeps a statement inside the sandbox."""

import re

from ciguard.model.driver_errors import server_fields, sqlstate
from ciguard.model.traits import Quotes, Traits, spelled_as

# These SQLSTATEs are about columns, types, signatures and rights. They may have no position.
_DEFINITIONS = re.compile(r"4270[123]|4280[349]|42830|42P(07|1[03678])|42501|2BP01")
_BAD_VALUE = "22"


def instant_as(type_name: str) -> str:
    return f"cast(cast('{{utc}}' as timestamptz) as {type_name})"


def _named(type_name: str) -> str:
    """Postgres names a column after a subquery's column wherever it would after a function."""
    return f'(select {instant_as(type_name)} as "{{name}}")'


# `clock_timestamp()` is not here, since a query may rely on it to differ from row to row.
_CLOCKS = {
    **spelled_as("now() transaction_timestamp() statement_timestamp()", _named("timestamptz")),
    **spelled_as("current_timestamp current_timestamp(n)", _named("timestamptz{precision}")),
    **spelled_as("localtimestamp localtimestamp(n)", _named("timestamp{precision}")),
    **spelled_as("current_time current_time(n)", _named("timetz{precision}")),
    **spelled_as("localtime localtime(n)", _named("time{precision}")),
    "current_date": _named("date"),
}


def error_quotes(error: BaseException, message: str) -> Quotes:
    if details := getattr(error, "diag", None):
        context, position = details.context, details.statement_position
    else:
        fields = server_fields(error)
        context, position = fields.get("W"), fields.get("P")
    state = sqlstate(error)
    # A context means a function, which may have got a row. A bad literal may be a seed's.
    if context or state.startswith(_BAD_VALUE):
        return "rows"
    return "statement" if position or _DEFINITIONS.fullmatch(state) else "rows"


TRAITS = Traits(
    sqlglot="postgres",
    sqlfluff="postgres",
    gateway="ciguard.warehouses.postgres.gateway:PostgresGateway",
    grant_on_schema="grant usage on schema {schema} to {role}",
    warehouse="ciguard.warehouses.postgres.warehouse:Postgres",
    diff_dialect="ciguard.warehouses.postgres.dialect:PostgresDialect",
    fold=str.lower,
    name_bytes=63,
    checks_syntax=True,
    single_floats=("float4", "real"),
    checks_views_for_clocks=False,
    drops_cascade=True,
    is_strictly_guarded=True,
    is_fully_watched=True,
    clocks=_CLOCKS,
    columns_hide_clocks=False,
    names_columns_by_text=False,
    error_quotes=error_quotes,
    schema_grant='Have an administrator run: grant create on database "{database}" to "{user}";',
)
