"""Builds a node once more, to tell what varies by itself from what the change does.

The head is built before the base and again after it, so that even a row which arrives in a source
meanwhile shows between its two builds.
"""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ciguard.backend.protocol import Job, Side
from ciguard.columns.values import Value
from ciguard.diff.pair import Comparison, NotComparableError, Table
from ciguard.diff.variation import Steady, compare_steady
from ciguard.model.diff import Diff
from ciguard.model.errors import RenderError
from ciguard.model.facts import CompiledModel
from ciguard.model.gaps import Why
from ciguard.model.graph import inlined_parents, reachable, table_parents
from ciguard.model.project import Node
from ciguard.model.wording import count, listing
from ciguard.run.pairs import has_edited_query, renamed_schemas, run_comparisons, words_of
from ciguard.run.state import RunState, Stage

# Where no verdict hangs on it, a second build may take this long.
_CHEAP_SECONDS = 60
_NOT_BUILT_AGAIN = "A second build, which would show what varies by itself, could not be had."


def observe(state: RunState, head: Side, compared: Mapping[str, Comparison]) -> list[Comparison]:
    """What holds of each comparison, once the nodes that call for it are built again.

    A node that varies too much to be called identical is listed instead.
    """
    due = {each: first for each, first in compared.items() if _is_due(state, head, first.diff)}
    answers = run_comparisons(head, _build_again(state, head, due)) if due else {}
    holding: dict[str, Comparison | None] = dict(compared)
    for node_id, first in due.items():
        node, answer = state.nodes[node_id], answers.get(node_id)
        if isinstance(answer, Steady):
            holding[node_id] = _judge(state, head, node, answer)
        elif isinstance(answer, NotComparableError):
            state.varying.add(node_id)
            state.leave_out(node_id, Why.VARIES.gap(cause=_cause(state, head, node)), "different")
            holding[node_id] = None
        elif first.diff.status == "differs":
            holding[node_id] = _with_hint(first, _NOT_BUILT_AGAIN)
        if node_id in state.varying:
            state.spare_nothing_below(node_id)
    return [comparison for comparison in holding.values() if comparison]


def _is_due(state: RunState, head: Side, diff: Diff) -> bool:
    node = state.nodes[diff.node]
    if node.kind == "seed":
        return False
    differs = diff.status == "differs"
    if state.options.expect_same and diff.status != "identical":
        return True
    # Such a difference leads to the advice to refresh or to migrate, which may cost a history.
    if differs and node.keeps_rows:
        return True
    to_build = _to_build_again(state, [node.id])
    if sum(state.facts.seconds.get(node_id, 0) for node_id in to_build) >= _CHEAP_SECONDS:
        return False
    if differs and _varying_parents(state, head, node):
        return True
    if differs and state.has_changed_text(node) and node.materialized != "view":
        return True
    return _chance(head, node) is not None


def _to_build_again(state: RunState, ids: Collection[str]) -> list[str]:
    """These nodes, and the ancestors of which each side has its own. A seed cannot vary."""
    ancestry = map(state.nodes.__getitem__, state.unshared_ancestry(ids))
    stored = [node.id for node in ancestry if node.has_rows and node.kind != "seed"]
    done = state.built_again.keys() | state.paired
    return [node_id for node_id in stored if node_id not in done]


def _build_again(
    state: RunState, head: Side, compared: Mapping[str, Comparison]
) -> dict[str, Job[Steady]]:
    """Give the job that compares each node once more, if its second build can be had."""
    second = head.fork(state.for_comparing, "second")
    for node_id in state.built_again:
        second.read_at(node_id, second.sandbox_place(node_id))
    due = _to_build_again(state, compared)
    run = Stage(second).build(due)
    state.allowance.builds += len(due)
    state.built_again |= {node_id: run.passed(node_id) for node_id in due}
    built = {node_id: node_id for node_id, passed in state.built_again.items() if passed}
    jobs: dict[str, Job[Steady]] = {}
    for node_id in built.keys() & compared.keys():
        first = compared[node_id]
        schemas = renamed_schemas(head, second, built) if first.pair.head_schemas else {}
        with suppress(RenderError):
            table = Table(second.spelled(node_id), second.columns(node_id))
            jobs[node_id] = partial(compare_steady, first, table, schemas)
    return jobs


