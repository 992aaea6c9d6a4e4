from dataclasses import replace

import pytest

from ciguard.model.report import RunError, Unchecked
from ciguard.model.wording import cut_tails, some
from ciguard.reports import FORMATS, markdown, render
from ciguard.reports.github_annotations import annotations
from tests.reports import samples


@pytest.mark.parametrize(
    ("items", "whole", "short"),
    [
        (["a", "b"], "a, b", "a, b"),
        (["a", "b", "c"], "a and 2 more [b, c]", "a and 2 more"),
        (["a", "b", "int[]"], "a and 2 more [b, int[]]", "a and 2 more"),
        (["a", "b", "c]"], "a and 2 more", "a and 2 more"),
        (["a", "[b", "c"], "a and 2 more", "a and 2 more"),
        (["a", "b", "c\nd"], "a and 2 more", "a and 2 more"),
    ],
)
def test_a_tail_is_plain_text_that_can_be_cut_off(items, whole, short):
    assert some(items, 1) == whole
    assert cut_tails(whole) == short


def test_only_json_and_the_page_keep_a_tail():
    text = some(["first", "second", "needle"], 1)
    report = replace(
        samples.awkward("orders"),
        nodes=(samples.model("orders", reasons=(text,)),),
        findings=(samples.finding(message=f"{text}\n{text}", fix=text),),
        unchecked=(Unchecked(None, "lint", text),),
        notices=(text,),
        error=RunError(text, text),
    )
    outputs = {format: render(report, format) for format in FORMATS if format != "selector"}
    outputs["annotations"] = "\n".join(annotations(report))
    outputs["comment"] = markdown.comment(report, markdown.NO_LINKS, "abc", "")
    for format, output in outputs.items():
        assert "and 2 more" in output
        assert ("needle" in output) == (format in ("json", "html")), format


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_what_looks_like_a_tail_takes_no_markup_away(format):
    report = samples.typical()
    findings = (samples.finding(path="a and 2 more [", message="`b]`"),)
    assert "column-stale" in render(replace(report, findings=findings), format)
