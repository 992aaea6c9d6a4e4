"""`test` and `verify`, with real git, dbt and databases."""

import json
import re
import shutil
import signal

import duckdb

from ciguard.model.facts import BuiltColumn
from tests.gate.projects import wait_for
from tests.receipts.loop_project import (
    entry,
    loop_project,
    not_run,
    read,
    receipts,
    recorded,
    results,
)


def wait_until_c_starts(process):
    wait_for(lambda: re.search(r"START sql table model \S+\.c ", process.stderr))


def test_only_what_has_not_passed_runs(make_repo, tmp_path):
    repo = make_repo(loop_project())
    repo.edit("models/a.sql", "select 1 as id", "select 1+2 AS id")
    repo.edit("models/b.sql", "2", "4")
    first = repo.json("test")
    assert (first.status, results(first, "pass")) == (0, {"a", "b", "c"})
    assert "select 1 + 2 as id" in repo.read("models/a.sql")
    for file in receipts(repo):
        assert not any(text in file.read_text() for text in ("ciguard_", str(tmp_path), "duckdb"))

    repo.edit("models/b.sql", "4", "5")
    repo.edit("models/a.yml", "One row.", "A single row.")
    repo.append("models/a.sql", "-- A remark.\n")
    refused = repo.json("verify")
    assert refused.status == 1
    assert not_run(refused) == {
        "b": "b must be tested again: since it passed, it changed on this branch.",
        "c": "c must be tested again: since it passed, b changed on this branch.",
    }
    second = repo.json("test")
    assert (results(second, "pass"), results(second, "recorded")) == ({"b", "c"}, {"a"})
    assert recorded(repo) == ["a", "b", "c"]
    with duckdb.connect(repo / "shop.duckdb") as database:
        ((schema,),) = database.sql(
            "select schema_name from duckdb_views() where view_name = 'c'"
        ).fetchall()
        assert database.sql(f"select id from {schema}.c order by 1").fetchall() == [(3,), (5,)]
    assert schema in second.output
    assert f'"{schema}"."a"' in repo.ciguard("compile", "c").stdout

    repo.commit()
    clone = repo.clone(tmp_path / "clone", "--config", "core.autocrlf=true")
    elsewhere = clone.json("verify", "--target", "prod", "--base", "origin/main")
    assert (elsewhere.status, results(elsewhere, "recorded")) == (0, {"a", "b", "c"})
    assert not (clone / "shop.duckdb").exists()


def test_a_new_test_runs_alone_and_its_warning_comes_back(make_repo):
    repo = make_repo(loop_project())
    warning = "{accepted_values: {values: [7], config: {severity: warn}}}"
    repo.write("models/a.yml", entry("a", f"[not_null, {warning}]"))
    run = repo.json("test")
    assert (run.status, run.names(), run.names("parent")) == (0, set(), {"a"})
    assert recorded(repo) == ["accepted_values_a_id__7"]
    verified = repo.json("verify")
    (finding,) = verified.findings()
    assert (verified.status, finding["rule"], finding["severity"]) == (0, "test-failed", "warning")
    assert (finding["node"], finding["path"]) == ("model.shop.a", "models/a.yml")


def test_after_a_failure_the_next_run_goes_on_from_there(make_repo):
    repo = make_repo(loop_project())
    repo.edit("models/a.sql", "1 as id", "3 as id")
    repo.edit("models/b.sql", "2", "cast(null as integer)")
    failed = repo.json("test")
    assert (failed.status, len(failed.findings("test-failed")), recorded(repo)) == (1, 1, ["a"])

    repo.write("models/b.sql", "select 4 as id\n")
    with duckdb.connect(repo / "shop.duckdb") as database:
        ((schema,),) = database.sql(
            "select schema_name from duckdb_tables() where table_name = 'a'"
        ).fetchall()
        database.sql(f"drop table {schema}.a")
    resumed = repo.json("test")
    # a has passed, but c needs the table that is gone.
    assert (resumed.status, results(resumed, "pass")) == (0, {"a", "b", "c"})
    assert recorded(repo) == ["a", "b", "c"]


def test_after_ctrl_c_the_next_run_goes_on_from_there(make_repo):
    slow = "{{ config(materialized='table') }}\nselect max(range) as id\nfrom range(1000000000000)"
    repo = make_repo(loop_project())
    repo.edit("models/a.sql", "1 as id", "3 as id")
    quick = repo.read("models/c.sql")
    repo.write("models/c.sql", slow + ", {{ ref('a') }}\n")
    with repo.start("test", "--verbose") as process:
        wait_until_c_starts(process)
        process.send_signal(signal.SIGINT)
        stopped = process.finish()
    assert (stopped.status, recorded(repo)) == (130, ["a"])
    receipt = read(receipts(repo)[0])[0]
    assert receipt.head.columns == receipt.base.columns == (BuiltColumn("id", "integer"),)

    repo.write("models/c.sql", quick)
    resumed = repo.json("test")
    assert (resumed.status, results(resumed, "recorded")) == (0, {"a"})


