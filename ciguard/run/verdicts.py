"""Decides what each comparison proves, and settles the node's likeness by that."""

from collections.abc import Set
from dataclasses import replace
from itertools import chain, product

from ciguard.backend.protocol import Side
from ciguard.deploy.relations import is_protected
from ciguard.diff.options import requested_ignores
from ciguard.diff.pair import Table
from ciguard.model.diff import Diff
from ciguard.model.facts import Likeness
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import inlined_parents, reachable, table_parents, with_ancestors
from ciguard.model.project import Node, Project
from ciguard.model.sandbox import Sandbox
from ciguard.run.pairs import words_of
from ciguard.run.second_build import Observed
from ciguard.run.state import RunState
from ciguard.selection.branches import Seen, edits_incremental_branch, edits_target_branch

_DIRECTIONS = (",", "asc", "desc", "nulls", "first", "last", "all")


def leave_out(state: RunState, node_id: str, gap: Gap, likeness: Likeness = "unknown") -> None:
    state.facts.unchecked.append(gap.at(node_id, "data"))
    state.settle(node_id, likeness)


def conclude(state: RunState, head: Side, observed: Observed) -> None:
    pair, diff = observed.comparison.pair, observed.comparison.diff
    node = state.nodes[diff.node]
    varies = node.id in state.varying
    if varies or _may_differ_unseen(state, head, node):
        state.spare_nothing_below(node.id)
    if observed.doubt:
        leave_out(state, node.id, observed.doubt, "different")
        if diff.status == "identical":
            return
    state.pairs[node.id] = pair
    if diff.status == "differs":
        doubt = _mixed_ages(state, head, node.id)
        if not varies and (hint := _hint_on_order(state, head, node, diff)):
            diff = replace(diff, hints=(*diff.hints, hint))
    else:
        doubt = doubt_about_sameness(state, head, node)
    if doubt:
        leave_out(state, node.id, doubt)
        return
    state.facts.diffs[node.id] = diff
    # Only its children would show what other hooks make, or a name in another letter case.
    is_reconfigured = node.id in state.plan.reconfigured
    # The rows outside a sample may differ all the same.
    is_proven = diff.status == "identical" and not state.options.sample
    if not is_proven or is_reconfigured or _names(pair.base) != _names(pair.head):
        state.settle(node.id, "different")
    else:
        state.settle(node.id, "exact" if observed.comparison.is_exact else "close")


def _may_differ_unseen(state: RunState, head: Side, node: Node) -> bool:
    """Whether its children may come out otherwise, even if all that is compared is equal."""
    base, old, columns = state.base.side, state.old(node.id), state.facts.columns[node.id]
    if requested_ignores(node, columns, head.project.adapter):
        return True
    # A column's collation shows in neither its type nor its values, but in its readers' joins.
    if words_of(head, node).has("collate") or words_of(base, old).has("collate"):
        return True
    # The order of the rows is not compared, but a child with a `limit` sees it.
    orders = _orders(head, node)
    if orders != _orders(base, old) or (node.kind == "seed" and node.id in state.plan.edited):
        return True
    # By anything but the compared columns, equal rows may come in another order.
    known = {*_DIRECTIONS, *(column.name.lower() for column in columns)}
    return not all(word.strip('"`') in known or word.isdigit() for word in chain(*orders))


def _orders(side: Side, node: Node) -> list[list[str]]:
    parts = (node, *inlined_parents(side.project, node))
    return [order for part in parts for order in words_of(side, part).orders]


def _hint_on_order(state: RunState, head: Side, node: Node, diff: Diff) -> str | None:
    """A tie may fall the same way in every build of one query, and another way in another."""
    rows, words, diffs = diff.rows, words_of(head, node), state.facts.diffs
    if rows.base != rows.head:
        has_other_rows_changed = rows.changed or (rows.added and rows.removed)
        if has_other_rows_changed and words.has("row_number"):
            return "It uses `row_number`, so rows that come or go may renumber the others."
        return None
    parents = [diffs[parent] for parent in node.parents if parent in diffs]
    if words.tie and all(parent.status != "differs" for parent in parents):
        return (
            f"It uses `{words.tie}`, so a tie may explain this, unless its `order by` leaves none."
        )
    return None


