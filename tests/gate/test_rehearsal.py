"""What the rehearsal says. `tests/deploy/test_oracle.py` holds its verdicts to plain dbt."""

import json
from datetime import date, timedelta

from ciguard.model.project import Node
from ciguard.receipts.receipt import Receipt, Remark
from ciguard.receipts.replay import replay_deploy
from tests.gate.databases import NO_RULES, project_on
from tests.gate.projects import on_postgres, properties, results, unchecked
from tests.support import tiny_project

ORDERS = {"ciguard.yml": NO_RULES, "seeds/raw_orders.csv": "id,amount\n1,10\n2,20\n"}


def model(columns="id, amount", on_change="ignore", key="id", parent="raw_orders"):
    return (
        f"{{{{ config(materialized='incremental', on_schema_change='{on_change}') }}}}\n"
        f"select {columns} from {{{{ ref('{parent}') }}}}\n"
        "{% if is_incremental() %}\n"
        f"where {key} >= (select max(id) from {{{{ this }}}})\n"
        "{% endif %}\n"
    )


PYTHON_MODEL = """
def model(dbt, session):
    dbt.config(materialized="incremental")
    return dbt.ref("raw_orders")
"""
# The base, the head, and the severity of the finding.
CASES = {
    "typo": (model(), model(key="idd"), "error"),
    "removed": (model(), model("id"), "error"),
    "added_ignored": (model(), model("id, amount, 1 as n"), "warning"),
    "rounded": (model(), model("id, amount / 3.0 as amount"), "warning"),
    "hidden_ref": (None, model(key="(select 1 from {{ ref('frame') }})"), "error"),
    "redefined": (model(), model("id, amount + 1 as amount"), "warning"),
    "new_with_typo": (None, model(key="idd"), "error"),
    # These two are unchanged, but their parent gets another column.
    "star": (model("*", "fail", parent="orders"), model("*", "fail", parent="orders"), "error"),
    "branch": (model("id", key="old", parent="orders"),) * 2 + ("error",),
    # Both have the child `reader`, which fails for want of one column.
    "added_and_read": (model(), model("id, amount, 1 as n"), "error"),
    "also_read": (model(), model(key="id + 0"), None),
}
READER = "select a.* from {{ ref('added_and_read') }} a, {{ ref('also_read') }} where "


def test_each_kind_of_break_has_its_severity_and_its_advice(make_repo):
    files = {f"models/{name}.sql": case[0] for name, case in CASES.items() if case[0]}
    files["models/orders.sql"] = "select 1 as id, 1 as old"
    files["models/reader.sql"] = READER + "true"
    repo = make_repo(tiny_project(ORDERS | files))
    repo.write({f"models/{name}.sql": case[1] for name, case in CASES.items()})
    repo.write("models/orders.sql", "select 1 as id, 1 as new")
    repo.write("models/reader.sql", READER + "n = 1")
    repo.write("models/frame.py", PYTHON_MODEL)
    run = repo.json("check")
    assert unchecked(run, "incremental") == {"frame": "it is a Python model"}
    found = {each["node"].rpartition(".")[2]: each for each in run.findings("incremental-break")}
    expected = {name: case[2] for name, case in CASES.items() if case[2]}
    assert {name: each["severity"] for name, each in found.items()} == expected
    assert set(results(run).values()) == {"pass"}
    assert found["typo"]["line"] == 4
    assert "full refresh is no cure" in found["typo"]["fix"]
    assert "-- depends_on: {{ ref('frame') }}" in found["hidden_ref"]["fix"]
    assert "needs a full refresh" in found["removed"]["message"]
    assert "model.shop.also_read" not in run.json["deploy"]["full_refresh"]


def test_a_microbatch_model_gets_a_bounded_window(make_repo, postgres):
    days = "\n".join(f"{n},{date.today() - timedelta(days=n)}" for n in (1, 400))
    files = {"ciguard.yml": NO_RULES, "seeds/days.csv": f"id,day\n{days}\n"}
    repo = make_repo(tiny_project(on_postgres(postgres) | files))
    repo.write(
        {
            "models/stg_days.sql": "{{ config(event_time='day') }} table {{ ref('days') }}",
            "models/daily.sql": "{{ config(materialized='incremental', unique_key='id', "
            "incremental_strategy='microbatch', event_time='day', batch_size='day', "
            "begin='2000-01-01') }}\nselect * from {{ ref('stg_days') }}\n",
            "tests/recent.sql": "select from {{ ref('daily') }} having sum(id) is distinct from 1",
        }
    )
    run = repo.json("check")
    assert set(results(run).values()) == {"pass"}, run
    assert run.findings("incremental-break") == []
    assert "last 3 batches" in unchecked(run, "batches")["daily"]


