"""The steps on the warehouse, with no dbt: what is built, where parents are read, and the base."""

from types import SimpleNamespace

import pytest

from ciguard import gate as steps
from ciguard.model.facts import Facts
from ciguard.model.project import Relation
from ciguard.run.production import ASSUMED_CURRENT
from tests.run.fake_backend import FakeConnection, change, model

CHAIN = [
    model("raw", "id amount"),
    model("staged", "*", "raw"),
    model("orders", "id amount", "staged"),
    model("totals", "total", "orders"),
    model("report", "*", "totals"),
]
EDITED_ORDERS = model("orders", "id price", "staged")


def taken(planned, connection, *chosen, **settings):
    """The gate after these steps."""
    task = steps.Task(planned.plan.to_build)
    workspace = SimpleNamespace()
    gate = steps.Gate(workspace, None, None, planned, task, builder=connection.builder(**settings))
    gate.take(*chosen)
    return gate


def names(columns):
    return " ".join(column.name for column in columns)


def test_without_production_the_unchanged_parents_are_built():
    planned = change(CHAIN, EDITED_ORDERS)
    facts = taken(planned, FakeConnection(planned), steps.build).facts
    assert facts.parents == {"raw": "staged", "staged": "orders"}
    assert facts.results == {node.id: "pass" for node in CHAIN}


def test_an_unchanged_parent_is_read_in_production_and_an_affected_one_never():
    planned = change(CHAIN, EDITED_ORDERS)
    production = {"raw": "id amount", "staged": "id amount", "orders": "id amount"}
    connection = FakeConnection(planned, production)
    facts = taken(planned, connection, steps.build, steps.read_columns).facts
    assert connection.built_in("head") == ["orders", "totals", "report"]
    assert facts.compiled["orders"].parents == {"staged": Relation("db", "prod", "staged")}
    assert facts.compiled["totals"].parents == {"orders": Relation("db", "head", "orders")}
    assert facts.notices == ["1 unchanged parent was read from production.", ASSUMED_CURRENT]


@pytest.mark.parametrize(("staged", "listed"), [({}, 0), ({"staged": "id"}, 1)])
def test_a_parent_that_production_lacks_or_has_in_an_old_shape_is_built(staged, listed):
    planned = change(CHAIN, EDITED_ORDERS)
    connection = FakeConnection(planned, {"raw": "id amount", **staged})
    facts = taken(planned, connection, steps.build).facts
    assert list(facts.parents) == ["staged"]
    assert [entry.check for entry in facts.unchecked] == ["production"] * listed


def test_the_children_of_a_failure_are_told_its_root_cause():
    planned = change(CHAIN, model("orders", "fail", "staged"))
    facts = taken(planned, FakeConnection(planned), steps.build, steps.read_columns).facts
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
    gate = taken(planned, connection)
    with pytest.raises(KeyboardInterrupt):
        gate.take(steps.build)
    assert gate.facts.results == {"raw": "pass", "staged": "pass", "orders": "pass"}


def test_steps_run_in_the_order_of_the_list_however_they_are_chosen():
    planned = change(CHAIN, EDITED_ORDERS)
    facts = taken(planned, FakeConnection(planned), steps.read_columns, steps.build).facts
    assert names(facts.columns["orders"]) == "id price"


@pytest.mark.parametrize(
    ("code", "built"), [("id amount", ["orders"]), ("id price", ["orders", "totals", "report"])]
)
def test_the_bases_columns_are_followed_only_while_they_differ(code, built):
    planned = change(CHAIN, model("orders", code, "staged"))
    connection = FakeConnection(planned)
    chosen = (steps.build, steps.read_columns, steps.read_base_columns)
    facts = taken(planned, connection, *chosen).facts
    assert [build for build in connection.builds if build[0] == "base"] == [
        ("base", node_id, "columns") for node_id in built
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
    gate = taken(planned, connection, steps.build, steps.read_columns)
    affected = ("orders", "totals", "report")
    base = gate.builder.base_build()
    assert base.build_rows({"report": "report"}, set(affected), gate.facts, {}) == {}
    assert connection.builds[-3:] == [("base", node_id, "real") for node_id in affected]
    assert base.side.place("report") == Relation("db", "base", "report")
    assert base.learned().base_compiled["orders"].parents == gate.facts.compiled["orders"].parents


def incremental(code):
    return model("events", code, "raw", materialized="incremental")


def test_a_rehearsal_over_the_bases_table_finds_a_column_that_is_left_out():
    planned = change([CHAIN[0], incremental("id")], incremental("id added"))
    connection = FakeConnection(planned)
    chosen = (steps.build, steps.read_columns, steps.read_base_columns, steps.rehearse)
    facts = taken(planned, connection, *chosen).facts
    assert [area for area, _, _ in connection.builds[-4:]] == ["old", "old", "own", "own"]
    assert [(failure.rule, failure.column) for failure in facts.failures] == [
        ("incremental-break", "added")
    ]
    assert facts.rehearsed == {"events"}


@pytest.mark.parametrize(
    ("old_code", "rehearse", "reason"),
    [("fail", True, "the base's version does not build"), ("id", False, "`rehearse` is off")],
)
def test_a_rehearsal_that_cannot_be_had_is_listed(old_code, rehearse, reason):
    planned = change([CHAIN[0], incremental(old_code)], incremental("id added"))
    chosen = (steps.build, steps.read_columns, steps.read_base_columns, steps.rehearse)
    facts = taken(planned, FakeConnection(planned), *chosen, rehearse=rehearse).facts
    [entry] = facts.unchecked
    assert (entry.check, reason in entry.reason, facts.failures) == ("incremental", True, [])


def test_a_step_leaves_what_was_known_as_it_is():
    planned = change(CHAIN, EDITED_ORDERS)
    known = Facts(results={"report": "recorded"})
    learned = FakeConnection(planned).builder().build(planned.plan.to_build, known)
    assert known == Facts(results={"report": "recorded"})
    assert "report" not in learned.results
