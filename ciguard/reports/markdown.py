"""The report for a reviewer: the verdict, the data and what to do, then the details, folded."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar
from urllib.parse import quote

from ciguard.model.report import Finding, Report, Waiver
from ciguard.model.wording import count, first_few, some
from ciguard.reports import data_summary, pushes, summary
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.escaping import (
    LONGEST,
    block,
    code,
    disarmed,
    one_line,
    printable,
    row,
    shorten,
    text,
)
from ciguard.reports.grouping import Explanation, Outline, by_text, group_unchecked, remarks
from ciguard.reports.names import Names
from ciguard.reports.story import Story
from ciguard.reports.vertices import DIFFERS, Vertex, by_urgency, vertices

Item = TypeVar("Item")

# The limits are in bytes, which are never fewer than the characters that GitHub counts.
COMMENT_LIMIT = 65_000
SUMMARY_LIMIT = 1_000_000
# Each part of the page shows this many entries, and folds the rest.
UNFOLDED = 3
_LIST_LENGTHS = (2000, 1000, 500, 200, 100, 50, 20, 10, 5, 2, 1, 0)
_ICONS = {"pass": "✅", "fail": "❌", "error": "🛑"}
# The chart has to be small enough to read in a comment.
MOST_NODES = 30
# GitHub draws no chart with more than 500 edges.
MOST_EDGES = 150
# Each style sets its own text colour, so it reads the same on a light and a dark page.
_GREEN = "fill:#dcf5e3,stroke:#1a7f37,color:#0f3d1d"
_GREY = "fill:#eef0f3,stroke:#8c959f,color:#424a53"
_BLUE = "fill:#ddeeff,stroke:#0969da,color:#0a3069"
_CHART_STYLES = {
    "failed": "fill:#cf222e,stroke:#82071e,color:#ffffff",
    "errors": "fill:#ffe4e2,stroke:#cf222e,color:#82071e",
    "warnings": "fill:#fff3c4,stroke:#9a6700,color:#4d2d00",
    "skipped": f"{_GREY},stroke-dasharray:4 3",
    "passed": _GREEN,
    "recorded": _GREEN,
    "reused": _GREEN,
    "planned": _BLUE,
    "reviewed": _BLUE,
    "parent": _GREY,
    "differs": "fill:#eedcff,stroke:#8250df,color:#3e1f79",
    "reshaped": _BLUE,
    "new": _BLUE,
    "identical": _GREEN,
    "spared": _GREY,
    "uncompared": f"{_GREY},stroke-dasharray:4 3",
}
# This matches all but letters, digits, and a `_` or `.` between two of them.
_SPECIAL = re.compile(r"[^\w.]|(?<![^\W_])[_.]|[_.](?![^\W_])")


@dataclass(frozen=True)
class Links:
    # This is the address of the repository's root at the commit that was checked.
    files: str | None = None
    run: str | None = None


NO_LINKS = Links()


def render(report: Report, limit: int = COMMENT_LIMIT, links: Links = NO_LINKS) -> str:
    return _Page(report, links, {}).within(limit)


def comment(report: Report, links: Links, commit: str, old_comment: str) -> str:
    """Write the comment on a push, which says what is new since the one that it replaces."""
    last = pushes.last_push(old_comment, commit)
    now = pushes.this_push(report, commit, last)
    state = "".join(f"\n{push.line()}" for push in (last, now) if push)
    page = _Page(report, links, pushes.news(last, now) if last else {})
    return page.within(COMMENT_LIMIT - len(state)) + state


class _Page:
    def __init__(self, report: Report, links: Links, news: Mapping[str, list[str]]) -> None:
        self._news = news
        self._report = report
        self._links = links
        self._name = Names(report)
        self._graph = vertices(report)
        self._outline = Outline(report)
        # Each list has at most this many entries.
        self._length = 0

    def within(self, limit: int) -> str:
        """Write the page. Every section is kept, and lists are cut until the whole fits."""
        for length in _LIST_LENGTHS:
            self._length = length
            draft = self._write()
            if len(draft.encode()) <= limit:
                return draft
        raise ValueError(f"Even without its lists, the report is longer than {limit} bytes.")

    def _write(self) -> str:
        report, parts = self._report, self._outline
        blocks = [
            *self._verdict(),
            self._since_the_last_push(),
            *self._findings("What failed", parts.failures),
            self._first_few(summary.skips(report), text, "more skip"),
            *self._data(),
            *self._findings("Before the merge", parts.risks),
            *self._after_the_merge(),
            *self._findings("What to do", parts.other_errors),
            self._first_few(report.notices, lambda note: f"**Note:** {text(note)}", "more note"),
            *self._details(),
            self._footer(),
        ]
        return disarmed("\n\n".join(filter(None, blocks))) + "\n"

    def _verdict(self) -> Iterator[str]:
        report = self._report
        title = f"ciguard in {code(report.directory)}" if report.directory else "ciguard"
        icon = "📋" if summary.is_plan(report) else _ICONS[report.status]
        yield f"### {icon} {title}: {summary.headline(report)}"
        if report.sample:
            yield f"**{text(summary.sample(report))}**"
        if report.error:
            yield _explained(Explanation([report.error.message], report.error.fix))

    def _data(self) -> Iterator[str]:
        report = self._report
        headline = data_summary.data_headline(report)
        if not headline:
            return
        story = Story(report, UNFOLDED)
        left_out = data_summary.left_out_columns(report)
        hints = data_summary.hints(report)
        lines = [*story.lines, *((0, remark) for remark in (*hints[:1], *left_out[:1]))]
        items = self._cut(lines, lambda line: f"{'  ' * line[0]}- {text(line[1])}", "- {}")
        yield "\n".join([f"**{text(headline)}.**", *items])
        untold = {self._name(node_id): sentence for node_id, sentence in story.untold.items()}
        rest = [*by_text(untold, 3), *left_out[1:], *hints[1:]]
        yield _folded(f"More about the data ({len(rest):,})", self._list(rest, text))

    def _since_the_last_push(self) -> str:
        lines = []
        for mark, names in self._news.items():
            listed = first_few([code(name) for name in names], self._length or 1)
            lines.append(f"- {mark}: {listed}")
        return "\n".join(["**Since the last push**", *lines]) if lines else ""

    def _after_the_merge(self) -> Iterator[str]:
        lines = deploy_lines(self._report)
        if not lines:
            return
        shown = self._first_few(lines, text, "more step")
        yield f"#### After the merge\n{shown}"
        # A command is of no use unless it is whole.
        long = "\n\n".join(line for line in lines if len(line) > LONGEST)
        if len(long) > self._length * 200:
            yield "This is cut short. The JSON report has all of it, under `deploy`."
        elif long:
            yield _folded("In full", block(long))

    def _findings(self, title: str, groups: list[list[Finding]]) -> Iterator[str]:
        if not groups:
            return
        shown, rest = groups[:UNFOLDED], groups[UNFOLDED:]
        entries = self._list(shown, self._finding)
        yield f"#### {title}\n{entries}{self._removed_columns(rest)}"
        noun = "error" if all(group[0].severity == "error" for group in rest) else "finding"
        yield _folded(count(len(rest), f"more {noun}"), self._list(rest, self._finding))

    def _removed_columns(self, folded: list[list[Finding]]) -> str:
        """Name the removed columns among the folded findings, since nobody may miss those."""
        columns = []
        for finding in chain.from_iterable(folded):
            if finding.rule == "column-removed" and finding.node:
                columns.append(code(self._name(finding.node, finding.column)))
        return f"\n- **column-removed**: {first_few(columns, 10)}" if columns else ""

    def _details(self) -> Iterator[str]:
        report = self._report
        warnings = self._outline.other_warnings
        lists = {
            "Removed or renamed": summary.removals(report),
            "Not checked": [group.sentence() for group in group_unchecked(report)],
        }
        folded = [_folded(count(len(warnings), "warning"), self._list(warnings, self._finding))]
        for title, items in lists.items():
            if len(items) > UNFOLDED:
                folded.append(self._section(title, items, text))
            elif items:
                yield f"**{title}**\n{self._list(items, text)}"
        tense = "would be" if report.command == "plan" else "was"
        exposures = [summary.exposure(exposure) for exposure in report.exposures]
        folded += [
            _folded(f"What {tense} built, and why ({len(self._graph):,})", self._node_table()),
            self._section("Column changes", summary.column_change_lines(report, 10), text),
            self._section("Exposures affected", exposures, text),
            self._section("Waived rules", report.waivers, self._waiver),
            self._chart(),
        ]
        yield "\n".join(filter(None, folded))

    def _footer(self) -> str:
        report = self._report
        work = text(summary.work_and_cost(report))
        small = [
            text(summary.debt(report)),
            text(summary.comparison(report)),
            text(data_summary.diff_cost_sentence(report)),
        ]
        if self._links.run:
            small.append(f"[Full report and log]({self._links.run})")
        if any(small):
            work += f" <sub>{' '.join(filter(None, small))}</sub>"
        return work.lstrip()

    def _finding(self, group: list[Finding]) -> str:
        first = group[0]
        heading = f"**{text(first.rule)}**"
        if first.severity == "warning":
            heading += " (warning)"
        if first.path:
            heading = f"{self._location(first, first.path)} · {heading}"
        pieces = [heading, *map(_explained, remarks(group, 5)), text(self._outline.origin(first))]
        return _joined(pieces)

    def _location(self, finding: Finding, path: str) -> str:
        """Name a finding's file and line, as a link if the files have an address."""
        label = code(summary.location(finding))
        if not self._links.files:
            return label
        address = f"{self._links.files}/{quote(printable(path))}"
        if finding.line:
            address += f"#L{finding.line}"
        return f"[{label}]({address})"

    def _waiver(self, waiver: Waiver) -> str:
        subject = code(self._name(waiver.node, waiver.column))
        return f"{text(waiver.rule)} on {subject}: {text(waiver.reason)}"

    def _node_table(self) -> str:
        if not self._graph:
            return ""
        rows = self._cut(by_urgency(self._graph), self._node_row, row("{}", "", "", ""))
        return "\n".join([row("Node", "Result", "Why", "Time"), "|---|---|---|--:|", *rows])

    def _node_row(self, vertex: Vertex) -> str:
        node = vertex.node
        why = some(node.reasons, 3)
        if node.skipped_for:
            why += f"; skipped, because {self._name(node.skipped_for)} failed"
        result = f"{vertex.state.mark} {vertex.state.label}".replace(" ", "&nbsp;")
        return row(code(node.name), result, text(why), summary.effort(node))

    def _chart(self) -> str:
        if len(self._graph) < 2 or not self._length:
            return ""
        shown = _most_telling(self._graph)
        title = "Graph"
        if len(shown) < len(self._graph):
            title += f" ({len(shown)} of {len(self._graph):,} shown)"
        return _folded(title, block(_flowchart(shown), "mermaid"))

    def _section(self, title: str, items: Sequence[Item], write: Callable[[Item], str]) -> str:
        return _folded(f"{title} ({len(items):,})", self._list(items, write))

    def _first_few(self, items: Sequence[str], write: Callable[[str], str], noun: str) -> str:
        rest = items[UNFOLDED:]
        folded = _folded(count(len(rest), noun), self._list(rest, write))
        return "\n\n".join(filter(None, (self._list(items[:UNFOLDED], write), folded)))

    def _list(self, items: Sequence[Item], write: Callable[[Item], str]) -> str:
        entries = self._cut(items, write, "{}")
        return "\n".join(f"- {textwrap.indent(entry, '  ').strip()}" for entry in entries)

    def _cut(self, items: Sequence[Item], write: Callable[[Item], str], last: str) -> list[str]:
        """Write as many items as there is room for, and count the others in the form of `last`."""
        entries = [write(item) for item in items[: self._length]]
        if hidden := len(items) - len(entries):
            entries.append(last.format(f"and {hidden:,} more"))
        return entries


