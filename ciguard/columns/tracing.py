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
    head, plan, key = change.head, change.plan, settings.sensitive_key
    marked = marked_nodes(head, key)
    below = _built_from(head, marked)
    if change.base is None or settings.enforce == "all":
        touched = set(plan.nodes)
    else:
        touched = set(plan.to_build)
    if change.base:
        relabelled = _with_other_marks(change, change.base, marked | below, key)
        touched |= with_descendants(head, relabelled)
    exposed = set()
    for node_id in (touched & below) - plan.left_out:
        node = head.nodes[node_id]
        if node.owned and node.kind in DERIVED_KINDS:
            exposed.add(node_id)
    return exposed


def carriers(project: Project, key: str, ids: Iterable[str]) -> set[str]:
    """The models and snapshots on the ways from a sensitive column to these nodes."""
    between = _built_from(project, marked_nodes(project, key)) & with_ancestors(project, ids)
    return {node_id for node_id in between if project.nodes[node_id].kind in DERIVED_KINDS}


def lineage_scope(change: Change, settings: Settings) -> set[str]:
    """The unbuilt models whose compiled SQL, columns and parents' columns the rules need."""
    return sensitive_scope(change, settings) - set(change.plan.to_build)


def traced_nodes(change: Change, facts: Facts, settings: Settings) -> set[str]:
    """The nodes whose lineage the rules need."""
    return sensitive_scope(change, settings) | maybe_renamed(facts)


def trace(change: Change, facts: Facts, settings: Settings, everything: bool = False) -> Facts:
    """Works out the lineage that the rules need or, with `everything`, all that can be had."""
    wanted = traced_nodes(change, facts, settings)
    head, learned = change.head, Facts()
    base_columns = ChainMap(facts.base_columns, facts.columns)
    for node_id, columns in facts.columns.items():
        node = head.nodes.get(node_id)
        if node is None or node.kind not in DERIVED_KINDS:
            continue
        if not everything and node_id not in wanted:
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


def _with_other_marks(change: Change, base: Project, ids: set[str], key: str) -> list[str]:
    """Those of the nodes that are new, or whose marks or waivers differ from the base's."""
    found = []
    for node_id in ids:
        node = change.head.nodes[node_id]
        if node.is_test:
            continue
        before = base.nodes.get(change.plan.base_ids.get(node_id, node_id))
        if before is None or _marks_and_waivers(before, key) != _marks_and_waivers(node, key):
            found.append(node_id)
    return found


def _marks_and_waivers(node: Node, key: str) -> tuple[object, ...]:
    return mark(node.meta, key), column_marks(node, key), written_waivers(node)
