"""What is asked of every node's text, and so takes a short way where it can."""

from dataclasses import replace

import pytest

from ciguard.model.plan import Change
from ciguard.redaction.pivots import Pivots
from ciguard.selection.planner import make_plan
from ciguard.selection.structure import is_restructured
from tests.selection.projects import model, project


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"code": "select 2"}, False),
        ({"description": "Orders."}, False),
        ({"code": "select 1 {% if false %}{{ ref('other') }}{% endif %}"}, True),
        ({"tags": ("daily",)}, True),
        ({"config": {"materialized": "table"}}, True),
        ({"id": "model.p.renamed"}, True),
    ],
)
def test_a_ref_in_a_skipped_branch_restructures_and_other_code_does_not(edits, expected):
    base, head = project([model("orders")]), project([replace(model("orders"), **edits)])
    assert is_restructured(Change(head, base, make_plan(head, base))) == expected


@pytest.mark.parametrize(
    "code",
    [
        "{{ load_result('a') }}",
        "{{ adapter.execute ('select 1') }}",
        "{{ context[name]() }}",
        "{{ adapter.get(name)() }}",
        "select GetVariable('a')",
        "from QUERY_TABLE('a')",
        "EXECUTE\nIMMEDIATE a",
        "PIVOT_WIDER t on a",
    ],
)
def test_each_way_to_make_columns_from_rows_counts_in_a_model_and_in_its_macro(code):
    nodes = [model("direct", code), model("caller", "{{ wide() }}"), model("other")]
    assert Pivots(project(nodes, {"wide": code})).own == {"model.p.direct", "model.p.caller"}
    assert Pivots(project(nodes, {"wide": "1"})).own == {"model.p.direct"}
