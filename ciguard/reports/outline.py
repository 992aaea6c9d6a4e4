"""Sorts a report's paragraphs into the parts that a person reads, the most pressing first."""

from dataclasses import dataclass, field

from ciguard.model.graph import walk
from ciguard.model.report import Finding, Report
from ciguard.reports.grouping import group_findings
from ciguard.reports.summary import some
from ciguard.rules.order import Topic, topic_of


@dataclass
class Outline:
    # What did not build, pass or run, after the removed columns that may be the cause.
    failures: list[list[Finding]] = field(default_factory=list)
    # The errors and warnings about the data, and about what production needs.
    risks: list[list[Finding]] = field(default_factory=list)
    other_errors: list[list[Finding]] = field(default_factory=list)
    other_warnings: list[list[Finding]] = field(default_factory=list)


def outline(report: Report) -> Outline:
    parts = Outline()
    for group in group_findings(report.findings):
        topic, is_error = topic_of(group[0]), group[0].severity == "error"
        if topic == Topic.FAILURE and is_error:
            # Whatever the report has put before a failure is its cause.
            parts.failures += [*parts.risks, group]
            parts.risks = []
        elif topic in (Topic.DATA, Topic.PRODUCTION):
            parts.risks.append(group)
        elif is_error:
            parts.other_errors.append(group)
        else:
            parts.other_warnings.append(group)
    return parts


class Origins:
    """Tells where the change enters a node that fails, unless that is in its own file."""

    def __init__(self, report: Report) -> None:
        self._nodes = {node.id: node for node in report.nodes}

    def __call__(self, finding: Finding) -> str:
        failed = self._nodes.get(finding.test or finding.node or "")
        if failed is None or finding.rule not in ("build-failed", "test-failed"):
            return ""
        subject = self._nodes.get(finding.node or "", failed)
        if failed.changed or subject.changed:
            shared = list(dict.fromkeys((*subject.shared_code, *failed.shared_code)))
            return f"The change reaches it because {some(shared, 2)}." if shared else ""
        origins = []
        for node_id in walk([failed.id], self._parents_of_unchanged):
            node = self._nodes[node_id]
            if node.changed:
                origins.append(f"{node.name} ({some(node.reasons, 1)})")
        if not origins:
            return ""
        return f"The change reaches it through {some(origins, 2)}."

    def _parents_of_unchanged(self, node_id: str) -> list[str]:
        node = self._nodes[node_id]
        if node.changed:
            return []
        return [parent for parent in node.parents if parent in self._nodes]
