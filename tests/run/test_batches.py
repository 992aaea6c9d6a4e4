"""Which failures of tests the window of a microbatch model may explain."""

import pytest

from ciguard.model.project import Node, TestDetails
from ciguard.run.few_rows import window_may_explain
from tests.diff.sides import model, project

MODELS = [
    model("people", "select 1"),
    model("visits", "select 1", materialized="incremental", incremental_strategy="microbatch"),
    model("copied", "with v as (select * from @visits) select * from v"),
    model("joined", "select * from @people left join @visits using (id)"),
    model("below", "select * from @joined"),
    model("counted", "select id, count(*) as n from @visits group by id"),
]
ALL = {node.id for node in MODELS}


def explanation(generic, subject, to=None, built=ALL):
    details = TestDetails((subject,), "id", generic, {"to": f"ref('{to}')"} if to else {})
    parents = tuple({subject, to or subject})
    test = Node("t", "test", "t", "shop", "", parents=parents, test=details)
    return window_may_explain(project(*MODELS, test), test, built)


@pytest.mark.parametrize(
    ("generic", "subject", "to", "is_explained"),
    [
        ("unique", "visits", None, False),
        ("not_null", "visits", None, False),
        ("accepted_values", "visits", None, False),
        ("relationships", "visits", "people", False),
        ("relationships", "visits", "visits", True),
        ("relationships", "people", "visits", True),
        ("relationships", "people", "copied", True),
        ("dbt_utils.recency", "visits", None, True),
        ("dbt_utils.recency", "people", None, False),
        ("dbt_utils.equal_rowcount", "copied", None, True),
        (None, "copied", None, True),
        ("not_null", "copied", None, False),
        ("not_null", "joined", None, True),
        ("not_null", "below", None, True),
        ("unique", "joined", None, False),
        ("not_null", "counted", None, False),
        ("dbt_utils.accepted_range", "counted", None, True),
    ],
)
def test_only_what_missing_rows_can_cause_is_explained(generic, subject, to, is_explained):
    assert bool(explanation(generic, subject, to)) == is_explained


def test_a_table_that_is_read_in_production_has_all_its_rows():
    assert "visits" in explanation(None, "below").reason
    assert explanation(None, "below", built=ALL - {"visits"}) is None
    assert explanation(None, "below", built=ALL - {"joined"}) is None


@pytest.mark.parametrize(
    ("code", "is_explained"),
    [
        ("select '--' from @people left join @visits using (id)", True),
        ("select * from @visits {{ outer_macro() }}", True),
        ("select * from @visits /* left join */ {# over #}", False),
    ],
)
def test_a_join_counts_in_any_macro_and_in_no_comment(code, is_explained):
    macros = [
        "{% macro outer_macro() %}{{ inner_macro() }}{% endmacro %}",
        "{% macro inner_macro() %} left join people {% endmacro %}",
    ]
    details = TestDetails(("m",), "id", "not_null", {})
    test = Node("t", "test", "t", "shop", "", parents=("m",), test=details)
    shop = project(*MODELS, model("m", code), test, macros=macros)
    assert bool(window_may_explain(shop, test, {*ALL, "m"})) == is_explained
