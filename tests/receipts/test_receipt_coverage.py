"""What receipts vouch for, on projects made by hand."""

from dataclasses import replace

import pytest

from ciguard.deploy.needs import NodeDeploy
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Node, Package, Project, TestDetails
from ciguard.model.report import Finding
from ciguard.model.settings import Settings
from ciguard.receipts.coverage import Coverage, Needs
from ciguard.receipts.format import decode_receipt, encode_receipt
from ciguard.receipts.recording import cut_off, earned
from ciguard.receipts.replay import replay
from ciguard.receipts.verification import not_run
from ciguard.receipts.workspace_receipts import still_needed
from ciguard.selection.planner import make_plan

PARENTS = {"a": (), "b": (), "c": ("a", "b"), "d": ("c",)}
A, B, C, D = (f"model.shop.{name}" for name in PARENTS)
CHECK_A, CHECK_C = "test.shop.check_a", "test.shop.check_c"


def project(tested="ac", incremental="", cli_vars=None, **versions):
    """a and b feed c, which feeds d. `a=1` is an edit of a."""
    nodes = [
        Node(
            f"model.shop.{name}",
            "model",
            name,
            "shop",
            f"models/{name}.sql",
            code=f"select {versions.get(name, 0)}",
            config={"materialized": "incremental" if name in incremental else "table"},
            parents=tuple(f"model.shop.{each}" for each in parents),
        )
        for name, parents in PARENTS.items()
    ]
    for name in tested:
        subject = (f"model.shop.{name}",)
        test = Node(f"test.shop.check_{name}", "test", f"check_{name}", "shop", f"tests/{name}.sql")
        nodes.append(replace(test, code="select 1", parents=subject, test=TestDetails(subject)))
    return Project(
        "shop",
        "",
        "duckdb",
        "dev",
        (1, 11),
        {node.id: node for node in nodes},
        packages={"shop": Package("shop", "own")},
        cli_vars=cli_vars or {},
    )


def needs_of(head, base, **narrowing):
    return Needs(Change(head, base, make_plan(head, base, **narrowing)))


def columns_of(node):
    return (BuiltColumn(node.code, "integer"),)


def run(head, base, receipts=(), results=None, facts=None, refused=(), **narrowing):
    """The receipts of a run in which all that is due passes, unless `results` says otherwise."""
    needs = needs_of(head, base, **narrowing)
    coverage = Coverage(needs, receipts)
    facts = facts or replay(coverage, coverage.due)
    for each in coverage.due:
        facts.results[each] = (results or {}).get(each, "pass")
        if not head.nodes[each].is_test:
            facts.columns[each] = columns_of(head.nodes[each])
            if base:
                facts.base_columns[each] = columns_of(base.nodes[each])
    return earned(needs, facts, coverage.due, set(refused), "work")


def cover(head, base, receipts):
    return Coverage(needs_of(head, base), receipts)


def messages(head, base, receipts):
    return [each.message for each in not_run(cover(head, base, receipts), receipts, "main")]


def test_a_run_covers_the_affected_nodes_and_their_tests():
    receipts = run(project(a=1), project())
    assert {each.node: list(each.tests) for each in receipts} == {A: [CHECK_A], C: [CHECK_C], D: []}
    facts = replay(cover(project(a=1), project(), receipts))
    assert facts.results == dict.fromkeys([A, C, D, CHECK_A, CHECK_C], "recorded")
    assert (facts.columns[A][0].name, facts.base_columns[A][0].name) == ("select 1", "select 0")


def test_another_edit_makes_only_that_node_and_what_follows_due():
    receipts = run(project(a=1), project())
    assert cover(project(a=1, c=1), project(), receipts).due == {C, D, CHECK_C}


def test_a_new_test_is_due_alone_and_gets_a_receipt_of_its_own():
    receipts = run(project(a=1), project())
    head = project("acd", a=1)
    assert cover(head, project(), receipts).due == {"test.shop.check_d"}
    (finding,) = not_run(cover(head, project(), receipts), receipts, "main")
    assert (finding.node, finding.test) == (D, "test.shop.check_d")
    (added,) = run(head, project(), receipts)
    assert cover(head, project(), [*receipts, added]).due == set()


