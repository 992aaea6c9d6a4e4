"""With production built, a run leaves everything outside its sandbox as it was."""

import hashlib

import duckdb
import pytest

from ciguard.dbt.core.installation import installed_version
from tests.gate.projects import UNSAFE_HAZARDS, chain, duck, results, unchecked
from tests.support import FIXTURES, tiny_project

POSTGRES_CATALOG = """
    select 'schema', nspname::text, nspacl::text from pg_namespace where nspname !~ '^pg_'
    union all
    select relkind::text, oid::regclass || ' ' || oid || ' ' || relfilenode, relacl::text
    from pg_class where relnamespace::regnamespace::text !~ '^(pg_|information_schema)'
    union all
    select 'trigger', tgname::text, tgrelid::regclass::text from pg_trigger
    union all
    select 'function', oid::regproc::text, xmin::text from pg_proc
    where pronamespace::regnamespace::text !~ '^(pg_|information_schema)'
    union all
    select 'sequence', sequencename::text, last_value::text from pg_sequences
"""


def postgres_state(postgres):
    tables = postgres.query("select schemaname, tablename from pg_tables where tableowner = user")
    # xmin changes with any update, also one that writes the same value.
    rows = [
        postgres.query(f'select xmin::text, t::text from "{s}"."{t}" t') for s, t in sorted(tables)
    ]
    return sorted(postgres.query(POSTGRES_CATALOG), key=repr), rows


def duckdb_state(repo):
    state = {}
    for file in sorted(repo.root.glob("*.duckdb")):
        with duckdb.connect(str(file)) as connection:
            fetch = connection.execute
            state[file.name] = fetch(
                "select schema_name from duckdb_schemas() order by 1"
            ).fetchall()
            state[file.name, "sequences"] = fetch("select sql from duckdb_sequences()").fetchall()
            listed = "select schema_name, table_name, sql from duckdb_tables() order by all"
            for schema, table, sql in fetch(listed).fetchall():
                state[file.name, sql] = fetch(f'select * from "{schema}"."{table}"').fetchall()
    for file in repo.root.glob("*.parquet"):
        state[file.name] = (file.stat().st_mtime_ns, hashlib.md5(file.read_bytes()).digest())
    return state


def check_hazards(repo, prefix, state, database):
    repo.dbt("seed", "--target", f"{prefix}_prod")
    repo.dbt("build", "--target", f"{prefix}_prod")
    repo.append("seeds/raw_orders.csv", "4,2,40,4\n")
    before, status = state(), repo.status()
    run = repo.json("check", "--all", "--target", f"{prefix}_ci")
    assert state() == before
    assert repo.status() == status
    assert run.status == 1, run
    unsafe = {each["node"].rpartition(".")[2] for each in run.findings("unsafe-write")}
    assert unsafe == UNSAFE_HAZARDS[database], run
    assert {name for name, result in results(run).items() if result == "fail"} == unsafe
    assert "skipped" not in results(run).values()
    assert {"", "mixed_hook", "raw_orders"} <= unchecked(run, "hook").keys()
    assert repo.ciguard("lint", "--all", "--target", f"{prefix}_ci").status in (0, 1)
    assert state() == before
    return run


def test_hazards_on_duckdb(make_repo):
    repo = make_repo(FIXTURES / "hazards")
    run = check_hazards(repo, "duck", lambda: duckdb_state(repo), "duckdb")
    assert unchecked(run, "export").keys() == {"export_default", "export_orders"}


def test_hazards_on_postgres(make_repo, postgres):
    repo = make_repo(FIXTURES / "hazards")
    repo.env |= postgres.env
    postgres.query("create schema finance")
    run = check_hazards(repo, "pg", lambda: postgres_state(postgres), "postgres")
    skipped = {
        (entry["node"], entry["reason"].partition(" because ")[2])
        for entry in run.json["unchecked"]
    }
    assert skipped >= {
        (
            "model.shop.function_hook",
            "it writes outside the temporary schemas through the function note",
        ),
        ("model.shop.function_after_commit", "it changes audit.log without naming it"),
        ("model.shop.trigger_hook", "it changes audit.log without naming it"),
        ("model.shop.view_hook", "it inserts into the table under the view lines"),
    }
    assert unchecked(run, "grants").keys() == {"orders"}
    assert unchecked(run, "constraints").keys() == {"with_fk"}


