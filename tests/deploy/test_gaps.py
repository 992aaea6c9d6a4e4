"""What the rehearsal does where it lacks the budget, or the data diff."""

import pytest

from ciguard.model.run import Outcome, RefusedStatement
from ciguard.run.rehearsal import rehearse
from tests.run.fake_backend import FakeConnection, FakeSide, change, model
from tests.run.test_steps import built, rehearsed

BASE = [
    model("raw", "id"),
    model("events", "id", "raw", materialized="incremental"),
    model("report", "*", "events"),
]


@pytest.mark.parametrize("affordable_builds", [0, 1, 2, 3])
def test_a_rehearsal_beyond_the_budget_is_listed_and_is_no_error(affordable_builds, monkeypatch):
    """The builds are those of the old table, of the change twice over it, and of the child."""
    planned = change(BASE, model("events", "id added", "raw", materialized="incremental"))
    state = built(planned)
    build, builds = FakeSide.build, []

    def metered(side, ids, *arguments):
        run = build(side, ids, *arguments)
        builds.extend(ids)
        for node_id in ids if len(builds) > affordable_builds else ():
            run.outcomes[node_id] = Outcome("error")
            run.incidents.refused[node_id] = RefusedStatement("over-budget", "would bill more")
        return run

    monkeypatch.setattr(FakeSide, "build", metered)
    rehearse(state, planned.plan.to_build)
    assert [found for found in state.facts.failures if found.severity == "error"] == []
    gaps = [gap for gap in state.facts.unchecked if gap.check == "incremental"]
    assert {(gap.node, "`budget`" in gap.reason) for gap in gaps} == {("events", True)}


def test_a_child_whose_data_was_not_compared_is_rehearsed_and_its_old_rows_are_listed():
    base = [model("source", "id"), *BASE]
    planned = change(base, model("raw", "*", "source"))
    facts = rehearsed(planned)
    assert facts.rehearsed == {"events"}
    assert [(gap.node, gap.check) for gap in facts.unchecked] == [("events", "deploy")]


def test_a_streaming_table_with_a_new_query_needs_a_refresh_and_is_not_run():
    def streamed(code):
        return model("events", code, "raw", materialized="streaming_table")

    planned = change([BASE[0], streamed("id")], streamed("id added"))
    connection = FakeConnection(planned)
    [finding] = rehearsed(planned, connection).failures
    assert (finding.cure, "new query" in finding.message) == ("full refresh", True)
    assert {area for area, _, _ in connection.builds} == {"head", "base"}


def test_a_plain_table_costs_no_further_build():
    planned = change(BASE[:1], model("raw", "id added"))
    connection = FakeConnection(planned)
    rehearsed(planned, connection)
    assert {area for area, _, _ in connection.builds} == {"head", "base"}