@pytest.mark.parametrize(
    "trouble",
    [
        {"results": {C: "fail"}},
        {"results": {CHECK_C: "fail"}},
        {"results": {CHECK_C: "skipped"}},
        {"results": {CHECK_C: None}},
        {"refused": [C]},
    ],
)
def test_a_node_that_did_not_wholly_pass_earns_nothing(trouble):
    receipts = run(project(a=1), project(), **trouble)
    assert cover(project(a=1), project(), receipts).due == {C, CHECK_C}


@pytest.mark.parametrize(
    ("narrowing", "due"),
    [
        ({"excluded": {CHECK_A}}, {CHECK_A}),
        ({"models": ["c"]}, {A, CHECK_A, D}),
        ({"depth": 0}, {C, CHECK_C, D}),
    ],
)
def test_a_narrowed_run_vouches_only_for_what_ran(narrowing, due):
    receipts = run(project(a=1), project(), **narrowing)
    assert cover(project(a=1), project(), receipts).due == due


def test_a_run_with_vars_holds_only_for_those_vars():
    head, base = project(d=1, cli_vars={"days": 1}), project(cli_vars={"days": 1})
    receipts = run(head, base)
    assert cover(head, base, receipts).due == set()
    assert messages(project(d=1), project(), receipts) == ["d was tested only with other --vars."]


def test_warnings_and_what_was_left_out_come_back_without_their_text():
    private = "alice@example.com"
    facts = Facts(
        failures=[
            Finding("test-failed", "warning", private, private, A, test=CHECK_A),
            Finding("incremental-break", "warning", private, private, C, "total"),
        ],
        unchecked=[Why.HOOK_SKIPPED.gap(A, what=private), Why.START_HOOK_SKIPPED.gap(what=private)],
    )
    receipts = run(project(a=1), project(), facts=facts)
    assert not any(private in str(encode_receipt(receipt)) for receipt in receipts)
    # Format 1 has no `deploy`, so there the remarks tell of the rehearsal too.
    receipts = [replace(receipt, deploy=None) for receipt in receipts]
    again = replay(cover(project(a=1), project(), receipts))
    assert {(f.rule, f.severity, f.node, f.column, f.test) for f in again.failures} == {
        ("test-failed", "warning", A, None, CHECK_A),
        ("incremental-break", "warning", C, "total", None),
    }
    assert {gap.node for gap in again.unchecked if gap.check == "hook"} == {A, None}


def test_a_gap_comes_back_with_its_reason_but_without_what_it_quoted():
    gaps = [
        Why.OPTED_OUT_ABOVE.gap(C, name="a"),
        Why.COMPARISON_FAILED.gap(A, error="alice@example.com"),
        Why.MAY_BE_WORSE.gap(CHECK_A),
    ]
    written = run(project(a=1), project(), facts=Facts(unchecked=gaps))
    receipts = [decode_receipt(encode_receipt(receipt), None) for receipt in written]
    again = replay(cover(project(a=1), project(), receipts))
    assert {(gap.node, gap.reason) for gap in again.unchecked if gap.node in (A, C, CHECK_A)} == {
        (C, gaps[0].reason),
        (A, "the comparison failed"),
        (CHECK_A, gaps[2].reason),
    }


@pytest.mark.parametrize("code", ["of_a_later_version", "opted_out_above"])
def test_a_gap_whose_code_or_details_are_unknown_is_still_listed(code):
    encoded = {"node": A, "key": "k", "gaps": [{"why": code, "check": "data"}]}
    [gap] = decode_receipt(encoded, None).gaps
    assert (gap.node, gap.check, gap.reason) == (A, "data", "the recorded run could not compare it")


def test_on_a_base_that_moved_its_own_receipt_gives_its_columns():
    first, second = run(project(d=1), project()), run(project(d=2), project())
    coverage = cover(project(d=2), project(d=1), [*first, *second])
    assert coverage.due == set()
    assert replay(coverage).base_columns[D][0].name == "select 1"


def test_an_outdated_bases_columns_are_never_used():
    coverage = cover(project(d=2), project(d=1), run(project(d=2), project()))
    facts = replay(coverage)
    assert (coverage.missing, coverage.due, facts.base_columns) == ([], {D}, {})
    assert [(gap.node, gap.check) for gap in facts.unchecked] == [(D, "columns"), (D, "data")]


