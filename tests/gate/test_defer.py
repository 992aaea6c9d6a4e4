"""Unchanged parents are read from production, which is only ever read."""

from tests.gate.databases import NO_RULES
from tests.gate.projects import (
    chain,
    documented,
    duck,
    on_postgres,
    properties,
    results,
    unchecked,
)
from tests.support import tiny_project

DEFER = {"ciguard.yml": "defer: prod\n"}


def test_only_what_production_lacks_is_built(make_repo, postgres):
    source = {"name": "raw", "schema": "{{ target.schema }}_raw", "tables": [{"name": "rates"}]}
    repo = make_repo(
        chain(
            {**DEFER, **on_postgres(postgres), "models/sources.yml": properties(sources=[source])}
        )
    )
    repo.dbt("build", "--target", "prod")
    postgres.query("create schema analytics_raw; create table analytics_raw.rates as select 2 as r")
    postgres.query("drop view analytics.orders cascade")
    postgres.query("create schema dev; create table dev.orders as select 1 as stale")
    repo.append("models/revenue.sql", "cross join {{ source('raw', 'rates') }}\n")
    run = repo.json("check")
    assert run.status == 0, run
    assert run.names("parent") == {"orders"}
    assert postgres.schemas() == {"analytics", "analytics_raw", "dev"}


def test_the_base_reads_productions_sources_too_where_the_role_may(make_repo, postgres):
    tables = [{"name": "old"}, {"name": "secret"}]
    source = {"name": "raw", "schema": "{{ target.schema }}_raw", "tables": tables}
    files = {
        "models/sources.yml": properties(sources=[source]),
        "models/log.sql": "{{ config(materialized='incremental') }}\n"
        "select * from {{ source('raw', 'old') }}\n",
    }
    postgres.query(
        "create schema analytics_raw create table old (a int, b int) create table secret (a int);"
        "create schema dev_raw create table secret (a int);"
        "grant create on database shop to reporter;"
        "grant usage on schema analytics_raw, dev_raw to reporter;"
        "grant select on analytics_raw.old, dev_raw.secret to reporter"
    )
    repo = make_repo(chain({**DEFER, **on_postgres(postgres, "reporter"), **files}))
    repo.edit("models/log.sql", "old", "secret")
    run = repo.json("check")
    assert "needs a full refresh" in run.findings("incremental-break")[0]["message"], run
    assert "permission denied" in unchecked(run, "production")["secret"]


def test_a_parent_in_an_older_shape_is_built_and_named(make_repo):
    repo = make_repo(chain(DEFER), branch=None)
    repo.dbt("build", "--target", "prod")
    repo.edit("models/stg_orders.sql", "    id,", "    id,\n    1 as quantity,")
    repo.commit("Merged, but not yet deployed")
    repo.branch("change")
    repo.edit("models/revenue.sql", "sum(amount)", "sum(amount * quantity)")
    run = repo.json("check")
    assert run.status == 0, run
    assert run.names("parent") == {"orders", "stg_orders"}
    assert "stg_orders lacks the column quantity" in unchecked(run, "production")["orders"]


def test_production_in_another_file_is_attached_and_a_manifest_serves_too(make_repo):
    repo = make_repo(chain(), branch=None)
    repo.edit("profiles.yml", "shop.duckdb, schema: analytics", "prod.duckdb, schema: analytics")
    repo.commit()
    repo.dbt("build", "--target", "prod")
    before = (repo / "prod.duckdb").read_bytes()
    repo.append("models/revenue.sql", "where id > 0\n")
    run = repo.json("check", "--state", "target")
    assert (run.status, run.names("parent")) == (0, set()), run
    assert (repo / "prod.duckdb").read_bytes() == before
    repo.delete("prod.duckdb")
    repo.write(DEFER)
    run = repo.json("check")
    assert (run.status, len(run.names("parent"))) == (0, 3), run
    assert "prod.duckdb does not exist" in " ".join(run.json["notices"])


def test_a_new_unit_test_and_a_new_test_never_run_in_production(make_repo):
    repo = make_repo(chain(DEFER))
    repo.dbt("build", "--target", "prod")
    before = duck(repo / "shop.duckdb", "show all tables")
    given = [{"input": "ref('orders')", "rows": [{"amount": 1}, {"amount": 2}]}]
    unit = {"name": "sums", "model": "revenue", "given": given, "expect": {"rows": [{"total": 4}]}}
    entry = documented("stg_orders", "id", "amount")
    entry["columns"][1]["data_tests"] = [{"unique": {"config": {"store_failures": True}}}]
    repo.write("models/stg_orders.yml", properties(entry, unit_tests=[unit]))
    run = repo.json("check")
    assert results(run)["unique_stg_orders_amount"] == "pass"
    assert [each["test"] for each in run.findings("test-failed")] == ["unit_test.shop.revenue.sums"]
    assert duck(repo / "shop.duckdb", "show all tables") == before


def test_a_parent_that_production_has_from_older_code_is_built(make_repo):
    files = {
        "macros/twice.sql": "{% macro twice(x) %}{{ x }} * 2{% endmacro %}",
        "seeds/rates.csv": "n\n1\n",
        "models/edited.sql": "select 1 as n",
        "models/below.sql": "select * from {{ ref('edited') }}",
        "models/calling.sql": "select {{ twice(1) }} as n",
        "models/commented.sql": "select 1 as n",
        "models/same.sql": "{{ config(materialized='table' if target.name == 'prod' else 'view') }}"
        "select 1 as n",
    }
    repo = make_repo(
        tiny_project({**files, "ciguard.yml": NO_RULES + "defer: prod\n"}), branch=None
    )
    repo.dbt("build", "--target", "prod")
    repo.git("tag", "release")
    repo.edit("macros/twice.sql", "* 2", "* 3")
    repo.edit("seeds/rates.csv", "1", "2")
    repo.edit("models/edited.sql", "1", "2")
    repo.append("models/commented.sql", " -- One.\n")
    repo.commit("Merged, but not yet deployed")
    repo.branch("change")
    parents = ("rates", "below", "calling", "commented", "same")
    selects = [f"select n from {{{{ ref('{name}') }}}}" for name in parents]
    repo.write("models/total.sql", " union all ".join(selects))
    assumed = "taken to be at the base"
    repo.write("tests/no_rows.sql", "select n from {{ ref('total') }}")

    run = repo.json("check")
    assert run.names("parent") == set(), run
    assert assumed in " ".join(run.json["notices"])
    with_state = repo.json("check", "--state", "target")
    repo.append("ciguard.yml", "deployed: release\n")
    for run in (with_state, repo.json("check")):
        assert run.names("parent") == {"rates", "edited", "below", "calling"}, run
        assert "main's version of edited" in unchecked(run, "production")["below"]
        assert assumed not in " ".join(run.json["notices"])
    repo.edit("ciguard.yml", "release", "relaese")
    run = repo.ciguard("check")
    assert (run.status, "`deployed: relaese` is not a branch" in run.output) == (2, True), run
