"""The whole report as JSON. Every key is always present, null where it does not apply."""

from dataclasses import asdict

from ciguard.findings import Report
from ciguard.reports.escaping import to_json

VERSION = 1


def render(report: Report) -> str:
    return to_json({"version": VERSION, "status": report.status, **asdict(report)})
