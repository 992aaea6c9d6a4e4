"""`check --keep` over the pushes of one pull request, on Postgres."""

import itertools
import signal
import time

import psycopg2
import pytest

from tests.gate.data_changes import QUIET, copy_of, diffs, project, statuses, table, with_test
from tests.gate.projects import duck, on_postgres, properties, results, wait_for

SOURCES = "version: 2\nsources: [{name: raw, schema: raw, tables: [{name: events}]}]\n"
EVENTS = "select id, amount from {{ source('raw', 'events') }}"
MODELS = {
    "stg": EVENTS,
    "mid": copy_of("stg"),
    "side": copy_of("stg"),
    "leaf": table("select id, amount from {{ ref('mid') }}"),
}
RELATIONS = "select table_name from information_schema.tables where table_schema = '{}'"
LAST_MADE = (
    "select relname from pg_class where relname ~ '^ciguard_(copy|record)_' order by oid desc"
)
ASLEEP = "select pid from pg_stat_activity where wait_event = 'PgSleep'"


@pytest.fixture
def repo(make_repo, postgres):
    postgres.query(
        "create schema raw; create table raw.events as "
        "select id, id * 10 as amount from generate_series(1, 20) as id"
    )
    files = on_postgres(postgres) | {"models/sources.yml": SOURCES}
    files["ciguard.yml"] = QUIET + "readers: reporter\n"
    repo = make_repo(project(MODELS, with_test("mid"), files=files))
    repo.write("models/stg.sql", EVENTS.replace("amount", "amount + 1 as amount"))
    return repo


@pytest.fixture
def push(repo, tmp_path):
    numbers = itertools.count()

    def push(*command):
        repo.commit()
        clone = repo.clone(tmp_path / f"clone{next(numbers)}")
        return clone.json(*(command or ("check", "--keep", "PR_7", "--base", "origin/main")))

    return push


def built(run):
    nodes = run.json["nodes"]
    return {node["name"] for node in nodes if (node["kind"], node["result"]) == ("model", "pass")}


def test_each_push_pays_only_for_what_it_changed(repo, push, postgres):
    first = push()
    assert (first.status, built(first)) == (0, set(MODELS)), first
    [schema] = first.json["sandbox"]["schemas"]
    assert first.json["sandbox"]["name"] == "pr_7"
    assert schema.startswith("ciguard_pr_7_")
    assert postgres.query(f"select min(amount) from {schema}.leaf", "reporter") == [(11,)]
    # A run that is killed while it copies the views' rows has recorded nothing.
    assert [name.split("_")[1] for (name,) in postgres.query(LAST_MADE)] == [
        "record",
        "copy",
        "copy",
    ]
    # No view holds on to the source, which now gets a row that the kept tables lack.
    postgres.query("alter table raw.events alter amount type int using amount + 0")
    postgres.query("insert into raw.events values (21, 210)")

    repo.write("NOTES.md", "Why.\n")
    repo.write("models/models.yml", properties(with_test("mid", description="The middle.")))
    words = push()
    assert set(results(words).values()) == {"reused"}, words
    assert (words.json["diffs"], words.json["diff_cost"]) == (first.json["diffs"], None)
    assert words.json["sandbox"] == first.json["sandbox"]
    assert "is at most" in " ".join(words.json["notices"])

    repo.append("models/leaf.sql", " where id > 1")
    repo.append("models/side.sql", "{{ config(grants={'select': ['builder']}) }}")
    leaves = push()
    assert (built(leaves), leaves.json["diff_cost"]["builds"]) == ({"leaf", "side"}, 4), leaves
    rows = diffs(leaves)["leaf"]["rows"]
    assert (rows["base"], rows["head"]) == (20, 19)
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        postgres.query(f"select * from {schema}.side", "reporter")

    # The head would read the source as it is now, and the base its table of the first push.
    repo.write(
        "models/leaf.sql", table(f"{EVENTS} where id in (select id from {{{{ ref('mid') }}}})")
    )
    repo.delete("models/side.sql")
    swapped = push()
    assert statuses(swapped)["leaf"] == "identical", swapped
    assert diffs(swapped)["leaf"]["rows"]["head"] == 21
    assert ("side",) not in postgres.query(RELATIONS.format(schema))

    # Only on the kept table does this test fail.
    postgres.query("insert into raw.events values (22, 220)")
    repo.write(
        "tests/whole.sql",
        f"select id from ({EVENTS}) as e except select id from {{{{ ref('mid') }}}}",
    )
    confirmed = push()
    assert (confirmed.status, results(confirmed)["whole"]) == (0, "pass"), confirmed

    assert repo.ciguard("clean", "pr_7").status == 0
    assert postgres.schemas() == {"raw"}
    assert "nothing under the name pr_7" in repo.ciguard("clean", "pr_7").output


