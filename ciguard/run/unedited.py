"""Which of a node's varying columns the change cannot have had a hand in."""

from collections.abc import Mapping, Set

from ciguard.backend.protocol import Side
from ciguard.columns.values import Value
from ciguard.model.errors import RenderError
from ciguard.model.facts import CompiledModel
from ciguard.model.graph import inlined_parents, table_parents
from ciguard.model.project import Node
from ciguard.run.pairs import has_edited_query, words_of
from ciguard.run.state import RunState


def unedited_columns(state: RunState, head: Side, node: Node, names: Set[str]) -> Set[str]:
    """Those that both sides compute in one way, from columns that the change leaves as they are."""
    plan, facts = state.plan, state.facts
    parents = table_parents(head.project, node)
    inexact = {parent for parent in parents if state.likeness(parent) != "exact"}
    listed = {gap.node for gap in facts.unchecked if gap.check == "data"}
    # Lineage sees neither what a function does, nor what a parent holds that was not compared.
    if plan.prepares_differently or inexact - facts.diffs.keys() or inexact & listed:
        return set()
    parts = (node, *inlined_parents(head.project, node))
    is_edited = has_edited_query(state, node)
    if not is_edited and all(facts.diffs[parent].status == "identical" for parent in inexact):
        return names
    # Nor does it see a filter, so a total over a source that is being loaded could hide an edit.
    words = [words_of(head, part) for part in parts]
    if any(part.aggregates for part in words) and not any(part.chance for part in words):
        return set()
    base = state.base.side
    try:
        values = _values(head, node, {})
        old_values = _values(base, base.project.nodes[plan.base_ids[node.id]], plan.head_ids)
    except RenderError:
        return set()
    changed: set[tuple[str, str]] = set()
    with_other_rows = set()
    for parent in inexact:
        diff = facts.diffs[parent]
        changed.update((parent, column.name) for column in diff.columns)
        # Rows that come or go bear on every column, even one that holds the same values in all.
        if diff.rows.added or diff.rows.removed:
            with_other_rows.add(parent)
    unedited = set()
    for name in names & values.keys():
        value = values[name]
        if any(parent in with_other_rows for parent, _ in value.origins):
            continue
        if value.known and value == old_values.get(name) and changed.isdisjoint(value.origins):
            unedited.add(name)
    return unedited


def _values(side: Side, node: Node, head_ids: Mapping[str, str]) -> Mapping[str, Value]:
    """How each column is computed from the node's parents, which are named as in the head."""
    # Importing sqlglot takes longer than comparing most models.
    from ciguard.columns.lineage import derive

    relations, columns = {}, {}
    for parent_id in table_parents(side.project, node):
        if side.project.nodes[parent_id].kind != "function" and (place := side.relation(parent_id)):
            relations[head_ids.get(parent_id, parent_id)] = place
            columns[head_ids.get(parent_id, parent_id)] = side.columns(parent_id)
    model = CompiledModel(side.compile(node.id).sql, relations)
    built, is_snapshot = side.columns(node.id), node.kind == "snapshot"
    return derive(side.project.adapter, model, built, columns, is_snapshot=is_snapshot)
