"""Reads the columns and the SQL of the head's nodes, and builds views where it has no others."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from ciguard.backend.protocol import Side
from ciguard.model.errors import RenderError
from ciguard.model.facts import Columns, Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order
from ciguard.run import blame
from ciguard.run.few_rows import shaped_by_rows
from ciguard.run.placement import place_for_head
from ciguard.run.results import record, why_not_built
from ciguard.run.siblings import excuse_ephemeral_reader
from ciguard.run.state import RunState


def read_columns(state: RunState, built: Collection[str]) -> None:
    """Of the nodes that `build` was given, and has not spared."""
    facts = state.facts
    unread = []
    for node_id in in_order(state.change.head, built):
        is_known = node_id in facts.columns or node_id in facts.spared
        if state.nodes[node_id].kind in ("model", "seed", "snapshot") and not is_known:
            unread.append(node_id)
    unbuilt = why_not_built(state.change.head, unread, facts.results)
    for node_id in shaped_by_rows(state, built):
        unbuilt[node_id] = Why.COLUMNS_WITHOUT_ROWS.gap(node_id)
    facts.unchecked += describe(state, state.head, unread, unbuilt)


def inspect(state: RunState, ids: Collection[str], is_only_build: bool) -> None:
    """Learn the columns and SQL of these nodes, as cheaply as gives the true ones, without tests.

    Where it `is_only_build` of the run, its failures count.
    """
    project, facts = state.change.head, state.facts
    parents = [each for each in facts.parents if facts.results.get(each) in ("pass", "recorded")]
    facts.unchecked += describe(state, state.head, [each for each in parents if each in ids], {})
    due = [node_id for node_id in ids if facts.results.get(node_id) in (None, "spared")]
    if due:
        state.progress.phase("Reading columns")
        due = in_order(project, [*place_for_head(state, state.head, due), *due])
        # What `test` keeps must be the real thing, so the views go elsewhere.
        side = state.head.fork(state.scratch, "view") if state.ledger else state.head
        seen = Facts()
        failures = record(seen, side, state.with_hooks(side).build(due, "unenforced"))
        unbuilt = why_not_built(project, due, facts.results | seen.results)
        if is_only_build:
            facts.add(Facts(results=seen.results, failures=failures))
        state.head.absorb(side)
        facts.unchecked += describe(state, side, due, unbuilt)


def read_parents_columns(state: RunState, side: Side, ids: Collection[str]) -> None:
    """For the lineage of these nodes. A parent that cannot be read stays unknown."""
    facts = state.facts
    parents: set[str] = set()
    for node_id in facts.compiled.keys() & ids:
        parents.update(state.nodes[node_id].parents)
    with side.one_connection():
        for parent in parents - facts.columns.keys():
            with suppress(RenderError):
                if state.nodes[parent].kind != "function" and (columns := side.columns(parent)):
                    _note_columns(facts, parent, columns)


def describe(
    state: RunState, side: Side, ids: Collection[str], unbuilt: Mapping[str, Gap]
) -> list[Gap]:
    """Note the columns and the SQL of these nodes, and give why any could not be read."""
    with side.one_connection():
        gaps = [unbuilt.get(node_id) or _describe(state, side, node_id) for node_id in ids]
    return [gap for gap in gaps if gap]


def _describe(state: RunState, side: Side, node_id: str) -> Gap | None:
    node, facts = state.nodes[node_id], state.facts
    if node.kind == "function":
        return None
    try:
        columns = side.columns(node_id)
        if node.kind != "seed":
            facts.compiled[node_id] = side.compile(node_id)
    except RenderError as error:
        # dbt only compiles an ephemeral model: without a child, nothing else runs its SQL.
        children = side.project.children[node_id]
        is_unproved = node.is_ephemeral and "pass" not in map(facts.results.get, children)
        if is_unproved and not excuse_ephemeral_reader(state, node_id, error):
            facts.results[node_id] = "fail"
            facts.failures.append(blame.render_failure(side, node, error))
        return Why.COLUMNS_UNREADABLE.gap(node_id, error=error)
    if not columns:
        return Why.NO_RELATION.gap(node_id)
    _note_columns(facts, node_id, columns)
    return None


def _note_columns(facts: Facts, node_id: str, columns: Columns) -> None:
    facts.columns[node_id] = columns
    if node_id in facts.spared:
        facts.base_columns[node_id] = columns
