"""Chooses the models whose lineage a change needs, and works that lineage out."""

from collections import ChainMap
from collections.abc import Iterable, Mapping

from ciguard.columns.sensitivity import DERIVED_KINDS, column_marks, mark, marked_nodes
from ciguard.model.facts import Columns, CompiledModel, Facts, Lineage
from ciguard.model.graph import with_ancestors, with_descendants
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.settings import RuleSettings, Settings
from ciguard.model.waivers import written_waivers


def exposed_nodes(change: Change, settings: Settings) -> set[str]:
    """The user's models and snapshots that the change may have given an unmarked column."""
    if settings.rules.get("sensitive-unmarked", RuleSettings()).severity == "off":
        return set()
    head, base, plan, key = change.head, change.base, change.plan, settings.sensitive_key
    marked = marked_nodes(head, key)
    below = _built_from(head, marked)
    touched = set(plan.nodes if base is None or settings.enforce == "all" else plan.to_build)
    if base:
        relabelled = []
        for node_id in marked | below:
            node, before = head.nodes[node_id], base.nodes.get(plan.base_ids.get(node_id, node_id))
            if not node.is_test and (before is None or _labels(before, key) != _labels(node, key)):
                relabelled.append(node_id)
        touched |= with_descendants(head, relabelled)
    nodes = [head.nodes[node_id] for node_id in (touched & below) - plan.left_out]
    return {node.id for node in nodes if node.owned and node.kind in DERIVED_KINDS}


def _labels(node: Node, key: str) -> tuple[object, ...]:
    """A node's marks and waivers."""
    return mark(node.meta, key), column_marks(node, key), written_waivers(node)


def carriers(project: Project, key: str, ids: Iterable[str]) -> set[str]:
    """The models and snapshots on the ways from a sensitive column to these nodes."""
    between = with_ancestors(project, ids)
    if between:
        between &= _built_from(project, marked_nodes(project, key))
    return {node_id for node_id in between if project.nodes[node_id].kind in DERIVED_KINDS}


def lineage_scope(change: Change, settings: Settings) -> set[str]:
    """The unbuilt models whose compiled SQL, columns and parents' columns the rules need."""
    return sensitive_scope(change, settings) - set(change.plan.to_build)


def traced_nodes(change: Change, facts: Facts, settings: Settings) -> set[str]:
    """The nodes whose lineage the rules need."""
    return sensitive_scope(change, settings) | maybe_renamed(facts)


def trace(change: Change, facts: Facts, settings: Settings, everything: bool = False) -> Facts:
    """Works out the lineage that the rules need or, with `everything`, all that can be had."""
    wanted = facts.columns.keys() if everything else traced_nodes(change, facts, settings)
    head, learned = change.head, Facts()
    base_columns = ChainMap(facts.base_columns, facts.columns)
    for node_id, columns in facts.columns.items():
        node = head.nodes.get(node_id)
        if node is None or node.kind not in DERIVED_KINDS or node_id not in wanted:
            continue
        if node.language != "sql":
            names = [column.name for column in columns if not column.parent]
            learned.lineage[node_id] = dict.fromkeys(names, None)
            continue
        # A receipt's lineage stands, since this run has not read the columns of the node's parents.
        if node_id in facts.base_lineage and node_id not in facts.compiled:
            continue
        if compiled := facts.compiled.get(node_id):
            learned.lineage[node_id] = _lineage(head, node, compiled, facts.columns)
        if compiled := facts.base_compiled.get(node_id):
            learned.base_lineage[node_id] = _lineage(head, node, compiled, base_columns)
    return learned


def _lineage(
    project: Project, node: Node, compiled: CompiledModel, columns: Mapping[str, Columns]
) -> Lineage:
    # Importing sqlglot takes longer than judging most changes.
    from ciguard.columns.lineage import derive, to_lineage

    is_snapshot = node.kind == "snapshot"
    values = derive(project.adapter, compiled, columns[node.id], columns, is_snapshot=is_snapshot)
    return to_lineage(values)


def _built_from(project: Project, ids: Iterable[str]) -> set[str]:
    """The children of these nodes and all that is built from them."""
    children = []
    for node_id in ids:
        children += project.children[node_id]
    return with_descendants(project, children)


def sensitive_scope(change: Change, settings: Settings) -> set[str]:
    """The nodes on the ways from a sensitive column to those that the change may expose."""
    return carriers(change.head, settings.sensitive_key, exposed_nodes(change, settings))


def maybe_renamed(facts: Facts) -> set[str]:
    """The nodes that both lost and gained a column."""
    found = set()
    for node_id in facts.base_columns.keys() & facts.columns.keys():
        before = {column.name for column in facts.base_columns[node_id]}
        after = {column.name for column in facts.columns[node_id]}
        if before - after and after - before:
            found.add(node_id)
    return found