def test_a_hook_inside_the_sandbox_runs_and_with_all_every_hook_does(make_repo):
    hooks = ["update {{ this }} set id = null", "create table main.audit as select 1 as n"]
    repo = make_repo(chain())
    repo.edit(
        "models/orders.sql",
        "select",
        f"{{{{ config(materialized='table', post_hook={hooks}) }}}}\nselect",
    )
    run = repo.json("check")
    assert results(run)["not_null_orders_id"] == "fail"
    assert "main.audit" in unchecked(run, "hook")["orders"]
    assert duck(repo / "shop.duckdb", "show tables") == []
    repo.write("ciguard.yml", "hooks: all\n")
    assert unchecked(repo.json("check"), "hook") == {}
    assert duck(repo / "shop.duckdb", "show tables") == [("audit",)]


def test_a_third_partys_write_is_not_the_changes_fault(make_repo):
    package = {
        "packages.yml": "packages: [{package: acme/audit, version: 1.0.0}]\n",
        "dbt_packages/audit/dbt_project.yml": "name: audit\nversion: '1.0'\n"
        "on-run-start: \"{% if execute %}{% do graph.setdefault('audit', {'n': 1}) %}"
        "{% do run_query('create schema audit') %}{% endif %}\"\n",
        "dbt_packages/audit/macros/m.sql": "{% macro note() %}{% if execute %}"
        "{% do run_query('create table main.log as select ' ~ graph.audit.n) %}"
        "{% endif %}{% endmacro %}",
    }
    repo = make_repo(chain(package))
    repo.append("models/orders.sql", "{{ audit.note() }}\n")
    run = repo.json("check")
    assert run.findings("unsafe-write") == run.findings("build-failed") == []
    assert "the package audit" in unchecked(run, "build")["orders"]
    assert results(run)["orders"] == "skipped"


def test_a_packages_test_that_needs_tables_of_its_own_is_only_listed(make_repo):
    def generic(name, sql):
        query = f"{{% if execute %}}{{% do run_query({sql}) %}}{{% endif %}}"
        return f"{{% test {name}(model) %}}{query} select 1 where false{{% endtest %}}\n"

    lookup = "adapter.get_relation(target.database, 'watch', 'history')"
    files = {
        "packages.yml": "packages: [{local: watch}]\n",
        "watch/dbt_project.yml": "name: watch\n",
        "watch/models/history.sql": "{{ config(materialized='incremental') }}\n"
        "select {{ graph.nodes | length if execute else 0 }} as nodes",
        "watch/macros/tests.sql": generic("scratch", "'create table main.scratch (id int)'")
        + generic("anomaly", f"'select * from ' ~ {lookup}")
        + generic("mistyped", "'select nope'"),
        "macros/own.sql": generic("own", "'create table main.own (id int)'"),
        "models/first.sql": "select 1 as id\n",
        "models/second.sql": "select id from {{ ref('first') }}\n",
        "models/first.yml": "models: [{name: first, data_tests: [watch.scratch, watch.anomaly]}]",
        "ciguard.yml": "enforce: new\n",
    }
    repo = make_repo(tiny_project(files))
    repo.link_packages()
    repo.write("models/first.sql", "select 2 as id\n")
    run = repo.json("test")
    assert (run.findings(), run.names("build")) == ([], {"first", "second"}), run
    assert results(run)["second"] == "pass" and " fail " not in run.stderr
    assert len(unchecked(run, "tests")) == 2
    verified = repo.json("verify")
    assert verified.status == 0 and unchecked(verified, "tests") == unchecked(run, "tests")

    repo.edit("models/first.yml", "watch.scratch", "own, watch.mistyped, watch.scratch")
    rules = sorted(finding["rule"] for finding in repo.json("check").findings())
    assert rules == ["test-failed", "unsafe-write"]


def test_a_failing_start_hook_is_a_finding(make_repo):
    repo = make_repo(chain())
    repo.append("dbt_project.yml", "on-run-start: select nope\n")
    [finding] = repo.json("check").findings("build-failed")
    assert (finding["path"], finding["line"]) == ("dbt_project.yml", 5)


@pytest.mark.skipif(installed_version() < (1, 10), reason="dbt 1.8 gives such a macro no graph")
def test_a_projects_own_create_schema_can_read_the_graph(make_repo):
    macro = """
        {% macro duckdb__create_schema(relation) %}
          {% do log(graph.nodes['model.' ~ project_name ~ '.first'].name) %}
          {% do run_query('create schema if not exists ' ~ relation.without_identifier()) %}
        {% endmacro %}
    """
    repo = make_repo(tiny_project({"macros/own.sql": macro, "models/first.sql": "select 1 as id"}))
    repo.write("models/first.sql", "select 2 as id")
    run = repo.json("test")
    assert results(run) == {"first": "pass"}, run