def test_receipts_keep_what_production_needs(make_repo):
    files = {
        "models/log.sql": model(),
        "models/old.sql": "select 1 as id",
        "ciguard.yml": NO_RULES + "defer: prod\nformat: false\n",
    }
    repo = make_repo(tiny_project(ORDERS | files))
    repo.write("models/log.sql", model("id, amount * 2 as amount"))
    repo.delete("models/old.sql")
    tested, verified = repo.json("test"), repo.json("verify")
    assert (tested.status, verified.status) == (0, 0), tested
    assert verified.findings("incremental-break") == tested.findings("incremental-break")
    assert "mix both definitions" in verified.findings("incremental-break")[0]["message"]
    assert verified.json["deploy"] == tested.json["deploy"]
    assert verified.json["deploy"]["command"] == "dbt build --full-refresh --select log"
    assert verified.json["deploy"]["left_behind"] == [
        {"node": "model.shop.old", "relation": "analytics.old"}
    ]

    # The old rows fail this test, which comes after the model has earned its receipt.
    repo.write("tests/doubled.sql", "select * from {{ ref('log') }} where amount < 20")
    tested, verified = repo.json("test"), repo.json("verify")
    assert "the test doubled fails" in tested.findings("incremental-break")[0]["message"], tested
    assert (tested.status, verified.status) == (1, 1)


def test_no_waiver_hides_what_outlasts_a_refresh_and_no_history_is_dropped(make_repo):
    def snapshots(*entries):
        config = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
        listed = [
            {"name": name, "relation": f"ref('{parent}')", "config": config | more}
            for name, parent, more in entries
        ]
        return {"snapshots/all.yml": properties(snapshots=listed)}

    files = {f"models/{name}.sql": model() for name in ("typo", "sound")}
    files["models/dropped.sql"] = model(on_change="sync_all_columns")
    files["models/other.sql"] = "select 1 as id"
    files["ciguard.yml"] = NO_RULES + "defer: prod\nformat: false\n"
    files |= snapshots(("moved", "raw_orders", {}), ("gone", "other", {}))
    repo = make_repo(tiny_project(ORDERS | files))
    waiver = {"meta": {"ciguard": {"skip": {"incremental-break": "a full refresh is planned"}}}}
    waived = [{"name": name, "config": waiver} for name in ("typo", "sound", "dropped")]
    repo.write("models/waivers.yml", properties(*waived))
    repo.write("models/typo.sql", model("id, amount + 1 as amount", key="idd"))
    repo.write("models/sound.sql", model("id, amount + 1 as amount"))
    # This runs over the old table, but not over the one that the full refresh leaves.
    renamed = model("id, amount as total", "sync_all_columns")
    repo.write(
        "models/dropped.sql",
        renamed.replace("max(id) from", "max(t.amount) from").replace(
            "{{ this }}", "{{ this }} as t"
        ),
    )
    repo.write(snapshots(("moved", "raw_orders", {"schema": "history"})))

    runs = {command: repo.json(command) for command in ("check", "test", "verify", "plan")}
    assert [run.status for run in runs.values()] == [1, 1, 1, 0]
    for run in (runs["check"], runs["test"]):
        broken = {each["node"]: each["cure"] for each in run.findings("incremental-break")}
        assert broken == {"model.shop.typo": None, "model.shop.dropped": None}
        assert {*run.json["deploy"]["full_refresh"]} == {*broken, "model.shop.sound"}
    for run in runs.values():
        deploy = run.json["deploy"]
        assert (deploy["migration"], deploy["left_behind"]) == (["snapshot.shop.moved"], [])
        assert [(each["relation"], each["successor"]) for each in deploy["histories"]] == [
            ("analytics.gone", None),
            ("analytics.moved", "snapshot.shop.moved"),
        ]
        assert run.findings("relation-moved") == runs["check"].findings("relation-moved") != []


def test_a_run_that_changes_rows_is_counted_listed_or_waived_and_verify_agrees(make_repo):
    def keyed(columns, **meta):
        config = f"materialized='incremental', unique_key='id', meta={ {'ciguard': meta} }"
        return f"{{{{ config({config}) }}}}\nselect {columns} from {{{{ ref('raw_orders') }}}}"

    counter = "id, {{ 2 if is_incremental() else 1 }} as runs"
    files = {"ciguard.yml": NO_RULES + "format: false\n", "models/old_name.sql": model()}
    repo = make_repo(tiny_project(ORDERS | files))
    repo.delete("models/old_name.sql")
    models = {
        # It doubles a row in each run, but did so under its old name too.
        "new_name": model(),
        "waived": keyed(counter, skip={"rerun-changes-rows": "it counts its runs"}),
        "ignored": keyed(counter, diff={"ignore": ["runs"]}),
        "chance": keyed("id, random() as luck"),
        "log": "{{ config(materialized='incremental') }} select 1 as id",
    }
    repo.write({f"models/{name}.sql": sql for name, sql in models.items()})
    tested, verified = repo.json("test"), repo.json("verify")
    assert (tested.status, verified.status) == (0, 0), tested
    for run in (tested, verified):
        [found] = run.findings("rerun-changes-rows")
        assert (found["node"], found["severity"]) == ("model.shop.log", "warning")
        assert found["message"].endswith("another run adds 1 row.")
        assert list(unchecked(run, "incremental")) == ["chance"]

    repo.write("models/waived.sql", keyed(counter))
    run = repo.json("verify")
    assert run.status == 1
    assert "another run of waived alters 2 rows" in run.findings()[0]["message"], run


