"""The steps on the warehouse, with no dbt: what is built, where parents are read, and the base."""

from dataclasses import replace

import pytest

from ciguard.model.errors import ColumnDeniedError, DeniedError
from ciguard.model.project import Relation
from ciguard.run.base import build_base_rows, read_base_columns
from ciguard.run.building import build
from ciguard.run.columns import read_columns
from ciguard.run.rehearsal import rehearse
from tests.run.fake_backend import FakeConnection, change, model

CHAIN = [
    model("raw", "id amount"),
    model("staged", "*", "raw"),
    model("orders", "id amount", "staged"),
    model("totals", "total", "orders"),
    model("report", "*", "totals"),
]
EDITED_ORDERS = model("orders", "id price", "staged")


def built(planned, connection=None, **settings):
    """The run's state once the change is built, and the columns of both sides are read."""
    state = (connection or FakeConnection(planned)).state(**settings)
    build(state, planned.plan.to_build)
    read_columns(state, planned.plan.to_build)
    read_base_columns(state)
    return state


def rehearsed(planned, connection=None, **settings):
    state = built(planned, connection, **settings)
    rehearse(state, planned.plan.to_build)
    return state.facts


def names(columns):
    return " ".join(column.name for column in columns)


def test_without_production_the_unchanged_parents_are_built():
    planned = change(CHAIN, EDITED_ORDERS)
    facts = built(planned).facts
    assert facts.parents == {"raw": "staged", "staged": "orders"}
    assert facts.results == {node.id: "pass" for node in CHAIN}


def test_an_unchanged_parent_is_read_in_production_and_an_affected_one_never():
    planned = change(CHAIN, EDITED_ORDERS)
    production = {"raw": "id amount", "staged": "id amount", "orders": "id amount"}
    connection = FakeConnection(planned, production)
    facts = built(planned, connection).facts
    assert connection.built_in("head") == ["orders", "totals", "report"]
    assert facts.compiled["orders"].parents == {"staged": Relation("db", "prod", "staged")}
    assert facts.compiled["totals"].parents == {"orders": Relation("db", "head", "orders")}
    assert facts.notices == ["1 unchanged parent was read from production."]


@pytest.mark.parametrize(("staged", "listed"), [({}, 0), ({"staged": "id"}, 1)])
def test_a_parent_that_production_lacks_or_has_in_an_old_shape_is_built(staged, listed):
    planned = change(CHAIN, EDITED_ORDERS)
    connection = FakeConnection(planned, {"raw": "id amount", **staged})
    facts = built(planned, connection).facts
    assert list(facts.parents) == ["staged"]
    assert [entry.check for entry in facts.unchecked] == ["production"] * listed


def test_the_children_of_a_failure_are_told_its_root_cause():
    planned = change(CHAIN, model("orders", "fail", "staged"))
    facts = built(planned).facts
    assert [(failure.rule, failure.node) for failure in facts.failures] == [
        ("build-failed", "orders")
    ]
    assert {entry.node: entry.reason for entry in facts.unchecked} == {
        "orders": "it did not build",
        "totals": "its parent orders failed",
        "report": "its ancestor orders failed",
    }


def test_an_interrupt_keeps_what_had_passed():
    planned = change(CHAIN, EDITED_ORDERS)
    connection = FakeConnection(planned)
    connection.interrupt_at = "totals"
    state = connection.state()
    with pytest.raises(KeyboardInterrupt):
        build(state, planned.plan.to_build)
    assert state.facts.results == {"raw": "pass", "staged": "pass", "orders": "pass"}


@pytest.mark.parametrize(
    ("code", "followed"), [("id amount", ["orders"]), ("id price", ["orders", "totals", "report"])]
)
def test_the_bases_columns_are_followed_only_while_they_differ(code, followed):
    planned = change(CHAIN, model("orders", code, "staged"))
    connection = FakeConnection(planned)
    facts = built(planned, connection).facts
    assert [build for build in connection.builds if build[0] == "base"] == [
        ("base", node_id, "columns") for node_id in followed
    ]
    assert {node_id: names(columns) for node_id, columns in facts.base_columns.items()} == {
        "orders": "id amount",
        "totals": "total",
        "report": "total",
    }
    assert facts.base_compiled["orders"].parents == {"staged": Relation("db", "head", "staged")}