def test_an_incremental_model_must_have_met_todays_base():
    def version(number):
        return project(incremental="d", d=number)

    receipts = [*run(version(1), version(0)), *run(version(2), version(0))]
    assert messages(version(2), version(0), receipts) == []
    assert messages(version(2), version(1), receipts) == [
        "d must be tested again: its next run was not tried on the table that main now gives it."
    ]


@pytest.mark.parametrize(
    ("head", "base", "said"),
    [
        ({"a": 2}, {}, {"a": "it changed on this branch", "c": "a changed on this branch"}),
        ({"a": 1, "b": 1}, {"b": 1}, {"c": "b changed on main", "d": "b changed on main"}),
        ({"a": 1, "c": 1}, {"c": 1}, {"c": "it changed on main", "d": "c changed on main"}),
        ({"a": 1, "b": 1}, {}, {"c": "b changed on this branch"}),
        ({"a": 2, "b": 1}, {"b": 1}, {"d": "a changed on this branch, and b changed on main"}),
    ],
)
def test_not_run_says_what_changed_since_and_where(head, base, said):
    found = messages(project(**head), project(**base), run(project(a=1), project()))
    for name, cause in said.items():
        assert f"{name} must be tested again: since it passed, {cause}." in found


def pruned(head, old, new, **narrowing):
    coverage = Coverage(needs_of(head, project(), **narrowing), [*old, *new])
    kept = still_needed(coverage, old, new)
    return {receipt.node for receipt in old if receipt not in kept}


def test_a_receipt_goes_once_it_is_replaced_or_its_edit_is_undone():
    old, head = run(project(a=1), project()), project(a=2)
    assert pruned(project(a=1), old, []) == set()
    assert pruned(head, old, run(head, project(), old)) == {A, C, D}
    assert pruned(project(), old, []) == {A, C, D}


def test_an_outdated_receipt_stays_until_its_node_passes_again():
    old, head = run(project(a=1), project()), project(a=2)
    assert pruned(head, old, run(head, project(), results={C: "fail", D: "skipped"})) == {A}
    assert pruned(head, old, run(head, project(), models=["a"]), models=["a"]) == {A}


def test_a_run_that_was_cut_off_vouches_only_for_its_tests():
    head, skipped = project(a=1), Facts(unchecked=[Why.HOOK_SKIPPED.gap(A)])
    partial = list(map(cut_off, run(head, project(), facts=skipped)))
    coverage = cover(head, project(), partial)
    assert coverage.due == {A, C, D}
    facts = replay(coverage, coverage.due)
    assert (facts.columns, [(each.node, each.check) for each in facts.unchecked]) == (
        {},
        [(A, "hook")],
    )
    whole = run(head, project(), partial)
    assert pruned(head, partial, whole) == {A, C, D}
    assert pruned(head, whole, partial) == set()


def test_a_receipt_earned_without_a_rehearsal_holds_only_while_that_is_off():
    base, head = project("", incremental="c"), project("c", incremental="c", c=1)
    off = Needs(needs_of(head, base).change, settings=Settings(rehearse=False))
    facts = Facts(dict.fromkeys(off.ids, "pass"), unchecked=[Why.REHEARSE_OFF.gap(C)])
    receipts = earned(off, facts, set(off.ids), set(), "work")

    assert Coverage(off, receipts).due == set()
    assert cover(head, base, receipts).due == {C, CHECK_C}
    assert messages(head, base, receipts) == ["c was tested only with `rehearse: false`."]


@pytest.mark.parametrize("knows_its_readers", [True, False], ids=["format 3", "format 2"])
def test_a_reader_from_a_stacked_branch_must_be_tried_on_its_parents_next_run(knows_its_readers):
    base, lower = project(incremental="c"), project(incremental="c", c=1)
    upper = project(incremental="c", c=1, d=1)

    def rehearsed(head):
        receipts = run(
            head, base, facts=Facts(deploy={C: NodeDeploy(is_unlike_fresh=True).stored()})
        )
        if not knows_its_readers:
            receipts = [replace(receipt, readers=None) for receipt in receipts]
        return [decode_receipt(encode_receipt(receipt), "lower") for receipt in receipts]

    receipts = rehearsed(lower)
    assert cover(lower, base, receipts).due == set()
    receipts += run(upper, lower)
    assert messages(upper, base, receipts) == [
        "c must be tested again: d may not work after its next run."
    ]
    assert C not in cover(upper, base, [*receipts, *rehearsed(upper)]).due
