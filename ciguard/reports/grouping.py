"""Fold what repeats, so that one cause takes one paragraph."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ciguard.findings import Finding, Report
from ciguard.reports.summary import Names

# Up to this many alike findings are clearer one by one.
FEW = 2


@dataclass(frozen=True)
class UncheckedGroup:
    check: str
    reason: str
    names: list[str]


def group_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """In order: a file's lint with one fix, and findings that differ only in their column."""
    alike: dict[Hashable, list[Finding]] = {}
    for index, finding in enumerate(findings):
        alike.setdefault(_likeness(finding) or index, []).append(finding)
    groups = []
    for group in alike.values():
        groups += [group] if len(group) > FEW else [[finding] for finding in group]
    return groups


def _likeness(finding: Finding) -> Hashable:
    place = (finding.rule, finding.severity, finding.node, finding.path)
    if finding.rule == "lint":
        return (*place, finding.fix)
    if finding.column and not finding.test:
        words = (finding.message, finding.fix)
        return (*place, *(_without_column(text, finding.column) for text in words))
    return None


def _without_column(text: str, column: str) -> str:
    if f"`{column}`" in text:
        return text.replace(f"`{column}`", "``")
    return re.sub(rf"(?<=\.){re.escape(column)}(?!\w)", "", text)


def other_columns(group: list[Finding]) -> list[str]:
    """The columns after the group's first, each with its line where that says something new."""
    return [
        f"{each.column} (line {each.line})"
        if each.line and each.line != group[0].line
        else str(each.column)
        for each in group[1:]
    ]


def group_unchecked(report: Report) -> list[UncheckedGroup]:
    name = Names(report)
    names: dict[tuple[str, str], list[str]] = {}
    for each in report.unchecked:
        group = names.setdefault((each.check, each.reason), [])
        group += [name(each.node)] if each.node else []
    return [UncheckedGroup(check, reason, group) for (check, reason), group in names.items()]
