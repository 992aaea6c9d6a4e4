"""What the formats share that are lists of findings, such as SARIF and JUnit."""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Iterator

from ciguard.model.report import Finding, Report
from ciguard.reports import data_summary, summary
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.reports.story import Story


def overviews(report: Report) -> dict[str, str]:
    """Return the text of each section that has something to say, by its title."""
    data = [
        data_summary.data_headline(report),
        *Story(report, len(report.nodes)).as_text(),
        *data_summary.left_out_columns(report),
        summary.spared(report),
        data_summary.diff_cost_sentence(report),
    ]
    sections = {"Data": data, "After the merge": deploy_lines(report)}
    return {key: "\n".join(filter(None, lines)) for key, lines in sections.items() if any(lines)}


def with_tracking_ids(report: Report) -> Iterator[tuple[Finding, str]]:
    """Pair each finding with an id that is unique and survives a move to another line."""
    seen: Counter[str] = Counter()
    for finding in report.findings:
        # Only lint's messages count. Others hold row counts and sandbox names, which vary by run.
        detail = finding.message if finding.rule == "lint" else None
        subject = (finding.node, finding.column, finding.test, finding.path)
        identity = repr((finding.rule, *subject, detail))
        seen[identity] += 1
        yield finding, hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest()


def project_file(report: Report) -> str:
    """GitHub and GitLab drop a finding without a file, so such a one is given this."""
    return posixpath.join(report.directory, "dbt_project.yml")
