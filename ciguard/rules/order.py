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


_TOPICS = {
    "parse-error": Topic.FAILURE,
    "unsafe-write": Topic.FAILURE,
    "over-budget": Topic.FAILURE,
    "build-failed": Topic.FAILURE,
    "test-failed": Topic.FAILURE,
    "not-run": Topic.FAILURE,
    "data-changed": Topic.DATA,
    "data-jump": Topic.DATA,
    "column-removed": Topic.DATA,
    "sensitive-unmarked": Topic.DATA,
    "incremental-break": Topic.PRODUCTION,
    "rerun-changes-rows": Topic.PRODUCTION,
    "contract-break": Topic.PRODUCTION,
    "relation-moved": Topic.PRODUCTION,
    "test-weakened": Topic.PRODUCTION,
    "expression-failed": Topic.PRODUCTION,
    "selector-emptied": Topic.PRODUCTION,
}
# These lead their topics, since other findings follow from them: a renamed model that has left
# its entry behind also has no description, no test and no listed column.
_CAUSES = ("column-removed", "yaml-orphan")


def topic_of(finding: Finding) -> Topic:
    return _TOPICS.get(finding.rule, Topic.OTHER)


def by_importance(findings: list[Finding], change: Change, rules: Iterable[str]) -> list[Finding]:
    """Sort errors before warnings, and both by their topic. Parents come before their children.

    A removed column comes before all else if something below it failed, as the likely cause.
    """
    rule_ranks = {name: rank for rank, name in enumerate(rules)}
    node_ranks = {node_id: rank for rank, node_id in enumerate(change.plan.nodes)}
    above_failures = _above_failures(findings, change)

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

    return sorted(findings, key=order)


def _above_failures(findings: list[Finding], change: Change) -> set[str]:
    """The nodes and tests that failed, and all that they read."""
    failed = set()
    for finding in findings:
        if finding.rule in ("build-failed", "test-failed") and finding.severity == "error":
            failed.add(finding.test or finding.node)
    return with_ancestors(change.head, change.head.nodes.keys() & failed)
