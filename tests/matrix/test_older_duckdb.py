"""What an older DuckDB does in another way than the newest."""

from tests.matrix import project, stages


def test_both_columns_of_one_name_are_compared_and_a_relation_writes_no_file(tmp_path):
    view = "{{ config(materialized='view') }} select 1 as rating, 2 as RATING\n"
    files = project.FILES | {"models/ranked.sql": view}
    stage = stages.DuckDB("duckdb-1.3", tmp_path).create(files)
    stage.repo.edit("models/ranked.sql", "2 as", "3 as")
    export = tmp_path / "export.csv"
    stage.repo.write(
        "models/exporting.py",
        "def model(dbt, session):\n    dbt.config(materialized='table')\n"
        "    rows = session.sql('select 1 as id')\n"
        f"    rows.to_csv({str(export)!r})\n    return rows\n",
    )

    run = stage.json("check", "--expect-same")

    [changed] = [each for each in run.findings("data-changed") if "ranked" in each["node"]]
    assert "values differ in `rating_1`" in changed["message"].lower()
    [refused] = run.findings("unsafe-write")
    assert "writes a file" in refused["message"]
    assert not export.exists()
