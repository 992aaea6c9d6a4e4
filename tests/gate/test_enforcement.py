"""The database's own check stops what a function changes outside, and nothing that is sound."""

import json

import pytest

from tests.gate.projects import on_postgres, results, unchecked
from tests.gate.test_isolation import postgres_state
from tests.support import tiny_project

FUNCTIONS = {
    "granting": "grant select on tools.kept to reporter",
    "commenting": "comment on schema tools is 'changed'",
    "making_schema": "create schema made",
    "making_type": "create type tools.mood as enum ('fine')",
    "drawing": "perform nextval('tools.spare')",
    "drawing_deeper": "perform Tools.Drawing()",
    "drawing_unseen": "perform nextval('tools.' || 'unseen')",
    "drawing_its_own": "create temp sequence if not exists spare; perform nextval('spare') "
    "-- and not nextval('tools.spare')\n",
    "scratch": "drop table if exists scratch; create temp table scratch as select 1",
    "widening": "execute 'alter table ' || name || ' add column extra int'; "
    "exception when others then null",
}
UNSAFE = {"granting", "commenting", "making_schema", "making_type"}
UNSAFE |= {"drawing", "drawing_deeper", "drawing_unseen"}
DDL_LOG = """
    create table public.ddl_log (id serial, command text);
    create function public.log_ddl() returns event_trigger security definer language plpgsql
        as $$ begin insert into public.ddl_log (command) values (tg_tag); end $$;
    create event trigger log_ddl on ddl_command_end execute function public.log_ddl()
"""


def table(sql="select 1 as id", **config):
    return f"{{{{ config(materialized='table', **{config}) }}}}\n{sql}\n"


@pytest.mark.parametrize("autocommit", [False, True])
def test_functions_on_postgres(make_repo, postgres, autocommit):
    postgres.query("create schema tools; create table tools.kept (id serial)")
    postgres.query("create sequence tools.spare; create sequence tools.unseen")
    for name, body in FUNCTIONS.items():
        postgres.query(
            f"create function tools.{name}(name text default '') returns int language plpgsql "
            f"as $$ begin begin {body}; end; return 1; end $$"
        )
    models = {name: table(f"select tools.{name}() as id") for name in UNSAFE} | {
        "drawing_its_own": table("select tools.drawing_its_own() as id"),
        "scratch": table(post_hook="select tools.scratch(); select * from scratch"),
        "widening": table(
            post_hook=["select tools.widening('{{ this }}')", "select extra from {{ this }}"]
        ),
        "sequences": table("select sequencename, last_value from pg_sequences"),
        "with_header": table(sql_header="set work_mem = '8MB';"),
        "after_header": table("select * from {{ ref('with_header') }}"),
    }
    target = postgres.target("dev") | {"autocommit": autocommit}
    profile = {"shop": {"target": "dev", "outputs": {"dev": target}}}
    files = {f"models/{name}.sql": sql for name, sql in models.items()}
    repo = make_repo(tiny_project({"profiles.yml": json.dumps(profile), **files}))
    postgres.query(DDL_LOG, "postgres")

    def state():
        catalog, rows = postgres_state(postgres)
        # The database's log of DDL moves on, and so does a sequence whose name no text shows.
        catalog = [entry for entry in catalog if entry[1] not in ("ddl_log_id_seq", "unseen")]
        others = "select obj_description('tools'::regnamespace), to_regtype('tools.mood')"
        return catalog, rows, postgres.query(others)

    before = state()
    run = repo.json("check", "--all")
    assert state() == before
    said = {each["node"].split(".")[2]: each["message"] for each in run.findings("unsafe-write")}
    assert said.keys() == UNSAFE, run
    assert {name for name in UNSAFE if "refused" not in said[name]} == {"drawing_unseen"}
    assert "has moved the sequence tools.unseen" in said["drawing_unseen"]
    assert "tools.spare through the function tools.drawing" in said["drawing_deeper"]
    assert {name for name, result in results(run).items() if result != "pass"} == UNSAFE, run
    assert unchecked(run, "hook") == {}


def test_a_python_model_on_duckdb_writes_no_file_through_a_relation(make_repo, tmp_path):
    file = tmp_path / "export"
    file.write_text("old")
    writes = {
        "write_csv": "rows.write_csv(file)",
        "to_csv": "rows.filter('id > 0').to_csv(file)",
        "write_parquet": "session.cursor().sql('select 1').write_parquet(file)",
        "to_parquet": "duckdb.sql('select 1').to_parquet(file_name=file)",
        "by_module": "duckdb.write_csv(rows, file)",
        "by_query": "rows.query('v', f\"copy v to '{file}'\")",
        "by_module_sql": "duckdb.sql(f\"create table t (i int); copy t to '{file}'\")",
        "by_module_execute": "duckdb.execute(query=f\"copy (select 1) to '{file}'\")",
        "in_thread": "ThreadPoolExecutor().submit(rows.write_csv, file).result()",
    }
    reads = {"reading": "other = rows; rows.query('v', 'from v join other using (id)').fetchall()"}
    reads["in_memory"] = (
        "one = duckdb.sql('select 1'); duckdb.execute('create table m as from one')"
    )
    files = {"models/source.sql": table()}
    for name, line in (writes | reads).items():
        files[f"models/{name}.py"] = (
            "import duckdb\nfrom concurrent.futures import ThreadPoolExecutor\n"
            "def model(dbt, session):\n    dbt.config(materialized='table')\n"
            f"    rows = dbt.ref('source')\n    file = {str(file)!r}\n"
            f"    {line}\n    return rows\n"
        )
    run = make_repo(tiny_project(files)).json("check", "--all")
    assert file.read_text() == "old"
    said = {each["node"].split(".")[2]: each["message"] for each in run.findings("unsafe-write")}
    assert said.keys() == writes.keys(), run
    assert all("writes a file. ciguard refused it." in message for message in said.values())
    assert results(run)["reading"] == results(run)["in_memory"] == "pass", run


def test_a_query_that_is_stopped_while_compiling_shows_the_whole_cause(make_repo, postgres):
    postgres.query("create schema tools; create table tools.kept (id int)")
    postgres.query(
        "create function tools.note() returns void language sql "
        "as 'insert into tools.kept values (1)'"
    )
    files = {
        "ciguard.yml": "timeout: 1 s\n",
        "models/noting.sql": "{% do run_query('select tools.note()') %}select 1 as id\n",
        "models/slow.sql": "{% do run_query('select pg_sleep(60)') %}select 1 as id\n",
    }
    repo = make_repo(tiny_project(on_postgres(postgres) | files))
    output = repo.ciguard("lint", "--all").output
    assert "writes outside the temporary schemas through the function note" in output
    assert "`timeout` in ciguard.yml, which is 1 s." in output
    assert postgres.query("table tools.kept") == []
