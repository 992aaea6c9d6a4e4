"""Redshift, which shares its catalog and its errors with Postgres."""

from ciguard.model.traits import Traits, remove_keys
from ciguard.warehouses.postgres import error_quotes, instant_as

TRAITS = Traits(
    sqlglot="redshift",
    sqlfluff="redshift",
    gateway="ciguard.warehouses.redshift.gateway:RedshiftGateway",
    grant_on_schema="grant usage on schema {schema} to {role}",
    warehouse="ciguard.warehouses.postgres.warehouse:SharedServer",
    diff_dialect="ciguard.warehouses.redshift.dialect:RedshiftDialect",
    name_bytes=127,
    single_floats=("float4", "real"),
    has_late_binding=True,
    drops_cascade=True,
    disarm=lambda materialized, settings: remove_keys(settings, "auto_refresh"),
    # Postgres's other functions run only on the leader node.
    clocks={
        "sysdate": instant_as("timestamp"),
        "getdate()": f"date_trunc('second', {instant_as('timestamp')})",
        "current_date": instant_as("date"),
    },
    columns_hide_clocks=False,
    error_quotes=error_quotes,
    schema_grant='Have an administrator run: grant create on database "{database}" to "{user}";',
)
