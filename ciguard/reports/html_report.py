"""The report as one HTML file that opens from disk and loads nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ciguard.model.diff import ColumnDiff, Diff
from ciguard.model.report import Edit, Report, edits_in_words
from ciguard.model.wording import TAIL, count, some
from ciguard.reports import data_summary, summary, vertices
from ciguard.reports.data_summary import percent
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.escaping import disarmed, one_line, printable, source_hash
from ciguard.reports.grouping import Outline, group_findings, group_unchecked, grouped, remarks
from ciguard.reports.names import Names
from ciguard.reports.story import Story
from ciguard.reports.vertices import SMALL_GRAPH, STATES, Vertex, by_urgency, in_focus

_GRAPH_SCRIPTS = ("layout.js", "picture.js", "explorer.js")
_CODE = Markup("<code>{}</code>")
_COMMAND = Markup('<code>{0}</code><button class="copy" aria-label="Copy {0}">Copy</button>')
_FOLD = Markup('<button class="link unfold">{}</button><span tabindex="-1" hidden>{}{}</span>')
_EDITS_TOLD = 3
# One row in a million still gets a bar that can be seen.
_THINNEST_BAR = 1.5


def render(report: Report) -> str:
    graph = vertices.vertices(report)
    scripts = ("report.js", *_GRAPH_SCRIPTS) if graph else ("report.js",)
    script = "\n".join(map(_asset, scripts))
    style = _asset("report.css")
    policy = f"default-src 'none'; script-src {source_hash(script)}; style-src {source_hash(style)}"
    parts = Outline(report)
    story = Story(report, _EDITS_TOLD)
    counts = Counter(chain.from_iterable(vertex.states for vertex in graph))
    groups = (*parts.failures, *parts.risks, *parts.other_errors)
    errors = [group for group in groups if group[0].severity == "error"]
    page = _environment().get_template("report.html")
    html = page.render(
        report=report,
        summary=summary,
        data_summary=data_summary,
        name=Names(report),
        overall=_overall(report),
        outline=parts,
        errors=grouped(errors, lambda group: group[0].rule),
        anchors={finding: f"finding-{number}" for number, finding in enumerate(report.findings)},
        story=story.lines,
        other_edits=_other_edits(report, graph, story.edits),
        different=_differences(report),
        skips=summary.skips(report),
        data_headline=data_summary.data_headline(report),
        unchecked=group_unchecked(report),
        column_changes=summary.column_change_lines(report, 10),
        deploy=deploy_lines(report),
        diff_states=vertices.DIFF_STATES,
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
    return disarmed(html) + "\n"


def _differences(report: Report) -> list[Diff]:
    """Return the diffs that get a card. Of each kind, what is edited or exposed comes first."""
    notable = {node.id for node in report.nodes if node.changed}
    notable |= {parent for exposure in report.exposures for parent in exposure.parents}
    diffs = [diff for diff in report.diffs if diff.status in ("differs", "reshaped")]
    return sorted(diffs, key=lambda diff: (diff.status != "differs", diff.node not in notable))


def _other_edits(
    report: Report, graph: list[Vertex], told: set[Edit]
) -> list[tuple[str, list[str]]]:
    """Return the edits that the story does not tell, each with the ids of its nodes."""
    by_title: dict[str, list[str]] = {}
    for vertex in graph:
        node = vertex.node
        if not told.issuperset(node.edits):
            by_title.setdefault(f"You {edits_in_words(node.edits)}", []).append(node.id)
        elif not node.edits and (node.changed or node.action == "review"):
            by_title.setdefault(some(node.reasons, 1), []).append(node.id)
    for removal in summary.removals(report):
        by_title[removal] = []
    return list(by_title.items())


def _opening_focus(graph: list[Vertex]) -> set[int]:
    """Return the part of a large graph that the page opens on, or nothing to show the whole."""
    focus = in_focus(graph)
    return focus if len(graph) > SMALL_GRAPH and len(focus) < len(graph) else set()


def _overall(report: Report) -> vertices.Badge:
    if summary.is_plan(report):
        return vertices.PLANNED
    return vertices.PASSED if report.status == "pass" else vertices.FAILED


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
        size_of_change=size_of_change,
        row_shares=row_shares,
        column_shares=column_shares,
        number="{:,}".format,
    )
    return environment


def _prose(text: str) -> Markup:
    """Escape the text, mark up its code, and put the tail of each long list behind a button."""
    page = Markup()
    start = 0
    for tail in TAIL.finditer(text):
        page += _with_code(text[start : tail.start()])
        label = tail[1]
        lead_in = ", " if label.startswith("and ") else f" {label}: "
        page += _FOLD.format(label, lead_in, _prose(tail[2]))
        start = tail.end()
    return page + _with_code(text[start:])


def _with_code(text: str) -> Markup:
    parts = re.split(r"`([^`\n]+)`", printable(text))
    for index in range(1, len(parts), 2):
        is_command = parts[index].startswith(("dbt ", "ciguard ", "make "))
        parts[index] = (_COMMAND if is_command else _CODE).format(parts[index])
    return Markup().join(parts)


def _asset(name: str) -> str:
    return (files("ciguard.reports") / "templates" / name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Share:
    """So many rows of a whole. Without a key, a column's rows cannot be counted."""

    label: str
    part: int | None
    whole: int
    notes: Sequence[str] = ()
    why_no_sum: str | None = None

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


def size_of_change(diff: Diff) -> tuple[str, str]:
    """Return the figure that best tells how far the data moved, and what it is of."""
    rows = diff.rows
    moves = []
    if rows.base and rows.base != rows.head:
        moves.append((float(f"{rows.head / rows.base - 1:.2g}"), "in the number of rows"))
    for column in diff.columns:
        if column.sum_change:
            moves.append((column.sum_change, f"in the sum of `{column.name}`"))
    if moves:
        change, subject = max(moves, key=lambda move: abs(move[0]))
        return percent(change), subject
    if not rows.differing:
        return "", ""
    # Both sides have as many rows or the base has none, so each removed row has an added one.
    share = Share("", (rows.changed or 0) + (rows.added or 0), rows.head)
    return share.percentage, "of the rows differ"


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
        elif column.sum_change == 0 and not diff.is_resized_without_key:
            notes.append("same sum")
        if column.nulls.base != column.nulls.head:
            notes.append(f"nulls {column.nulls.base:,} → {column.nulls.head:,}")
        if notes or column.why_no_sum or not diff.is_resized_without_key:
            shares.append(Share(column.name, column.changed, whole, notes, column.why_no_sum))
    return shares


def _rows_on_both_sides(diff: Diff) -> int:
    return diff.rows.head - (diff.rows.added or 0)


def _size(column: ColumnDiff) -> tuple[int, float]:
    return column.changed or 0, abs(column.sum_change or 0)