def test_verify_recomputes_the_rules_without_a_profile(make_repo):
    gone = "      - {name: gone, description: Soon gone.}\n"
    queries = "{% do run_query('select 1') %}\nselect 5 as id\n"
    repo = make_repo(
        loop_project(
            {
                "ciguard.yml": "adapter: duckdb\n",
                "models/b.sql": "{{ config(materialized='ephemeral') }}\n"
                "select\n    2 as id,\n    0 as gone\n",
                "models/b.yml": entry("b", columns=gone),
            }
        )
    )
    repo.edit("models/b.sql", "gone", "fresh")
    repo.write("models/a.sql", queries)
    tested = repo.json("test")
    assert (tested.status, recorded(repo)) == (1, ["a", "b", "c"])

    repo.delete("profiles.yml")
    verified = repo.json("verify")
    rules = {each["rule"] for each in verified.findings()}
    assert rules == {"column-stale", "column-unlisted", "column-removed"}
    assert verified.findings() == tested.findings()
    assert [(each["node"], each["check"]) for each in verified.json["unchecked"]] == [
        ("model.shop.a", "lint")
    ]
    repo.edit("models/b.yml", "name: gone", "name: fresh")
    assert repo.json("verify").status == 0


def test_an_incremental_break_earns_a_receipt_only_with_a_waiver(make_repo):
    config = "{{ config(materialized='incremental', on_schema_change='fail') }}\n"
    repo = make_repo(loop_project({"models/b.sql": config + "select 2 as id\n"}))
    repo.write("models/b.sql", config + "select\n    2 as id,\n    3 as more\n")
    documented = entry("b", columns="      - {name: more, description: More.}\n")
    repo.write("models/b.yml", documented)
    [broken] = repo.json("test").findings("incremental-break")
    assert recorded(repo) == []

    repo.append("models/b.yml", f"    {broken['fix'].split('`')[-2]}\n")
    assert (repo.json("test").status, recorded(repo)) == (0, ["b", "c"])
    repo.write("models/b.yml", documented)
    assert [each["rule"] for each in repo.json("verify").findings()] == ["incremental-break"]


def test_marking_a_column_sensitive_needs_the_lineage_below_it(make_repo):
    repo = make_repo(loop_project({"models/d.sql": "select id from {{ ref('c') }}\n"}))
    repo.edit("models/a.yml", "name: id,", "name: id, meta: {sensitive: true},")
    repo.append("models/d.sql", "where id > 0\n")
    assert set(not_run(repo.json("verify"))) == {"c", "d"}
    tested = repo.json("test").findings("sensitive-unmarked")
    assert {each["node"] for each in tested} == {"model.shop.c", "model.shop.d"}
    verified = repo.json("verify")
    assert (verified.findings("sensitive-unmarked"), not_run(verified)) == (tested, {})


def test_a_run_without_data_records_nothing(make_repo):
    repo = make_repo(loop_project())
    repo.edit("models/c.sql", "union all", "union")
    run = repo.json("test", "--empty")
    assert (run.status, receipts(repo)) == (0, [])
    assert "Nothing was recorded" in run.output


def test_staged_and_damaged_receipts(make_repo):
    repo = make_repo(loop_project(), directory="dbt")
    repo.edit("dbt/models/c.sql", "union all", "union")
    assert repo.json("test").status == 0
    repo.git("add", "dbt/models")
    (finding,) = repo.json("verify", "--staged").findings()
    assert finding["fix"] == "Run `git add dbt/.ciguard/receipts`."

    repo.git("add", "dbt/.ciguard/receipts")
    (file,) = (repo / "dbt/.ciguard/receipts").glob("*.json")
    whole = file.read_text()
    file.write_text(f"<<<<<<< ours\n{whole}=======\n>>>>>>> theirs\n")
    assert repo.json("verify", "--staged").status == 0
    damaged = repo.json("verify")
    assert set(not_run(damaged)) == {"c"} and "has conflict markers" in damaged.output
    assert (repo.json("test").status, file.read_text()) == (0, whole)


def test_on_postgres_the_kept_sandbox_does_not_block_production(make_repo, postgres):
    outputs = {"dev": postgres.target("dev"), "prod": postgres.target("analytics")}
    profiles = json.dumps({"shop": {"target": "dev", "outputs": outputs}})
    repo = make_repo(loop_project({"profiles.yml": profiles, "ciguard.yml": "defer: prod\n"}))
    postgres.query("create schema analytics; create table analytics.a as select 1 as id")
    assert '"analytics"."a"' in repo.ciguard("compile", "c").stdout
    repo.edit("models/b.sql", "2", "4")
    run = repo.json("test")
    assert (run.status, results(run, "pass")) == (0, {"b", "c"})
    postgres.query("alter table analytics.a alter column id type bigint")
    (sandbox,) = postgres.schemas() - {"analytics"}
    assert postgres.query(f"select id from {sandbox}.c order by 1") == [(1,), (4,)]
    assert repo.ciguard("clean").status == 0
    assert postgres.schemas() == {"analytics"}