def test_the_bases_rows_are_really_built_from_the_same_parents():
    planned = change(CHAIN, model("orders", "id amount", "staged"))
    connection = FakeConnection(planned)
    state = connection.state()
    build(state, planned.plan.to_build)
    read_columns(state, planned.plan.to_build)
    affected = ("orders", "totals", "report")
    assert build_base_rows(state, {"report": "report"}) == {}
    assert connection.builds[-3:] == [("base", node_id, "real") for node_id in affected]
    assert state.base.side.place("report") == Relation("db", "base", "report")
    assert state.facts.base_compiled["orders"].parents == state.facts.compiled["orders"].parents


def incremental(code):
    return model("events", code, "raw", materialized="incremental")


def test_a_rehearsal_over_the_bases_table_finds_a_column_that_is_left_out():
    planned = change([CHAIN[0], incremental("id")], incremental("id added"))
    connection = FakeConnection(planned)
    facts = rehearsed(planned, connection)
    assert [area for area, _, _ in connection.builds[-7:]] == [
        *["oldreal"] * 3,
        *["ownreal"] * 2,
        *["cured"] * 2,
    ]
    assert [(failure.rule, failure.column) for failure in facts.failures] == [
        ("incremental-break", "added")
    ]
    assert facts.rehearsed == {"events"}


@pytest.mark.parametrize(
    ("old_code", "rehearse", "reason"),
    [("fail", True, "main's version does not build"), ("id", False, "`rehearse` is off")],
)
def test_a_rehearsal_that_cannot_be_had_is_listed(old_code, rehearse, reason):
    planned = change([CHAIN[0], incremental(old_code)], incremental("id added"))
    facts = rehearsed(planned, rehearse=rehearse)
    [entry] = facts.unchecked
    assert (entry.check, reason in entry.reason, facts.failures) == ("incremental", True, [])


def test_production_is_not_outdated_for_lacking_what_the_change_adds():
    nodes = [model("a", "id cost"), model("b", "*", "a")]
    planned = change(nodes, model("a", "id price"))
    state = FakeConnection(planned, production={"a": "id cost", "b": "id cost"}).state()

    assert state.production.outdated("b", state.is_changed) is None
    assert "lacks the column price" in state.production.outdated("b", lambda node_id: False)


def test_a_parent_is_read_in_production_although_its_own_parent_is_gone_there():
    planned = change(CHAIN, EDITED_ORDERS)
    facts = built(planned, FakeConnection(planned, {"staged": "id amount"})).facts
    assert facts.compiled["orders"].parents == {"staged": Relation("db", "prod", "staged")}
    assert facts.unchecked == []


def production_denying(columns, **errors):
    planned = change([replace(CHAIN[0], kind="source"), *CHAIN[1:]], EDITED_ORDERS)
    connection = FakeConnection(planned, {"raw": "id amount", "staged": columns})
    connection.denied = {node_id: error("denied", "") for node_id, error in errors.items()}
    return connection, connection.state().production


@pytest.mark.parametrize(
    ("on_source", "on_parent", "columns", "reason"),
    [
        (ColumnDeniedError, ColumnDeniedError, "id amount", None),
        (ColumnDeniedError, ColumnDeniedError, "id", "lacks the column amount, unlike main"),
        (DeniedError, ColumnDeniedError, "id amount", "cannot be read (denied)"),
        (ColumnDeniedError, DeniedError, "id amount", "cannot be read (denied)"),
    ],
)
def test_a_parent_with_a_protected_column_will_do_only_if_its_source_has_one_too(
    on_source, on_parent, columns, reason
):
    _, production = production_denying(columns, raw=on_source, staged=on_parent)
    expected = reason and f"production's staged {reason}"
    assert production.outdated("staged", lambda node_id: False) == expected


def test_a_source_that_the_head_could_not_read_is_not_read_by_the_base_either():
    connection, production = production_denying("id amount", raw=DeniedError)
    assert production.unreadable("raw") == "denied"
    connection.denied.clear()
    assert production.unchanged_source("raw") is None
