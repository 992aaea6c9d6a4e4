"""A cause is told from its symptoms, and a guess from what is known."""

from dataclasses import replace

import pytest

from ciguard.model.diff import Diff, RowCounts
from ciguard.model.graph import blockers
from ciguard.model.project import SemanticModel
from ciguard.model.report import Finding
from tests.rules.sketch import change, project, sides, verdict, verdict_on
from tests.support import tiny_project

CHAIN = {
    "stg.sql": "select\n  1 as id,\n  'a' as status,\n  2 as amount",
    "orders.sql": "select * from @stg",
    "report.sql": "select status from @orders",
}
REMOVAL = {"stg.sql": ("  'a' as status,\n", "")}


def test_a_removed_column_comes_before_the_failure_at_the_line_of_the_edit():
    def fail(facts):
        facts.failures.append(Finding("build-failed", "error", "", "", "report"))

    cause, symptom = verdict(CHAIN, REMOVAL, fail).findings[:2]
    assert (cause.rule, cause.path, cause.line) == ("column-removed", "stg.sql", 3)
    assert cause.message.endswith("still named by the model report. It came from stg.")
    assert symptom.rule == "build-failed"


def test_a_removed_column_that_broke_nothing_comes_after_a_failure():
    def fail(facts):
        facts.failures.append(Finding("build-failed", "error", "", "", "other"))

    base, head = sides({**CHAIN, "report.sql": "select 1 as id", "other.sql": "select 1"}, REMOVAL)
    head = replace(head, semantic_models=(SemanticModel("s", "s", "s.yml", "stg", ("status",)),))
    findings = verdict_on(change(base, head), fail).findings
    assert [finding.rule for finding in findings[:2]] == ["build-failed", "column-removed"]


def test_removed_columns_come_before_the_other_warnings_about_the_data():
    def jump(facts):
        facts.diffs["stg"] = Diff("stg", "differs", None, RowCounts(9, 0, 0, 9))

    findings = verdict({**CHAIN, "report.sql": "select id from @orders"}, REMOVAL, jump).findings
    warned = [finding.rule for finding in findings if finding.severity == "warning"]
    assert warned == ["column-removed", "column-removed", "data-jump"]


def test_an_entry_that_is_left_behind_comes_before_what_its_model_now_lacks():
    base = {"a.sql": "select 1 as id", "s.yml": "models: [{name: a, description: A.}]"}
    findings = verdict(base, {"s.yml": ("name: a", "name: b"), "a.sql": ("1", "2")}).findings
    assert [finding.rule for finding in findings[:2]] == ["yaml-orphan", "model-undocumented"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("amount as a", "amount as b", [("renamed", False)]),
        ("amount + 1 as a", "amount * 2 as b", [("renamed", True)]),
        ("'x' as email", "'x' as emails", [("renamed", True)]),
        ("'x' as email", "'NL' as country", [("removed", False), ("added", False)]),
    ],
)
def test_only_a_column_that_is_passed_on_is_surely_renamed(before, after, expected):
    base = {**CHAIN, "orders.sql": f"select {before} from @stg", "report.sql": "from @orders"}
    changes = verdict(base, {"orders.sql": (before, after)}).column_changes
    for name in ("orders", "report")[: 3 - len(expected)]:
        assert [(own.change, own.guessed) for own in changes if own.node == name] == expected


@pytest.mark.parametrize(
    ("before", "after", "ending"),
    [
        ("amount as a", "amount as b", "Renamed to `b`."),
        ("amount + 1 as a", "amount * 2 as b", "Renamed to `b`?"),
        ("'x' as a", "'NL' as country", "the built table has none."),
    ],
)
def test_a_stale_entry_is_as_sure_of_a_rename_as_the_list_of_changes(before, after, ending):
    base = {
        "stg.sql": CHAIN["stg.sql"],
        "orders.sql": f"select {before} from @stg",
        "s.yml": "models: [{name: orders, columns: [{name: a}]}]",
    }
    findings = verdict(base, {"orders.sql": (before, after)}).findings
    [stale] = [finding for finding in findings if finding.rule == "column-stale"]
    assert stale.message.endswith(ending)


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ({"stg": "fail"}, "stg"),
        ({"stg": "pass", "unique_stg_id": "fail"}, "unique_stg_id"),
    ],
)
def test_a_skip_leads_back_to_its_failure(results, cause):
    tested = {**CHAIN, "s.yml": "models: [{name: stg, columns: [{name: id, tests: [unique]}]}]"}
    found = blockers(project(tested), {**results, "orders": "skipped", "report": "skipped"})
    assert (found["orders"], found["report"]) == (cause, cause)


def test_a_model_between_two_changes_is_not_both_built_and_left_out(make_repo):
    files = {
        "models/a.sql": "select 1 as id",
        "models/b.sql": "select id from {{ ref('a') }}",
        "models/c.sql": "select id from {{ ref('b') }}",
    }
    repo = make_repo(tiny_project(files))
    repo.edit("models/a.sql", "1", "2")
    repo.edit("models/c.sql", "select id", "select id + 1 as id")
    report = repo.json("plan", "--depth", "0").json
    [between] = [node for node in report["nodes"] if node["name"] == "b"]
    assert (between["action"], between["affected"]) == ("parent", True)
    assert [(gap["node"], gap["check"]) for gap in report["unchecked"]] == [
        (between["id"], "rules")
    ]