def _folded(title: str, body: str) -> str:
    """Put the body behind a title that unfolds it. An empty body gives nothing."""
    if not body:
        return ""
    return f"<details><summary><b>{title}</b></summary>\n\n{body}\n\n</details>"


def _explained(remark: Explanation) -> str:
    """Write messages and their fix. Further lines, such as a database's error, keep their shape."""
    pieces = []
    for message in remark.lines:
        first, _, rest = printable(message).strip().partition("\n")
        pieces.append(text(first))
        if rest:
            pieces.append(f"\n{block(shorten(textwrap.dedent(rest), 1500))}\n")
    if remark.fix:
        pieces.append(f"**Fix:** {text(remark.fix)}")
    return _joined(pieces)


def _joined(pieces: Sequence[str]) -> str:
    """Put each piece on a line of its own. A code block has brought its own line breaks."""
    joined = ""
    for piece in filter(None, pieces):
        if joined and not joined.endswith("\n") and not piece.startswith("\n"):
            joined += "<br>"
        joined += piece
    return joined


def _most_telling(graph: list[Vertex]) -> list[Vertex]:
    """Choose what went wrong or changed, then the nodes nearest to it. Parents come first."""
    chosen = {}
    for vertex in by_urgency(graph):
        if vertex.findings or vertex.node.changed or vertex.data_state == DIFFERS:
            chosen[vertex.index] = vertex
    for vertex in sorted(graph, key=lambda vertex: vertex.node.action != "build"):
        chosen.setdefault(vertex.index, vertex)
    shown = list(chosen.values())[:MOST_NODES]
    return sorted(shown, key=lambda vertex: vertex.index)


def _flowchart(shown: list[Vertex]) -> str:
    indexes = {vertex.index for vertex in shown}
    boxes, edges, outlines = [], [], []
    classes = {}
    for vertex in shown:
        state = vertex.state
        boxes.append(f'n{vertex.index}["{state.mark} {_label(vertex)}"]:::{state.name}')
        edges += [f"n{each} --> n{vertex.index}" for each in vertex.parents if each in indexes]
        classes[state] = f"classDef {state.name} {_CHART_STYLES[state.name]}"
        if vertex.node.changed:
            outlines.append(f"style n{vertex.index} stroke-width:3px")
    return "\n  ".join(["flowchart LR", *boxes, *edges[:MOST_EDGES], *classes.values(), *outlines])


def _label(vertex: Vertex) -> str:
    name = shorten(one_line(vertex.node.name), 60)
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", name)
