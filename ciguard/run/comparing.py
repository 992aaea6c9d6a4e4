"""Chooses what to compare next, and within which limits: what is edited, then what is below it."""

from collections.abc import Collection, Set
from functools import partial

from ciguard.diff.comparison import count_rows
from ciguard.diff.options import diff_options
from ciguard.diff.pair import NotComparableError, Table
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import table_parents, with_ancestors, with_descendants
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.base import build_both_sides, obstacle
from ciguard.run.columns import describe
from ciguard.run.pairs import (
    comparison_job,
    has_edited_query,
    renamed_columns,
    renamed_schemas,
    run_comparisons,
)
from ciguard.run.results import why_not_built
from ciguard.run.second_build import observe
from ciguard.run.state import RunState
from ciguard.run.verdicts import conclude, leave_out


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
            leave_out(state, gap.node, Why.NO_COLUMNS.gap())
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
        leave_out(state, node_id, gap)


def _next_level(state: RunState, may_put_off: bool) -> list[str]:
    """Settle what gets no comparison, and give the nodes that are ready for one."""
    level: list[str] = []
    in_the_way = obstacle(state)
    # The nodes that may yet count against the limit, those with an edited query, and those that
    # are likely to differ.
    waiting = set()
    for node in state.affected.values():
        is_comparable = node.has_rows and node.id in state.plan.base_ids
        if is_comparable and node.id not in state.plan.left_out and not state.likeness(node.id):
            waiting.add(node.id)
    edited = {node_id for node_id in waiting if has_edited_query(state, state.nodes[node_id])}
    differing = [diff.node for diff in state.facts.diffs.values() if diff.status != "identical"]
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
            leave_out(state, node.id, gap)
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
            leave_out(state, node_id, Why.COUNT_FAILED.gap(error=blame.clause(answer)))
        else:
            state.facts.diffs[node_id] = answer
            state.settle(node_id, "different")


def _compare(state: RunState, ids: Collection[str]) -> None:
    if not ids:
        return
    head, problems = build_both_sides(state, {each: state.plan.base_ids[each] for each in ids})
    for node_id, problem in problems.items():
        leave_out(state, node_id, problem)
    ready = [node_id for node_id in ids if node_id not in problems]
    renames = renamed_columns(state, head, ready)
    schemas = renamed_schemas(state.base.side, head, state.plan.base_ids)
    jobs = {}
    with head.one_connection():
        for node in map(state.nodes.__getitem__, ready):
            try:
                jobs[node.id] = comparison_job(state, head, node, renames.get(node.id, ()), schemas)
            except RenderError as error:
                leave_out(state, node.id, Why.SQL_UNREADABLE.gap(error=blame.clause(error)))
    compared = {}
    for node_id, answer in run_comparisons(head, jobs).items():
        if isinstance(answer, RenderError):
            leave_out(state, node_id, Why.COMPARISON_FAILED.gap(error=blame.clause(answer)))
        elif isinstance(answer, NotComparableError):
            # Both sides have the node, so its children can be compared.
            leave_out(state, node_id, answer.gap, "different")
        else:
            compared[node_id] = answer
    for observed in observe(state, head, compared).values():
        conclude(state, head, observed)
