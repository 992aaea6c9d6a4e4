"""The order of findings: failures, then data, then what production needs, then the rest."""

from collections.abc import Iterable
from enum import IntEnum

from ciguard.model.graph import with_ancestors
from ciguard.model.plan import Change
from ciguard.model.report import Finding


class Topic(IntEnum):
    FAILURE = 0
    DATA = 1
    PRODUCTION = 2
    OTHER = 3


_FAILURES = ("parse-error", "unsafe-write", "over-budget", "build-failed", "test-failed", "not-run")
_DATA = ("data-changed", "data-jump", "column-removed", "sensitive-unmarked")
_PRODUCTION = (
    "incremental-break",
    "rerun-changes-rows",
    "contract-break",
    "relation-moved",
    "test-weakened",
    "expression-failed",
    "selector-emptied",
)
_TOPICS = {Topic.FAILURE: _FAILURES, Topic.DATA: _DATA, Topic.PRODUCTION: _PRODUCTION}
# These lead their topics, since other findings follow from them: a renamed model that has left
# its entry behind also has no description, no test and no listed column.
_CAUSES = ("column-removed", "yaml-orphan")


def topic_of(finding: Finding) -> Topic:
    for topic, rules in _TOPICS.items():
        if finding.rule in rules:
            return topic
    return Topic.OTHER


def by_importance(findings: list[Finding], change: Change, rules: Iterable[str]) -> list[Finding]:
    """Sort errors before warnings, and both by their topic. Parents come before their children.

    A removed column comes before all else if something below it failed, as the likely cause.
    """
    rule_ranks = {name: rank for rank, name in enumerate(rules)}
    node_ranks = {node_id: rank for rank, node_id in enumerate(change.plan.nodes)}
    failed = set()
    for finding in findings:
        if finding.rule in ("build-failed", "test-failed") and finding.severity == "error":
            failed.add(finding.test or finding.node)
    above_failures = with_ancestors(change.head, change.head.nodes.keys() & failed)

    def order(finding: Finding) -> tuple[bool, int, int, int, str, int]:
        node_id = finding.node or ""
        topic = topic_of(finding)
        rule_rank = rule_ranks.get(finding.rule, len(rule_ranks))
        node_rank = node_ranks.get(node_id, len(node_ranks))
        is_warning = finding.severity != "error"
        if finding.rule == "column-removed" and not is_warning and node_id in above_failures:
            return is_warning, Topic.FAILURE, -1, node_rank, node_id, rule_rank
        if topic == Topic.FAILURE:
            # A failure outside the plan is an unchanged parent's, and so comes before the plan's.
            return is_warning, topic, rule_rank, node_ranks.get(node_id, -1), node_id, rule_rank
        return is_warning, topic, finding.rule not in _CAUSES, node_rank, node_id, rule_rank

    # Tests end in any order on dbt's threads, and two runs should give one report.
    return sorted(findings, key=lambda finding: (*order(finding), finding.test or ""))
