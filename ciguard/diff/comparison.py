"""Comparing a node's two tables in the warehouse. Only counts and sums come back.

The first statement counts the rows and tries the key, the second compares every column at once,
and a third takes the totals of the columns that differ, if there are any.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ciguard.diff.by_key import absences, joined_tables, key_values, tally_by_key
from ciguard.diff.disclosure import MIN_ROWS
from ciguard.diff.layout import ColumnLayout, SharedColumn, lay_out
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table, Tally, integers
from ciguard.diff.values import floats_close
from ciguard.diff.whole_rows import tally_whole_rows
from ciguard.model.diff import MAY_BE_SENSITIVE, ColumnDiff, Diff, DiffStatus, NullCounts, RowCounts
from ciguard.model.gaps import Why
from ciguard.model.traits import traits_of

# Such a column is a key of some table, so its sum means nothing.
_IDENTIFIER = re.compile(r"(?:^|_)id$", re.IGNORECASE)
# Each column takes three entries of a select list, of which Postgres allows 1,664. Where scans
# are billed, batches cost nothing more, since they read different columns.
_BATCH_SIZE = 500
# The order of addition moves a sum of doubles by about this fraction of its terms' sizes.
_SUM_NOISE = 1e-13
# Where signed values cancel out to less than this share, any edit moves their sum by a multiple.
_SMALL_SUM = 0.1
# Up to this fraction, a float's change may be noise.
TINY = 1e-5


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
        columns = _column_diffs(layout, tally, min(base.rows, head.rows), query)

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
        for table, is_head in ((layout.base, False), (layout.head, True)):
            if is_too_long := layout.dialect.is_too_long(*column.on_side(is_head)):
                ((count,),) = query(f"select count(*) as n0 from {table} where {is_too_long}")
                if count:
                    raise NotComparableError(Why.VALUE_TOO_LONG.gap(column=column.name))


def _count_keys(layout: ColumnLayout, query: Query) -> tuple[_KeyCounts, _KeyCounts]:
    """Count each side's rows and bad keys. It comes first, as a join on a bad key can explode."""
    selects = []
    for side, (table, key) in enumerate(
        zip((layout.base, layout.head), key_values(layout), strict=True)
    ):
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


def _column_diffs(
    layout: ColumnLayout, tally: Tally, rows: int, query: Query
) -> tuple[ColumnDiff, ...]:
    differing = [column for column in layout.columns if column.name in tally.columns]
    numbers = [column for column in differing if column.values.are_numbers]
    why_no_sum = {column.name: _why_no_sum(column, rows) for column in numbers}
    summed = {name for name, reason in why_no_sum.items() if reason is None}
    totals = column_totals(layout, differing, summed, query)
    floats = []
    for column in differing:
        nulls, sum_change = totals[column.name]
        if column.name in summed and sum_change is None:
            why_no_sum[column.name] = "it was zero or nearly so, or is not a finite number"
        may_be_noise = nulls.base == nulls.head and abs(sum_change or 0) <= TINY
        if column.values.are_floats and may_be_noise and not column.is_sensitive:
            floats.append(column)
    is_keyed = tally.changed is not None
    largest = {}
    if floats and (is_keyed or (floats == differing and tally.added == tally.removed)):
        largest = tiny_changes(layout, floats, is_keyed, query)
    return tuple(
        ColumnDiff(name, tally.columns[name], *total, largest.get(name), why_no_sum.get(name))
        for name, total in totals.items()
    )


def _why_no_sum(column: SharedColumn, rows: int) -> str | None:
    if column.is_sensitive:
        return MAY_BE_SENSITIVE
    if column.is_key or _IDENTIFIER.search(column.name):
        return "the column is a key"
    if rows < MIN_ROWS:
        return f"under {MIN_ROWS} rows it could give a value away"
    return None


