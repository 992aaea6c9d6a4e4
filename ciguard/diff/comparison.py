"""Comparing a node's two tables in the warehouse. Only counts and sums come back.

The first statement counts the rows and tries the base's key, and the second compares every column
at once. Further ones try the head's key where that leaves a doubt, and take the totals of the
columns that differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ciguard.diff.layout import SIDES, ColumnLayout, SharedColumn, lay_out
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table, Tally, integers
from ciguard.diff.totals import column_diffs
from ciguard.diff.whole_rows import tally_whole_rows
from ciguard.model.diff import ColumnDiff, Diff, DiffStatus, NullCounts, RowCounts
from ciguard.model.gaps import Why
from ciguard.model.traits import traits_of

# What a pair of values, or of rows, comes to. The worst of a row's values decides.
_SAME, _ALIKE, _CHANGED = 0, 1, 2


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
    base, head = _count_sides(layout, query)
    if not base.rows and not head.rows:
        raise NotComparableError(Why.NO_ROWS.gap())
    if not layout.columns and base.rows == head.rows:
        raise NotComparableError(Why.ALL_IGNORED.gap())

    hints = []
    tally = _by_key(layout, base, head.rows, query) if pair.key else None
    if isinstance(tally, str):
        hints.append(f"The key ({', '.join(pair.key or ())}) {tally}, so whole rows were compared.")
    if not isinstance(tally, Tally):
        tally = _by_whole_rows(layout, head.rows - base.rows, query)
    elif _may_be_noise(layout, tally):
        whole_rows = tally_whole_rows(layout, query)
        if not whole_rows.differs:
            tally = whole_rows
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


def _count_sides(layout: ColumnLayout, query: Query) -> tuple[_KeyCounts, _KeyCounts]:
    """A join can explode only on a key that is bad on both sides, so only the base's is tried."""
    of_base = _counting(layout, is_head=False, key=layout.key)
    of_head = _counting(layout, is_head=True, key=())
    base, head = sorted(integers(row) for row in query(f"{of_base}\nunion all\n{of_head}"))
    return _KeyCounts(*base[1:]), _KeyCounts(*head[1:])


def _counting(layout: ColumnLayout, is_head: bool, key: Sequence[SharedColumn]) -> str:
    """A query for the number of a side, and for its `_KeyCounts`."""
    side, table = f"{is_head:d} as side", layout.table(is_head)
    if not key:
        no_faults = "0 as null_keys, 0 as repeated_keys"
        return f"select {side}, count(*) as row_count, {no_faults} from {table}"
    names = [f"k{position}" for position in range(len(key))]
    is_null = " or ".join(f"{name} is null" for name in names)
    parts = ", ".join(f"{column.normal(is_head)} as k{n}" for n, column in enumerate(key))
    groups = ", ".join(names)
    return (
        f"select {side}, sum(copies) as row_count, "
        f"count(case when {is_null} then 1 end) as null_keys, "
        "count(case when copies > 1 then 1 end) as repeated_keys\n"
        f"from (select {groups}, count(*) as copies "
        f"from (select {parts} from {table}) as parts group by {groups}) as counted"
    )


def _by_key(layout: ColumnLayout, base: _KeyCounts, head_rows: int, query: Query) -> Tally | str:
    """Count the differences between the rows that the key pairs up, or say why it will not do."""
    if not layout.key:
        return "is not among the columns that are compared"
    tally = None
    # A head that has grown has rows without a partner, so a join could not vouch for its key.
    if not (base.null_keys or base.repeated_keys) and head_rows <= base.rows:
        tally = _tally_join(layout, query)
        # Where each of the head's rows has a partner of its own, its key is as good as the base's.
        if not tally.added and head_rows == base.rows - tally.removed:
            return tally
    (row,) = query(_counting(layout, is_head=True, key=layout.key))
    head = _KeyCounts(*integers(row[1:]))
    if base.null_keys or head.null_keys:
        return f"has nulls {_when(base.null_keys, head.null_keys)}"
    if base.repeated_keys or head.repeated_keys:
        return f"is not unique {_when(base.repeated_keys, head.repeated_keys)}"
    return tally or _tally_join(layout, query)


def _when(in_base: int, in_head: int) -> str:
    if in_base and in_head:
        return "before and after the change"
    return "before the change" if in_base else "after the change"


def _tally_join(layout: ColumnLayout, query: Query) -> Tally:
    """The counts are right only if the key is unique, and never null, on both sides."""
    is_added, is_removed = layout.absences
    entries = [f"case when {is_added} then 1 when {is_removed} then -1 else 0 end as surplus"]
    entries += [f"{_verdict(column)} as v{n}" for n, column in enumerate(layout.columns)]
    names = [f"v{position}" for position in range(len(layout.columns))]
    verdicts = f"select {', '.join(entries)}\nfrom {layout.joined}{layout.dialect.fence}"

    conditions = ["surplus = 1", "surplus = -1", f"surplus = 0 and worst = {_CHANGED}", "worst > 0"]
    conditions += [f"surplus = 0 and {name} = {_CHANGED}" for name in names]
    counts = [f"count(case when {test} then 1 end) as n{n}" for n, test in enumerate(conditions)]
    (row,) = query(
        f"select {', '.join(counts)}\n"
        f"from (select verdicts.*, greatest({_SAME}, {', '.join(names)}) as worst\n"
        f"from ({verdicts}) as verdicts) as judged\n"
        "where worst > 0 or surplus <> 0"
    )
    added, removed, changed, inexact, *by_column = integers(row)
    changes = zip(layout.columns, by_column, strict=True)
    columns = {column.name: count for column, count in changes if count}
    return Tally(added, removed, changed, columns, is_exact=not (added or removed or inexact))


def _verdict(column: SharedColumn) -> str:
    same = column.values.exactly_same(column.base, column.head)
    alike = column.is_alike
    if alike == same:
        return f"case when {same} then {_SAME} else {_CHANGED} end"
    return f"case when {same} then {_SAME} when {alike} then {_ALIKE} else {_CHANGED} end"


def _may_be_noise(layout: ColumnLayout, tally: Tally) -> bool:
    """A join knows no tolerance, so noise in a key looks like rows added and removed."""
    has_floats = any(column.values.head.holds_floats for column in layout.key)
    return has_floats and tally.added == tally.removed > 0 and not tally.changed


def _by_whole_rows(layout: ColumnLayout, growth: int, query: Query) -> Tally:
    if layout.columns:
        return tally_whole_rows(layout, query)
    return Tally(max(growth, 0), max(-growth, 0), None, {}, is_exact=False)
