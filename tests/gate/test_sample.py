"""`check --sample` reads one recent window on both sides, and claims nothing of the rest."""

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
from tests.gate.projects import on_postgres, results, unchecked

TIMED = "{{ config(materialized='table', event_time='seen') }}"
KEEPS_ROWS = "{{ config(materialized='incremental', unique_key='id') }}"
DAYS = "select n as id, current_date - n::integer as seen from generate_series(1, 30) as s (n)"
VISITS = "select e.id, {} as amount from {{{{ ref('events') }}}} as e"
MODELS = {
    "events": TIMED + DAYS,
    "archive": TIMED + "select 1 as id, date '2001-01-01' as seen",
    "visits": (table(VISITS.format(1)), table(VISITS.format(2))),
    "same": refactored(table("select events.id from {{ ref('events') }}")),
    "below_same": copy_of("same"),
    "archived": refactored(table("select id from {{ ref('archive') }}")),
    "cut_loose": (copy_of("logins"), table("select 1 as id")),
    "logins": TIMED + DAYS,
    "ledger": refactored(KEEPS_ROWS + "select id from {{ ref('events') }}"),
    "refunds": ("select 1 as id", "select 29 as id"),
    "doubled": (table(VISITS.format(1)), table(VISITS.format(1) + ", (values (1), (2)) as t (n)")),
}
INTO_VISITS = {"relationships": {"arguments": {"to": "ref('visits')", "field": "id"}}}


@pytest.mark.parametrize("database", ["duckdb", "postgres"])
def test_a_sample_compares_a_window_and_lists_the_rest(make_repo, request, database):
    files = on_postgres(request.getfixturevalue("postgres")) if database == "postgres" else {}
    entries = with_test("refunds", INTO_VISITS), with_test("doubled")
    repo = make_repo(project(MODELS, *entries, files=files))
    edit(repo, MODELS)
    run = repo.json("check", "--sample", "7 Days", "--report", "text=report.txt")
    assert repo.read("report.txt").startswith("This is a sample: the last 7 days of each input")
    assert diffs(run)["visits"]["rows"]["base"] == diffs(run)["visits"]["rows"]["head"] == 7
    assert (statuses(run)["below_same"], spared(run)) == ("identical", set())
    assert unchecked(run, "data")[""] == (
        "only the last 7 days of archive, events and logins were read"
    )
    assert statuses(run)["ledger"] == "identical"
    assert "may keep an old meaning" in unchecked(run, "deploy")["ledger"]
    listed = [gap["reason"] for gap in run.json["unchecked"] if gap["check"] == "sample"]
    assert sorted(listed) == [
        "archive has no rows in the period that --sample reads",
        "only a sample of events was read, which may explain it",
    ]
    assert [finding["node"] for finding in run.findings("test-failed")] == ["model.shop.doubled"]


def test_a_sample_without_an_event_time_says_so_and_proves_no_refactor(make_repo):
    models = {"plain": refactored(table("select * from (select 1 as id)"))}
    repo = make_repo(project(models))
    edit(repo, models)
    run = repo.json("check", "--sample", "1 month")
    assert (run.json["sample"], results(run)) == (None, {"plain": "pass"})
    assert "no input has an `event_time`" in run.output
    assert "all the rows" in repo.ciguard("check", "--sample", "7 days", "--expect-same").output
    assert "as in '7 days'" in repo.ciguard("check", "--sample", "soon").output
