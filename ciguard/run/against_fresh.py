"""Holds what a node's later runs have left against a fresh build of it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from ciguard.backend.protocol import Side
from ciguard.deploy.needs import Break, Harm
from ciguard.diff.comparison import can_compare, compare
from ciguard.diff.keys import choose_key
from ciguard.diff.options import diff_options, requested_ignores
from ciguard.diff.pair import NotComparableError, Pair, Query, Table, integers
from ciguard.model.diff import IgnoredColumn, RowCounts
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.pairs import tolerance_of
from ciguard.run.state import RunState
from ciguard.sql.column_types import holds_every_value

# These tell when a version was made, and so differ between any two builds.
_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from")


def column_losses(fresh: Side, result: Side, node: Node) -> Iterator[Break]:
    """The breaks have no cure yet. Raises RenderError."""
    kept = {column.name.lower(): column for column in result.columns(node.id) if not column.parent}
    for column in fresh.columns(node.id):
        if column.parent:
            continue
        old = kept.pop(column.name.lower(), None)
        if old is None:
            yield Break("column missing", None, column.name)
        elif not holds_every_value(old.type, column.type, fresh.project.adapter):
            yield Break("old type", None, column.name, old.type)
    for column in kept.values():
        yield Break("column kept", None, column.name)


def rule_losses(state: RunState, fresh: Side, result: Side, node: Node) -> list[Break] | None:
    """The indexes and constraints that differ, or None where the warehouse does not tell."""
    wanted, kept = (
        state.connection.warehouse.table_rules(side.sandbox_place(node.id))
        for side in (fresh, result)
    )
    if wanted is None or kept is None:
        return None
    differences: dict[Harm, set[str]] = defaultdict(set)
    for rule in {*wanted, *kept}:
        named = f"{rule.kind} on ({rule.columns})" if rule.columns else rule.kind
        if rule not in kept:
            differences["rule missing"].add(named)
        elif rule not in wanted:
            differences["rule kept"].add(named)
        elif kept.count(rule) > wanted.count(rule):
            differences["rule repeated"].add(named)
    harms = sorted(differences)
    return [Break(harm, None, detail=", ".join(sorted(differences[harm]))) for harm in harms]


def differing_rows(
    state: RunState,
    fresh: Side,
    result: Side,
    node: Node,
    old: Node | None = None,
    left_out: Collection[str] = (),
) -> RowCounts | Gap:
    """What the result has more, less or otherwise. Of a snapshot, only the open rows count.

    `old` is the base's node, if that has made the result's table.
    `result` must not be a side that `fresh` was forked from, whose tables it takes for its own.
    """
    adapter = fresh.project.adapter
    if state.options.empty:
        return Why.EMPTY_RUN.gap()
    if not diff_options(node).enabled:
        return Why.OPTED_OUT.gap()
    if not can_compare(adapter):
        return Why.NO_DIALECT.gap(adapter=adapter)
    try:
        before, after = _open_rows(fresh, node, old), _open_rows(result, node, old)
    except RenderError:
        return Why.NO_COLUMNS.gap()
    names = {name.lower() for name in left_out}
    names.update(column.name.lower() for column in requested_ignores(node, before.columns, adapter))
    if node.kind == "snapshot":
        names.update(_snapshot_column(node, name).lower() for name in _SNAPSHOT_COLUMNS)
    ignored = [column.name for column in after.columns if column.name.lower() in names]
    pair = Pair(
        node.id,
        adapter,
        before,
        after,
        key=choose_key(fresh.project, node, before.columns, ignored),
        ignored=tuple(IgnoredColumn(name, "") for name in ignored),
        tolerance=tolerance_of(state, node),
    )
    answer = fresh.run_jobs({node.id: partial(_compare, pair)})[node.id]
    if isinstance(answer, RenderError):
        return Why.COMPARISON_FAILED.gap(error=blame.clause(answer))
    return answer


def new_versions(fresh: Side, result: Side, snapshot: Node) -> RowCounts | Gap:
    """How many more versions a snapshot has. The first row of a new key is none."""
    key = snapshot.config.get("unique_key")
    keys = key if isinstance(key, str) else ", ".join(key or ())

    def versions(side: Side, query: Query) -> int:
        rows = f"select count(*) as copies from {side.spelled(snapshot.id)} as t group by {keys}"
        return integers(query(f"select sum(copies - 1) as n from ({rows}) as counted")[0])[0]

    answers = fresh.run_jobs({snapshot.id: lambda q: (versions(fresh, q), versions(result, q))})
    answer = answers[snapshot.id]
    if isinstance(answer, RenderError):
        return Why.COUNT_FAILED.gap(error=blame.clause(answer))
    before, after = answer
    return RowCounts(before, after, added=max(after - before, 0))


def _compare(pair: Pair, query: Query) -> RowCounts | Gap:
    try:
        return compare(pair, query, with_totals=False).diff.rows
    except NotComparableError as error:
        is_alike = error.gap.why in (Why.NO_ROWS, Why.ALL_IGNORED)
        return RowCounts(0, 0) if is_alike else error.gap


def _open_rows(side: Side, node: Node, old: Node | None) -> Table:
    """A row with the old version's mark for "current" is open too, since no run will close it."""
    sql, columns = side.spelled(node.id), side.columns(node.id)
    if node.kind != "snapshot":
        return Table(sql, columns)
    valid_to = _snapshot_column(node, "dbt_valid_to")
    marks = [f"{valid_to} is null"]
    for version in (node, old):
        if version and (for_ever := version.config.get("dbt_valid_to_current")):
            marks.append(f"{valid_to} = {for_ever}")
    condition = f"({' or '.join(marks)})"
    if node.config.get("hard_deletes") == "new_record":
        condition += f" and {_snapshot_column(node, 'dbt_is_deleted')} = 'False'"
    return Table(f"(select * from {sql} as versions where {condition})", columns)


def _snapshot_column(snapshot: Node, name: str) -> str:
    return str((snapshot.config.get("snapshot_meta_column_names") or {}).get(name) or name)
