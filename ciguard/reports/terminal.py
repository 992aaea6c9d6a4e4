"""The report for a person at a terminal: failures first, then the data, and the verdict last."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from rich.text import Text

from ciguard.model.report import Finding, NodeReport, Report
from ciguard.model.wording import count
from ciguard.reports import data_summary, summary
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.grouping import Outline, group_unchecked, remarks
from ciguard.reports.lines import line, open_console, paragraph, plain
from ciguard.reports.names import Names
from ciguard.reports.story import Story
from ciguard.reports.summary import is_test, own_tests, with_action

COLOURS = {"error": "red", "warning": "yellow", "pass": "green", "fail": "red"}
# Longer lists are cut short. The JSON and HTML reports have all of them.
LONGEST_LIST = 20
WIDEST = 110
# Below this depth a plan's tree stops moving right. Each reason still names the parent.
DEEPEST = 8


def render(report: Report) -> str:
    return plain(layout(report))


def show(report: Report) -> None:
    """Print the report, in colour and wrapped only on a terminal."""
    console = open_console(sys.stdout)
    if not console.is_terminal:
        sys.stdout.write(render(report))
        return
    width = min(console.width, WIDEST) if sys.stdout.isatty() else None
    console.print(Text("\n").join(layout(report, width)))


def layout(report: Report, width: int | None = None) -> list[Text]:
    """Return the report's lines, with a blank one between blocks. A width wraps them."""
    rows: list[Text] = []
    for block in _blocks(report, width):
        if rows and block:
            rows.append(Text())
        rows += block
    return rows


def _blocks(report: Report, width: int | None) -> Iterator[list[Text]]:
    yield paragraph(summary.sample(report), width, "", "bold yellow")
    if report.command == "plan":
        yield from _plan(report)
    parts = Outline(report)
    for group in parts.failures:
        yield _finding(group, width) + paragraph(parts.origin(group[0]), width, "  ", "dim")
    yield _paragraphs(_cut(summary.skips(report)), width)
    story = Story(report, LONGEST_LIST)
    caveats = _cut(data_summary.left_out_columns(report)) + _cut(data_summary.hints(report))
    yield _section("Data", story.as_text() + caveats, width)
    for group in parts.risks:
        yield _finding(group, width)
    # This is not wrapped, since it holds a command to copy.
    yield _section("After the merge", deploy_lines(report), None)
    for group in (*parts.other_errors, *parts.other_warnings):
        yield _finding(group, width)
    for title, items in _lists(report, story).items():
        # A plan's lists are never cut, since they are what it is asked for.
        yield _section(title, items if report.command == "plan" else _cut(items), width)
    notes = filter(None, (*report.notices, summary.debt(report)))
    yield _paragraphs([f"Note: {note}" for note in notes], width)
    if report.nodes or report.findings or not report.error:
        yield _verdict(report, width)
    if error := report.error:
        message = paragraph(f"Error: {error.message}", width, style="bold red")
        yield message + _fix(error.fix, width)


def _lists(report: Report, story: Story) -> dict[str, list[str]]:
    name = Names(report)
    different = {diff.node for diff in report.diffs if diff.status in ("differs", "reshaped")}
    readers = [each for each in report.exposures if different.intersection(each.parents)]
    told = {diff.node for diff in report.diffs if diff.status != "identical"} - story.untold.keys()
    exposures = [summary.exposure(other) for other in report.exposures if other not in readers]
    waivers = [f"{it.rule} on {name(it.node, it.column)}: {it.reason}" for it in report.waivers]
    return {
        "Removed or renamed": summary.removals(report),
        "Column changes": summary.column_change_lines(report, 3, without=told),
        "Other exposures downstream" if readers else "Exposures downstream": exposures,
        "Waived": waivers,
        "Not checked": [group.sentence() for group in group_unchecked(report)],
    }


def _finding(group: list[Finding], width: int | None) -> list[Text]:
    first = group[0]
    colour = COLOURS[first.severity]
    place = summary.location(first)
    rows = [line((place, "bold"), (first.severity, f"bold {colour}"), (first.rule, colour))]
    for remark in remarks(group, LONGEST_LIST):
        rows += _paragraphs(remark.lines, width, "  ") + _fix(remark.fix, width, "  ")
    return rows


def _paragraphs(texts: Sequence[str], width: int | None, indent: str = "") -> list[Text]:
    return list(chain.from_iterable(paragraph(text, width, indent) for text in texts))


def _fix(fix: str, width: int | None, indent: str = "") -> list[Text]:
    return paragraph(f"Fix: {fix}", width, indent, "cyan") if fix else []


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


def _verdict(report: Report, width: int | None) -> list[Text]:
    work = summary.work_and_cost(report)
    context = f"{summary.comparison(report)} {data_summary.diff_cost_sentence(report)}"
    rows = paragraph(context.strip(), width, style="dim")
    if summary.is_plan(report):
        return rows + paragraph(work, width, style="bold")
    rows += paragraph(work, width)
    if data := data_summary.data_headline(report):
        rows += paragraph(f"{data}.", width, style="bold")
    return [*rows, line((summary.headline(report) + ".", f"bold {COLOURS[report.status]}"))]


def _plan(report: Report) -> Iterator[list[Text]]:
    """Show what would be built, as a tree under what changed."""
    if tree := list(_tree(with_action(report.nodes, "build"))):
        yield [line(("Build", "bold")), *tree]
    parents = with_action(report.nodes, "parent")
    lists = {
        "Run these tests": with_action(own_tests(report), "build"),
        "Build first, unchanged": [node for node in parents if not node.affected],
        "Build first, without checking": [node for node in parents if node.affected],
        "Review, without building": with_action(report.nodes, "review"),
    }
    for title, nodes in lists.items():
        if nodes:
            yield [line((title, "bold")), *(_entry(node, "  ") for node in nodes)]


def _tree(nodes: list[NodeReport]) -> Iterator[Text]:
    """What changed is a root. Every other node hangs once, under its first affected parent."""
    roots: list[NodeReport] = []
    children: dict[str, list[NodeReport]] = {}
    tests_of: Counter[str] = Counter()
    for node in nodes:
        if is_test(node):
            tests_of.update(node.parents)
            continue
        above = [parent for parent in node.parents if parent in children]
        siblings = children[above[0]] if above and not node.changed else roots
        siblings.append(node)
        children[node.id] = []
    stack = [(root, "  ", "  ", 0) for root in reversed(roots)]
    while stack:
        node, branch, trunk, depth = stack.pop()
        yield _entry(node, branch, tests_of[node.id])
        for index, child in enumerate(reversed(children[node.id])):
            if depth == DEEPEST:
                stack.append((child, trunk + "┊  ", trunk, depth))
            elif index == 0:
                stack.append((child, trunk + "└─ ", trunk + "   ", depth + 1))
            else:
                stack.append((child, trunk + "├─ ", trunk + "│  ", depth + 1))


def _entry(node: NodeReport, indent: str, tests: int = 0) -> Text:
    notes = []
    if node.kind != "model" and not is_test(node):
        notes.append(node.kind)
    if tests:
        notes.append(count(tests, "test"))
    aside = f"({', '.join(notes)})" if notes else ""
    reasons = "; ".join(node.reasons)
    if node.changed:
        return line((node.name, "bold cyan"), (aside, "dim"), reasons, indent=indent)
    return line(node.name, (aside, "dim"), (reasons, "dim"), indent=indent)
