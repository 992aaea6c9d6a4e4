import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ciguard.model.report import Report, Unchecked, Waiver
from ciguard.reports import markdown, render
from tests.reports import samples


class Page(HTMLParser):
    """What a CommonMark reader with GitHub's tables makes of a comment."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.prose, self.text = [], "", ""
        self._in_code = False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._in_code = tag == "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.text += data.replace("\u2060", "")
        self.prose += " " if self._in_code else data

    @property
    def structure(self):
        return [tag for tag in self.tags if tag not in ("code", "pre", "br", "p")]


def test_the_comment_leads_with_the_verdict_and_what_to_do():
    text = Page(render(samples.typical(), "markdown")).text
    order = [
        "Failed: 2 errors, 1 warning, 1 not checked",
        "What failed",
        "models/customers.sql:7",
        "Fix: Mend the SQL.",
        "What to do",
        "its parent customers failed",
        "downstream of stg_orders",
        "status renamed to order_status",
        "weekly (dashboard, Finance)",
        "a plain copy",
        "flowchart LR",
        "3.0 GiB billed, about $0.02",
    ]
    places = [text.index(each) for each in order]
    assert places == sorted(places)


def test_a_finding_links_to_its_line():
    links = markdown.Links(files="https://example.com/blob/abc")
    report = Report("check", findings=(samples.finding(path="models/a (b).yml"),))
    assert "(https://example.com/blob/abc/models/a%20%28b%29.yml#L14)" in markdown.render(
        report, links=links
    )


def test_users_text_is_shown_and_mentions_nobody():
    page = Page(render(samples.awkward(), "markdown"))
    assert page.structure == Page(render(samples.awkward("plain"), "markdown")).structure
    assert "</script><img src=x onerror=alert(1)> [red]x[/] ]]>" in page.text
    assert not re.search(r"@team|#12|https://", page.prose)


PIECES = [*"`*_[]()<>&~$|#!\\\n -+=:1.a", "```", "<b>", "</details>", "    ", "~~~"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_no_text_changes_the_comments_structure(text):
    expected = Page(render(samples.awkward("plain"), "markdown")).structure
    assert Page(render(samples.awkward(text + "a"), "markdown")).structure == expected


def test_a_name_is_only_a_label_in_the_graph():
    chart = render(samples.awkward('a"] --> b_c; %%{x}'), "markdown").split("```mermaid\n")[1]
    assert chart.splitlines()[1] == (
        '  n0["! a#34;#93;#32;#45;#45;#62;#32;b_c#59;#32;#37;#37;#123;x#125;"]:::errors'
    )


@pytest.mark.parametrize(
    ("limit", "githubs"), [(markdown.COMMENT_LIMIT, 65_536), (markdown.SUMMARY_LIMIT, 2**20)]
)
def test_2000_of_everything_fits_and_no_section_is_lost(limit, githubs):
    long = "😀<" * 5000
    report = replace(
        samples.large(2000),
        unchecked=tuple(Unchecked(None, "lint", f"{n} {long}") for n in range(2000)),
        waivers=(Waiver("lint", "model.shop.a", None, long),) * 2000,
    )
    output = markdown.render(report, limit)
    assert len(output.encode()) < githubs
    assert output.count("<details") == output.count("</details>")
    for words in ("2,000 errors", "Finding 0", "Waived rules", "Not checked", "30 of 2,000 shown"):
        assert words in output
