"""Findings as workflow commands, which GitHub shows on their lines in the diff."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache

from ciguard.model.report import Finding, Report
from ciguard.reports.escaping import for_log, shorten
from ciguard.reports.finding_lists import overviews
from ciguard.reports.grouping import count_findings, group_findings, remarks
from ciguard.reports.summary import with_fix

# GitHub shows at most this many annotations of each level for one step.
MOST = 10
LONGEST = 4000


def annotations(report: Report) -> list[str]:
    commands = [command("error", with_fix(report.error))] if report.error else []
    commands += _of_severity(report, "error", MOST - len(commands))
    commands += _of_severity(report, "warning", MOST)
    for title, text in overviews(report).items():
        commands.append(command("notice", text, title=f"ciguard: {title}"))
    return commands


def command(level: str, message: str, **properties: object) -> str:
    """Write a workflow command that shows a message, with properties such as `file` and `line`."""
    properties.setdefault("title", "ciguard")
    pairs = [f"{key}={_property(str(value))}" for key, value in properties.items() if value]
    return f"::{level} {','.join(pairs)}::{_data(shorten(message, LONGEST))}"


def follow_lines(
    findings: Iterable[Finding], versions: Callable[[str], tuple[bytes, bytes]]
) -> Iterator[Finding]:
    """Move findings from their lines in one version of a file to the same lines in another."""
    moves = cache(lambda path: _line_moves(*versions(path)))
    for finding in findings:
        if finding.path and finding.line:
            finding = replace(finding, line=moves(finding.path).get(finding.line, finding.line))
        yield finding


def _line_moves(checked: bytes, shown: bytes) -> dict[int, int]:
    """Map the number of each line that was checked to that of the same line as it is shown."""
    if checked == shown:
        return {}
    blocks = SequenceMatcher(None, checked.splitlines(), shown.splitlines()).get_matching_blocks()
    moves = {}
    for old_start, new_start, size in blocks:
        for offset in range(1, size + 1):
            moves[old_start + offset] = new_start + offset
    return moves


def _of_severity(report: Report, severity: str, room: int) -> list[str]:
    """Annotate the findings of one severity, in at most `room` commands."""
    findings = [finding for finding in report.findings if finding.severity == severity]
    # Each finding gets its own line while there is room for all.
    groups = [[finding] for finding in findings]
    if len(groups) > room:
        groups = group_findings(findings)
    if len(groups) <= room:
        return [_annotation(group) for group in groups]
    hidden = count_findings(groups[room - 1 :], f"more {severity}")
    rest = command(severity, f"{hidden} in the job summary.")
    return [*map(_annotation, groups[: room - 1]), rest]


def _annotation(group: list[Finding]) -> str:
    first = group[0]
    lines = []
    for remark in remarks(group, 10):
        lines += remark.lines
        if remark.fix:
            lines.append(f"Fix: {remark.fix}")
    message = "\n".join(lines)
    title = f"ciguard {first.rule}"
    return command(first.severity, message, file=first.path, line=first.line, title=title)


def _data(text: str) -> str:
    """Escape the message of a workflow command."""
    return for_log(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    """Escape the value of a workflow command's property."""
    return _data(text).replace(":", "%3A").replace(",", "%2C")
