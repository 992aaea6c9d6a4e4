"""GitLab's Code Quality report, which a merge request shows beside the diff."""

from ciguard.model.report import Finding, Report
from ciguard.reports.escaping import one_line, to_json
from ciguard.reports.finding_lists import overviews, project_file, with_tracking_ids
from ciguard.reports.summary import with_fix

SEVERITIES = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    issues = []

    def add(text: str, severity: str, fingerprint: str, finding: Finding | None = None) -> None:
        path, line = (finding.path, finding.line) if finding else (None, None)
        issue = {
            "check_name": finding.rule if finding else "ciguard",
            "description": text,
            "severity": severity,
            "fingerprint": fingerprint,
            "location": {"path": path or project_file(report), "lines": {"begin": line or 1}},
        }
        issues.append(issue)

    # An empty list would read as "nothing wrong".
    if report.error:
        text = one_line(f"ciguard could not finish: {with_fix(report.error)}")
        add(text, "blocker", f"ciguard-could-not-finish:{report.directory}")
    for finding, tracking_id in with_tracking_ids(report):
        add(one_line(with_fix(finding)), SEVERITIES[finding.severity], tracking_id, finding)
    for title, overview in overviews(report).items():
        text = " | ".join(map(one_line, f"{title}: {overview}".split("\n")))
        add(text, "info", f"ciguard-{title}:{report.directory}")
    return to_json(issues)
