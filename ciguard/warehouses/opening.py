"""Chooses the Gateway and the Warehouse for an adapter."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import Any

from ciguard.guard.guard import Guard
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.generic import GenericWarehouse
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.workspace import Workspace


@contextmanager
def open_warehouse(
    adapter: Any, workspace: Workspace, third_party: Set[str]
) -> Iterator[tuple[Gateway, Warehouse]]:
    """Yield the Gateway and the Warehouse for an adapter.

    They connect only once something needs it, and until a sandbox is claimed nothing may write.
    `third_party` holds the names of the packages that are not the user's own.
    """
    run_all_hooks = workspace.settings.hooks == "all"
    guard = Guard(adapter.type(), adapter.config.credentials.database, third_party, run_all_hooks)
    warehouse = _warehouse_for(adapter, guard, workspace)
    with warehouse.gateway.opened():
        yield warehouse.gateway, warehouse


def _warehouse_for(adapter: Any, guard: Guard, workspace: Workspace) -> GenericWarehouse:
    """Import only this adapter's modules, since only its users have its driver installed."""
    match adapter.type():
        case "bigquery":
            from ciguard.warehouses.bigquery.gateway import BigQueryGateway
            from ciguard.warehouses.bigquery.warehouse import BigQuery

            return BigQuery(BigQueryGateway(adapter, guard, workspace))
        case "databricks":
            from ciguard.warehouses.databricks.gateway import DatabricksGateway

            return GenericWarehouse(DatabricksGateway(adapter, guard, workspace))
        case "duckdb":
            from ciguard.warehouses.duckdb.gateway import DuckDBGateway
            from ciguard.warehouses.duckdb.warehouse import DuckDB

            return DuckDB(DuckDBGateway(adapter, guard, workspace))
        case "postgres":
            from ciguard.warehouses.postgres.gateway import PostgresGateway
            from ciguard.warehouses.postgres.warehouse import Postgres

            return Postgres(PostgresGateway(adapter, guard, workspace))
        case "redshift":
            from ciguard.warehouses.postgres.server import SharedServer
            from ciguard.warehouses.redshift.gateway import RedshiftGateway

            return SharedServer(RedshiftGateway(adapter, guard, workspace))
        case "snowflake":
            from ciguard.warehouses.snowflake.gateway import SnowflakeGateway

            return GenericWarehouse(SnowflakeGateway(adapter, guard, workspace))
    return GenericWarehouse(Gateway(adapter, guard, workspace))
