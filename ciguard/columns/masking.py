"""Which columns of a compared node must not show anything of their values."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ciguard.columns.sensitivity import Flow
from ciguard.model.diff import MAY_BE_SENSITIVE
from ciguard.model.facts import Facts, Lineage
from ciguard.model.plan import Change
from ciguard.model.settings import Settings


def sensitive_columns(change: Change, facts: Facts, settings: Settings, node_id: str) -> set[str]:
    """The node's built columns, of either side, that are or may be sensitive."""
    return _sensitive_columns(change, facts, settings, [node_id])[node_id]


def without_sensitive_sums(change: Change, facts: Facts, settings: Settings) -> Facts:
    """The diffs, without any value or any change of a sum that is or may be sensitive."""
    learned = Facts()
    for node_id, sensitive in _sensitive_columns(change, facts, settings, facts.diffs).items():
        diff = facts.diffs[node_id]
        columns = []
        for column in diff.columns:
            is_number = column.sum_change is not None or column.why_no_sum
            reason = MAY_BE_SENSITIVE if is_number else None
            hidden = replace(column, sum_change=None, largest_change=None, why_no_sum=reason)
            columns.append(hidden if column.name in sensitive else column)
        learned.diffs[node_id] = replace(diff, columns=tuple(columns))
        # A result of an earlier push may have values of a column that has been marked since.
        shown = {item.column for item in (diff.where, *diff.groups, *diff.transitions) if item}
        if sensitive & (shown | {group.sum_column for group in diff.groups}):
            learned.diffs[node_id] = learned.diffs[node_id].without_values()
    return learned


def head_flow(change: Change, facts: Facts, settings: Settings) -> Flow:
    return Flow(change.head, settings.sensitive_key, facts.lineage.get)


def base_flow(change: Change, facts: Facts, settings: Settings) -> Flow:
    assert change.base, "Only a change that has a base is asked for its flow."
    return Flow(change.base, settings.sensitive_key, partial(_base_lineage, change, facts))


def _base_lineage(change: Change, facts: Facts, base_id: str) -> Lineage | None:
    """The lineage of a node's base, with the base's ids for its parents."""
    plan = change.plan
    head_id = plan.head_ids.get(base_id, base_id)
    planned = plan.nodes.get(head_id)
    lineage = facts.base_lineage.get(head_id)
    has_changed = planned is not None and planned.action == "build" and planned.changed
    if lineage is None and not has_changed:
        # The node has the same SQL on both sides, and so the same lineage.
        lineage = facts.lineage.get(head_id)
    if lineage is None:
        return None
    translated = dict(lineage)
    for column, origins in lineage.items():
        if origins:
            translated[column] = tuple(
                replace(origin, node=plan.base_ids.get(origin.node, origin.node))
                for origin in origins
            )
    return translated


def _sensitive_columns(
    change: Change, facts: Facts, settings: Settings, ids: Iterable[str]
) -> dict[str, set[str]]:
    head = head_flow(change, facts, settings)
    base = base_flow(change, facts, settings) if change.base else None
    found = {}
    for node_id in ids:
        names = {column.name for column in facts.columns.get(node_id, ())}
        if not names and node_id in facts.diffs:
            names = {column.name for column in facts.diffs[node_id].columns}
        found[node_id] = {name for name in names if head.may_be_sensitive(node_id, name)}
        base_id = change.plan.base_ids.get(node_id)
        if base is None or base_id is None:
            continue
        old_names = {column.name for column in facts.base_columns.get(node_id, ())} or names
        found[node_id] |= {name for name in old_names if base.may_be_sensitive(base_id, name)}
        # A column that only one side has may be another one, renamed.
        unmatched = names ^ old_names
        if found[node_id] & unmatched and names - old_names and old_names - names:
            found[node_id] |= unmatched
    return found
