"""Differences are told under their edit, and a comment says what a push has changed in them."""

from dataclasses import replace

import pytest

from ciguard.model.diff import Diff, RowCounts
from ciguard.model.report import Edit, ExposureReport, Report, RunError, Unchecked
from ciguard.reports import markdown
from ciguard.reports.story import Story
from tests.reports.samples import AWKWARD, model

MACRO = (Edit("changed", "the macro `cents`", "macros/money.sql"),)


def differs(name, *origins):
    origins = tuple(f"model.shop.{each}" for each in origins or [name])
    return Diff(f"model.shop.{name}", "differs", None, RowCounts(9, 8, 0, 1), origins=origins)


def board(name):
    return ExposureReport(
        "exposure.shop.board", "board", "dashboard", None, (f"model.shop.{name}",)
    )


def test_differences_stand_under_the_edit_that_starts_them():
    below = [model(name, "payments") for name in "abcd"]
    nodes = (
        model("lone"),
        model("inlined", edits=MACRO, ephemeral=True),
        model("payments", edits=MACRO),
        *below,
        model("revenue", "a"),
        model("reader", "inlined"),
    )
    diffs = [differs("lone"), differs("payments"), differs("reader", "inlined")]
    diffs += [differs(name, "payments") for name in (*"abcd", "revenue")]
    report = Report("check", nodes=nodes, diffs=tuple(diffs), exposures=(board("revenue"),))
    assert Story(report, 9).as_text() == [
        "You changed the macro `cents` (macros/money.sql)",
        "  payments: 1 of 9 rows removed",
        "    -> a, b and 2 more differ with it",
        "    -> revenue: 1 of 9 rows removed, read by board (dashboard)",
        "  inlined: its own rows were not compared",
        "    -> reader: 1 of 9 rows removed",
        "You changed lone (models/lone.sql)",
        "  lone: 1 of 9 rows removed",
    ]


def test_a_model_that_several_edits_reach_is_blamed_on_no_single_one():
    nodes = (
        model("orders"),
        model("payments"),
        model("refunds", "payments", edits=MACRO),
        model("customers", "orders", "payments"),
        model("regions", "customers", "orders"),
    )
    diffs = [differs("orders"), differs("payments"), differs("refunds", "payments", "refunds")]
    diffs += [differs(name, "orders", "payments") for name in ("customers", "regions")]
    story = Story(Report("check", nodes=nodes, diffs=tuple(diffs)), 9)
    assert [line.removesuffix(": 1 of 9 rows removed") for line in story.as_text()] == [
        "You changed payments (models/payments.sql)",
        "  payments",
        "You changed orders (models/orders.sql)",
        "  orders",
        "You changed the macro `cents` (macros/money.sql) and payments (models/payments.sql)",
        "  refunds",
        "You changed orders (models/orders.sql) and payments (models/payments.sql)",
        "  customers",
        "    -> regions",
    ]


def test_other_rows_below_a_retyped_column_get_a_line():
    nodes = (model("stg"), model("a", "stg"), model("b", "a"), model("ranked", "b"))
    diffs = [replace(differs(name, "stg"), status="reshaped") for name in ("stg", "a", "b")]
    story = Story(Report("check", nodes=nodes, diffs=(*diffs, differs("ranked", "stg"))), 3)
    assert story.lines[2:] == [(2, "a, b differ with it"), (2, "ranked: 1 of 9 rows removed")]


def test_what_an_exposure_reads_is_never_folded_away():
    names = [f"m{n}" for n in range(9)]
    nodes = (*map(model, names), model("last", "m8"), *(model(f"c{n}", f"m{n}") for n in range(8)))
    diffs = [replace(differs(name), rows=RowCounts(9, n, 0, 9 - n)) for n, name in enumerate(names)]
    diffs += [differs("last", "m8"), *(differs(f"c{n}", f"m{n}") for n in range(8))]
    report = Report("check", nodes=nodes, diffs=tuple(diffs), exposures=(board("last"),))
    shown = markdown.render(report).partition("<details>")[0]
    assert "last: 1 of 9 rows removed, read by board" in shown
    assert "Your edits also show in m3, m4, m5, m6, m7" in shown


def pushed(**codes):
    """Each named model differs through its own code, and `child` with the first of them."""
    first = next(iter(codes))
    nodes = (
        *(model(name, code_digest=code) for name, code in codes.items()),
        model("child", first),
    )
    return Report("check", nodes=nodes, diffs=(*map(differs, codes), differs("child", first)))


def comment(report, commit, old=""):
    return markdown.comment(report, markdown.NO_LINKS, commit, old)


def marks(text):
    section = text.partition("**Since the last push**\n")[2].partition("\n\n")[0]
    return section.splitlines()


def test_a_push_marks_what_is_new_gone_or_from_other_code_though_the_counts_are_the_same():
    first = comment(pushed(visits="1", steady="1", reverted="1"), "a1")
    assert marks(first) == []
    report = pushed(visits="2", steady="1", added="1")
    second = comment(report, "b2", first.replace("\n", "\r\n") + "\r\n")
    assert marks(second) == [
        "- Now differs: `added`",
        "- Differs through other code: `visits`, `child`",
        "- No longer differs: `reverted`",
    ]
    assert comment(report, "b2", second) == second
    assert marks(comment(report, "c3", second)) == []


@pytest.mark.parametrize(
    "blind",
    [
        Report("check", error=RunError("No connection.", "")),
        Report("check", nodes=(model("visits", result="fail"), model("child", result="skipped"))),
        Report(
            "check",
            unchecked=tuple(
                Unchecked(f"model.shop.{name}", "build", "") for name in ("visits", "child")
            ),
        ),
    ],
)
def test_a_difference_that_a_push_could_not_look_at_is_not_gone(blind):
    second = comment(blind, "b2", comment(pushed(visits="1"), "a1"))
    assert marks(second) == []
    assert marks(comment(pushed(visits="1"), "c3", second)) == []


def test_an_edited_comment_gives_only_text():
    line = "<!-- ciguard push v1 a1 %60%40team%20--%3E%0A%23%20h=00000000 -->"
    assert marks(comment(Report("check"), "b2", line)) == [
        "- No longer differs: `` `@team --> # h ``"
    ]
    for old in (
        AWKWARD,
        line.replace("=0", "=x"),
        line.replace("v1", "v2"),
        f"{line}\nmore\nlines",
    ):
        assert comment(Report("check"), "b2", old) == comment(Report("check"), "b2")


def test_the_digests_of_thousands_of_models_leave_room_for_the_report():
    report = pushed(**{f"model_{n}": "1" for n in range(1500)})
    assert len(comment(report, "b2", comment(report, "a1")).encode()) <= markdown.COMMENT_LIMIT


def test_a_model_whose_files_name_is_no_utf8_is_followed_between_pushes():
    report = pushed(**{"caf\udce9": "1"})
    assert marks(comment(report, "b2", comment(report, "a1"))) == []
