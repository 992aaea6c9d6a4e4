"""The data diff in the analyst's loop: kept tables, receipts, and `ciguard diff`."""

import re

import pytest

from tests.gate.data_changes import (
    copy_of,
    diffs,
    edit,
    project,
    refactored,
    spared,
    statuses,
    table,
    with_test,
)
from tests.gate.projects import duck, unchecked

SOURCE = {"models/sources.yml": "sources: [{name: app, schema: app, tables: [{name: sales}]}]"}
SALES = "select id, amount, buyer from {{ source('app', 'sales') }}"


@pytest.fixture
def with_sales(make_repo):
    def make(models, *entries):
        repo = make_repo(project(models, *entries, files=SOURCE))
        duck(
            repo / "shop.duckdb",
            "create schema app; create table app.sales as "
            "select range + 1 as id, 700 + range as amount, 'ann' || range as buyer from range(12)",
        )
        edit(repo, models)
        return repo

    return make


def test_a_spared_node_earns_a_receipt_for_its_base_alone(with_sales):
    repo = with_sales({"orders": refactored(table(SALES)), "child": copy_of("orders")})
    assert spared(repo.json("test")) == {"child"}
    repo.commit()
    verified = repo.json("verify")
    assert (verified.status, statuses(verified)) == (0, {"orders": "identical"})
    assert unchecked(verified, "data") == {}
    assert repo.json("verify", "child").findings("not-run")

    repo.switch("main")
    repo.append("models/orders.sql", " where id > 5")
    repo.commit()
    repo.switch("change")
    repo.git("merge", "--strategy=ours", "--no-edit", "main")
    refused = [finding["node"] for finding in repo.json("verify").findings("not-run")]
    assert refused == ["model.shop.child"]
    assert statuses(repo.json("test")) == {"orders": "differs", "child": "differs"}


def test_a_table_kept_from_an_earlier_run_is_never_held_against_the_base(with_sales):
    models = {
        "orders": (table(SALES), table(f"{SALES} where id > 2")),
        "child": copy_of("orders"),
    }
    repo = with_sales(models)
    assert diffs(repo.json("test"))["child"]["rows"]["removed"] == 2
    duck(repo / "shop.duckdb", "insert into app.sales values (13, 1, 'new'), (14, 1, 'new')")
    repo.append("models/child.sql", " where id > 0")
    run = repo.json("test")
    assert diffs(run)["child"]["rows"] == {
        "base": 14,
        "head": 12,
        "added": 0,
        "removed": 2,
        "changed": None,
    }


def test_an_input_swapped_for_a_kept_table_is_not_compared(with_sales):
    models = {"staged": table(SALES), "child": refactored(copy_of("staged")), "other": table(SALES)}
    repo = with_sales(models)
    assert repo.json("test").status == 0
    duck(repo / "shop.duckdb", "insert into app.sales values (13, 1, 'new')")
    repo.write("models/other.sql", copy_of("staged"))
    assert "different times" in unchecked(repo.json("test"), "data")["other"]


def test_the_diff_command_prints_rows_only_when_asked_and_keeps_both_tables(with_sales):
    edited = SALES.replace("amount,", "case when id = 3 then 4242 else amount end as amount,")
    entry = with_test("orders")
    entry["columns"].append({"name": "buyer", "config": {"meta": {"sensitive": True}}})
    repo = with_sales({"orders": (table(SALES), table(f"{edited} where id > 1"))}, entry)
    run = repo.ciguard("diff")
    assert run.status == 0, run
    assert "1 of 12 rows removed" in run.output
    assert "4242" not in run.output
    [sql] = re.findall(r"that differ\n(.*?);\n", run.stdout, re.DOTALL)
    assert len(duck(repo / "shop.duckdb", sql)) >= 2
    [schema] = re.findall(r"kept for you in (\w+)\.", run.output)
    assert duck(repo / "shop.duckdb", f"select amount from {schema}.orders where id = 3") == [
        (4242,)
    ]

    run = repo.ciguard("diff", "orders", "--rows", "5")
    assert ("4242" in run.stdout, "702" in run.stdout, "ann" in run.output) == (True, True, False)
    assert not (repo / ".ciguard/receipts").exists()
