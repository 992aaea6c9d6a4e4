"""What earlier releases wrote still holds.

Each one's `init` wrote its fixture's settings, and its `test` the receipts. Never write them anew.
"""

from pathlib import Path

from ciguard.model.facts import BuiltColumn, Origin
from ciguard.receipts.format import ReceiptFile, decode, encode
from tests.receipts.loop_project import not_run, read, receipts, recorded, results

RELEASED = Path(__file__).parent.parent / "fixtures" / "released"
SECOND = RELEASED.with_name("second_release")
MODELS = {"stg_orders", "orders", "revenue"}


def test_the_first_releases_settings_and_receipts_still_verify(make_repo):
    repo = make_repo(RELEASED / "project")
    repo.append("models/stg_orders.sql", "where amount > 0\n")
    for receipt in (RELEASED / "receipts").iterdir():
        repo.write(f".ciguard/receipts/{receipt.name}", receipt.read_bytes())
    run = repo.json("verify")
    assert (run.status, results(run, "recorded")) == (0, MODELS), run
    # That release compared no data, and did not work out what production needs.
    assert {gap["check"] for gap in run.json["unchecked"]} == {"data", "deploy"}

    repo.edit("dbt_project.yml", "vat: 1.2", "vat: 1.3")
    assert not_run(repo.json("verify")).keys() == {"orders", "revenue"}
    assert results(repo.json("test"), "pass") >= {"orders", "revenue"}
    assert (len(receipts(repo)), set(recorded(repo))) == (1, MODELS)


def test_the_first_releases_receipts_lose_nothing_in_a_file_of_todays_format():
    old = []
    for file in sorted((RELEASED / "receipts").iterdir()):
        old += read(file)
    revenue = old[1]
    assert revenue.head.lineage == {"total": (Origin("model.shop.orders", "amount"),)}
    assert revenue.base.columns == (BuiltColumn("total", "decimal(38,1)"),)
    assert (revenue.spared, revenue.diff, revenue.deploy) == (False, None, None)
    assert list(decode(*encode(ReceiptFile("change", tuple(old)))).receipts) == old


def test_the_second_releases_settings_and_receipts_still_verify(make_repo):
    repo = make_repo(SECOND / "project")
    repo.append("models/stg_orders.sql", "where amount > 0\n")
    repo.edit("dbt_project.yml", "vat: 1.2", "vat: 1.3")
    [file] = (SECOND / "receipts").iterdir()
    repo.write(f".ciguard/receipts/{file.name}", file.read_bytes())
    run = repo.json("verify")
    assert (run.status, results(run, "recorded")) == (0, MODELS), run
    assert [diff["status"] for diff in run.json["diffs"]] == ["identical", "differs"]
    assert run.json["deploy"]["full_refresh"] == ["model.shop.orders"]
    assert {tuple(gap.values()) for gap in run.json["unchecked"]} == {
        (None, "hook", "the recorded run skipped a hook of the project"),
        ("model.shop.revenue", "hook", "the recorded run skipped a hook"),
        ("model.shop.revenue", "data", "the recorded run could not compare it"),
    }


def test_the_second_releases_receipts_lose_nothing_in_a_file_of_todays_format():
    [file] = (SECOND / "receipts").iterdir()
    old = list(read(file))
    again = decode(*encode(ReceiptFile("change", tuple(old)))).receipts
    assert list(again) == old and len(old) == len(MODELS)
