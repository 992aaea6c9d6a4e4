"""Comparing whole rows, duplicates included, where no key pairs them up.

Each of the head's rows weighs 1 and each of the base's -1, so equal rows cancel when grouped. What
is left may still differ only by noise in its floats. So it is sorted, and a run of neighbours
cancels too if all of its floats are within the tolerance. Rounding could not do that, since it
splits values that lie at a boundary.
"""

import math

from ciguard.diff.dialect import Dialect
from ciguard.diff.layout import ColumnLayout, SharedColumn
from ciguard.diff.pair import Query, Tally, integers
from ciguard.diff.values import chain, floats_close

# A window is written out once for each float, so it names only this many columns.
_WINDOW_COLUMNS = 8
# Rows are first sorted by the size of their floats in steps of this many tolerances, so that noise
# in one float does not outweigh a real difference in the next.
_ROUGH_STEP = 10_000
# A double tells no smaller fraction.
_FINEST_STEP = 1e-16


def tally_whole_rows(layout: ColumnLayout, query: Query) -> Tally:
    """Count the rows that one side has and the other lacks, and find the columns that differ."""
    entries = ["sum(added) as added_rows", "sum(removed) as removed_rows", "count(*) as inexact"]
    for name, column in _numbered(layout).items():
        value = name
        if column.values.are_floats:
            value = _size(layout.dialect, name, column.values.tolerance)
        digest = f"case when {name} is null then 1 else {layout.dialect.hash(value)} end"
        entries.append(f"sum((added - removed) * {digest}) as {name}_digest")
    (row,) = query(f"select {', '.join(entries)}\nfrom ({unmatched_rows(layout)}) as unmatched")
    added, removed, inexact, *digests = integers(row)

    # The digests only say where to look. Whether the rows differ never rests on a hash.
    moves = zip(layout.columns, digests, strict=True)
    columns = {column.name: None for column, moved in moves if moved or added != removed}
    return Tally(added, removed, None, columns, is_exact=not inexact)


def unmatched_rows(layout: ColumnLayout, shown: tuple[SharedColumn, ...] = ()) -> str:
    """A query for the rows that do not cancel exactly.

    It has the compared form of each column as `v0` and so on, and the text of each shown column
    as `t0` and so on. `added` and `removed` count its copies, and are 0 if it cancels loosely.
    """
    loose = _loose_columns(layout)
    exact = [name for name in _numbered(layout) if name not in loose]
    rows, groups, cancels = _surplus(layout, shown), exact, "1"
    if loose:
        rows, groups = _with_runs(layout.dialect, rows, exact, loose), [*exact, "run"]
        cancels = f"case when {_is_tight(layout.dialect, loose)} then 1 else 0 end"
    entries = [*exact, *(f"min({name}) as {name}" for name in [*loose, *_text_names(shown)])]
    entries += ["sum(greatest(surplus, 0)) as gained", "sum(greatest(-surplus, 0)) as lost"]
    return (
        "select runs.*, gained - cancels * least(gained, lost) as added, "
        "lost - cancels * least(gained, lost) as removed\n"
        f"from (select {', '.join(entries)}, {cancels} as cancels\n"
        f"from ({rows}) as leftovers\ngroup by {', '.join(groups)}) as runs"
    )


def _numbered(layout: ColumnLayout) -> dict[str, SharedColumn]:
    return {f"v{position}": column for position, column in enumerate(layout.columns)}


def _text_names(shown: tuple[SharedColumn, ...]) -> list[str]:
    return [f"t{position}" for position in range(len(shown))]


def _loose_columns(layout: ColumnLayout) -> dict[str, SharedColumn]:
    """The columns that get a tolerance, as far as a select list has room for what that takes."""
    room = layout.dialect.max_entries - len(layout.columns)
    loose = {}
    for name, column in _numbered(layout).items():
        # A nested value is carried along as it is, so both sides need one type.
        is_nested = column.values.has_loose_members and not column.values.is_retyped
        if column.values.are_floats or is_nested:
            room -= 2 if is_nested else 1
            if room >= 0:
                loose[name] = column
    return loose


def _nested_names(layout: ColumnLayout) -> list[str]:
    return [name for name, column in _loose_columns(layout).items() if not column.values.are_floats]