def doubt_about_sameness(state: RunState, side: Side, node: Node) -> Gap | None:
    """Why equal rows here do not mean that production's will be equal."""
    head, base = state.change.head, state.base.side.project
    old, seen = state.old(node.id), _seen(state, node)
    sources = [each for each in table_parents(head, node) if head.nodes[each].kind == "source"]
    if seen.differing or state.has_changed_text(node) or any(map(state.is_changed, sources)):
        if edits_incremental_branch(head, base, node, old, seen):
            return Why.EDIT_IS_INCREMENTAL.gap()
        if edits_target_branch(head, base, node, old, seen):
            return Why.EDIT_IS_FOR_TARGET.gap(target=head.target)
    for project, node_id in ((head, node.id), (base, old.id)):
        for ancestor_id in sorted(with_ancestors(project, [node_id])):
            if project.nodes[ancestor_id].is_masked:
                return Why.MASKED.gap(name=project.nodes[ancestor_id].name)
    if is_protected(node) and state.in_place.predecessor(node) is None:
        return Why.HISTORY_LEFT.gap()
    if node.is_microbatch:
        return Why.SAME_BATCHES.gap()
    if "unknown" in map(state.likeness, node.parents):
        return Why.SAME_BELOW_UNKNOWN.gap()
    if node.materialized == "incremental" and node.language == "sql":
        # A parent that a first run does not name is read by the later ones alone.
        for parent_id, place in side.compile(node.id).parents.items():
            diff = state.facts.diffs.get(parent_id)
            differs = diff and diff.status == "differs"
            if differs and not words_of(side, node).names(place.identifier):
                return Why.EDIT_IS_INCREMENTAL.gap()
    return None


def _seen(state: RunState, node: Node) -> Seen:
    facts = state.facts
    differing: set[str] = set()
    for parent_id in facts.diffs.keys() & table_parents(state.change.head, node):
        differing.update(column.name.lower() for column in facts.diffs[parent_id].columns)
    return Seen({column.name.lower() for column in facts.columns.get(node.id, ())}, differing)


def _names(table: Table) -> list[str]:
    return [column.name for column in table.columns]


def _mixed_ages(state: RunState, head: Side, node_id: str) -> Gap | None:
    """Why a difference may not be the change's own, if there is such a reason.

    That takes a change that swaps one input for another with the same origin, where one of the two
    is a table that this run has not built.
    """
    base = state.base.side
    head_inputs = _inputs(state, head.project, node_id)
    base_inputs = _inputs(state, base.project, state.plan.base_ids[node_id])
    for new, old in product(sorted(head_inputs - base_inputs), sorted(base_inputs - head_inputs)):
        if {_age(state, head, new), _age(state, base, old)} in ({"live"}, {"production"}):
            continue
        origins = with_ancestors(head.project, [new]) & with_ancestors(base.project, [old])
        if any(state.nodes[origin].reads_outside for origin in origins):
            new_name, old_name = head.project.nodes[new].name, base.project.nodes[old].name
            return Why.MIXED_AGES.gap(name=new_name, other=old_name)
    return None


def _is_old_table(state: RunState, node: Node) -> bool:
    is_new = node.id in state.built_now or node.id in state.refreshed
    is_new = is_new or node.id in state.base.copies
    return node.has_rows and node.materialized != "view" and not is_new


def _inputs(state: RunState, project: Project, node_id: str) -> Set[str]:
    """The sources and the old tables from which a node's rows were worked out in this run."""

    def parents_read(child_id: str) -> tuple[str, ...]:
        child = project.nodes[child_id]
        return () if child_id != node_id and _is_old_table(state, child) else child.parents

    read = reachable([node_id], parents_read) - {node_id}
    return {ancestor for ancestor in read if not parents_read(ancestor)}


def _age(state: RunState, side: Side, node_id: str) -> str:
    place = side.place(node_id)
    if place is None or not _is_old_table(state, side.project.nodes[node_id]):
        return "live"
    return "kept" if Sandbox.of_schema(place.schema) else "production"
