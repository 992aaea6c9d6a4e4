"""SARIF 2.1.0, for GitHub's code scanning and for editors."""

from typing import Any
from urllib.parse import quote

from ciguard import __version__
from ciguard.model.report import Finding, Report
from ciguard.reports.escaping import printable, to_json
from ciguard.reports.finding_lists import overviews, project_file, with_tracking_ids
from ciguard.reports.grouping import group_unchecked
from ciguard.reports.summary import with_fix

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def render(report: Report) -> str:
    names = {finding.rule for finding in report.findings}
    rules = [_rule(name, report) for name in sorted(names)]
    results = []
    for finding, tracking_id in with_tracking_ids(report):
        results.append(_result(finding, tracking_id, report))
    run = {
        "tool": {"driver": {"name": "ciguard", "version": __version__, "rules": rules}},
        "invocations": [_invocation(report)],
        "results": results,
    }
    return to_json({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(name: str, report: Report) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": report.rule_titles.get(name, name)},
        "help": {"text": f"`ciguard rules {name}` explains this rule."},
    }


def _invocation(report: Report) -> dict[str, Any]:
    notifications = []
    if report.error:
        notifications.append({"level": "error", "message": _message(with_fix(report.error))})
    for title, text in overviews(report).items():
        notifications.append({"level": "note", "message": _message(f"{title}\n{text}")})
    for group in group_unchecked(report):
        message = _message(f"Not checked: {group.sentence()}")
        notifications.append({"level": "note", "message": message})
    return {
        "executionSuccessful": report.error is None,
        "exitCode": report.exit_status,
        "toolExecutionNotifications": notifications,
    }


def _result(finding: Finding, tracking_id: str, report: Report) -> dict[str, Any]:
    location = {
        "artifactLocation": {
            "uri": quote(finding.path or project_file(report), errors="surrogateescape"),
            "uriBaseId": "%SRCROOT%",
        },
        "region": {"startLine": finding.line or 1},
    }
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(with_fix(finding)),
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"ciguard/v1": tracking_id},
    }


def _message(text: str) -> dict[str, str]:
    # Even in SARIF's plain text, `[words](address)` is a link, and a single brace a placeholder's.
    unlinked = printable(text).replace("](", "] (")
    return {"text": unlinked.replace("{", "{{").replace("}", "}}")}
