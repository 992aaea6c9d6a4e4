"""Works out what to compare of a node that both sides have built, and sends the queries."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ciguard.backend.protocol import Answer, Job, Side
from ciguard.columns.tracing import maybe_renamed, trace
from ciguard.deploy.in_place import column_renames
from ciguard.diff.comparison import compare
from ciguard.diff.keys import choose_key
from ciguard.diff.options import diff_options, requested_ignores
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import inlined_parents
from ciguard.model.project import Node
from ciguard.model.report import ColumnChange
from ciguard.run import blame
from ciguard.run.columns import read_parents_columns
from ciguard.run.state import RunState
from ciguard.sql.words import Words, read_words


def run_comparisons(
    side: Side, jobs: Mapping[str, Job[Answer]]
) -> dict[str, Answer | RenderError | NotComparableError]:
    """As `Side.run_jobs`, for jobs that may find two relations not to be comparable."""

    def answer(job: Job[Answer], query: Query) -> Answer | NotComparableError:
        try:
            return job(query)
        except NotComparableError as error:
            return error

    return {**side.run_jobs({node_id: partial(answer, job) for node_id, job in jobs.items()})}


def comparison_jobs(state: RunState, head: Side, ids: list[str]) -> dict[str, Job[Comparison]]:
    """A node whose SQL cannot be had is listed instead."""
    change, facts = state.change, state.facts
    renames = {}
    # Lineage is traced only where a node has both lost and gained a column.
    if not maybe_renamed(facts).isdisjoint(ids):
        read_parents_columns(state, head, ids)
        facts.add(trace(change, facts, state.settings))
        renames = column_renames(change, facts)
    schemas = renamed_schemas(state.base.side, head, change.plan.base_ids)
    jobs: dict[str, Job[Comparison]] = {}
    with head.one_connection():
        for node_id in ids:
            try:
                pair = _pair(state, head, state.nodes[node_id], schemas)
            except RenderError as error:
                state.leave_out(node_id, Why.SQL_UNREADABLE.gap(error=blame.clause(error)))
            else:
                jobs[node_id] = partial(_compare, pair, renames.get(node_id, []))
    return jobs


def _pair(state: RunState, head: Side, node: Node, schemas: Mapping[str, str]) -> Pair:
    """`schemas` has the head's name of each of the base's. Raises RenderError."""
    project, columns = state.change.head, state.facts.columns[node.id]
    ignored = requested_ignores(node, columns, project.adapter)
    ancestry = map(project.nodes.__getitem__, state.unshared_ancestry([node.id]))
    may_hold_schemas = any(words_of(head, part).quotes(schemas.values()) for part in ancestry)
    return Pair(
        node.id,
        project.adapter,
        Table(state.base.side.spelled(state.old(node.id).id), state.facts.base_columns[node.id]),
        Table(head.spelled(node.id), columns),
        key=choose_key(project, node, columns, ignored=[column.name for column in ignored]),
        ignored=ignored,
        head_schemas=schemas if may_hold_schemas else {},
        tolerance=tolerance_of(state, node),
    )


def _compare(pair: Pair, renames: list[ColumnChange], query: Query) -> Comparison:
    """A guessed rename counts only if the column's values bear it out."""
    base_names = {rename.after or "": rename.column for rename in renames}
    comparison = compare(replace(pair, base_names=base_names), query)
    differing = comparison.diff.column_names
    refuted = {rename.after for rename in renames if rename.guessed and rename.after in differing}
    if not refuted:
        return comparison
    base_names = {new: old for new, old in base_names.items() if new not in refuted}
    return compare(replace(pair, base_names=base_names), query)


def tolerance_of(state: RunState, node: Node) -> float:
    own = diff_options(node).tolerance
    return state.settings.diff.tolerance if own is None else own


def has_edited_query(state: RunState, node: Node) -> bool:
    parts = (node, *inlined_parents(state.change.head, node))
    return any(part.id in state.plan.requeried for part in parts)


def words_of(side: Side, node: Node) -> Words:
    """A node that is read in production has not been compiled, so its template must do."""
    return read_words(side.own_sql(node.id) or node.code, side.project.adapter, node.language)


def renamed_schemas(first: Side, second: Side, first_ids: Mapping[str, str]) -> dict[str, str]:
    """The second side's name of each of the first's schemas. `first_ids` is by the second's ids."""
    schemas = {}
    for node_id, first_id in first_ids.items():
        theirs, ours = first.place(first_id), second.place(node_id)
        if theirs and ours and theirs.schema != ours.schema:
            schemas[theirs.schema] = ours.schema
    return schemas
