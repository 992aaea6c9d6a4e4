"""What must hold on every warehouse and dbt version.

After each test, the `stage` fixture holds the whole warehouse to what it was before.
"""

import pytest

from tests.matrix import stages
from tests.matrix.project import ORDER_LOG, ORDERS, SNAPSHOT, STG_ORDERS, YAML


def errors(run):
    return {
        (f["rule"], f["node"].split(".")[-1]) for f in run.findings() if f["severity"] == "error"
    }


def unchecked(run):
    return {entry["check"] for entry in run.json["unchecked"]}


def test_a_good_change_passes_and_its_hooks_stay_away_from_production(stage):
    stage.repo.append(STG_ORDERS, "where id > 1\n")
    stage.repo.edit(SNAPSHOT, "{% endsnapshot", "where id > 0\n{% endsnapshot")
    status = stage.repo.status()

    run = stage.json("check")

    assert (run.status, errors(run)) == (0, set()), run
    assert run.names() >= {"stg_orders", "orders", "order_log"}
    assert run.names("parent") == {"raw_orders"}
    assert {node["result"] for node in run.json["nodes"]} == {"pass"}
    # Spark has no snapshots without Delta Lake, so there the edited one is disabled.
    assert unchecked(run) - ({"target", "build"} if stage.adapter == "spark" else set()) == {"hook"}
    assert stage.repo.status() == status


def test_a_broken_change_fails_with_its_causes(stage):
    stage.repo.write(
        {
            "models/typo.sql": "select no_such_column from {{ ref('raw_orders') }}\n",
            "tests/no_big_orders.sql": "select id from {{ ref('stg_orders') }} where amount > 20\n",
            "models/meddler.sql": "{% do run_query('drop table ' ~ audit_schema() ~ '.log') %}\n"
            "select 1 as id\n",
        }
    )

    run = stage.json("check")

    assert run.status == 1, run
    assert errors(run) >= {
        ("build-failed", "typo"),
        ("test-failed", "stg_orders"),
        ("unsafe-write", "meddler"),
    }, run


def test_drift_is_found_both_ways_and_docs_mends_it(stage):
    stage.repo.edit(ORDERS, "    amount\n", "    amount * 2 as doubled\n")

    run = stage.json("check")

    drift = {(f["rule"], str(f["column"]).lower()) for f in run.findings()}
    assert run.status == 1, run
    assert drift >= {("column-stale", "amount"), ("column-unlisted", "doubled")}, run
    assert stage.ciguard("docs").status == 0
    assert "name: doubled" in stage.repo.read(YAML)


def test_the_incremental_branch_is_rehearsed_over_parents_from_production(stage):
    stage.repo.write("ciguard.yml", "defer: prod\n")
    stage.repo.edit(ORDER_LOG, "where id >", "where no_such_column >")

    run = stage.json("check")

    assert errors(run) == {("incremental-break", "order_log")}, run
    assert run.names("parent") == set()


def test_receipts_carry_a_pass_to_verify_and_clean_drops_what_test_kept(stage):
    stage.repo.append(ORDERS, "where id > 0\n")

    tested = stage.json("test")
    kept = stage.sandboxes()
    stage.clean()

    assert tested.status == 0, tested
    assert kept
    verified = stage.json("verify")
    assert {node["result"] for node in verified.json["nodes"]} == {"recorded"}, verified


def test_empty_builds_without_running_the_data_tests(stage):
    stage.repo.append(ORDERS, "where id > 0\n")

    run = stage.json("check", "--empty")

    if stage.dbt_version < (1, 8):
        assert run.status == 2
        assert "1.8" in run.json["error"]["message"] + run.json["error"]["fix"]
    else:
        assert run.status == 0, run
        assert "tests" in unchecked(run)


def test_doctor_finds_the_warehouse_usable(stage):
    run = stage.installed("doctor")

    assert run.status == 0, run
    assert "can create and drop a temporary schema" in run.output


def test_site_holds_the_models(stage):
    if isinstance(stage, stages.BigQuery):
        pytest.skip("The emulator cannot answer the queries of dbt's catalog.")

    run = stage.ciguard("site", "--output", stage.folder / "site.html")

    assert run.status == 0, run
    assert "What was paid." in (stage.folder / "site.html").read_text()
