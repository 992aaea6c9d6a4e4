"""GitLab's Code Quality report, which a merge request shows beside the diff."""

from typing import Any

from ciguard.model.report import Report
from ciguard.reports.escaping import one_line, to_json
from ciguard.reports.finding_lists import overviews, project_file, with_tracking_ids
from ciguard.reports.summary import with_fix

SEVERITIES = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    issues: list[dict[str, Any]] = []
    # An empty list would read as "nothing wrong".
    if report.error:
        stopped = {
            "check_name": "ciguard",
            "description": one_line(f"ciguard could not finish: {with_fix(report.error)}"),
            "severity": "blocker",
            "fingerprint": f"ciguard-could-not-finish:{report.directory}",
            "location": _location(project_file(report), None),
        }
        issues.append(stopped)
    for finding, tracking_id in with_tracking_ids(report):
        issue = {
            "check_name": finding.rule,
            "description": one_line(with_fix(finding)),
            "severity": SEVERITIES[finding.severity],
            "fingerprint": tracking_id,
            "location": _location(finding.path or project_file(report), finding.line),
        }
        issues.append(issue)
    for title, text in overviews(report).items():
        overview = {
            "check_name": "ciguard",
            "description": " | ".join(map(one_line, f"{title}: {text}".split("\n"))),
            "severity": "info",
            "fingerprint": f"ciguard-{title}:{report.directory}",
            "location": _location(project_file(report), None),
        }
        issues.append(overview)
    return to_json(issues)


def _location(path: str, line: int | None) -> dict[str, Any]:
    return {"path": path, "lines": {"begin": line or 1}}
