"""Databricks: the real adapter's SQL, with a recording cursor for a warehouse."""

import json
import re
from pathlib import Path

import pytest

from ciguard.guard.statements import judge_sql
from ciguard.model.sandbox import Sandbox
from tests.matrix import project
from tests.matrix.project import STG_ORDERS
from tests.matrix.stages import Stage

DRIVER = Path(__file__).with_name("databricks_driver.py")
SELECT = "select\n    id,\n    amount\nfrom {{ ref('stg_orders') }}\n"
INCREMENTAL = "materialized='incremental', unique_key='id', on_schema_change='sync_all_columns'"
CONFIGS = {
    "clustered": "materialized='table', liquid_clustered_by='id', databricks_tags={'a': 'b'}",
    "elsewhere": "materialized='table', catalog='production'",
    "at_root": "materialized='table', location_root='/production'",
    "at_path": "materialized='table', options={'path': '/production/at_path'}",
    "parquet": "materialized='table', location_root='/production', file_format='parquet'",
    "in_lake": "materialized='table', catalog_name='lake'",
    "parquet_in_lake": "materialized='table', catalog_name='lake', file_format='parquet'",
    "cached": "materialized='materialized_view', schedule={'cron': '0 0 * * * ?'}",
    "appended": f"{INCREMENTAL}, incremental_strategy='append'",
    "merged": f"{INCREMENTAL}, incremental_strategy='merge'",
    "replaced": f"{INCREMENTAL}, incremental_strategy='delete+insert'",
    "overwritten": f"{INCREMENTAL}, incremental_strategy='insert_overwrite', partition_by='id'",
}
METRIC_VIEW = """\
{{ config(materialized='metric_view') }}
version: 1.1
source: "{{ ref('orders') }}"
comment: Money that's paid into accounts; delete from nowhere
dimensions: [{name: id, expr: id}]
measures:
  - name: amount
    expr: sum(amount)
"""
METRIC_VIEW_YAML = """\
models:
  - name: sums
    description: The sums of orders.
    columns:
      - {name: id, description: The order., data_tests: [not_null]}
      - {name: amount, description: Its sum.}
"""
FILES = {
    **project.FILES,
    **{f"models/{name}.sql": f"{{{{ config({it}) }}}}\n{SELECT}" for name, it in CONFIGS.items()},
    "models/streamed.sql": "{{ config(materialized='streaming_table', schedule={'cron': '0 0 * * * ?'}) }}\n"  # noqa: E501
    "select\n    id,\n    amount\nfrom stream({{ ref('orders') }})\n",
    "models/sums.sql": METRIC_VIEW,
    "catalogs.yml": """\
catalogs:
  - name: lake
    active_write_integration: files
    write_integrations:
      - name: files
        catalog_type: unity
        table_format: default
        file_format: delta
        adapter_properties: {location_root: /production}
""",
}


class Databricks(Stage):
    adapter = "databricks"

    def target(self, name):
        login = {"host": "127.0.0.1", "http_path": "/sql/1.0/warehouses/none", "token": "made-up"}
        return {"type": "databricks", **login, "catalog": "ci", "schema": name, "threads": 2}

    def record(self, *arguments, env=None):
        log = self.folder / "statements"
        log.write_text("")
        run = self.run(DRIVER, log, "ciguard", *arguments, env=env)
        return run, [json.loads(line) for line in log.read_text().splitlines()]


def is_in_a_sandbox(database, schema):
    return database in (None, "", "ci") and Sandbox.of_schema(schema) is not None


