"""Compares what has been built with the base's version, and settles the likeness of each node.

What is edited comes first, and then what is below it, as far as the limits allow.
"""

from collections.abc import Collection, Set
from dataclasses import replace
from functools import partial
from itertools import chain, product

from ciguard.backend.protocol import Side
from ciguard.deploy.relations import is_protected
from ciguard.diff.comparison import compare, count_rows
from ciguard.diff.layout import top_level
from ciguard.diff.options import diff_options, requested_ignores
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Table
from ciguard.model.diff import Diff
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import (
    inlined_parents,
    reachable,
    table_parents,
    with_ancestors,
    with_descendants,
)
from ciguard.model.project import Node, Project
from ciguard.model.sandbox import Sandbox
from ciguard.run import blame
from ciguard.run.base import build_both_sides, obstacle
from ciguard.run.columns import describe
from ciguard.run.pairs import comparison_jobs, has_edited_query, run_comparisons, words_of
from ciguard.run.results import why_not_built
from ciguard.run.second_build import observe
from ciguard.run.state import RunState
from ciguard.selection.branches import Seen, edits_incremental_branch, edits_target_branch

_DIRECTIONS = (",", "asc", "desc", "nulls", "first", "last", "all")


def compare_built(state: RunState, may_put_off: bool = True) -> None:
    """Settle all that has been built, a level at a time, nearest to the change first."""
    if not state.compares:
        return
    while level := _next_level(state, may_put_off):
        if state.allowance.is_untouched:
            state.progress.phase("Comparing the data before and after the change")
        # The step that reads columns lists those that cannot be read.
        for gap in describe(state, state.head, level, {}):
            assert gap.node
            state.leave_out(gap.node, Why.NO_COLUMNS.gap())
            level.remove(gap.node)
        with state.allowance.spending():
            _count(state, [node_id for node_id in level if node_id not in state.plan.base_ids])
            _compare(state, [node_id for node_id in level if node_id in state.plan.base_ids])


def compare_put_off(state: RunState) -> None:
    """Give what is left of the limit to the nodes that had to make way."""
    state.put_off.clear()
    compare_built(state, may_put_off=False)


def list_unbuilt(state: RunState) -> None:
    """List the nodes that have no rows to compare, since they failed or were skipped."""
    if not state.compares:
        return
    results = state.facts.results
    unsettled = []
    for node in state.affected.values():
        is_due = node.has_rows and node.id in state.plan.nodes and node.id in results
        if is_due and state.likeness(node.id) is None:
            unsettled.append(node.id)
    for node_id, gap in why_not_built(state.change.head, unsettled, results).items():
        state.leave_out(node_id, gap)


def _next_level(state: RunState, may_put_off: bool) -> list[str]:
    """Settle what gets no comparison, and give the nodes that are ready for one."""
    level: list[str] = []
    in_the_way = obstacle(state)
    # The nodes that may yet count against the limit.
    waiting = set()
    for node in state.affected.values():
        is_comparable = node.has_rows and node.id in state.plan.base_ids
        if is_comparable and node.id not in state.plan.left_out and not state.likeness(node.id):
            waiting.add(node.id)
    edited = {node_id for node_id in waiting if has_edited_query(state, state.nodes[node_id])}
    differing = [each for each, diff in state.facts.diffs.items() if diff.status != "identical"]
    # These are likely to differ, so the others make way for them.
    urgent = edited | with_descendants(state.change.head, differing)
    for node in state.affected.values():
        state.settle_without_rows(node)
        inherited = state.likeness_of_parents(node)
        is_built = state.facts.results.get(node.id) == "pass"
        if state.likeness(node.id) or inherited is None or not is_built:
            continue
        # A new node's rows are only counted.
        is_new = node.id not in waiting
        waiting.discard(node.id)
        gap = in_the_way or _opted_out(state, node)
        if inherited == "unknown" and not state.is_changed(node.id):
            gap = in_the_way or Why.PARENT_NOT_COMPARED.gap()
        elif not gap and is_new:
            gap = state.allowance.out_of_time()
        elif not gap and node.id in edited:
            gap = state.allowance.admit()
        elif not gap and may_put_off and _must_wait(state, node, waiting, urgent):
            state.put_off.add(node.id)
            state.spare_nothing_below(node.id)
            continue
        elif not gap:
            gap = state.allowance.admit(reserved=len(edited & waiting))
        if gap:
            state.leave_out(node.id, gap)
        else:
            level.append(node.id)
    return level


def _must_wait(state: RunState, node: Node, waiting: Set[str], urgent: Set[str]) -> bool:
    """Whether the limit is short of room, and nothing suggests that a node's rows differ.

    Where sparing hangs on it, it waits only if the `urgent` nodes may need all the room.
    """
    if state.allowance.has_room(1 + len(waiting) + len(state.put_off)):
        return False
    for parent_id in set(table_parents(state.change.head, node)) - state.put_off:
        diff = state.facts.diffs.get(parent_id)
        if state.likeness(parent_id) == "different" and not (diff and diff.status == "identical"):
            return False
    return node.id in state.unsparable or not state.allowance.has_room(1 + len(waiting & urgent))


