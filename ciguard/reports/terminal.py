"""The report for a person at a terminal: failures first, then the data, and the verdict last."""

import sys
from collections.abc import Iterator, Sequence

from rich.text import Text

from ciguard.model.report import Finding, Report, RunError
from ciguard.reports import data_summary, plan_tree, summary
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.grouping import Origins, group_unchecked, outline, remarks
from ciguard.reports.lines import BLANK, WIDEST, line, open_console, paragraph, plain
from ciguard.reports.names import Names

COLOURS = {"error": "red", "warning": "yellow", "pass": "green", "fail": "red"}
# Longer lists are cut short. The JSON and HTML reports have all of them.
LONGEST_LIST = 20


def render(report: Report) -> str:
    return plain(layout(report))


def show(report: Report) -> None:
    """Print the report, in colour and wrapped only on a terminal."""
    console = open_console(sys.stdout)
    if not console.is_terminal:
        sys.stdout.write(render(report))
        return
    width = None
    if sys.stdout.isatty():
        width = min(console.width, WIDEST)
    console.print(Text("\n").join(layout(report, width)))


def layout(report: Report, width: int | None = None) -> list[Text]:
    """Return the report's lines, with a blank one between blocks. A width wraps them."""
    rows: list[Text] = []
    for block in _blocks(report, width):
        if rows and block:
            rows.append(BLANK)
        rows += block
    return rows


def _blocks(report: Report, width: int | None) -> Iterator[list[Text]]:
    yield list(paragraph(summary.sample(report), width, "", "bold yellow"))
    if report.command == "plan":
        yield from plan_tree.sections(report)
    parts = outline(report)
    origin = Origins(report)
    for group in parts.failures:
        yield list(_finding(group, width, origin(group[0])))
    yield [row for skip in _cut(summary.skips(report)) for row in paragraph(skip, width)]
    story = data_summary.Story(report, LONGEST_LIST)
    yield _data(report, story, width)
    for group in parts.risks:
        yield list(_finding(group, width))
    # This is not wrapped, since it holds a command to copy.
    yield _section("After the merge", deploy_lines(report), None)
    for group in (*parts.other_errors, *parts.other_warnings):
        yield list(_finding(group, width))
    for title, items in _lists(report, story).items():
        # A plan's lists are never cut, since they are what it is asked for.
        yield _section(title, items if report.command == "plan" else _cut(items), width)
    yield list(_notes(report, width))
    if report.nodes or report.findings or not report.error:
        yield list(_verdict(report, width))
    if report.error:
        yield list(_error(report.error, width))


def _lists(report: Report, story: data_summary.Story) -> dict[str, list[str]]:
    different = {diff.node for diff in report.diffs if diff.status in ("differs", "reshaped")}
    readers = [each for each in report.exposures if different.intersection(each.parents)]
    told = {diff.node for diff in report.diffs if diff.status != "identical"} - story.untold.keys()
    exposures = [summary.exposure(other) for other in report.exposures if other not in readers]
    return {
        "Removed or renamed": summary.removals(report),
        "Column changes": summary.column_change_lines(report, 3, without=told),
        "Other exposures downstream" if readers else "Exposures downstream": exposures,
        "Waived": _waivers(report),
        "Not checked": [group.sentence() for group in group_unchecked(report)],
    }


def _finding(group: list[Finding], width: int | None, origin: str = "") -> Iterator[Text]:
    first = group[0]
    colour = COLOURS[first.severity]
    yield line(
        (summary.location(first), "bold"), (first.severity, f"bold {colour}"), (first.rule, colour)
    )
    for remark in remarks(group, LONGEST_LIST):
        for text in remark.lines:
            yield from paragraph(text, width, "  ")
        if remark.fix:
            yield from paragraph(f"Fix: {remark.fix}", width, "  ", "cyan")
    yield from paragraph(origin, width, "  ", "dim")


def _data(report: Report, story: data_summary.Story, width: int | None) -> list[Text]:
    items = story.as_text()
    items += _cut(data_summary.left_out_columns(report))
    items += _cut(data_summary.hints(report))
    return _section("Data", items, width)


def _section(title: str, items: Sequence[str], width: int | None) -> list[Text]:
    if not items:
        return []
    rows = [line((title, "bold"))]
    for item in items:
        text = item.lstrip(" ")
        rows.extend(paragraph(text, width, " " * (2 + len(item) - len(text))))
    return rows


def _cut(items: list[str]) -> list[str]:
    if len(items) <= LONGEST_LIST + 1:
        return items
    hidden = len(items) - LONGEST_LIST
    return [*items[:LONGEST_LIST], f"and {hidden:,} more: --format json lists them all"]


def _waivers(report: Report) -> list[str]:
    name = Names(report)
    lines = []
    for waiver in report.waivers:
        lines.append(f"{waiver.rule} on {name(waiver.node, waiver.column)}: {waiver.reason}")
    return lines


def _notes(report: Report, width: int | None) -> Iterator[Text]:
    for note in (*report.notices, summary.debt(report)):
        if note:
            yield from paragraph(f"Note: {note}", width)


def _verdict(report: Report, width: int | None) -> Iterator[Text]:
    work = summary.work_and_cost(report)
    context = f"{summary.comparison(report)} {data_summary.diff_cost_sentence(report)}"
    yield from paragraph(context.strip(), width, style="dim")
    if summary.is_plan(report):
        yield from paragraph(work, width, style="bold")
    else:
        yield from paragraph(work, width)
        if data := data_summary.data_headline(report):
            yield from paragraph(f"{data}.", width, style="bold")
        yield line((summary.headline(report) + ".", f"bold {COLOURS[report.status]}"))


def _error(error: RunError, width: int | None) -> Iterator[Text]:
    yield from paragraph(f"Error: {error.message}", width, style="bold red")
    if error.fix:
        yield from paragraph(f"Fix: {error.fix}", width, style="cyan")
