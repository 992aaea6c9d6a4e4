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
    run = {
        "tool": {"driver": {"name": "ciguard", "version": __version__, "rules": rules}},
        "invocations": [_invocation(report)],
        "results": [_result(*tracked, report) for tracked in with_tracking_ids(report)],
    }
    return to_json({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(name: str, report: Report) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": report.rule_titles.get(name, name)},
        "help": {"text": f"`ciguard rules {name}` explains this rule."},
    }


def _invocation(report: Report) -> dict[str, Any]:
    notes = [f"{title}\n{text}" for title, text in overviews(report).items()]
    notes += [f"Not checked: {group.sentence()}" for group in group_unchecked(report)]
    notifications = [{"level": "note", "message": _message(note)} for note in notes]
    if report.error:
        notifications.insert(0, {"level": "error", "message": _message(with_fix(report.error))})
    return {
        "executionSuccessful": report.error is None,
        "exitCode": report.exit_status,
        "toolExecutionNotifications": notifications,
    }


def _result(finding: Finding, tracking_id: str, report: Report) -> dict[str, Any]:
    uri = quote(finding.path or project_file(report), errors="surrogateescape")
    location = {
        "artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"},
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
