"""Counts the columns that are named after rows, since a list of their numbers tells nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ciguard.columns.unnamed import UNNAMED, is_unnamed
from ciguard.model.report import ColumnChange, Finding, Report
from ciguard.model.wording import count

_NOTICE = (
    "An unnamed column may have its name from a row, as in a pivot. "
    "`ciguard docs` and `ciguard diff` show the names."
)


def with_unnamed_counted(report: Report) -> Report:
    if not UNNAMED.search(repr(report)):
        return report
    return replace(
        report,
        findings=tuple(_findings(report.findings)),
        column_changes=tuple(_changes(report.column_changes)),
        notices=(*report.notices, _NOTICE),
    )


def _findings(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Make one finding of those that differ only in the number of their column."""
    alike: Counter[Finding] = Counter()
    for finding in findings:
        if is_unnamed(finding.column or ""):
            message = UNNAMED.sub("(unnamed)", finding.message)
            fix = UNNAMED.sub("(unnamed)", finding.fix)
            alike[replace(finding, message=message, fix=fix, column=None)] += 1
        else:
            alike[finding] = 1
    for finding, number in alike.items():
        if number == 1:
            yield finding
        else:
            yield replace(finding, message=f"{finding.message} That goes for {_columns(number)}.")


def _changes(changes: Iterable[ColumnChange]) -> Iterator[ColumnChange]:
    alike: Counter[ColumnChange] = Counter()
    for change in changes:
        if is_unnamed(change.column):
            alike[replace(change, column="")] += 1
        else:
            yield change
    for change, number in alike.items():
        yield replace(change, column=f"({_columns(number)})")


def _columns(number: int) -> str:
    return count(number, "unnamed column")
