"""Redshift and Snowflake: the real adapters' SQL, with a recording cursor for a warehouse."""

import json
import re
from pathlib import Path

import pytest

from ciguard.guard.statements import judge_sql
from tests.matrix import project
from tests.matrix.project import STG_ORDERS
from tests.matrix.stages import Stage

DRIVER = Path(__file__).with_name("recording_driver.py")
TARGETS = {
    "redshift": {"host": "127.0.0.1", "port": 1, "dbname": "db"},
    "snowflake": {"account": "none", "host": "127.0.0.1", "port": 1, "database": "db"},
}
WRITE = re.compile(
    r"(\s|--.*|/\*.*\*/)*(create|alter(?! session)|drop|insert|merge|update|delete|comment)"
)
INCREMENTAL = "materialized='incremental', unique_key='id', on_schema_change='sync_all_columns'"
CONFIGS = {
    "redshift": [
        "materialized='table', dist='id', sort='id'",
        "materialized='view', bind=false",
        "materialized='materialized_view', auto_refresh=false",
        *(
            f"{INCREMENTAL}, incremental_strategy='{s}'"
            for s in ("append", "delete+insert", "merge")
        ),
    ],
    "snowflake": [
        "materialized='table', cluster_by='id', automatic_clustering=true, query_tag='x'",
        "materialized='view', secure=true, copy_grants=true",
        "materialized='dynamic_table', target_lag='downstream', snowflake_warehouse='w'",
        *(
            f"{INCREMENTAL}, incremental_strategy='{strategy}'"
            for strategy in ("append", "delete+insert", "merge", "insert_overwrite")
        ),
    ],
}


class Recorded(Stage):
    def __init__(self, environment, folder, adapter):
        super().__init__(environment, folder)
        self.adapter = adapter

    def target(self, name):
        login = {"user": "nobody", "password": "none"}
        return {"type": self.adapter, "schema": name, **login, **TARGETS[self.adapter]}

    def record(self, *command, **options):
        log = self.folder / "statements"
        log.write_text("")
        run = self.run(DRIVER, self.adapter, log, *command, **options)
        return run, [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(
    params=[("dbt-1.6", "redshift"), ("cloud", "redshift"), ("cloud", "snowflake")],
    ids=["redshift-dbt16", "redshift-dbt111", "snowflake-dbt111"],
)
def stage(request, tmp_path):
    environment, adapter = request.param
    return Recorded(environment, tmp_path, adapter).create(project.FILES)


def test_the_guard_allows_each_materialization_in_the_sandbox_and_nowhere_else(stage):
    names = [f"model_{number}" for number in range(len(CONFIGS[stage.adapter]))]
    for name, config in zip(names, CONFIGS[stage.adapter], strict=True):
        sql = f"{{{{ config({config}) }}}}\nselect id, amount from {{{{ ref('raw_orders') }}}}"
        stage.repo.write(f"models/{name}.sql", sql)
    docs = "+schema: marts, +persist_docs: {relation: true, columns: true}"
    stage.repo.edit("dbt_project.yml", "+schema: marts", docs)
    existing = " ".join([*names[3:], "raw_orders", "stg_orders", "orders", "order_history"])

    first, fresh = stage.record("dbt", "build")
    second, again = stage.record("dbt", "build", env={"TABLES": existing})

    assert (first.status, second.status) == (0, 0), (first, second)
    temporary, verbs = set(), set()
    for sql in fresh + again:
        elsewhere = judge_sql(sql, stage.adapter, lambda *_: False, set())
        assert judge_sql(sql, stage.adapter, lambda *_: True, temporary) is None, sql
        if write := WRITE.match(sql.lower()):
            verbs.add(write[2])
            assert (elsewhere and elsewhere.certain) or "temporary" in sql, sql
    assert verbs >= {"create", "alter", "drop", "insert", "merge", "delete", "comment"}


def test_the_gate_sends_no_write_elsewhere_and_plan_and_verify_need_no_connection(stage):
    stage.repo.append(STG_ORDERS, "where id > 0\n")

    tested, statements = stage.record("ciguard", "test", "--format", "json")

    assert tested.status == 0, tested
    writes = [sql for sql in statements if WRITE.match(sql.lower())]
    assert writes
    assert tested.json["diffs"], tested.json["unchecked"]
    assert [sql for sql in writes if "ciguard_" not in sql or "audit" in sql] == []

    for profile in ("present", "absent"):
        if profile == "absent":
            stage.repo.delete("profiles.yml")
            stage.repo.write("ciguard.yml", f"adapter: {stage.adapter}\n")
        planned, sent = stage.record("ciguard", "plan", "--format", "json")
        assert (planned.names(), sent) == (tested.names(), []), planned
        verified, sent = stage.record("ciguard", "verify", "--format", "json")
        assert (verified.status, sent) == (0, []), verified


def test_the_views_that_stand_in_on_redshift_can_read_external_tables(stage):
    if stage.adapter != "redshift":
        pytest.skip("Only Redshift has late-binding views.")
    counting = "with recursive n (id) as (select 1) select n.id from n, {{ ref('orders') }}"
    stage.repo.write("models/counted.sql", f"{{{{ config(materialized='table') }}}}\n{counting}")
    stage.repo.append(project.ORDERS, "where id > 0\n")

    run, sent = stage.record("ciguard", "docs")

    views = [sql for sql in sent if "create view" in sql]
    assert any('."orders' in sql.partition(" as (")[0] for sql in views), run
    assert [sql for sql in views if "with no schema binding" not in sql or "recursive" in sql] == []


def test_only_a_fault_in_the_sql_is_blamed_on_the_change(stage):
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    runs = {
        kind: stage.record("ciguard", "check", "--format", "json", env={"FAILURE": kind})[0]
        for kind in ("lost", "denied", "sql")
    }

    assert {kind: run.status for kind, run in runs.items()} == {"lost": 2, "denied": 2, "sql": 1}
    assert "was lost" in runs["lost"].json["error"]["message"]
    assert "denied access" in runs["denied"].json["error"]["message"]


def test_a_statement_past_the_timeout_is_cancelled_and_is_no_outage(stage):
    stage.repo.write("ciguard.yml", "timeout: 2 s\n")
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    run, sent = stage.record("ciguard", "check", "--format", "json", env={"FAILURE": "slow"})

    assert run.status == 1, run
    assert "due to statement timeout" in run.findings("build-failed")[0]["message"]
    assert any(re.search(r"(terminate_backend|cancel_all_queries)\(77\)", sql) for sql in sent)
