from dataclasses import replace

import pytest

from ciguard.model.diff import ColumnDiff, Diff, NullCounts, RowCounts
from ciguard.model.report import ExposureReport, Report, Unchecked
from ciguard.model.wording import cut_tails
from ciguard.reports import render
from ciguard.reports.data_summary import data_headline, diff_sentence, percent
from tests.reports.samples import model

NO_NULLS = NullCounts(0, 0)


def compared(*statuses, unchecked=(), exposures=()):
    """A report of the models m0, m1..., each with this status of its data or this result."""
    nodes, diffs, gaps = [], [], list(unchecked)
    for number, status in enumerate(statuses):
        node_id = f"model.shop.m{number}"
        result = status if status in ("spared", "fail", "skipped") else "pass"
        nodes.append(model(f"m{number}", result=result, changed=False))
        if status == "unchecked":
            gaps.append(Unchecked(node_id, "data", "both sides have no rows"))
        elif status in ("identical", "reshaped", "differs", "new"):
            diffs.append(Diff(node_id, status, ("id",), RowCounts(9, 9, 0, 0, 0)))
    return Report(
        "check", nodes=tuple(nodes), diffs=tuple(diffs), unchecked=tuple(gaps), exposures=exposures
    )


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ("", ""),
        ("pass pass", ""),
        ("unchecked", "Data was not compared"),
        ("identical", "Data is identical in the 1 model compared"),
        ("identical spared spared", "Data is identical in all 3 models"),
        ("identical unchecked", "Data is identical in 1 of 2 models; 1 not compared"),
        ("identical fail skipped", "Data is identical in 1 of 3 models; 2 not compared"),
        ("identical new", "Data is identical in 1 of 2 models; 1 is new"),
        ("new new", "2 models are new"),
        ("reshaped spared", "Only the columns changed, in 1 of 2 models"),
        ("differs", "Data differs in 1 model"),
        ("differs differs identical", "Data differs in 2 of 3 models"),
        ("differs reshaped", "Data differs in 1 of 2 models; only the columns changed in 1"),
    ],
)
def test_the_headline_counts_every_affected_model(statuses, expected):
    assert data_headline(compared(*statuses.split())) == expected


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("identical", "Data is identical in 1 of 2 models; 1 not compared"),
        ("differs", "Data differs in 1 of 2 models; 1 not compared"),
    ],
)
def test_a_child_that_was_built_is_never_identical_unseen(status, expected):
    report = compared(status)
    children = (model("inlined", "m0", ephemeral=True), model("child", "inlined"))
    assert data_headline(replace(report, nodes=report.nodes + children)) == expected


def test_a_model_that_is_built_only_for_its_docs_is_not_counted():
    report = compared("identical", "spared")
    nodes = (*report.nodes, model("documented", affected=False))
    assert data_headline(replace(report, nodes=nodes)) == "Data is identical in all 2 models"


def test_a_spared_model_counts_even_if_a_child_needed_it():
    report = compared("identical")
    needed = (model("raw", action="parent"), model("needed", "m0", "raw", action="parent"))
    assert data_headline(replace(report, nodes=report.nodes + needed)).endswith("in all 2 models")


@pytest.mark.parametrize("check", ["data", "build"])
def test_the_headline_does_not_say_all_where_something_was_left_out(check):
    report = compared("identical", "identical", unchecked=[Unchecked(None, check, "left out")])
    assert data_headline(report) == "Data is identical in the 2 models compared"


@pytest.mark.parametrize(
    ("key", "rows", "columns", "expected"),
    [
        (
            ("id",),
            RowCounts(99, 97, 0, 2, 41),
            [ColumnDiff("amount", 41, NO_NULLS, 0.12)],
            "2 of 99 rows removed; `amount` changed in 41, sum +12%",
        ),
        (
            ("id",),
            RowCounts(99, 99, 0, 0, 99),
            [ColumnDiff("city", 3, NullCounts(0, 3)), ColumnDiff("tax", 99, NullCounts(0, 99))],
            "`tax` changed in 99 of 99 rows, now all null; `city` changed in 3, nulls from 0 to 3",
        ),
        (("id",), RowCounts(99, 0, 0, 99, 0), [], "now empty, 99 rows removed"),
        (("id",), RowCounts(1000, 1001, 1, 0, 0), [], "1 row added to 1,000"),
        (None, RowCounts(9, 8, 1, 2), [], "from 9 rows to 8 (2 removed, 1 added)"),
        (
            None,
            RowCounts(19, 17, 0, 2),
            [ColumnDiff("city", None, NO_NULLS), ColumnDiff("tax", None, NO_NULLS, -0.1)],
            "2 of 19 rows removed; `tax`, sum -10%",
        ),
        (
            None,
            RowCounts(9, 9, 2, 2),
            [ColumnDiff(name, None, NO_NULLS) for name in "abcde"],
            "2 of 9 rows replaced; values differ in `a`, `b`, `c` and 2 more",
        ),
    ],
)
def test_a_difference_is_one_sentence(key, rows, columns, expected):
    sentence = diff_sentence(Diff("model.shop.m", "differs", key, rows, tuple(columns)))
    assert cut_tails(sentence) == expected


def test_a_fraction_is_written_without_an_exponent():
    written = [percent(fraction) for fraction in (9.0, -0.57, 3e-7, 120.0)]
    assert written == ["+900%", "-57%", "+0.00003%", "+12,000%"]


def test_only_exposures_that_read_what_differs_are_named():
    exposures = tuple(
        ExposureReport(f"exposure.shop.e{n}", f"e{n}", "dashboard", None, (f"model.shop.m{n}",))
        for n in range(3)
    )
    report = compared("differs", "identical", "reshaped", exposures=exposures)
    assert "Other exposures downstream\n  e1 (dashboard)\n\n" in render(report, "text")
