"""How far each differing column has moved: its nulls, its sum, and a float's largest change."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ciguard.diff.disclosure import MIN_ROWS
from ciguard.diff.layout import SIDES, ColumnLayout, SharedColumn
from ciguard.diff.pair import Query, Tally
from ciguard.diff.values import floats_close
from ciguard.model.diff import MAY_BE_SENSITIVE, ColumnDiff, NullCounts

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
_TINY = 1e-5


def column_diffs(
    layout: ColumnLayout, tally: Tally, rows: int, query: Query
) -> tuple[ColumnDiff, ...]:
    differing = layout.named(tally.columns)
    numbers = [column for column in differing if column.values.are_numbers]
    why_no_sum = {column.name: _why_no_sum(column, rows) for column in numbers}
    summed = {name for name, reason in why_no_sum.items() if reason is None}
    totals = _column_totals(layout, differing, summed, query)
    floats = []
    for column in differing:
        nulls, sum_change = totals[column.name]
        if column.name in summed and sum_change is None:
            why_no_sum[column.name] = "it was zero or nearly so, or is not a finite number"
        may_be_noise = nulls.base == nulls.head and abs(sum_change or 0) <= _TINY
        if column.values.are_floats and may_be_noise and not column.is_sensitive:
            floats.append(column)
    is_keyed = tally.changed is not None
    largest = {}
    if floats and (is_keyed or (floats == differing and tally.added == tally.removed)):
        largest = _tiny_changes(layout, floats, is_keyed, query)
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


def _column_totals(
    layout: ColumnLayout, columns: Sequence[SharedColumn], summed: set[str], query: Query
) -> dict[str, tuple[NullCounts, float | None]]:
    """Each column's nulls, and the change of its sum if its name is among the summed."""
    totals = {}
    for start in range(0, len(columns), _BATCH_SIZE):
        batch = columns[start : start + _BATCH_SIZE]
        sides = [_totals_sql(layout, batch, summed, is_head) for is_head in SIDES]
        rows = sorted(query("\nunion all\n".join(sides)), key=lambda row: int(row[0]))
        base, head = (iter(row[1:]) for row in rows)
        for column in batch:
            nulls = NullCounts(int(next(base)), int(next(head)))
            change = None
            if column.name in summed:
                change = _sum_change(next(base), next(base), next(head), next(head))
            totals[column.name] = nulls, change
    return totals


def _tiny_changes(
    layout: ColumnLayout, floats: Sequence[SharedColumn], is_keyed: bool, query: Query
) -> dict[str, float]:
    """The largest relative change of each of these columns in which all changes are tiny."""
    floats = floats[:_BATCH_SIZE]
    entries = []
    for position, column in enumerate(floats):
        base, head = layout.dialect.double(column.base), layout.dialect.double(column.head)
        entries.append(
            f"max(case when {layout.dialect.same(base, head)} then 0 "
            f"when {floats_close(base, head, _TINY)} then abs(({head} - {base}) / {base}) "
            f"else 1 end) as n{position}"
        )
    if is_keyed:
        rows = f"{layout.joined}\nwhere not ({' or '.join(layout.absences)})"
    else:
        base, head = _ranked(layout, is_head=False), _ranked(layout, is_head=True)
        rows = f"{base}\njoin {head} on base.ciguard_rank = head.ciguard_rank"
    (row,) = query(f"select {', '.join(entries)}\nfrom {rows}")
    changes = {}
    for column, change in zip(floats, row, strict=True):
        if change and change <= _TINY:
            changes[column.name] = float(f"{change:.0e}")
    return changes


def _ranked(layout: ColumnLayout, is_head: bool) -> str:
    """One side with its rows numbered, so that those which differ only by noise get one number."""
    columns = sorted(layout.columns, key=lambda column: column.values.are_floats)
    order = ", ".join(column.normal(is_head) for column in columns)
    alias = "head" if is_head else "base"
    rank = f"row_number() over (order by {order}) as ciguard_rank"
    return f"(select {alias}.*, {rank} from {layout.table(is_head)}) as {alias}"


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
    return f"select {', '.join(named)}\nfrom {layout.table(is_head)}"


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
