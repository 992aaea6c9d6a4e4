"""Where the guard does not know all of dbt's statements, it trusts only those that dbt wrote."""

import re

from tests.gate.projects import unchecked
from tests.matrix import project
from tests.matrix.test_without_connection import Recorded

UNKNOWN = "frobnicate prod.orders"
WAYS_IN = {
    "queried": f"{{% do run_query('{UNKNOWN}') %}} select 1 as id",
    "executed": f"{{% do adapter.execute('{UNKNOWN}') %}} select 1 as id",
    "in_statement": f"{{% call statement() %}} {UNKNOWN} {{% endcall %}} select 1 as id",
    "in_macro": "{{ meddle() }} select 1 as id",
    "in_header": f"{{{{ config(materialized='table', sql_header='{UNKNOWN};') }}}} select 1 as id",
    "in_body": f"select 1 as id); {UNKNOWN}; select (1",
}


def test_a_projects_unknown_statement_is_refused_and_the_adapters_own_is_sent(tmp_path):
    stage = Recorded("dbt-1.6", tmp_path, "redshift").create(project.FILES)
    stage.repo.write({f"models/{name}.sql": sql for name, sql in WAYS_IN.items()})
    meddle = f"{{% macro meddle() %}}{{% do run_query('{UNKNOWN}') %}}{{% endmacro %}}"
    stage.repo.write("macros/meddle.sql", meddle)
    stage.repo.write("models/plain.sql", "{{ config(materialized='table') }} select 1 as id")

    run, sent = stage.record("ciguard", "check", "--format", "json", env={"OWN": "tidy up"})

    refused = {finding["node"].rpartition(".")[2] for finding in run.findings("unsafe-write")}
    assert refused == WAYS_IN.keys(), run
    assert not [sql for sql in sent if "frobnicate" in sql]
    assert [node["result"] for node in run.json["nodes"] if node["name"] == "plain"] == ["pass"]
    assert [sql for sql in sent if "tidy up" in sql]


def test_a_model_on_snowflake_draws_from_a_clone_of_its_sequence(tmp_path):
    stage = Recorded("cloud", tmp_path, "snowflake").create(project.FILES)
    stage.repo.write("models/keyed.sql", "select keys.ids.nextval as id")

    run, sent = stage.record("ciguard", "check", "--format", "json")

    assert run.findings("unsafe-write") == run.findings("build-failed") == [], run
    [clone] = [sql for sql in sent if "create sequence" in sql]
    copy = re.search(r"exists (db\.ciguard_\w+\.IDS) clone db\.KEYS\.IDS", clone)[1]
    assert [sql for sql in sent if f"select {copy}.nextval as id" in sql]


def test_a_dynamic_table_that_would_touch_production_is_a_plain_table(tmp_path):
    def dynamic(sql, mode="auto"):
        config = "materialized='dynamic_table', target_lag='1 hour', snowflake_warehouse='w'"
        return f"{{{{ config({config}, refresh_mode='{mode}') }}}}\n{sql}\n"

    plain = {
        "on_source": dynamic("select id from {{ source('live', 'events') }}"),
        "on_name": dynamic("select id from {{ ref('stored') }}, live.events"),
        "on_bare_name": dynamic("select id from events"),
        "on_string": dynamic("select id from table('live.events')"),
        "on_open_view": dynamic("select id from {{ ref('open_view') }}"),
        "on_inlined": dynamic("select id from {{ ref('inlined') }}"),
        "full_on_unknown": dynamic("select id from live.pipeline", "full"),
    }
    kept = {
        "on_table": dynamic("with a as (select id from {{ ref('stored') }}) select id from A"),
        "on_closed_view": dynamic("select id from {{ ref('closed_view') }}"),
        "on_dynamic": dynamic("select id from {{ ref('on_table') }}"),
        "on_plain": dynamic("select id from {{ ref('on_source') }}"),
        "full_on_table": dynamic("select id from live.events", "FULL"),
    }
    by_hand = "create dynamic table {{ this }}_copy target_lag = downstream warehouse = w as "
    by_hand += "select id from live.events"
    others = {
        "stored": f'{{{{ config(materialized="table", post_hook="{by_hand}") }}}} select 1 as id',
        "open_view": "{{ config(materialized='view') }} select id from live.events",
        "closed_view": "{{ config(materialized='view') }} select id from {{ ref('stored') }}",
        "inlined": "{{ config(materialized='ephemeral') }} select id from live.events",
    }
    stage = Recorded("cloud", tmp_path, "snowflake").create(project.FILES)
    stage.repo.write({f"models/{name}.sql": sql for name, sql in (plain | kept | others).items()})
    stage.repo.write("models/live.yml", "sources: [{name: live, tables: [{name: events}]}]")

    run, sent = stage.record("ciguard", "check", "--format", "json", env={"TABLES": "events"})

    assert run.findings("unsafe-write") == run.findings("build-failed") == [], run
    assert set(re.findall(r"create dynamic table \S+\.(\w+)", "\n".join(sent))) == kept.keys()
    assert unchecked(run, "materialization").keys() == plain.keys()
    assert "creates a dynamic table" in unchecked(run, "hook")["stored"]