def _opted_out(state: RunState, node: Node) -> Gap | None:
    """Below a node that opts out, a comparison would need that node's base version too."""
    if not diff_options(node).enabled:
        return Why.OPTED_OUT.gap()
    if node.is_semantic:
        return Why.SEMANTIC.gap()
    for gap in state.facts.unchecked:
        if gap.why is Why.OPTED_OUT and gap.node in with_ancestors(state.change.head, [node.id]):
            return Why.OPTED_OUT_ABOVE.gap(name=state.nodes[gap.node].name)
    return None


def _count(state: RunState, ids: Collection[str]) -> None:
    jobs = {}
    for node_id in ids:
        table = Table(state.head.spelled(node_id), state.facts.columns[node_id])
        jobs[node_id] = partial(count_rows, node_id, table)
    for node_id, answer in state.head.run_jobs(jobs).items():
        if isinstance(answer, RenderError):
            state.leave_out(node_id, Why.COUNT_FAILED.gap(error=blame.clause(answer)))
        else:
            state.facts.diffs[node_id] = answer
            state.settle(node_id, "different")


def _compare(state: RunState, ids: Collection[str]) -> None:
    if not ids:
        return
    head, problems = build_both_sides(state, {each: state.plan.base_ids[each] for each in ids})
    for node_id, problem in problems.items():
        state.leave_out(node_id, problem)
    ready = [node_id for node_id in ids if node_id not in problems]
    compared = {}
    for node_id, answer in run_comparisons(head, comparison_jobs(state, head, ready)).items():
        if isinstance(answer, RenderError):
            state.leave_out(node_id, Why.COMPARISON_FAILED.gap(error=blame.clause(answer)))
        elif isinstance(answer, NotComparableError):
            # Both sides have the node, so its children can be compared.
            state.leave_out(node_id, answer.gap, "different")
        else:
            compared[node_id] = answer
    for comparison in observe(state, head, compared):
        _conclude(state, head, comparison)


def _conclude(state: RunState, head: Side, comparison: Comparison) -> None:
    pair, diff = comparison.pair, comparison.diff
    node = state.nodes[diff.node]
    if _may_differ_unseen(state, head, node):
        state.spare_nothing_below(node.id)
    state.pairs[node.id] = pair
    if diff.status == "differs":
        doubt = _mixed_ages(state, head, node.id)
        if node.id not in state.varying and (hint := _hint_on_order(state, head, node, diff)):
            diff = replace(diff, hints=(*diff.hints, hint))
    else:
        doubt = _doubt_about_sameness(state, head, node)
    if doubt:
        state.leave_out(node.id, doubt)
        return
    state.facts.diffs[node.id] = diff
    # Only its children would show what other hooks make, or a name in another letter case.
    is_reconfigured = node.id in state.plan.reconfigured
    # The rows outside a sample may differ all the same.
    is_proven = diff.status == "identical" and not state.options.sample
    if not is_proven or is_reconfigured or _names(pair.base) != _names(pair.head):
        state.settle(node.id, "different")
    else:
        state.settle(node.id, "exact" if comparison.is_exact else "close")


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


def _doubt_about_sameness(state: RunState, side: Side, node: Node) -> Gap | None:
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
    builds = (state.built_now, state.refreshed, state.base.copies)
    is_new = any(node.id in built for built in builds)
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


def compare_other_columns(state: RunState) -> None:
    """Show that a model is the same but for the columns that `--except` names.

    The first comparison will not do: without a key, it cannot tell which values share a row.
    """
    jobs = {}
    for node_id, names in state.plan.excepted_columns.items():
        if pair := state.pairs.get(node_id):
            rest = _without_excepted(pair, names, state.nodes[node_id].name)
            jobs[node_id] = partial(compare, rest, with_totals=False)
    if not jobs:
        return
    with state.allowance.spending():
        answers = run_comparisons(state.head, jobs)
    for node_id, answer in answers.items():
        is_identical = isinstance(answer, Comparison) and answer.diff.status == "identical"
        if is_identical and node_id in state.facts.diffs:
            state.facts.otherwise_same.add(node_id)
            if doubt := _doubt_about_sameness(state, state.head, state.nodes[node_id]):
                state.facts.unchecked.append(doubt.at(node_id))


def _without_excepted(pair: Pair, names: Set[str], model: str) -> Pair:
    known = {column.name.lower() for column in (*top_level(pair.base), *top_level(pair.head))}
    if unknown := sorted(names - known):
        raise CiguardError(
            f"--except names the column `{unknown[0]}` of {model}, which has no such column.",
            f"Correct the name, or let all of it differ with `--except {model}`.",
        )
    dropped = set(names)
    for new, old in pair.base_names.items():
        if not names.isdisjoint({new.lower(), old.lower()}):
            dropped |= {new.lower(), old.lower()}

    def rest(table: Table) -> Table:
        kept = [column for column in top_level(table) if column.name.lower() not in dropped]
        return replace(table, columns=tuple(kept))

    key = pair.key if dropped.isdisjoint(map(str.lower, pair.key or ())) else None
    return replace(pair, base=rest(pair.base), head=rest(pair.head), key=key)
