"""Works out what to compare of a node that both sides have built."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ciguard.backend.protocol import Side
from ciguard.columns.changes import column_changes
from ciguard.columns.tracing import maybe_renamed, trace
from ciguard.diff.keys import choose_key
from ciguard.diff.options import diff_options, requested_ignores
from ciguard.diff.pair import Pair, Table
from ciguard.model.graph import inlined_parents
from ciguard.model.project import Node
from ciguard.model.report import ColumnChange
from ciguard.run.columns import read_parents_columns
from ciguard.run.state import RunState
from ciguard.sql.words import Words, read_words

_DIRECTIONS = (",", "asc", "desc", "nulls", "first", "last", "all")


@dataclass(frozen=True)
class Candidate:
    pair: Pair
    # The head's names of the columns whose rename is only a guess.
    guessed: frozenset[str]
    # Whether equal rows would prove that its children come out the same.
    may_be_exact: bool


def renamed_columns(
    state: RunState, head: Side, ids: Collection[str]
) -> Mapping[str, list[ColumnChange]]:
    """The renames in those of these nodes that both lost and gained a column."""
    change, facts = state.change, state.facts
    if maybe_renamed(facts).isdisjoint(ids):
        return {}
    read_parents_columns(state, head, ids)
    facts.add(trace(change, facts, state.settings))
    renames = {}
    for node_id, changes in column_changes(change, facts).items():
        renames[node_id] = [changed for changed in changes if changed.change == "renamed"]
    return renames


def candidate(
    state: RunState, head: Side, node: Node, renames: Collection[ColumnChange]
) -> Candidate:
    """Raises RenderError."""
    change, base, known = state.change, state.base.side, state.facts
    adapter, columns, base_ids = change.head.adapter, known.columns[node.id], change.plan.base_ids
    old = base.project.nodes[base_ids[node.id]]
    ignored = requested_ignores(node, columns, adapter)
    head_schemas = renamed_schemas(base, head, base_ids)
    ancestry = [change.head.nodes[part] for part in state.unshared_ancestry([node.id])]
    if not any(words_of(head, part).quotes(head_schemas.values()) for part in ancestry):
        head_schemas = {}
    pair = Pair(
        node.id,
        adapter,
        Table(base.spelled(old.id), known.base_columns[node.id]),
        Table(head.spelled(node.id), columns),
        base_names={rename.after or "": rename.column for rename in renames},
        key=choose_key(change.head, node, columns, ignored=[column.name for column in ignored]),
        ignored=ignored,
        head_schemas=head_schemas,
        tolerance=tolerance_of(state, node),
    )
    guessed = frozenset(rename.after or "" for rename in renames if rename.guessed)
    # A column's collation shows in neither its type nor its values, but in its readers' joins.
    collates = words_of(head, node).has("collate") or words_of(base, old).has("collate")
    # The order of the rows is not compared, but a child with a `limit` sees it.
    is_edited_seed = node.kind == "seed" and node.id in change.plan.edited
    orders = _orders(head, node)
    compared = [column.name for column in columns]
    is_reordered = is_edited_seed or orders != _orders(base, old) or not _sorts_by(orders, compared)
    return Candidate(pair, guessed, may_be_exact=not (ignored or collates or is_reordered))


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


def _orders(side: Side, node: Node) -> list[list[str]]:
    parts = (node, *inlined_parents(side.project, node))
    return [order for part in parts for order in words_of(side, part).orders]


def _sorts_by(orders: list[list[str]], columns: Collection[str]) -> bool:
    """Whether these name only such columns. By any other, equal rows may come in another order."""
    known = {*_DIRECTIONS, *map(str.lower, columns)}
    return all(word.strip('"`') in known or word.isdigit() for order in orders for word in order)
