"""Comparing rows that a key pairs up, in one join."""

from collections.abc import Iterable
from dataclasses import replace

from ciguard.diff.layout import ColumnLayout, SharedColumn, lay_out
from ciguard.diff.pair import Pair, Query, Table, Tally, integers
from ciguard.diff.values import chain

# What a pair of values, or of rows, comes to. The worst of a row's values decides.
_SAME, _ALIKE, _CHANGED = 0, 1, 2


def key_values(layout: ColumnLayout) -> tuple[list[str], list[str]]:
    """The parts of the key on the base and on the head, as the join compares them."""
    base = [column.normal(is_head=False) for column in layout.key]
    head = [column.normal(is_head=True) for column in layout.key]
    return base, head


def joined_tables(layout: ColumnLayout) -> str:
    return f"{layout.base}\nfull join {layout.head}\n  on {_same_key(layout)}"


def absences(layout: ColumnLayout) -> tuple[str, str]:
    """The conditions under which a row of the join was added, and was removed."""
    base, head = key_values(layout)
    return f"{base[0]} is null", f"{head[0]} is null"


def rows_differ(layout: ColumnLayout, columns: Iterable[SharedColumn]) -> str:
    """The condition under which a row of the join is not on both sides, or differs in these."""
    conditions = list(absences(layout))
    for column in columns:
        conditions.append(f"not coalesce({column.is_alike}, false)")
    return chain("or", conditions)


def without_differing_rows(pair: Pair, twins: Pair) -> Pair:
    """The pair without the rows whose keys differ in `twins`, which are two builds of its head."""
    layout = lay_out(twins)
    parts = []
    for column in layout.key:
        name = layout.dialect.quote(column.name)
        parts.append(f"coalesce({column.base}, {column.head}) as {name}")
    keys = (
        f"(select {', '.join(parts)}\nfrom {joined_tables(layout)}\n"
        f"where {rows_differ(layout, layout.columns)})"
    )

    def rest(side: Table, sides: ColumnLayout) -> Table:
        _, is_steady = absences(sides)
        sql = f"{side.sql} as base left join {keys} as head on {_same_key(sides)}"
        return replace(side, sql=f"(select base.* from {sql}\nwhere {is_steady})")

    return replace(pair, base=rest(pair.base, lay_out(pair)), head=rest(pair.head, layout))


def tally_by_key(layout: ColumnLayout, query: Query) -> Tally:
    """Count the differences. The key has to be unique, and never null, on both sides."""
    is_added, is_removed = absences(layout)
    entries = [f"case when {is_added} then 1 when {is_removed} then -1 else 0 end as surplus"]
    names = []
    for position, column in enumerate(layout.columns):
        names.append(f"v{position}")
        entries.append(f"{_verdict(column)} as v{position}")
    verdicts = f"select {', '.join(entries)}\nfrom {joined_tables(layout)}{layout.dialect.fence}"
    worst = f"greatest({_SAME}, {', '.join(names)})"

    conditions = ["surplus = 1", "surplus = -1", f"surplus = 0 and worst = {_CHANGED}", "worst > 0"]
    conditions += [f"surplus = 0 and {name} = {_CHANGED}" for name in names]
    counts = [f"count(case when {test} then 1 end) as n{n}" for n, test in enumerate(conditions)]
    (row,) = query(
        f"select {', '.join(counts)}\n"
        f"from (select verdicts.*, {worst} as worst\n"
        f"from ({verdicts}) as verdicts) as judged\n"
        "where worst > 0 or surplus <> 0"
    )
    added, removed, changed, inexact, *by_column = integers(row)
    changes = zip(layout.columns, by_column, strict=True)
    columns: dict[str, int | None] = {column.name: count for column, count in changes if count}
    return Tally(added, removed, changed, columns, is_exact=not (added or removed or inexact))


def _same_key(layout: ColumnLayout) -> str:
    return " and ".join(f"{base} = {head}" for base, head in zip(*key_values(layout), strict=True))


def _verdict(column: SharedColumn) -> str:
    same = column.values.exactly_same(column.base, column.head)
    alike = column.is_alike
    if alike == same:
        return f"case when {same} then {_SAME} else {_CHANGED} end"
    return f"case when {same} then {_SAME} when {alike} then {_ALIKE} else {_CHANGED} end"
