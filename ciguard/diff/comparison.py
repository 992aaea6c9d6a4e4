"""Comparing a node's two tables in the warehouse. Only counts and sums come back.

The first statement counts the rows and tries the key, the second compares every column at once,
and a third takes the totals of the columns that differ, if there are any.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ciguard.diff.by_key import tally_by_key
from ciguard.diff.layout import SIDES, ColumnLayout, lay_out
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table, Tally, integers
from ciguard.diff.totals import column_diffs
from ciguard.diff.whole_rows import tally_whole_rows
from ciguard.model.diff import ColumnDiff, Diff, DiffStatus, NullCounts, RowCounts
from ciguard.model.gaps import Why
from ciguard.model.traits import traits_of


@dataclass(frozen=True)
class _KeyCounts:
    rows: int
    null_keys: int = 0
    repeated_keys: int = 0


def can_compare(adapter: str) -> bool:
    return traits_of(adapter).diff_dialect is not None


def count_rows(node: str, table: Table, query: Query) -> Diff:
    """The diff of a node that the base does not have."""
    ((count,),) = query(f"select count(*) as row_count from {table.sql} as head")
    return Diff(node, "new", None, RowCounts(None, int(count)))


def compare(pair: Pair, query: Query, with_totals: bool = True) -> Comparison:
    """Compare the two sides, or raise `NotComparableError` where that would prove nothing."""
    layout = lay_out(pair)
    query = _within_length(layout, query)
    _refuse_long_values(layout, query)
    base, head = _count_keys(layout, query)
    if not base.rows and not head.rows:
        raise NotComparableError(Why.NO_ROWS.gap())
    if not layout.columns and base.rows == head.rows:
        raise NotComparableError(Why.ALL_IGNORED.gap())

    hints = []
    key_problem = _key_problem(layout, base, head) if pair.key else None
    if key_problem:
        key_text = ", ".join(pair.key or ())
        hints.append(f"The key ({key_text}) {key_problem}, so whole rows were compared.")
    tally = _tally(layout, base, head, bool(layout.key) and not key_problem, query)
    # A view is run anew by each statement, perhaps over a source that is being loaded.
    if base.rows + tally.added - tally.removed != head.rows:
        raise NotComparableError(Why.ROWS_MOVED.gap())
    if tally.differs and tally.changed is None and layout.columns and not tally.columns:
        hints.append("Each column holds the same values as before, but in other rows.")
    is_reordered = layout.is_reordered and not tally.differs
    if is_reordered:
        hints.append("Its columns only moved.")
    columns = tuple(ColumnDiff(*changed, NullCounts(0, 0)) for changed in tally.columns.items())
    if with_totals:
        columns = column_diffs(layout, tally, min(base.rows, head.rows), query)

    status: DiffStatus = "identical"
    if tally.differs:
        status = "differs"
    elif layout.is_reshaped:
        status = "reshaped"
    diff = Diff(
        node=pair.node,
        status=status,
        key=None if tally.changed is None else tuple(column.name for column in layout.key),
        rows=RowCounts(base.rows, head.rows, tally.added, tally.removed, tally.changed),
        columns=columns,
        ignored=pair.ignored,
        hints=tuple(hints),
    )
    is_retyped = any(column.values.is_retyped for column in layout.columns)
    is_exact = tally.is_exact and not tally.differs and not is_retyped
    return Comparison(pair, diff, is_exact, is_reordered)


def _within_length(layout: ColumnLayout, query: Query) -> Query:
    limit = layout.dialect.max_characters

    def send(sql: str) -> Sequence[Sequence[Any]]:
        if limit and len(sql) > limit:
            raise NotComparableError(Why.TOO_WIDE.gap(count=f"{len(layout.columns):,}"))
        return query(sql)

    return send


def _refuse_long_values(layout: ColumnLayout, query: Query) -> None:
    for column in layout.columns:
        for is_head in SIDES:
            if is_too_long := layout.dialect.is_too_long(*column.on_side(is_head)):
                table = layout.table(is_head)
                ((count,),) = query(f"select count(*) as n0 from {table} where {is_too_long}")
                if count:
                    raise NotComparableError(Why.VALUE_TOO_LONG.gap(column=column.name))


def _count_keys(layout: ColumnLayout, query: Query) -> tuple[_KeyCounts, _KeyCounts]:
    """Count each side's rows and bad keys. It comes first, as a join on a bad key can explode."""
    selects = []
    for is_head in SIDES:
        side, table = int(is_head), layout.table(is_head)
        key = [column.normal(is_head) for column in layout.key]
        if not key:
            selects.append(f"select {side} as side, count(*) as row_count from {table}")
            continue
        is_null = " or ".join(f"k{position} is null" for position in range(len(key)))
        parts = ", ".join(f"{value} as k{position}" for position, value in enumerate(key))
        groups = ", ".join(f"k{position}" for position in range(len(key)))
        selects.append(
            f"select {side} as side, sum(copies) as row_count, "
            f"count(case when {is_null} then 1 end) as null_keys, "
            "count(case when copies > 1 then 1 end) as repeated_keys\n"
            f"from (select {groups}, count(*) as copies "
            f"from (select {parts} from {table}) as parts group by {groups}) as counted"
        )
    base, head = sorted(integers(row) for row in query("\nunion all\n".join(selects)))
    return _KeyCounts(*base[1:]), _KeyCounts(*head[1:])


def _key_problem(layout: ColumnLayout, base: _KeyCounts, head: _KeyCounts) -> str | None:
    if not layout.key:
        return "is not among the columns that are compared"
    if base.null_keys or head.null_keys:
        return f"has nulls {_where(base.null_keys, head.null_keys)}"
    if base.repeated_keys or head.repeated_keys:
        return f"is not unique {_where(base.repeated_keys, head.repeated_keys)}"
    return None


def _where(in_base: int, in_head: int) -> str:
    if in_base and in_head:
        return "before and after the change"
    return "before the change" if in_base else "after the change"


def _tally(
    layout: ColumnLayout, base: _KeyCounts, head: _KeyCounts, has_key: bool, query: Query
) -> Tally:
    if not layout.columns:
        growth = head.rows - base.rows
        return Tally(max(growth, 0), max(-growth, 0), None, {}, is_exact=False)
    if not has_key:
        return tally_whole_rows(layout, query)
    tally = tally_by_key(layout, query)
    # A join knows no tolerance, so noise in a key looks like rows added and removed.
    has_floats = any(column.values.head.holds_floats for column in layout.key)
    if has_floats and tally.added and tally.added == tally.removed and not tally.changed:
        whole_rows = tally_whole_rows(layout, query)
        if not whole_rows.differs:
            return whole_rows
    return tally