def test_start_hooks_meet_what_the_bases_have_made(request):
    def project(returns, columns, rates="1 as euro", *first):
        hooks = [
            "create schema if not exists {{ target.schema }}",
            *first,
            "create or replace function {{ target.schema }}.one() returns int return 1",
            f"create table if not exists {{{{ target.schema }}}}.rates as select {rates}",
            f"create or replace function {{{{ target.schema }}}}.dollars(c int) returns {returns} "
            "language sql as 'select c / 100'",
            f"create table if not exists {{{{ target.schema }}}}.run_log ({columns})",
        ]
        return {"dbt_project.yml": f"name: shop\nprofile: shop\non-run-start: {json.dumps(hooks)}"}

    def logging(column):
        hook = f"insert into {{{{ target.schema }}}}.run_log ({column}) values (1)"
        sql = "select {{ target.schema }}.dollars(500) as amount"
        return {"models/orders.sql": f"{{{{ config(post_hook='{hook}') }}}} {sql}"}

    readers = {
        "models/currencies.sql": "select * from {{ target.schema }}.rates",
        "models/bound.sql": "select {{ target.schema }}.one() as n",
    }
    repo, _ = project_on("postgres", request, project("int", "a int") | logging("a") | readers)
    repo.write(project("numeric", "a int"))
    [found] = repo.json("check").findings("incremental-break")
    assert "cannot change return type" in found["message"]
    dropping = "drop function if exists {{ target.schema }}.one cascade"
    repo.write(project("int", "a int, b int", "1 as euro, 2 as yen", dropping) | logging("b"))
    repo.write("models/prices.sql", "select yen from {{ ref('currencies') }}")
    found = repo.json("check").findings("incremental-break")
    assert {(each["node"].split(".")[2], each["severity"], each["cure"]) for each in found} == {
        ("orders", "error", "migration"),
        ("currencies", "warning", "migration"),
        ("prices", "error", "migration"),
        # dbt has listed this view before the hook drops it, and then tries to rename it.
        ("bound", "error", None),
    }


def test_a_repeated_hook_spoils_neither_a_later_run_nor_main_nor_a_real_table(request):
    def hooked(amount):
        hooks = [
            "delete from {{ target.schema }}.totals",
            "insert into {{ target.schema }}.totals select amount from {{ this }}",
            "insert into main.audit values (1)",
        ]
        return (
            f"{{{{ config(materialized='table', post_hook={hooks}) }}}} select {amount} as amount"
        )

    start = [
        "create schema if not exists {{ target.schema }}",
        "create table if not exists {{ target.schema }}.totals (amount int)",
    ]
    files = {"dbt_project.yml": f"name: shop\nprofile: shop\non-run-start: {json.dumps(start)}"}
    totals = "-- {{ ref('orders') }}\nselect count(*), min(amount) from {{ target.schema }}.totals"
    files["models/orders.sql"] = hooked(5)
    files["models/summary.sql"] = "{{ config(materialized='table') }}" + totals
    repo, query = project_on("duckdb", request, files)
    query("create table main.audit (n int)")
    repo.write("models/orders.sql", hooked(7))
    assert [diff["status"] for diff in repo.json("test").json["diffs"]] == ["differs", "differs"]
    repo.write("tests/has_totals.sql", totals + " having count(*) = 0")
    assert results(repo.json("test"))["has_totals"] == "pass"

    repo.write("ciguard.yml", NO_RULES + "hooks: all\n")
    repo.json("check", "--no-diff")
    assert query("select n from main.audit") == [(1,)]


def test_an_older_receipt_leaves_the_deploy_unchecked():
    node = Node("log", "model", "log", "shop", "log.sql", config={"materialized": "incremental"})
    receipt = Receipt("log", "key", remarks=(Remark("incremental-break", "warning", "n"),))
    facts = replay_deploy(node, receipt, has_same_base=True)
    assert [(gap.node, gap.check) for gap in facts.unchecked] == [("log", "deploy")]
    assert [(found.column, found.severity) for found in facts.failures] == [("n", "warning")]
