"""The rules about a change's data, and the masking of sensitive columns in a diff."""

import pytest

from ciguard.columns.masking import sensitive_columns, without_sensitive_sums
from ciguard.columns.tracing import trace
from ciguard.model.diff import ColumnDiff, Diff, NullCounts, RowCounts
from ciguard.model.gaps import Why
from ciguard.model.origins import origins
from ciguard.model.plan import Change
from ciguard.model.report import Finding
from ciguard.model.settings import Settings
from ciguard.rules.built_in.data import data_changed, proved_same
from ciguard.selection.narrowing import named_nodes
from ciguard.selection.planner import make_plan
from tests.rules import sketch

BASE = {"a.sql": "select 1 as id, 2 as pay", "b.sql": "select id, pay * 2 as cost from @a"}
EDIT = {"a.sql": ("2 as", "3 as")}
MARKED = "models: [{name: a, columns: [{name: pay, meta: {sensitive: true}}]}]"


def differing(node, before, after, *columns):
    return Diff(node, "differs", None, RowCounts(before, after, 1, 1), columns)


def column(name="pay", nulls=(0, 0), sum_change=None):
    return ColumnDiff(name, 1, NullCounts(*nulls), sum_change)


def jumps(diff, base=BASE, **settings):
    verdict = sketch.verdict(base, EDIT, lambda facts: facts.diffs.update(a=diff), **settings)
    return [finding.message for finding in verdict.findings if finding.rule == "data-jump"]


@pytest.mark.parametrize(
    ("diff", "expected"),
    [
        (
            differing("a", 2, 0, column()),
            ["a goes from 2 rows to none, so its tests prove nothing."],
        ),
        (differing("a", 100, 49), ["a goes from 100 rows to 49 (-51%)."]),
        (differing("a", 100, 50, column(sum_change=0.5)), []),
        (differing("a", 0, 5), ["a goes from 0 rows to 5."]),
        (differing("a", 20, 20, column(sum_change=9)), ["The sum of `pay` in a moves by +900%."]),
        (differing("a", 9, 9, column(nulls=(8, 9))), ["`pay` of a becomes null in every row."]),
        (differing("a", 8, 9, column(nulls=(8, 9))), []),
        (Diff("a", "new", None, RowCounts(None, 0)), []),
    ],
)
def test_a_large_move_is_a_jump(diff, expected):
    assert jumps(diff, enforce="new") == expected


def test_a_jump_has_a_threshold_and_can_be_waived():
    assert jumps(differing("a", 100, 80), rules={"data-jump": {"threshold": 0.1}})
    waiver = "models: [{name: a, meta: {ciguard: {skip: {data-jump: Old rows go.}}}}]"
    assert not jumps(differing("a", 100, 1), {**BASE, "a.yml": waiver})


def test_one_edit_gives_one_jump():
    base = {**BASE, "c.sql": "select * from @b", "d.sql": "select 1 as pay from @a"}

    def jump(facts):
        for name in "abcd":
            facts.diffs[name] = differing(name, 100, 10, column(sum_change=-0.9))

    found = sketch.verdict(base, {**EDIT, "d.sql": ("1", "2")}, jump).findings
    assert [finding.message for finding in found if finding.rule == "data-jump"] == [
        "a goes from 100 rows to 10 (-90%). The same edit also moves `pay`, b, c.",
        "d goes from 100 rows to 10 (-90%). The same edit also moves `pay`.",
    ]


def test_a_jump_below_two_edits_is_laid_on_neither_alone():
    base = {**BASE, "c.sql": "select 1 as pay", "d.sql": "select id from @a, @c"}

    def jump(facts):
        facts.diffs.update({name: differing(name, 100, 10) for name in "acd"})

    found = sketch.verdict(base, {**EDIT, "c.sql": ("1", "2")}, jump).findings
    assert [finding.message for finding in found if finding.rule == "data-jump"] == [
        f"{name} goes from 100 rows to 10 (-90%). The same edit also moves perhaps d."
        for name in "ac"
    ]


@pytest.mark.parametrize(
    ("diffs", "suspect"),
    [
        ([differing("a", 9, 9, column("id")), differing("b", 9, 9, column("id"))], "a"),
        ([differing("a", 9, 9, column("pay")), differing("b", 9, 9, column("id"))], "b"),
        ([differing("a", 9, 9, column("id")), differing("b", 9, 12, column("id"))], "b"),
        ([Diff("a", "identical", None, RowCounts(9, 9)), differing("b", 9, 9)], "b"),
    ],
)
def test_a_failed_test_names_the_edit_that_most_likely_broke_it(diffs, suspect):
    tested = "models: [{name: c, columns: [{name: id, tests: [unique]}]}]"
    base = {**BASE, "c.sql": "select * from @b", "c.yml": tested}

    def fail(facts):
        facts.diffs.update({diff.node: diff for diff in diffs})
        facts.results["unique_c_id"] = "fail"
        facts.failures.append(Finding("test-failed", "error", "", "Look.", "c", test="unique_c_id"))

    failure = sketch.verdict(base, {**EDIT, "b.sql": ("* 2", "* 3")}, fail).findings[0]
    assert (
        failure.fix == f"Most likely it fails because you changed {suspect} ({suspect}.sql). Look."
    )


