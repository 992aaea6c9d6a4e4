"""Databricks, which is Spark with catalogs and jobs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ciguard.model.traits import remove_keys
from ciguard.warehouses.spark import TRAITS as SPARK

# A job that is found by its name or id is production's, and runs on production's schedule.
_JOB_SCHEDULES = ("schedule", "trigger", "continuous", "name", "existing_job_id")


def needs_location(catalog: str | None, table_format: str | None, file_format: str | None) -> bool:
    """Whether such a table is in a Unity catalog, which cannot keep it as a managed one."""
    is_manageable = table_format == "iceberg" or file_format in (None, "delta", "iceberg")
    return catalog not in (None, "hive_metastore") and not is_manageable


def _is_external_only(catalog: str | None, settings: Mapping[str, Any]) -> bool:
    if not settings.get("location_root"):
        return False
    return needs_location(catalog, settings.get("table_format"), settings.get("file_format"))


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    SPARK.disarm(materialized, settings)
    settings.pop("schedule", None)
    remove_keys(settings.get("python_job_config"), *_JOB_SCHEDULES)


TRAITS = replace(
    SPARK,
    sqlglot="databricks",
    sqlfluff="databricks",
    gateway="ciguard.warehouses.databricks.gateway:DatabricksGateway",
    grant_on_schema="grant use schema on schema {name} to {role}",
    applies_new_queries=True,
    placeholder_profile={
        "host": "127.0.0.1",
        "http_path": "none",
        "token": "none",
        "catalog": "db",
    },
    disarm=_disarm,
    is_external_only=_is_external_only,
    clocks={
        **SPARK.clocks,
        "getdate()": SPARK.clocks["now()"],
        "curdate()": SPARK.clocks["current_date"],
    },
    schema_grant="Have an administrator run: "
    "grant use catalog, create schema on catalog `{database}` to `{user}`;",
)
