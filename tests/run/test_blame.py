"""The words of a failure: its likely remedy, and whose fault it is."""

from dataclasses import replace

import pytest

from ciguard.model.plan import Change
from ciguard.model.report import Finding
from ciguard.run.blame import old_failure, with_new_rows
from ciguard.run.failure_location import pointed_at_change
from ciguard.run.remedies import likely_remedy
from ciguard.selection.planner import make_plan
from tests.diff.sides import model
from tests.rules import sketch

BASE = {
    "raw.sql": "select 1 as id",
    "customers.sql": "select id from @raw",
    "orders.sql": "select 1 as id",
    "orders.yml": "models: [{name: orders, columns: [{name: id, tests: [relationships]}]}]",
}
TEST = "relationships_orders_id"
FAILURE = Finding("test-failed", "error", "It fails.", "", "orders", test=TEST, path="orders.yml")


@pytest.mark.parametrize(
    ("edited", "path", "touched"),
    [
        (["customers"], "customers.sql", "customers, and not orders"),
        (["raw"], "raw.sql", "customers (through raw), and not orders"),
        (["orders"], "orders.sql", "orders, and not customers"),
        (["orders", "raw"], "orders.yml", "both orders and customers"),
        ([], "orders.yml", "neither orders nor customers"),
    ],
)
def test_a_failed_relationship_points_at_what_was_touched(edited, path, touched):
    edits = {f"{name}.sql": ("select", "select distinct") for name in edited}
    base, head = sketch.sides(BASE, edits)
    for side in (base, head):
        side.nodes[TEST] = replace(side.nodes[TEST], parents=("customers", "orders"))
    finding = pointed_at_change(FAILURE, Change(head, base, make_plan(head, base)))
    assert (finding.path, finding.message) == (path, f"It fails. The change touched {touched}.")


def test_a_model_that_is_excluded_is_still_touched():
    base, head = sketch.sides(BASE, {"customers.sql": ("select", "select distinct")})
    for side in (base, head):
        side.nodes[TEST] = replace(side.nodes[TEST], parents=("customers", "orders"))
    plan = make_plan(head, base, excluded={"customers"})
    assert "touched customers, and" in pointed_at_change(FAILURE, Change(head, base, plan)).message


def test_an_old_failure_is_a_warning_and_new_rows_are_counted():
    project = sketch.project(BASE)
    old = old_failure(project, project.nodes[TEST], 1660, may_be_worse=False)
    assert (old.severity, old.node, old.test) == ("warning", "orders", TEST)
    assert old.message.endswith(": 1,660 rows, as on main.")
    # The fix names no test, so that all of a model's old failures share it.
    assert TEST in old.message and TEST not in old.fix and "`ciguard compile`" in old.fix
    assert with_new_rows(FAILURE, 3, 9, 9).message == "It fails. 3 of the 9 rows at fault are new."
    of_groups = with_new_rows(FAILURE, 10, 12, found=3)
    assert of_groups.message == "It fails. Behind that are 12 rows, of which 10 are new."


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ('Binder Error: Referenced column "x" not found in FROM clause!', "whether it was renamed"),
        ("SQL compilation error: invalid identifier 'X'", "ciguard compile m"),
        ('column "x" must appear in the GROUP BY clause', "`group by`"),
        ("operator does not exist: text = integer", "Cast the values"),
        ('syntax error at or near "from"', "surplus comma"),
        ("'cents' is undefined", "spelling of that macro"),
        ("something new", "ciguard compile m"),
    ],
)
def test_a_fix_names_the_likely_remedy(cause, advice):
    assert advice in likely_remedy(model("m", ""), cause, has_sql=True)