def test_what_is_proved_the_same_answers_for_no_old_debt():
    def compare(facts):
        facts.diffs = {
            "a": Diff("a", "identical", None, RowCounts(1, 1)),
            "b": differing("b", 1, 1),
        }
        facts.proved_same = proved_same(change, facts)

    change = sketch.change(*sketch.sides(BASE, {**EDIT, "b.sql": ("* 2", "* 3")}))
    assert sketch.found(sketch.verdict_on(change), "model-undocumented") == ["a", "b"]
    assert sketch.found(sketch.verdict_on(change, compare), "model-undocumented") == ["b"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("b+", "bcd"), ("+c", "abc"), ("1+C+1", "bcd"), ("a.sql+1", "ab"), ("d+", "d")],
)
def test_a_name_takes_dbts_plus(name, expected):
    project = sketch.project({**BASE, "c.sql": "from @b", "d.sql": "from @c"})
    assert named_nodes(project, [name]) == set(expected)


def test_an_edit_is_the_origin_although_only_a_model_below_it_is_named():
    base, head = sketch.sides(BASE, EDIT)
    change = Change(head, base, make_plan(head, base, models=["b"]))
    assert origins(change, {"b": differing("b", 1, 1)}, ["b"]) == ("a",)


def not_the_same(edits, diffs=(), unchecked=(), base=BASE):
    change = sketch.change(*sketch.sides(base, edits))
    facts = sketch.gather(change, Settings())
    facts.diffs = {diff.node: diff for diff in diffs}
    facts.unchecked += unchecked
    return [finding.message for finding in data_changed(change, facts)]


def test_only_what_is_shown_to_be_identical_is_the_same():
    same = Diff("a", "identical", None, RowCounts(1, 1))
    child = Diff("b", "identical", None, RowCounts(1, 1))
    assert not_the_same({**EDIT, "new.sql": "select 1"}, [same, child]) == []
    assert not_the_same(EDIT, [differing("a", 1, 1, column()), child]) == [
        "The data of a is not the same: 1 row added, 1 row removed; values differ in `pay`."
    ]
    hinted = Diff("a", "differs", None, RowCounts(1, 1, 1, 1), hints=("It may be a tie.",))
    assert not_the_same(EDIT, [hinted])[0].endswith("1 row removed. It may be a tie.")
    assert not_the_same(EDIT, [same]) == [
        "The data of b is not known to be the same: it was not compared."
    ]
    assert not_the_same(EDIT, [same], [Why.NO_ROWS.gap("b")]) == [
        "The data of b is not known to be the same: it has no rows before or after the change."
    ]
    assert not_the_same({"b.sql": None}) == ["b is removed, and its data with it."]
    assert "nothing to compare with" in not_the_same(BASE, base=None)[0]


def test_what_does_not_build_has_its_own_error():
    assert not_the_same({"b.sql": ("pay", "gone")}) == []


def masked(base, edits, with_lineage=True):
    change, settings = sketch.change(*sketch.sides(base, edits)), Settings()
    facts = sketch.gather(change, settings)
    if with_lineage:
        facts.add(trace(change, facts, settings))
    facts.diffs["b"] = differing(
        "b", 20, 20, column("id", sum_change=1), column("cost", sum_change=1)
    )
    sums = [
        item.sum_change
        for item in without_sensitive_sums(change, facts, settings).diffs["b"].columns
    ]
    return sensitive_columns(change, facts, settings, "b"), sums


def test_what_is_or_may_be_sensitive_on_either_side_has_no_sum():
    marked = {**BASE, "a.yml": MARKED}
    assert masked(BASE, EDIT) == (set(), [1, 1])
    assert masked(marked, EDIT) == ({"cost"}, [1, None])
    assert masked(marked, EDIT, with_lineage=False) == ({"id", "cost"}, [None, None])
    assert "cost" in masked(marked, {**EDIT, "a.yml": None})[0]
    assert "cost" in masked(marked, {"b.sql": ("pay * 2", "5")})[0]
    assert "price" in masked(marked, {"b.sql": ("pay * 2 as cost", "5 as price")})[0]
