"""`catalogs.yml` on each dbt version, with Snowflake's adapter.

BigQuery's and Databricks' catalogs are tested with those warehouses.
"""

import pytest

from tests.matrix import project, stages
from tests.matrix.test_without_connection import Recorded

CATALOGS = """\
catalogs:
  - name: horizon
    write_integrations:
      - {name: managed, catalog_type: built_in, table_format: iceberg, external_volume: lake}
  - name: glue
    write_integrations:
      - name: linked
        catalog_type: iceberg_rest
        table_format: iceberg
        adapter_properties: {catalog_linked_database: lake}
"""
# Since 1.12 a flag makes dbt read the file in this form.
CATALOGS_V2 = """\
catalogs:
  - name: horizon
    type: horizon
    table_format: iceberg
    config: {snowflake: {external_volume: lake}}
  - name: glue
    type: glue
    table_format: iceberg
    config: {snowflake: {catalog_database: lake}}
"""
KNOWN_TYPE = "'{{ adapter.get_catalog_integration('horizon').catalog_type if execute }}'"


def model(catalog, columns="1 as id"):
    return f"{{{{ config(materialized='table', catalog_name='{catalog}') }}}}\nselect {columns}\n"


@pytest.mark.parametrize(
    ("environment", "catalogs"),
    [
        pytest.param("dbt-1.10", CATALOGS, id="snowflake-dbt110"),
        pytest.param("cloud", CATALOGS, id="snowflake-dbt111"),
        pytest.param("dbt-1.12", CATALOGS, id="snowflake-dbt112"),
        pytest.param("dbt-1.12", CATALOGS_V2, id="snowflake-dbt112-v2"),
        pytest.param("dbt-1.13", CATALOGS, id="snowflake-dbt113"),
        pytest.param("dbt-1.13", CATALOGS_V2, id="snowflake-dbt113-v2"),
    ],
)
def test_a_catalog_s_model_is_built_in_the_sandbox_and_not_in_the_lake(
    tmp_path, environment, catalogs
):
    files = project.FILES | {"catalogs.yml": catalogs, "models/in_glue.sql": model("glue")}
    if catalogs == CATALOGS_V2:
        files["dbt_project.yml"] += "flags: {use_catalogs_v2: true}\n"
    stage = Recorded(environment, tmp_path, "snowflake").create(files)
    stage.repo.append("catalogs.yml", "# An edit.\n")
    stage.repo.write("models/in_glue.sql", model("glue", "2 as id"))
    stage.repo.write("models/in_horizon.sql", model("horizon", f"{KNOWN_TYPE} as id"))

    run, sent = stage.record("ciguard", "check", "--format", "json", env={"STEADY": "1"})

    results = {node["name"]: node["result"] for node in run.json["nodes"]}
    assert results == {"in_horizon": "pass", "in_glue": "pass"}, run
    assert [sql for sql in sent if "'BUILT_IN' as id" in sql]
    assert [sql for sql in sent if "in_glue as base" in sql and "in_glue as head" in sql], run
    statuses = {diff["node"]: diff["status"] for diff in run.json["diffs"]}
    assert statuses.get("model.shop.in_glue") == "differs", run
    assert not [sql for sql in sent if "iceberg table" in sql.lower() or "lake" in sql.lower()]
    listed = {entry["node"] for entry in run.json["unchecked"] if entry["check"] == "catalog"}
    assert listed == {None, "model.shop.in_horizon", "model.shop.in_glue"}

    # This run starts from the caches of the first.
    stage.repo.write("models/in_horizon.sql", model("horizno"))
    mistyped, sent = stage.record("ciguard", "check")
    assert mistyped.status == 1 and "HORIZNO" in mistyped.output, mistyped
    assert not [sql for sql in sent if "iceberg table" in sql.lower() or "lake" in sql.lower()]


@pytest.mark.parametrize("environment", ["dbt-1.6", "dbt-1.8"])
def test_a_dbt_without_catalogs_ignores_the_file(tmp_path, environment):
    stage = stages.DuckDB(environment, tmp_path).create(project.FILES | {"catalogs.yml": CATALOGS})
    stage.repo.write("models/in_horizon.sql", model("horizon"))

    run = stage.json("check")

    results = {node["name"]: node["result"] for node in run.json["nodes"]}
    assert results == {"in_horizon": "pass"}, run
