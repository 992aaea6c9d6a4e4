"""The report as one HTML file that opens from disk and loads nothing."""

import re
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ciguard.model.diff import ColumnDiff, Diff
from ciguard.model.report import Finding, Report
from ciguard.model.wording import count, some
from ciguard.reports import data_summary, summary
from ciguard.reports.data_summary import percent
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.escaping import for_log, one_line, printable, source_hash
from ciguard.reports.grouping import (
    Origins,
    Outline,
    column_change_lines,
    group_findings,
    group_unchecked,
    outline,
    remarks,
)
from ciguard.reports.names import Names
from ciguard.reports.vertices import (
    DIFF_STATES,
    FAILED,
    PASSED,
    PLANNED,
    SMALL_GRAPH,
    STATES,
    Badge,
    Vertex,
    by_urgency,
    in_focus,
    vertices,
)

_SCRIPTS = ("layout.js", "picture.js", "report.js")
# One row in a million still gets a bar that can be seen.
_THINNEST_BAR = 1.5


def render(report: Report) -> str:
    graph = vertices(report)
    script = "\n".join(map(_asset, _SCRIPTS))
    style = _asset("report.css")
    policy = f"default-src 'none'; script-src {source_hash(script)}; style-src {source_hash(style)}"
    parts = outline(report)
    data_headline = data_summary.data_headline(report)
    deploy = deploy_lines(report)
    counts: Counter[Badge] = Counter()
    for vertex in graph:
        counts.update(vertex.states)
    page = _environment().get_template("report.html")
    html = page.render(
        report=report,
        summary=summary,
        data_summary=data_summary,
        name=Names(report),
        overall=_overall(report),
        outline=parts,
        pointer=_pointer(parts, has_lead=bool(data_headline or deploy)),
        skips=summary.skips(report),
        data_headline=data_headline,
        origin=Origins(report),
        unchecked=group_unchecked(report),
        column_changes=column_change_lines(report, 10),
        deploy=deploy,
        diff_states=DIFF_STATES,
        graph=graph,
        by_id={vertex.node.id: vertex for vertex in graph},
        urgent_first=by_urgency(graph),
        focus=_opening_focus(graph),
        states=[(state, counts[state]) for state in STATES],
        graph_hash=source_hash(ascii([(vertex.node.id, vertex.states) for vertex in graph])),
        script=Markup(script),
        style=Markup(style),
        policy=policy,
    )
    return for_log(html) + "\n"


def _pointer(parts: Outline, has_lead: bool) -> tuple[str, Finding] | None:
    """Return the most pressing finding and its section, if the page does not begin with it."""
    if parts.failures:
        return None
    sections = {
        "risks": parts.risks,
        "errors": parts.other_errors,
        "warnings": parts.other_warnings,
    }
    findings = []
    for section, groups in sections.items():
        findings += [(section, group[0]) for group in groups]
    if not findings:
        return None
    errors = [(section, finding) for section, finding in findings if finding.severity == "error"]
    section, first = (errors or findings)[0]
    if first is findings[0][1] and section != "warnings" and not has_lead:
        return None
    return section, first


def _opening_focus(graph: list[Vertex]) -> set[int]:
    """Return the part of a large graph that the page opens on, or nothing to show the whole."""
    focus = in_focus(graph)
    if len(graph) <= SMALL_GRAPH or len(focus) == len(graph):
        return set()
    return focus


def _overall(report: Report) -> Badge:
    if summary.is_plan(report):
        return PLANNED
    if report.status == "pass":
        return PASSED
    return FAILED


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ciguard.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(count=count, some=some)
    environment.filters.update(
        prose=_prose,
        one_line=one_line,
        grouped=group_findings,
        remarks=remarks,
        column_change=summary.column_change,
        exposure=summary.exposure,
        row_shares=row_shares,
        column_shares=column_shares,
        number="{:,}".format,
    )
    return environment


def _prose(text: str) -> Markup:
    """Escape the text, and mark up as code what stood between backticks."""
    parts = re.split(r"`([^`\n]+)`", printable(text))
    # The split leaves what was quoted at the odd positions.
    for index in range(1, len(parts), 2):
        parts[index] = Markup("<code>{}</code>").format(parts[index])
    return Markup().join(parts)


def _asset(name: str) -> str:
    return (files("ciguard.reports") / "templates" / name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Share:
    """So many rows of a whole. Without a key, a column's rows cannot be counted."""

    label: str
    part: int | None
    whole: int
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> float:
        """Return the length of the bar, in percent."""
        if not self.part or not self.whole:
            return 0
        return round(max(100 * self.part / self.whole, _THINNEST_BAR), 1)

    @property
    def percentage(self) -> str:
        """Round the share, but never some rows to none or to all."""
        if not self.part or not self.whole:
            return "0%"
        value = 100 * self.part / self.whole
        if value < 1:
            return "<1%"
        if 99 < value < 100:
            return ">99%"
        return f"{value:.0f}%"


def row_shares(diff: Diff) -> list[Share]:
    rows = diff.rows
    shares = [
        Share("removed", rows.removed, rows.base or 0),
        Share("added", rows.added, rows.head),
        Share("changed", rows.changed, _rows_on_both_sides(diff)),
    ]
    return [share for share in shares if share.part]


def column_shares(diff: Diff) -> list[Share]:
    """Return a share for each column that differs, the largest first."""
    whole = _rows_on_both_sides(diff)
    shares = []
    for column in sorted(diff.columns, key=_size, reverse=True):
        notes = []
        if column.sum_change:
            notes.append(f"sum {percent(column.sum_change)}")
        if column.nulls.base != column.nulls.head:
            notes.append(f"nulls {column.nulls.base:,} → {column.nulls.head:,}")
        if notes or not diff.is_resized_without_key:
            shares.append(Share(column.name, column.changed, whole, tuple(notes)))
    return shares


def _rows_on_both_sides(diff: Diff) -> int:
    return diff.rows.head - (diff.rows.added or 0)


def _size(column: ColumnDiff) -> tuple[int, float]:
    return column.changed or 0, abs(column.sum_change or 0)
