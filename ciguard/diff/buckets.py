"""Counts the differing rows and all rows by the values of many columns, in one statement.

Each row is repeated once for each column, so that one `group by` serves them all. The few values
that lead come back one by one, and the rest in sums. Days all come back, in their order. A value
that may not be shown stays behind.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ciguard.diff.disclosure import Disclosure
from ciguard.diff.layout import SIDES, ColumnLayout, SharedColumn
from ciguard.diff.pair import Query, integers
from ciguard.diff.values import chain
from ciguard.diff.whole_rows import unmatched_rows
from ciguard.model.diff import Diff

LEADING_VALUES = 5
# A sample has about this many of the differing rows, and as many of the others.
SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Facet:
    """A column by which rows are counted, and what for."""

    column: SharedColumn
    purpose: Literal["where", "groups", "transitions"]

    @property
    def is_timeline(self) -> bool:
        return self.purpose == "where" and self.column.values.head.is_moment


@dataclass(frozen=True)
class Bucket:
    """The rows of one leading value or day, of the nulls, or of all the other values."""

    # The leading values are numbered from 1. It is 0 for the others.
    rank: int
    is_null: bool
    distinct: int
    differing: int
    rows: int
    # The sums of the measure.
    base_sum: float
    head_sum: float
    # Each is None for null, and for a value that stayed behind. Only a transition has `old`.
    value: str | None
    old: str | None
    was_null: bool


def has_categories(column: SharedColumn) -> bool:
    """Of any other column, it only counts whether it is null."""
    return not (column.values.are_floats or column.values.head.is_nested)


def count_buckets(
    layout: ColumnLayout,
    diff: Diff,
    facets: Sequence[Facet],
    disclosure: Disclosure,
    query: Query,
    measure: SharedColumn | None = None,
    is_sample: bool = False,
) -> list[tuple[Facet, list[Bucket]]]:
    """Each facet with its buckets. Only rows with a key can have transitions."""
    weighed_rows = _paired_rows if diff.key else _whole_rows
    rows = weighed_rows(layout, diff, facets, measure, is_sample)
    is_timeline = _is_among([facet.is_timeline for facet in facets])
    is_group = _is_among([facet.purpose == "groups" for facet in facets])
    movement = f"case when {is_group} and differing > 0 then abs(head_sum - base_sum) else 0 end"
    weight = f"case when {is_timeline} then 0 else differing end"
    ranked = (
        "select counted.*, row_number() over (partition by facet "
        f"order by {movement} desc, {weight} desc, label, old_label) as turn,\n"
        "case when label is null then 1 else 0 end as is_missing\n"
        f"from ({_counted(layout, facets, rows)}) as counted"
    )
    leads = f"{is_timeline} or (turn <= {LEADING_VALUES} and differing > 0)"
    label, old_label = (_shown(layout, facets, disclosure, name) for name in ("label", "old_label"))
    found = query(
        "select facet, lead_turn, is_missing, count(*) as labels, sum(differing) as n0, "
        "sum(row_count) as n1, sum(base_sum) as n2, sum(head_sum) as n3, "
        f"min({label}) as n4, min({old_label}) as n5, count(old_label) as n6\n"
        f"from (select ranked.*, case when {leads} then turn else 0 end as lead_turn\n"
        f"from ({ranked}) as ranked) as placed\n"
        "group by facet, lead_turn, is_missing\norder by facet, lead_turn, is_missing"
    )
    buckets: list[list[Bucket]] = [[] for _ in facets]
    for *counts, base_sum, head_sum, value, old, old_labels in found:
        facet, rank, is_null, distinct, differing, row_count = integers(counts)
        # A view is run anew for each part of the statement, so its counts may disagree.
        differing = min(differing, row_count)
        sums = float(base_sum or 0), float(head_sum or 0)
        size = distinct, differing, row_count
        buckets[facet].append(Bucket(rank, bool(is_null), *size, *sums, value, old, not old_labels))
    return list(zip(facets, buckets, strict=True))


def _counted(layout: ColumnLayout, facets: Sequence[Facet], rows: str) -> str:
    """A query with a row for each value of each facet."""
    labels, old_labels, wanted = [], [], ["1 = 1"]
    for number, facet in enumerate(facets):
        labels.append(f"when {number} then {_label(facet.column, f't{number}')}")
        if facet.purpose == "transitions":
            old_labels.append(f"when {number} then {_label(facet.column, f'old{number}')}")
            wanted.append(f"(facet <> {number} or changed{number} = 1)")
    old_label = f"cast(null as {layout.dialect.text_type})"
    if old_labels:
        old_label = f"case facet {' '.join(old_labels)} end"
    numbers = " union all ".join(f"select {number} as facet" for number in range(len(facets)))
    return (
        "select facet, label, old_label, greatest(sum(gained), sum(lost)) as differing, "
        "greatest(sum(in_base), sum(in_head)) as row_count, "
        "sum(base_term) as base_sum, sum(head_term) as head_sum\n"
        "from (select facet, gained, lost, in_base, in_head, base_term, head_term, "
        f"case facet {' '.join(labels)} end as label, {old_label} as old_label\n"
        f"from ({rows}) as weighed cross join ({numbers}) as facets\n"
        f"where {' and '.join(wanted)}) as repeated\ngroup by facet, label, old_label"
    )


def _paired_rows(
    layout: ColumnLayout,
    diff: Diff,
    facets: Sequence[Facet],
    measure: SharedColumn | None,
    is_sample: bool,
) -> str:
    is_added, is_removed = layout.absences
    differs = layout.differs_in(layout.named(diff.column_names))
    terms = [_term(layout, measure, is_head) for is_head in SIDES]
    entries = _weights(f"case when {differs} then 1 else 0 end", "0", "1", "1", *terms)
    for number, facet in enumerate(facets):
        column = facet.column
        old, text = (column.readable(is_head) for is_head in SIDES)
        if facet.purpose == "transitions":
            entries.append(f"{old} as old{number}")
            entries.append(
                f"case when {is_added} or {is_removed} or {column.is_alike} then 0 else 1 end "
                f"as changed{number}"
            )
        elif diff.rows.removed:
            text = f"case when {is_removed} then {old} else {text} end"
        entries.append(f"{text} as t{number}")
    rows = layout.joined
    if is_sample:
        others = diff.rows.head + (diff.rows.removed or 0) - diff.rows.differing
        steps = _step(diff.rows.differing), _step(others)
        # With one step a multiple of the other, the smaller can thin out the sides before the join.
        smaller = min(steps)
        of_differing, of_others = (step - step % smaller for step in steps)
        key = [f"coalesce({part.normal(True)}, {part.normal(False)})" for part in layout.key]
        step = f"case when {differs} then {of_differing} else {of_others} end"
        rows = _sampled(layout, layout.key, smaller).joined
        rows += f"\nwhere {_is_drawn(layout, key, step)}"
    return f"select {', '.join(entries)}\nfrom {rows}{layout.dialect.fence}"


def _whole_rows(
    layout: ColumnLayout,
    diff: Diff,
    facets: Sequence[Facet],
    measure: SharedColumn | None,
    is_sample: bool,
) -> str:
    """The rows that do not cancel, and then all the rows of each side."""
    columns = tuple(facet.column for facet in facets)
    nothing = _term(layout, None, is_head=True)
    compared, counted, on_sides = layout, layout, ("0", "0")
    if is_sample:
        exact = [column for column in layout.columns if not column.values.head.holds_floats]
        compared = _sampled(layout, exact, _step(diff.rows.differing))
        counted = _sampled(layout, exact, _step(diff.rows.head))
        # The second sample may lack most of these rows.
        on_sides = "removed", "added"
    entries = _weights("added", "removed", *on_sides, nothing, nothing)
    entries += [f"t{number}" for number in range(len(columns))]
    selects = [
        f"select {', '.join(entries)}\nfrom ({unmatched_rows(compared, columns)}) as unmatched\n"
        "where added + removed > 0"
    ]
    base = _weights("0", "0", "1", "0", _term(layout, measure, is_head=False), nothing)
    head = _weights("0", "0", "0", "1", nothing, _term(layout, measure, is_head=True))
    for weights, table, is_head in ((base, counted.base, False), (head, counted.head, True)):
        # Spark's optimizer fails on a union that selects one column twice under one name.
        texts = [f"{column.readable(is_head)} as t{n}" for n, column in enumerate(columns)]
        selects.append(f"select {', '.join([*weights, *texts])}\nfrom {table}")
    return "\nunion all\n".join(selects)


def _sampled(layout: ColumnLayout, columns: Sequence[SharedColumn], step: int) -> ColumnLayout:
    """Both sides with one row in `step`. Rows that agree in these columns stay or go together."""
    if step == 1:
        return layout

    def drawn(is_head: bool) -> str:
        values = [column.normal(is_head) for column in columns] or ["0"]
        return f"(select * from {layout.table(is_head)} where {_is_drawn(layout, values, step)})"

    return replace(layout, base=f"{drawn(False)} as base", head=f"{drawn(True)} as head")


def _step(rows: int) -> int:
    return max(1, math.ceil(rows / SAMPLE_ROWS))


def _is_drawn(layout: ColumnLayout, values: Sequence[str], step: int | str) -> str:
    """A condition that holds for one row in `step`, and for the same rows in every run."""
    hashes = [f"coalesce({layout.dialect.hash(value)}, 0)" for value in values]
    return f"mod({chain('+', hashes)}, {step}) = 0"


def _weights(*values: str) -> list[str]:
    names = ("gained", "lost", "in_base", "in_head", "base_term", "head_term")
    return [f"{value} as {name}" for value, name in zip(values, names, strict=True)]


def _term(layout: ColumnLayout, measure: SharedColumn | None, is_head: bool) -> str:
    value = f"coalesce({measure.on_side(is_head)[0]}, 0)" if measure else "0"
    return layout.dialect.double(value)


def _label(column: SharedColumn, text: str) -> str:
    if column.values.head.is_moment:
        # Every dialect's text starts with the day, and so sorts as the days do.
        return f"substring({text}, 1, 10)"
    if has_categories(column):
        return text
    return f"case when {text} is not null then '' end"


def _shown(layout: ColumnLayout, facets: Sequence[Facet], disclosure: Disclosure, name: str) -> str:
    """The label if it may be shown, and else null."""
    is_named = _is_among([facet.column.name in disclosure.columns for facet in facets])
    conditions = [is_named]
    if disclosure.literals:
        literals = ", ".join(map(layout.dialect.literal, sorted(disclosure.literals)))
        conditions.append(f"{name} in ({literals})")
    is_sensitive = _is_among([facet.column.is_sensitive for facet in facets])
    return f"case when not {is_sensitive} and ({' or '.join(conditions)}) then {name} end"


def _is_among(chosen: Sequence[bool]) -> str:
    numbers = [str(number) for number, is_chosen in enumerate(chosen) if is_chosen]
    return f"(facet in ({', '.join(numbers)}))" if numbers else "(1 = 0)"