def _surplus(layout: ColumnLayout, shown: tuple[SharedColumn, ...]) -> str:
    """A query for the distinct rows of which one side has more than the other."""
    groups = [*_numbered(layout), "notation"]
    entries = [*groups, "sum(weight) as surplus"]
    for name in _nested_names(layout):
        entries.append(f"{layout.dialect.any_value(f'{name}_nested')} as {name}_nested")
    entries += [f"min({name}) as {name}" for name in _text_names(shown)]
    base, head = _weighted(layout, shown, is_head=False), _weighted(layout, shown, is_head=True)
    return (
        f"select {', '.join(entries)}\nfrom ({base}\nunion all\n{head}) as both_sides\n"
        f"group by {', '.join(groups)}\nhaving sum(weight) <> 0"
    )


def _weighted(layout: ColumnLayout, shown: tuple[SharedColumn, ...], is_head: bool) -> str:
    """A query for one side's rows. `notation` keeps apart those that are alike but not exact."""
    entries = [f"{1 if is_head else -1} as weight"]
    notations = [f"cast('' as {layout.dialect.text_type})"]
    nested = _nested_names(layout)
    for name, column in _numbered(layout).items():
        value, kind = column.on_side(is_head)
        normal, strict = column.values.normal(value, kind), column.values.strict(value, kind)
        entries.append(f"{normal} as {name}")
        if name in nested:
            entries.append(f"{value} as {name}_nested")
        if notation := column.values.notation(value, kind):
            notations.append(notation)
        if normal != strict:
            notations.append(f"case when {normal} <> {strict} then 's' else '.' end")
    entries.append(f"{chain('||', notations)} as notation")
    for name, column in zip(_text_names(shown), shown, strict=True):
        entries.append(f"{column.readable(is_head)} as {name}")
    return f"select {', '.join(entries)}\nfrom {layout.table(is_head)}"


def _with_runs(
    dialect: Dialect, rows: str, exact: list[str], loose: dict[str, SharedColumn]
) -> str:
    """Sort the rows, and number the runs of neighbours whose loose columns are alike."""
    rough: dict[str, str] = {}
    previous, alike = [], []
    partition = f"partition by {', '.join(exact[:_WINDOW_COLUMNS])} " if exact else ""
    window = f"{partition}order by place"
    for name, column in loose.items():
        value = name if column.values.are_floats else f"{name}_nested"
        previous.append(f"lag({value}) over ({window}) as {name}_before")
        alike.append(column.values.alike(f"{name}_before", value))
        if column.values.are_floats and len(rough) < _WINDOW_COLUMNS:
            rough[f"{name}_rough"] = _size(dialect, name, column.values.tolerance * _ROUGH_STEP)
    # Nested values have no rough size, so they come before the floats' own noise.
    fine = sorted(loose, key=lambda name: loose[name].values.are_floats)
    order = ", ".join([*exact[_WINDOW_COLUMNS:], *rough, *fine])
    steps = [
        ", ".join(f"{size} as {name}" for name, size in rough.items()),
        f"row_number() over ({partition}order by {order}) as place",
        ", ".join(previous),
        f"case when {chain('and', alike)} then 0 else 1 end as starts_run",
        f"sum(starts_run) over ({window} rows between unbounded preceding and current row) as run",
    ]
    for number, step in enumerate(filter(None, steps)):
        rows = f"select step{number}.*, {step}\nfrom ({rows}) as step{number}"
    return rows


def _is_tight(dialect: Dialect, loose: dict[str, SharedColumn]) -> str:
    """Whether all rows of a run are alike. Its neighbours are, but its ends need not be."""
    conditions = []
    for name, column in loose.items():
        if column.values.are_floats:
            lowest, highest = f"min({name})", f"max({name})"
            close = floats_close(lowest, highest, column.values.tolerance)
            conditions.append(f"({dialect.same(lowest, highest)} or {close})")
        else:
            # Two values are neighbours somewhere in the run.
            conditions.append(f"count(distinct {name}) <= 2")
    return chain("and", conditions)


def _size(dialect: Dialect, value: str, step: float) -> str:
    """A number that two floats share only if they differ by less than this fraction."""
    is_finite = f"abs({value}) < {dialect.double(dialect.literal('1e308'))}"
    scale = math.ceil(1 / max(step, _FINEST_STEP))
    steps = f"round(ln(abs({value})) * {scale}) + sign({value}) / 4"
    return f"case when {value} = 0 then 0 when {is_finite} then {steps} else {value} end"
