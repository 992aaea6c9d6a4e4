"""The data diff, as a part of the suite that every warehouse shares."""

import pytest

from tests.matrix import data_changes

ON_STAGES = [
    *("duckdb-dbt16", "duckdb-dbt111", "postgres-dbt16", "postgres-dbt112"),
    *("bigquery-dbt111", "snowflake-dbt111", "spark-dbt111"),
]


def test_the_diff_counts_what_changed_and_shows_example_rows(stage):
    adapter = "spark" if stage.adapter == "databricks" else stage.adapter
    if adapter not in data_changes.TYPES:
        pytest.skip(f"ciguard does not compare data on {adapter}.")
    stage.repo.write(data_changes.files(adapter, is_head=False))
    stage.repo.commit()
    stage.repo.write(data_changes.files(adapter, is_head=True))

    run = stage.json("check", "--base", "HEAD")
    shown = stage.ciguard("diff", "--base", "HEAD", "--rows", "3", "by_key", "whole_rows")
    stage.clean()

    diffs = {diff["node"].split(".")[-1]: diff for diff in run.json["diffs"]}
    assert {name: diff["status"] for name, diff in diffs.items()} == {
        "by_key": "differs",
        "whole_rows": "differs",
        "explained_by_key": "differs",
        "explained_whole_rows": "differs",
        "alike_by_key": "reshaped",
        "alike_whole_rows": "reshaped",
    }, run.json["unchecked"]
    counts = {"base": 12, "head": 11, "added": 0, "removed": 1, "changed": 11}
    assert diffs["by_key"]["rows"] == counts
    counts = {"base": 12, "head": 12, "added": 12, "removed": 12, "changed": None}
    assert diffs["whole_rows"]["rows"] == counts
    for name in ("by_key", "whole_rows"):
        listed = {column["name"].lower() for column in diffs[name]["columns"]}
        assert listed == {"amount", *data_changes.different(adapter)}
    assert diffs["whole_rows"]["columns"][0]["sum_change"] == 1
    for name in ("explained_by_key", "explained_whole_rows"):
        assert diffs[name]["where"], run.json["notices"]
        assert diffs[name]["where"]["values"] == ["coupon"]
        assert [group["sum_change"] for group in diffs[name]["groups"]] == [1]
    assert [move["new"] for move in diffs["explained_by_key"]["transitions"]] == ["paid"]
    # The test fails on the same rows in the base, which makes it a warning.
    assert run.status == 0, run
    assert any("few_rows" in str(finding) for finding in run.findings()), run
    assert "removed: id = 12" in shown.output.lower(), shown
    assert "added" in [line.strip() for line in shown.stdout.splitlines()], shown
