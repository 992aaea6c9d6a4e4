"""What a person reads first, and how much."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ciguard.model.diff import ColumnDiff, Diff, DiffCost, IgnoredColumn, NullCounts, RowCounts
from ciguard.model.report import ColumnChange, Deploy, ExposureReport, Report, Unchecked
from ciguard.reports import render
from ciguard.reports.github_annotations import annotations
from tests.reports import samples
from tests.reports.samples import data_test, finding, model

ORDERS = "model.shop.orders"
COMMAND = "dbt build --full-refresh --select orders"
CHANGED = Report(
    "check",
    nodes=(
        model("orders"),
        model("days", "orders"),
        model("weeks", "days", result="spared"),
        data_test("unique_weeks", "weeks", result="spared"),
    ),
    diffs=(
        Diff(
            ORDERS,
            "differs",
            ("id",),
            RowCounts(99, 97, 0, 2, 41),
            (ColumnDiff("amount", 41, NullCounts(0, 0), 0.12),),
            (IgnoredColumn("loaded", "it reads the clock"),),
            ("The key is not unique.",),
        ),
        Diff("model.shop.days", "identical", None, RowCounts(9, 9, 0, 0)),
    ),
    diff_cost=DiffCost(2, 1.23, 2**30, 0.02),
    exposures=(
        ExposureReport("exposure.shop.board", "board", "dashboard", None, (ORDERS,)),
        ExposureReport("exposure.shop.mail", "mail", "analysis", None, ("model.shop.weeks",)),
    ),
    deploy=Deploy((ORDERS,), command=COMMAND),
)


def unfolded(report):
    """The comment without what a click unfolds."""
    return re.sub(r"(?s)</summary>.*?</details>", "", render(report, "markdown"))


def written(report, format):
    if format == "annotations":
        return "\n".join(annotations(report)).replace("%25", "%")
    return render(report, format)


def saying(rule, name, message, severity="error", **others):
    return finding(name, rule=rule, severity=severity, message=message, **others)


@pytest.mark.parametrize("format", ["text", "markdown", "sarif", "junit", "gitlab", "annotations"])
def test_every_format_tells_of_the_data_the_spared_and_the_deploy(format):
    output = written(CHANGED, format)
    for words in (
        "Data differs in 1 of 3 models",
        "orders: 2 of 99 rows removed; `amount` changed in 41, sum +12%",
        "sum +12%, read by board (dashboard)",
        "Left out, because it reads the clock: `orders.loaded`",
        "Spared 1 model, 1 test, whose affected parents came out identical.",
        "Comparing took 1.2s, with 2 more builds; 1.0 GiB billed",
        "After the merge",
        f"`{COMMAND}`",
    ):
        assert words in output


def test_the_comments_first_lines_are_about_the_data():
    assert render(CHANGED, "markdown").splitlines()[:5] == [
        "### ✅ ciguard: Passed",
        "",
        "**Data differs in 1 of 3 models.**",
        "- You changed orders (models/orders.sql)",
        "  - orders: 2 of 99 rows removed; `amount` changed in 41, sum +12%, read by board "
        "(dashboard)",
    ]


def test_the_first_hint_is_not_folded_away():
    assert "orders: The key is not unique." in unfolded(CHANGED)


@pytest.mark.parametrize("format", ["text", "html"])
def test_rows_removed_without_a_key_are_no_change_to_every_column(format):
    columns = (
        ColumnDiff("amount", None, NullCounts(0, 0), -0.1),
        ColumnDiff("plain_column", None, NullCounts(0, 0)),
    )
    fewer = Diff(ORDERS, "differs", None, RowCounts(19, 17, 0, 2), columns)

    output = render(replace(CHANGED, diffs=(fewer,)), format)

    assert "sum -10%" in output
    assert "plain_column" not in output


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_failures_come_first_then_data_then_production_then_the_rest(format):
    findings = (
        saying("column-removed", "orders", "The cause.", column="gone"),
        saying("build-failed", "days", "The failure."),
        saying("column-unlisted", "orders", "A chore."),
        saying("relation-moved", "orders", "A move.", "warning"),
        saying("column-undescribed", "orders", "A nicety.", "warning"),
    )
    output = render(replace(CHANGED, findings=findings), format)
    order = [
        "The cause.",
        "The failure.",
        "The change reaches it through orders (its SQL changed).",
        "2 of 99 rows",
        "A move.",
        "After the merge",
        "A chore.",
        "A nicety.",
    ]
    places = [output.index(words) for words in order]
    assert places == sorted(places)
    assert "orders: The key is not unique." in output


def test_a_failure_names_the_changed_macro_behind_it():
    nodes = (model("orders", result="fail", shared_code=("macro `cents` changed",)),)
    report = Report("check", nodes=nodes, findings=(saying("build-failed", "orders", "No."),))
    assert "The change reaches it because macro `cents` changed." in render(report, "text")


def test_no_removed_column_is_folded_away():
    findings = [finding(f"m{n}", "c", rule="column-undescribed") for n in range(40)]
    for n in range(8):
        message = f"m{n} lost `c{n}`."
        findings.append(saying("column-removed", f"m{n}", message, "warning", column=f"c{n}"))
    shown = unfolded(Report("check", findings=tuple(findings)))
    assert re.findall(r"c\d", shown) == [f"c{n}" for n in range(8)]


def test_one_column_through_thirty_models_is_said_once():
    names = [f"m{n}" for n in range(31)]
    nodes = (model("m0"), *(model(name, "m0") for name in names[1:]))
    findings = []
    for name in names:
        findings.append(saying("column-unlisted", name, f"{name} has `tax`.", column="tax"))
    for name in names:
        message = f"`tax` of {name} has no description."
        findings.append(saying("column-undescribed", name, message, "warning", column="tax"))
    report = Report(
        "check",
        base="main",
        nodes=nodes,
        findings=tuple(findings),
        diffs=tuple(Diff(node.id, "reshaped", None, RowCounts(9, 9, 0, 0)) for node in nodes),
        column_changes=tuple(ColumnChange(node.id, "tax", "added") for node in nodes),
    )
    shown = unfolded(report)
    assert (
        "m0: `tax` added; the rows are the same\n    - m1, m2 and 28 more differ with it" in shown
    )
    assert "The same in 30 more models: m1, m2" in shown
    assert len(shown.splitlines()) <= 20
    assert len(render(report, "text").splitlines()) <= 24
    assert len(json.loads(render(report, "sarif"))["runs"][0]["results"]) == 62


def test_findings_share_a_paragraph_although_each_fix_names_its_model():
    findings = tuple(
        saying("data-jump", name, f"{name} goes empty.", "warning", fix=f"Run `diff {name}`.")
        for name in ("orders", "days", "weeks")
    )
    shown = render(Report("check", findings=findings), "text")
    assert "  The same in 2 more models: days, weeks\n  Fix: Run `diff orders`.\n" in shown


def test_a_test_that_only_warns_is_not_counted_as_passed():
    nodes = (model("orders"), data_test("clean", "orders"), data_test("dirty", "orders"))
    warning = saying("test-failed", "orders", "As on main.", "warning", test="test.shop.dirty")
    shown = render(Report("check", nodes=nodes, findings=(warning,)), "text")
    assert "1 test passed. 1 test warned." in shown


def test_the_comment_stays_short_for_any_change():
    large = samples.large()
    diffs = [
        Diff(node.id, "differs", None, RowCounts(999, n, 0, 999 - n))
        for n, node in enumerate(large.nodes)
    ]
    report = replace(
        large,
        diffs=tuple(diffs),
        notices=tuple(f"Note {n}." for n in range(50)),
        unchecked=tuple(Unchecked(None, "lint", f"reason {n}") for n in range(50)),
    )
    assert len(unfolded(report).strip().split("\n")) <= 35


def test_each_failed_test_of_a_model_keeps_its_own_fix():
    findings = tuple(
        saying("test-failed", "orders", f"{test} fails.", fix=f"See {test}.", test=test, line=line)
        for line, test in ((3, "one"), (8, "two"))
    )
    assert render(Report("check", findings=findings), "text").splitlines()[:5] == [
        "models/orders.yml:3  error  test-failed",
        "  one fails.",
        "  Fix: See one.",
        "  Line 8: two fails.",
        "  Fix: See two.",
    ]


def test_128_missing_receipts_are_a_few_lines():
    findings = tuple(saying("not-run", f"m{n}", f"m{n} has not been tested.") for n in range(128))
    lines = render(Report("verify", findings=findings), "text").splitlines()
    assert lines[4] == "  125 more have no recorded result: m3, m4, m5, m6, m7 and 120 more"
    assert len(lines) == 8


def test_what_was_skipped_names_the_failure():
    nodes = (
        model("orders", result="fail"),
        model("days", "orders", result="skipped", skipped_for=ORDERS),
        data_test("unique_days", "days", result="skipped", skipped_for=ORDERS),
    )
    report = Report("check", nodes=nodes, findings=(saying("build-failed", "orders", "No."),))
    sentence = "Skipped 1 model, 1 test, because orders failed: days"
    assert sentence in render(report, "text") and sentence in unfolded(report)
    skips = ElementTree.fromstring(render(report, "junit")).iter("skipped")
    assert [skip.text for skip in skips] == ["It was skipped, because orders failed."] * 2


def test_a_long_command_is_whole_or_said_to_be_cut():
    def comment(models):
        command = COMMAND + " other" * models
        return command, render(replace(CHANGED, deploy=Deploy((ORDERS,), (), command)), "markdown")

    command, output = comment(500)
    assert command in output
    assert "This is cut short." in comment(20_000)[1]


def test_a_guessed_rename_says_so():
    changes = (ColumnChange(ORDERS, "a", "renamed", "a", "b", guessed=True),)
    report = Report("check", column_changes=changes)
    assert "orders: `a` renamed to `b` (a guess)" in render(report, "text")
    assert json.loads(render(report, "json"))["column_changes"][0]["guessed"] is True