def column_totals(
    layout: ColumnLayout, columns: Sequence[SharedColumn], summed: set[str], query: Query
) -> dict[str, tuple[NullCounts, float | None]]:
    """Each column's nulls, and the change of its sum if its name is among the summed."""
    totals = {}
    for start in range(0, len(columns), _BATCH_SIZE):
        batch = columns[start : start + _BATCH_SIZE]
        sides = [_totals_sql(layout, batch, summed, is_head) for is_head in (False, True)]
        rows = sorted(query("\nunion all\n".join(sides)), key=lambda row: int(row[0]))
        base, head = (iter(row[1:]) for row in rows)
        for column in batch:
            nulls = NullCounts(int(next(base)), int(next(head)))
            change = None
            if column.name in summed:
                change = _sum_change(next(base), next(base), next(head), next(head))
            totals[column.name] = nulls, change
    return totals


def tiny_changes(
    layout: ColumnLayout, floats: Sequence[SharedColumn], is_keyed: bool, query: Query
) -> dict[str, float]:
    """The largest relative change of each of these columns in which all changes are tiny."""
    floats = floats[:_BATCH_SIZE]
    entries = []
    for position, column in enumerate(floats):
        base, head = layout.dialect.double(column.base), layout.dialect.double(column.head)
        entries.append(
            f"max(case when {layout.dialect.same(base, head)} then 0 "
            f"when {floats_close(base, head, TINY)} then abs(({head} - {base}) / {base}) "
            f"else 1 end) as n{position}"
        )
    if is_keyed:
        rows = f"{joined_tables(layout)}\nwhere not ({' or '.join(absences(layout))})"
    else:
        base, head = _ranked(layout, is_head=False), _ranked(layout, is_head=True)
        rows = f"{base}\njoin {head} on base.ciguard_rank = head.ciguard_rank"
    (row,) = query(f"select {', '.join(entries)}\nfrom {rows}")
    changes = {}
    for column, change in zip(floats, row, strict=True):
        if change and change <= TINY:
            changes[column.name] = float(f"{change:.0e}")
    return changes


def _ranked(layout: ColumnLayout, is_head: bool) -> str:
    """One side with its rows numbered, so that those which differ only by noise get one number."""
    columns = sorted(layout.columns, key=lambda column: column.values.are_floats)
    order = ", ".join(column.values.normal(*column.on_side(is_head)) for column in columns)
    alias, table = ("head", layout.head) if is_head else ("base", layout.base)
    rank = f"row_number() over (order by {order}) as ciguard_rank"
    return f"(select {alias}.*, {rank} from {table}) as {alias}"


def _totals_sql(
    layout: ColumnLayout, columns: Sequence[SharedColumn], summed: set[str], is_head: bool
) -> str:
    dialect = layout.dialect
    limit, not_a_number = (dialect.double(dialect.literal(text)) for text in ("1e290", "NaN"))
    entries = [str(int(is_head))]
    for column in columns:
        value, kind = column.on_side(is_head)
        entries.append(f"count(case when {dialect.is_null(value, kind)} then 1 end)")
        if column.name in summed:
            # A sum that overflows is an error on some warehouses.
            number = dialect.double(value)
            term = f"case when abs({number}) < {limit} then {number} "
            term += f"when {value} is not null then {not_a_number} end"
            entries += [f"sum({term})", f"sum(abs({term}))"]
    named = [f"{entry} as n{position}" for position, entry in enumerate(entries)]
    return f"select {', '.join(named)}\nfrom {layout.head if is_head else layout.base}"


def _sum_change(*sums: Any) -> float | None:
    base, base_sizes, head, head_sizes = (float(value or 0) for value in sums)
    if not math.isfinite(base_sizes + head_sizes) or abs(base) <= _SUM_NOISE * base_sizes:
        return None
    if abs(head - base) <= _SUM_NOISE * max(base_sizes, head_sizes):
        return 0.0
    if max(abs(base), abs(head)) < _SMALL_SUM * min(base_sizes, head_sizes):
        return None
    change = float(f"{(head - base) / base:.2g}")
    return change if math.isfinite(change) else None
