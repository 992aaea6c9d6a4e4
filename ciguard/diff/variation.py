"""Holds two builds of the head against each other, and compares only what holds still."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from ciguard.diff.comparison import compare
from ciguard.diff.layout import SIDES, ColumnLayout, lay_out, top_level
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table, integers
from ciguard.model.diff import Diff

_VARIES = "it varies between two builds of the same code"
# A column varies as a whole if it does so in this share of its rows.
_NEARLY_ALL = 0.9
# Where rows cannot be paired, only a count that is this many times another tells something.
_CLEAR_MARGIN = 2


@dataclass(frozen=True)
class Steady:
    """How the sides compare in what two builds of the head agree on."""

    comparison: Comparison
    # These columns were left out, since they vary in nearly every row.
    columns: frozenset[str] = frozenset()
    # How the two builds differ without those columns. It is None if their rows are the same.
    rows: Diff | None = None
    # Whether the builds differ in their columns, or in the order of those.
    has_other_shape: bool = False
    # Those of `columns` that have far more or far fewer distinct values than on the base.
    otherwise_spread: frozenset[str] = frozenset()

    @property
    def varies(self) -> bool:
        return bool(self.columns or self.rows or self.has_other_shape)


def compare_steady(
    first: Comparison, second_build: Table, schemas: Mapping[str, str], query: Query
) -> Steady:
    """Compare again, without what varies. Raises NotComparableError where nothing is left.

    `schemas` has the second build's name of each of the head's schemas that the data may name.
    """
    twins = _twins(first, second_build, schemas)
    suspects = twins
    # A column that agrees with the base's in every row of a first build holds still.
    if first.diff.rows.changed and not first.diff.rows.added:
        suspects = _only(twins, first.diff.column_names.union(first.diff.key or ()))
    try:
        itself = compare(suspects, query, with_totals=False)
        if itself.diff.status == "differs" and suspects != twins:
            itself = compare(twins, query, with_totals=False)
    except NotComparableError:
        return Steady(first)
    has_other_shape = twins.base.columns != twins.head.columns
    if itself.diff.status != "differs":
        return Steady(first, has_other_shape=has_other_shape)
    for names in _varying_columns(itself, query):
        steady = _without_columns(first, itself, names, query)
        # Where either of two sets of columns may be the one that varies, neither hides anything.
        if steady.comparison.diff.status == "differs":
            break
    spread = _otherwise_spread(first, steady.columns, query)
    return replace(steady, has_other_shape=has_other_shape, otherwise_spread=spread)


def _twins(first: Comparison, second_build: Table, schemas: Mapping[str, str]) -> Pair:
    """The head's two builds, with only the columns that were compared with the base's."""
    pair = first.pair
    twins = replace(pair, base=pair.head, head=second_build, base_names={}, head_schemas=schemas)
    return _only(replace(twins, key=first.diff.key), lay_out(pair).names)


def _only(twins: Pair, names: Set[str]) -> Pair:
    return twins.without({column.name for column in top_level(twins.head)} - names, _VARIES)


def _varying_columns(itself: Comparison, query: Query) -> list[set[str]]:
    """The sets of columns, each of which may be what varies as a whole, the smallest last."""
    twins, diff = itself.pair, itself.diff
    nearly_all = _NEARLY_ALL * diff.rows.head
    if diff.key is None or (diff.rows.added or 0) >= nearly_all:
        return [_with_new_values(twins, query)]
    changed = {column.name for column in diff.columns if (column.changed or 0) >= nearly_all}
    # A key that numbers tied rows anew pairs up unrelated ones, so that all else seems to vary.
    if changed and not _differs(twins.without(diff.key, _VARIES), query):
        return sorted([set(diff.key), changed], key=len, reverse=True)
    return [changed]


def _with_new_values(twins: Pair, query: Query) -> set[str]:
    """Without a key, the columns that hold next to none of the same values in both builds."""
    twins = replace(twins, key=None)
    whole_rows = compare(twins, query, with_totals=False).diff
    if whole_rows.is_resized_without_key:
        return set()
    found = set()
    for column in whole_rows.columns:
        alone = compare(_only(twins, {column.name}), query, with_totals=False)
        if (alone.diff.rows.added or 0) < _NEARLY_ALL * whole_rows.rows.head:
            break
        found.add(column.name)
    return found


def _without_columns(
    first: Comparison, itself: Comparison, names: set[str], query: Query
) -> Steady:
    """Leave these columns out, and then set aside the rows on which the builds still disagree."""
    pair = first.pair.without(names, _VARIES)
    if names:
        itself = compare(itself.pair.without(names, _VARIES), query, with_totals=False)
    if itself.diff.status != "differs":
        return Steady(replace(compare(pair, query), is_exact=False), frozenset(names))
    if itself.diff.key:
        rest = compare(_without_differing_rows(pair, itself.pair), query)
        return Steady(rest, frozenset(names), itself.diff)
    whole = compare(pair, query) if names else first
    if whole.diff.rows.differing <= _CLEAR_MARGIN * itself.diff.rows.differing:
        whole = replace(whole, diff=replace(whole.diff, status="identical"))
    return Steady(whole, frozenset(names), itself.diff)


def _without_differing_rows(pair: Pair, twins: Pair) -> Pair:
    """The pair without the rows whose keys differ between the two builds of its head."""
    layout = lay_out(twins)
    quote = layout.dialect.quote
    parts = [f"coalesce({part.base}, {part.head}) as {quote(part.name)}" for part in layout.key]
    differs = layout.differs_in(layout.columns)
    keys = f"(select {', '.join(parts)}\nfrom {layout.joined}\nwhere {differs})"

    def rest(side: Table, sides: ColumnLayout) -> Table:
        _, is_steady = sides.absences
        sql = f"{side.sql} as base left join {keys} as head on {sides.same_key}"
        return replace(side, sql=f"(select base.* from {sql}\nwhere {is_steady})")

    return replace(pair, base=rest(pair.base, lay_out(pair)), head=rest(pair.head, layout))


def _otherwise_spread(first: Comparison, names: Set[str], query: Query) -> frozenset[str]:
    """Even a column of chance tells something, as where a join repeats one of its values."""
    layout = lay_out(first.pair)
    columns = layout.named(names)
    if not columns:
        return frozenset()
    counts = []
    for is_head in SIDES:
        values = [column.values.strict(*column.on_side(is_head)) for column in columns]
        entries = [f"count(distinct {value}) as n{n}" for n, value in enumerate(values)]
        (row,) = query(f"select {', '.join(entries)} from {layout.table(is_head)}")
        counts.append(integers(row))
    found = set()
    for column, in_base, in_head in zip(columns, *counts, strict=True):
        if max(in_base, in_head) > _CLEAR_MARGIN * min(in_base, in_head):
            found.add(column.name)
    return frozenset(found)


def _differs(pair: Pair, query: Query) -> bool:
    try:
        return compare(pair, query, with_totals=False).diff.status == "differs"
    except NotComparableError:
        return True