def test_nothing_is_reused_under_another_session(make_repo, postgres):
    files = on_postgres(postgres) | {"models/a.sql": table("select 1 as id, 2 as other")}
    repo = make_repo(project({}, files=files))
    repo.append("dbt_project.yml", "\non-run-start: \"set my.id = {{ env_var('ID') }}\"\n")
    repo.commit()
    repo.git("branch", "--force", "main")
    repo.write("models/a.sql", table("select 3 as id, 2 as other"))
    arguments = ("check", "--keep", "pr_7", "--expect-same", "--except", "a.id")
    repo.env["ID"] = "1"
    assert built(repo.json(*arguments)) == {"a"}
    assert built(repo.json(*arguments)) == set()

    repo.env["ID"] = "2"
    assert built(repo.json(*arguments)) == {"a"}

    repo.write("profiles.yml", files["profiles.yml"].replace('"type"', '"role": "builder", "type"'))
    assert built(repo.json(*arguments)) == {"a"}


def test_a_run_that_finds_it_in_use_is_plain_and_a_killed_one_holds_nothing(
    repo, postgres, tmp_path
):
    repo.write("models/leaf.sql", MODELS["leaf"] + " cross join pg_sleep(600)")
    repo.commit()
    elsewhere = repo.clone(tmp_path / "elsewhere")
    elsewhere.write("models/leaf.sql", MODELS["leaf"])
    # Another folder for locks stands for another machine.
    elsewhere.env["TMPDIR"] = str(tmp_path)
    with repo.start("check", "--keep", "pr_7") as first:
        wait_for(lambda: postgres.query(ASLEEP))
        second = elsewhere.json("check", "--keep", "pr_7", "--base", "origin/main")
        first.send_signal(signal.SIGKILL)
        first.finish()
    assert (second.status, second.json["sandbox"], built(second)) == (0, None, set(MODELS)), second
    postgres.query(f"select pg_terminate_backend(pid) from ({ASLEEP}) as asleep")

    assert "`--keep pr_7`" in elsewhere.ciguard("clean").output
    postgres.query("drop table raw.events")


def test_test_takes_a_right_back_without_a_build(repo, postgres):
    # This would open the parents, and the copy of the rows of the view `stg`.
    postgres.query("alter default privileges grant select on tables to reporter")
    readable = (
        "select table_name from information_schema.table_privileges where grantee = 'reporter'"
    )
    assert repo.json("test", "--no-diff").status == 0
    assert {name for (name,) in postgres.query(readable)} == set(MODELS)

    marked = {"name": "amount", "meta": {"sensitive": True}}
    entry = with_test("mid")
    entry["columns"].append(marked)
    repo.write("models/models.yml", properties(entry))
    assert built(repo.json("test", "--no-diff")) == set()
    assert {name for (name,) in postgres.query(readable)} == {"stg", "side"}


def test_a_lease_holds_off_clean_and_an_undone_change_leaves_no_table(make_repo):
    repo = make_repo(project({"a": copy_of("raw")}))
    repo.append("models/a.sql", " where id > 1")
    tables = "select table_schema, table_name from information_schema.tables"
    assert built(repo.json("check", "--keep", "pr_7")) == {"a"}

    repo.git("restore", ".")
    undone = repo.json("check", "--keep", "pr_7")
    assert (undone.status, undone.json["sandbox"]["schemas"]) == (0, []), undone
    [schema] = {schema for schema, _ in duck(repo / "shop.duckdb", tables)}
    assert "_record_" in schema

    duck(repo / "shop.duckdb", f"create table {schema}.ciguard_lease_{int(time.time())}_a (i int)")
    assert "a run is using it" in repo.ciguard("clean", "pr_7").output

    # This is what a project with the same checksum would have left.
    duck(repo / "shop.duckdb", f"create table {schema}.ciguard_record_other (i int)")
    before = duck(repo / "shop.duckdb", tables)
    assert "another project's" in repo.ciguard("clean", "pr_7").output
    assert repo.json("check", "--keep", "pr_7").json["sandbox"] is None
    assert duck(repo / "shop.duckdb", tables) == before