def test_after_the_warehouse_is_lost_the_next_run_goes_on_from_there(make_repo, postgres):
    outputs = {"dev": {**postgres.target("dev"), "threads": 1, "retries": 0}}
    profiles = json.dumps({"shop": {"target": "dev", "outputs": outputs}})
    repo = make_repo(loop_project({"profiles.yml": profiles}))
    postgres.query(
        "create function public.hang_up(for_good bool) returns int security definer as $$ begin "
        "while for_good loop perform pg_sleep(0.1); end loop; "
        "return pg_terminate_backend(pg_backend_pid())::int; end $$ language plpgsql",
        "postgres",
    )
    table = "{{ config(materialized='table') }}\n"
    sound = table + repo.read("models/c.sql")
    repo.edit("models/a.sql", "1 as id", "txid_current() as id")
    repo.write("models/c.sql", sound + "where public.hang_up(true) > 0\n")
    with repo.start("test", "--verbose") as process:
        wait_until_c_starts(process)
        postgres.query("alter role builder nologin", "postgres")
        hang_up = "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'builder'"
        postgres.query(hang_up, "postgres")
        stopped = process.finish()
    assert (stopped.status, recorded(repo)) == (2, ["a"])
    assert "cut off before it read the columns" in not_run(repo.json("verify"))["a"]

    postgres.query("alter role builder login", "postgres")
    (kept,) = postgres.schemas()
    rows = postgres.query(f"select id from {kept}.a")
    # This time the warehouse is back at once.
    repo.edit("models/c.sql", "true", "false")
    repo.edit("models/b.sql", "2", "4")
    assert repo.json("test").status == 2
    assert postgres.query(f"select id from {kept}.a") == rows
    repo.write("models/c.sql", sound)
    resumed = repo.json("test")
    assert (resumed.status, results(resumed, "recorded")) == (0, {"a", "b"})
    assert recorded(repo) == ["a", "b", "c"]


def test_an_empty_model_needs_no_receipt_and_is_listed_as_not_checked(make_repo):
    repo = make_repo(loop_project({"ciguard.yml": "rules: {model-untested: off}\n"}))
    repo.write({"models/d.sql": "", "models/d.yml": "models: [{name: d, description: To come.}]\n"})
    run = repo.json("verify")
    assert (run.status, results(run, "skipped")) == (0, {"d"})
    assert "its file is empty" in [each["reason"] for each in run.json["unchecked"]]


def test_a_run_that_passes_with_a_node_skipped_says_that_it_has_no_receipt(make_repo):
    repo = make_repo(loop_project({"packages.yml": "packages: [{local: ../kit}]\n"}))
    kit = repo.root.parent / "kit"
    (kit / "macros").mkdir(parents=True)
    (kit / "dbt_project.yml").write_text("name: kit\nversion: '1.0'\nconfig-version: 2\n")
    (kit / "macros/audit.sql").write_text(
        "{% macro audit() %}{% do run_query('create table main.log (n int)') %}{% endmacro %}"
    )
    repo.link_packages()
    repo.append("models/c.sql", "{{ kit.audit() }}\n")
    run = repo.json("test")
    assert (run.status, receipts(repo)) == (0, []), run
    assert "No pass was recorded for c" in run.output


def test_a_unit_test_that_is_renamed_while_its_source_changes_is_asked_for_once(make_repo):
    unit_test = "unit_tests: [{name: before, model: b, given: [], expect: {rows: [{id: 2}]}}]\n"
    files = {
        "models/b.sql": "select id from {{ source('raw', 'b') }}\n",
        "models/staging/sources.yml": "sources: [{name: raw, tables: [{name: b}]}]\n",
        "models/marts/unit.yml": unit_test,
    }
    repo = make_repo(loop_project(files))
    repo.edit("models/c.sql", "union all", "union")
    repo.json("verify")
    repo.edit("models/marts/unit.yml", "before", "after")
    repo.edit("models/staging/sources.yml", "{name: b}", "{name: b, identifier: other}")
    ids = [node["id"] for node in repo.json("verify").json["nodes"]]
    assert [each for each in ids if each.startswith("unit_test")] == ["unit_test.shop.b.after"]


def test_local_receipts_serve_the_hook_and_a_fork_gets_one_message(make_repo, tmp_path):
    repo = make_repo(loop_project({"ciguard.yml": "receipts: local\n"}))
    repo.edit("models/b.sql", "2", "4")
    repo.git("add", "--all")
    assert not_run(repo.json("verify", "--staged")).keys() == {"b", "c"}
    assert (repo.json("test").status, repo.status()) == (0, "M  models/b.sql")
    shutil.rmtree(repo / ".ciguard/cache/verdicts")
    assert repo.json("verify", "--staged").status == 0

    repo.commit()
    fork = repo.clone(tmp_path / "fork")
    run = fork.json("verify", "--base", "origin/main", env={"GITHUB_ACTIONS": "true"})
    (finding,) = run.findings()
    assert run.status == 1 and "A maintainer must" in finding["fix"]