@pytest.mark.parametrize("second_version", ["false", "true"])
def test_all_is_built_compared_and_rehearsed_inside_the_sandbox(tmp_path, second_version):
    flags = f"flags: {{use_materialization_v2: {second_version}}}\n"
    files = FILES | {"dbt_project.yml": FILES["dbt_project.yml"] + flags}
    stage = Databricks("databricks", tmp_path).create(files)
    stage.repo.append(STG_ORDERS, "where id > 0\n")
    for name in ("appended", "merged", "replaced", "overwritten"):
        stage.repo.append(f"models/{name}.sql", "where id > 0\n")

    run, sent = stage.record("check", "--format", "json")

    assert run.findings("build-failed") == []
    assert {node["result"] for node in run.json["nodes"]} == {"pass"}, run
    assert run.findings("unsafe-write") == []
    # The made-up difference in every table earns each incremental one a warning.
    assert {finding["severity"] for finding in run.findings("incremental-break")} == {"warning"}
    unchecked = {
        (entry["check"], str(entry["node"]).split(".")[-1]) for entry in run.json["unchecked"]
    }
    assert {entry for entry in unchecked if entry[0] not in ("hook", "incremental")} == {
        ("format", "parquet"),
        ("format", "parquet_in_lake"),
        ("data", "sums"),
        # It has no key, and the made-up difference is as large between two builds of the head.
        ("data", "order_log"),
    }, run.json["unchecked"]
    compared = {diff["node"].split(".")[-1] for diff in run.json["diffs"]}
    assert compared >= {"stg_orders", "orders", "streamed", *CONFIGS}

    text = " ".join(" ".join(sent).lower().split())
    for words in ("streaming table", "with metrics", "merge into", "full join", " as weight"):
        assert words in text
    assert ("by name select * from" in text) >= (second_version == "true")
    assert not re.search(r"production[/'`\"]|audit`?\.|cron|using parquet", text)
    temporary = set()
    for sql in sent:
        assert judge_sql(sql, "databricks", is_in_a_sandbox, temporary) is None, sql


def test_a_metric_view_is_yaml_in_which_indentation_counts(tmp_path):
    files = project.FILES | {"models/sums.sql": METRIC_VIEW, "models/sums.yml": METRIC_VIEW_YAML}
    stage = Databricks("databricks", tmp_path).create(files)
    stage.repo.edit("models/sums.sql", "  - name: amount\n    expr", "- name: amount\n  expr")
    edited = stage.repo.read("models/sums.sql")

    tested, _ = stage.record("test", "--format", "json")
    verified, sent = stage.record("verify", "--format", "json")

    assert tested.names() == {"sums"}, tested
    assert [f for f in tested.findings() + verified.findings() if "lint" in f["rule"]] == []
    assert stage.repo.read("models/sums.sql") == edited
    assert (tested.status, verified.status, sent) == (0, 0, []), (tested, verified)


def test_a_view_can_stand_in_for_a_table_with_a_row_filter_and_a_mask(tmp_path):
    row_filter = "{'function': 'gov.rules.own_rows', 'columns': ['id']}"
    files = project.FILES | {
        "models/guarded.sql": f"{{{{ config(materialized='table', row_filter={row_filter}) }}}}\n"
        + SELECT,
        "models/guarded.yml": METRIC_VIEW_YAML.replace("sums\n", "guarded\n").replace(
            "Its sum.", "Its sum., column_mask: {function: gov.rules.stars}"
        ),
    }
    stage = Databricks("databricks", tmp_path).create(files)
    stage.repo.append("models/guarded.sql", "where id > 0\n")

    run, sent = stage.record("docs")

    assert run.status == 0, run
    assert any(re.search(r"create or replace view \S+guarded", sql) for sql in sent)


def test_only_a_fault_in_the_sql_or_a_timeout_is_blamed_on_the_change(tmp_path):
    stage = Databricks("databricks", tmp_path).create(project.FILES)
    stage.repo.write("ciguard.yml", "timeout: 2 s\n")
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    runs = {}
    for kind in ("lost", "session", "denied", "sql", "slow"):
        runs[kind], _ = stage.record("check", "--format", "json", env={"FAILURE": kind})

    assert [run.status for run in runs.values()] == [2, 2, 2, 1, 1], runs
    assert "denied access" in runs["denied"].json["error"]["message"]
    assert "due to statement timeout" in runs["slow"].findings("build-failed")[0]["message"]