def _judge(state: RunState, head: Side, node: Node, steady: Steady) -> Comparison | None:
    """The comparison of what holds still, unless that is equal and yet proves nothing."""
    comparison = steady.comparison
    if not steady.varies:
        return comparison
    state.varying.add(node.id)
    if steady.has_other_shape and comparison.is_reordered:
        state.leave_out(node.id, Why.COLUMNS_MOVE.gap(), "different")
        return None
    cause = _cause(state, head, node, steady.rows)
    doubt = None
    if steady.rows:
        rows = steady.rows.rows
        varying = rows.differing if steady.rows.key else max(rows.added or 0, rows.removed or 0)
        found = count(varying, "row")
        doubt = Why.ROWS_VARY.gap(count=found, cause=cause)
        fate = "Those were set aside." if steady.rows.key else "Those count here too."
        hint = f"Two builds of it differ in {found}, {cause}. {fate}"
        comparison = _with_hint(comparison, hint)
    alike = steady.columns - steady.otherwise_spread
    excused = _unedited_columns(state, head, node, alike) if alike else set()
    if edited := steady.columns - excused:
        names = listing(f"`{name}`" for name in edited)
        doubt = Why.COLUMNS_VARY.gap(columns=names, cause=cause)
        ignored = [column for column in comparison.diff.ignored if column.name not in edited]
        comparison = replace(comparison, diff=replace(comparison.diff, ignored=tuple(ignored)))
    elif comparison.diff.status == "differs" and node.id not in state.plan.excepted_columns:
        # The doubt matters only where the rest may yet be called the same.
        doubt = None
    if doubt:
        state.leave_out(node.id, doubt, "different")
        if comparison.diff.status == "identical":
            return None
    return comparison


def _cause(state: RunState, head: Side, node: Node, rows: Diff | None = None) -> str:
    if parents := _varying_parents(state, head, node):
        return f"as it reads {listing(parents)}, whose builds differ too"
    if chance := _chance(head, node):
        return f"probably because of `{chance}`"
    is_resized = rows is not None and rows.rows.base != rows.rows.head
    if not is_resized and (tie := words_of(head, node).tie):
        return f"probably because of a tie in `{tie}`"
    if is_resized:
        return "probably because a source is being loaded"
    return "perhaps because a source is being loaded, or a function reads the clock"


def _varying_parents(state: RunState, head: Side, node: Node) -> list[str]:
    parents = state.varying.intersection(table_parents(head.project, node))
    return [head.project.nodes[parent_id].name for parent_id in parents]


def _chance(head: Side, node: Node) -> str | None:
    """The function of chance that the node calls, or that a view which it reads does."""
    nodes = head.project.nodes

    def evaluated_parents(child_id: str) -> list[str]:
        parents = map(nodes.__getitem__, nodes[child_id].parents)
        evaluated = ("view", "ephemeral", "function")
        return [parent.id for parent in parents if parent.materialized in evaluated]

    for part_id in sorted(reachable([node.id], evaluated_parents)):
        if chance := words_of(head, nodes[part_id]).chance:
            return chance
    return None


def _with_hint(comparison: Comparison, hint: str) -> Comparison:
    diff = replace(comparison.diff, hints=(*comparison.diff.hints, hint))
    return replace(comparison, diff=diff)


def _unedited_columns(state: RunState, head: Side, node: Node, names: Set[str]) -> Set[str]:
    """Those that both sides compute in one way, from columns that the change leaves as they are."""
    plan, facts = state.plan, state.facts
    parents = table_parents(head.project, node)
    inexact = {parent for parent in parents if state.likeness(parent) != "exact"}
    listed = {gap.node for gap in facts.unchecked if gap.check == "data"}
    # Lineage sees neither what a function does, nor what a parent holds that was not compared.
    if plan.prepares_differently or inexact - facts.diffs.keys() or inexact & listed:
        return set()
    is_edited = has_edited_query(state, node)
    if not is_edited and all(facts.diffs[parent].status == "identical" for parent in inexact):
        return names
    # Nor does it see a filter, so a total over a source that is being loaded could hide an edit.
    words = [words_of(head, part) for part in (node, *inlined_parents(head.project, node))]
    if any(part.aggregates for part in words) and not any(part.chance for part in words):
        return set()
    # Where rows are combined, a column's formula does not say which of them went into its value.
    combines_rows = any(part.aggregates or part.tie or part.has("join") for part in words)
    try:
        values = _values(head, node, {})
        old_values = _values(state.base.side, state.old(node.id), plan.head_ids)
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
        if any(combines_rows or parent in with_other_rows for parent, _ in value.origins):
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
