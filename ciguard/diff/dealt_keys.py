"""Sees through a key that was dealt anew, as by `row_number` over ties or by another formula."""

from dataclasses import replace

from ciguard.diff.comparison import compare
from ciguard.diff.layout import lay_out
from ciguard.diff.pair import Pair, Query
from ciguard.model.diff import ColumnDiff, Diff, NullCounts

_LEFT_OUT = "the rows are compared without it"


def see_through_key(pair: Pair, diff: Diff, query: Query) -> tuple[Pair, Diff]:
    """Where the rows match far better without their key, give the pair and the diff without it.

    The status stays, since a join that pairs the wrong rows looks the same.
    """
    key = diff.key
    if key is None or not _may_be_dealt(pair, diff):
        return pair, diff
    keyless = pair.without(key, _LEFT_OUT)
    whole = compare(keyless, query).diff
    if whole.status == "differs" and not _is_better(keyless, diff, whole, query):
        return pair, diff
    columns = (*(ColumnDiff(name, None, NullCounts(0, 0)) for name in key), *whole.columns)
    return keyless, replace(diff, key=None, rows=whole.rows, columns=columns, dealt_key=key)


def _may_be_dealt(pair: Pair, diff: Diff) -> bool:
    rows = diff.rows
    has_other_columns = len(lay_out(pair).columns) > len(diff.key or ())
    if not has_other_columns or 2 * diff.rows.altered <= min(rows.base or 0, rows.head):
        return False
    if rows.added or rows.removed:
        return True
    # A column whose sum or nulls moved has not merely gone to other rows.
    return any(not item.sum_change and item.nulls.base == item.nulls.head for item in diff.columns)


def _is_better(keyless: Pair, keyed: Diff, whole: Diff, query: Query) -> bool:
    """Whether the key makes far more rows differ than do without it, or more columns."""
    # One column with few values trades many of them by luck, whatever its change.
    has_other_keys = keyed.rows.added and keyed.rows.removed
    if len(keyed.columns) < 2 and not has_other_keys:
        return False
    if 2 * whole.rows.altered < keyed.rows.altered:
        return True
    moved = whole.column_names
    steady = lay_out(keyless).names - moved
    seemed_to_change = has_other_keys or steady & keyed.column_names
    if not (moved and len(steady) > len(moved) and seemed_to_change):
        return False
    rest = compare(keyless.without(moved, _LEFT_OUT), query, with_totals=False)
    return rest.diff.status != "differs"
