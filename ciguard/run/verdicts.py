"""Compares nodes with the base's, and decides what each result proves."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ciguard.backend.protocol import Side
from ciguard.deploy.relations import Relations, is_protected
from ciguard.diff.comparison import compare
from ciguard.diff.pair import Comparison, NotComparableError, Query, Table
from ciguard.model.diff import Diff
from ciguard.model.errors import RenderError
from ciguard.model.facts import Likeness
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import inlined_parents, table_parents, with_ancestors
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.both_sides import build_both_sides, mixed_ages
from ciguard.run.pairs import Candidate, candidate, renamed_columns, words_of
from ciguard.run.second_build import Observed, observe
from ciguard.run.state import RunState
from ciguard.selection.branches import Seen, edits_incremental_branch, edits_target_branch


def compare_nodes(state: RunState, ids: Collection[str]) -> None:
    if not ids:
        return
    head, problems = build_both_sides(state, {each: state.plan.base_ids[each] for each in ids})
    for node_id, problem in problems.items():
        leave_out(state, node_id, problem)
    ready = [node_id for node_id in ids if node_id not in problems]
    renames = renamed_columns(state, head, ready)
    candidates = {}
    with head.one_connection():
        for node_id in ready:
            try:
                node, renamed = state.nodes[node_id], renames.get(node_id, ())
                candidates[node_id] = candidate(state, head, node, renamed)
            except RenderError as error:
                leave_out(state, node_id, Why.SQL_UNREADABLE.gap(error=blame.clause(error)))
    jobs = {node_id: partial(_compare, found) for node_id, found in candidates.items()}
    compared = {}
    for node_id, answer in head.run_jobs(jobs).items():
        if isinstance(answer, RenderError):
            leave_out(state, node_id, Why.COMPARISON_FAILED.gap(error=blame.clause(answer)))
        elif isinstance(answer, NotComparableError):
            # Both sides have the node, so its children can be compared.
            leave_out(state, node_id, answer.gap, "different")
        else:
            compared[node_id] = answer
    for node_id, observed in observe(state, head, compared).items():
        _conclude(state, head, observed, candidates[node_id].may_be_exact)


def leave_out(state: RunState, node_id: str, gap: Gap, likeness: Likeness = "unknown") -> None:
    state.facts.unchecked.append(gap.at(node_id, "data"))
    state.settle(node_id, likeness)


def _conclude(state: RunState, head: Side, observed: Observed, may_be_exact: bool) -> None:
    pair, diff = observed.comparison.pair, observed.comparison.diff
    node = state.nodes[diff.node]
    varies = node.id in state.varying
    if varies or not may_be_exact:
        state.spare_nothing_below(node.id)
    if observed.doubt:
        leave_out(state, node.id, observed.doubt, "different")
        if diff.status == "identical":
            return
    state.pairs[node.id] = pair
    if diff.status == "differs":
        doubt = mixed_ages(state, head, node.id)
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
    old, seen = base.nodes[state.plan.base_ids[node.id]], _seen(state, node)
    parts = [node.id, *(part.id for part in inlined_parents(head, node))]
    parts += [each for each in table_parents(head, node) if head.nodes[each].kind == "source"]
    if seen.differing or any(map(state.is_changed, parts)):
        if edits_incremental_branch(head, base, node, old, seen):
            return Why.EDIT_IS_INCREMENTAL.gap()
        if edits_target_branch(head, base, node, old, seen):
            return Why.EDIT_IS_FOR_TARGET.gap(target=head.target)
    for project, node_id in ((head, node.id), (base, old.id)):
        for ancestor_id in sorted(with_ancestors(project, [node_id])):
            if project.nodes[ancestor_id].is_masked:
                return Why.MASKED.gap(name=project.nodes[ancestor_id].name)
    if is_protected(node) and Relations(state.change).predecessor(node) is None:
        return Why.HISTORY_LEFT.gap()
    if node.is_microbatch:
        return Why.SAME_BATCHES.gap()
    if "unknown" in map(state.likeness, node.parents):
        return Why.SAME_BELOW_UNKNOWN.gap()
    if node.materialized == "incremental" and node.language == "sql":
        # A parent that a first run does not name is read by the later ones alone.
        for parent_id, place in side.compile(node.id).parents.items():
            diff = state.facts.diffs.get(parent_id)
            if (
                diff
                and diff.status == "differs"
                and not words_of(side, node).names(place.identifier)
            ):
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


def _compare(found: Candidate, query: Query) -> Comparison | NotComparableError:
    """A guessed rename counts only if the column's values bear it out."""
    pair = found.pair
    try:
        comparison = compare(pair, query)
        refuted = found.guessed.intersection(column.name for column in comparison.diff.columns)
        if not refuted:
            return comparison
        base_names = {new: old for new, old in pair.base_names.items() if new not in refuted}
        return compare(replace(pair, base_names=base_names), query)
    except NotComparableError as error:
        return error
