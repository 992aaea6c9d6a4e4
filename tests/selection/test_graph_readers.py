"""A third-party package that describes the project, as dbt_project_evaluator does."""

from dataclasses import replace

import pytest

from ciguard.model.project import Package
from ciguard.selection.planner import make_plan
from ciguard.selection.receipt_keys import receipt_keys
from tests.selection.harness import short_name
from tests.selection.projects import check, model, project

READER = "select {{ graph.nodes.values() | map(attribute='raw_code') | list | length }}"


def theirs(node, **edits):
    return replace(node, package="audit", owned=False, **edits)


def audited(code="select 1", severity="warn", report="select 2", more=(), flags=None):
    nodes = [
        model("orders", code),
        theirs(model("sizes", READER)),
        theirs(model("report", report, parents=["sizes"])),
        theirs(check("is_empty", "report"), config={"severity": severity}),
        *more,
    ]
    side = project(nodes)
    own = Package("p", "own", {"flags": flags or {}})
    return replace(side, packages={"p": own, "audit": Package("audit", "third-party")})


def built(plan):
    return {short_name(node_id) for node_id in plan.to_build}


def test_a_comment_builds_nothing_of_it_and_one_line_says_so():
    plan = make_plan(audited("select 1 -- Why."), audited())

    assert built(plan) == set()
    (line,) = plan.unchecked
    assert "3 models of audit" in line.reason
    assert "graph_readers: true" in line.reason


@pytest.mark.parametrize(
    ("both", "head", "options"),
    [
        ({"severity": "ERROR"}, {}, {}),
        ({"flags": {"warn_error": True}}, {}, {}),
        ({"flags": {"warn_error_options": {"error": "all"}}}, {}, {}),
        ({"flags": {"warn_error_options": {"include": ["LogTestResult"]}}}, {}, {}),
        ({"more": [model("mine", parents=["report"])]}, {}, {}),
        ({}, {"report": "select 3"}, {}),
        ({}, {}, {"with_graph_readers": True}),
    ],
    ids=[
        "a test can fail",
        "warnings fail",
        "all warnings fail",
        "tests' warnings fail",
        "an own model reads it",
        "the package changed",
        "the setting",
    ],
)
def test_it_is_built_where_that_matters(both, head, options):
    plan = make_plan(audited("select 1 -- Why.", **both, **head), audited(**both), **options)

    assert built(plan) >= {"sizes", "report", "is_empty"}
    assert not plan.unchecked


@pytest.mark.parametrize(("severity", "is_same"), [("warn", True), ("error", False)])
def test_its_receipts_outlast_an_edit_that_would_not_build_it(severity, is_same):
    def key(side):
        return receipt_keys(side, ["model.p.report"], make_plan(side, None).ignoring_graph)

    assert (key(audited("select 1", severity)) == key(audited("select 2", severity))) == is_same


def test_a_test_that_reads_the_graph_in_an_argument_is_run_when_a_model_comes():
    test = check("counts", "orders")
    arguments = {"value": "{{ graph.nodes | length if execute else 0 }}"}
    test = replace(test, test=replace(test.test, generic="equals", arguments=arguments))
    nodes = [model("orders"), test]

    assert "counts" in built(make_plan(project([*nodes, model("new")]), project(nodes)))
