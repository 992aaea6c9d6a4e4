"""Finds what tells a node's differing rows from the others, in at most two statements.

A column explains the difference if some of its values have nearly all the differing rows and few
of the others, and if chance could hardly have done that. Of a large table, a sample chooses the
column. All that is reported is counted in all rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ciguard.diff.buckets import SAMPLE_ROWS, Bucket, Facet, count_buckets, has_categories
from ciguard.diff.disclosure import Disclosure
from ciguard.diff.layout import ColumnLayout, SharedColumn, lay_out
from ciguard.diff.pair import Pair, Query
from ciguard.model.diff import MAY_BE_SENSITIVE, Diff, Extent, ExtentKind, Group, Transition, Where

_LEAST_OF_DIFFERING = 0.9
_MOST_OF_OTHERS = 0.5
# Rows that differ at random get an explanation at most this often.
_CHANCE = 0.001
# Each column costs a pass over the rows.
_MAX_CANDIDATES = 100
# So few columns need no sample.
_UNSAMPLED = 3
# So many groups and transitions are given for a column, and transitions for so many columns.
_FEW = 3


@dataclass(frozen=True)
class Survey:
    """What the warehouse has counted."""

    diff: Diff
    buckets: Sequence[tuple[Facet, list[Bucket]]] = ()
    sum_column: str | None = None


@dataclass(frozen=True)
class _Suspect:
    """Some values of a column that may explain the difference."""

    column: SharedColumn
    kind: ExtentKind
    chosen: list[Bucket]
    everything: list[Bucket]
    # In how many ways such values could have been chosen.
    choices: int = 1

    @property
    def log_chance(self) -> float:
        """How likely rows that differ at random would be to gather like this, anywhere."""
        differing, rows = _totals(self.chosen)
        all_differing, all_rows = _totals(self.everything)
        ways = _log_ways(rows, differing) + _log_ways(all_rows - rows, all_differing - differing)
        return ways - _log_ways(all_rows, all_differing) + math.log(self.choices)

    def separates(self, most_of_others: float) -> bool:
        differing, rows = _totals(self.chosen)
        all_differing, all_rows = _totals(self.everything)
        has_few_others = rows - differing <= most_of_others * (all_rows - all_differing)
        return has_few_others and differing >= _LEAST_OF_DIFFERING * all_differing > 0


def survey(pair: Pair, diff: Diff, by: Sequence[str], fetched: Disclosure, query: Query) -> Survey:
    """Count all that `explained` needs. Only the values that `fetched` allows come back."""
    layout = lay_out(pair)
    changed = _changed_columns(layout, diff)
    facets = [Facet(column, "where") for column in _candidates(layout, diff, changed, by)]
    if len(facets) > _UNSAMPLED and max(diff.rows.base or 0, diff.rows.head) > 10 * SAMPLE_ROWS:
        sample = count_buckets(layout, diff, facets, Disclosure(), query, is_sample=True)
        # Without a key, a sample cannot tell the other rows from those that differ.
        best = _best(sample, by, most_of_others=1)
        facets = [Facet(best.column, "where")] if best else []

    showable = [item for item in layout.columns if has_categories(item) and not item.is_sensitive]
    for name in by:
        if all(column.name != name for column in showable):
            diff = replace(diff, hints=(*diff.hints, _why_no_groups(layout, name)))
    categories = []
    for column in showable:
        if diff.key and column.name in changed:
            is_category = column.values.head.family == "text" and fetched.literals
            if is_category or column.name in by:
                categories.append(column)
        elif column.name in by:
            facets.append(Facet(column, "groups"))
    categories.sort(key=lambda column: column.name not in by)
    facets += [Facet(column, "transitions") for column in categories[: max(_FEW, len(by))]]
    if not facets:
        return Survey(diff)
    measure = _measure(layout, diff) if by else None
    buckets = count_buckets(layout, diff, facets, fetched, query, measure)
    return Survey(diff, buckets, measure.name if measure else None)


def explained(found: Survey, disclosure: Disclosure, by: Sequence[str]) -> Diff:
    """The diff with its explanation, and with no value but those that `disclosure` allows."""
    groups, transitions = [], []
    for facet, buckets in found.buckets:
        name = facet.column.name
        leading = [item for item in buckets if item.rank and _shows(facet.column, item, disclosure)]
        if facet.purpose == "groups":
            groups += [_group(name, item, found.sum_column) for item in leading[:_FEW]]
        elif facet.purpose == "transitions":
            for item in leading[:_FEW]:
                if item.was_null or (item.old is not None and disclosure.allows(name, item.old)):
                    transitions.append(Transition(name, item.old, item.value, item.differing))
    diff = replace(found.diff, groups=tuple(groups), transitions=tuple(transitions))
    best = _best(found.buckets, by)
    if best is None:
        return diff
    (differing, rows), (all_differing, all_rows) = _totals(best.chosen), _totals(best.everything)
    shares = _share(differing, all_differing), _share(rows, all_rows)
    where = Where(best.column.name, _values(best, disclosure), *shares)
    extent = Extent(best.kind, _distinct(best.chosen), _distinct(best.everything))
    return replace(diff, where=where, extent=extent)


def _why_no_groups(layout: ColumnLayout, name: str) -> str:
    reason = "it is new, or was left out of the comparison"
    for column in layout.named([name]):
        reason = MAY_BE_SENSITIVE if column.is_sensitive else "it holds floats or nested values"
    return f"Its rows are not grouped by `{name}`, because {reason}."


def _changed_columns(layout: ColumnLayout, diff: Diff) -> set[str]:
    if not diff.is_resized_without_key:
        return diff.column_names
    # Where rows both come and go, and no key pairs them, any column may have changed.
    return layout.names if diff.rows.added and diff.rows.removed else set()


def _candidates(
    layout: ColumnLayout, diff: Diff, changed: set[str], by: Sequence[str]
) -> list[SharedColumn]:
    if diff.rows.head <= (diff.rows.added or 0) + (diff.rows.changed or 0):
        return []
    candidates = []
    for column in layout.columns:
        tells_nothing = diff.key == (column.name,) and not column.values.head.is_moment
        if column.name not in changed and not tells_nothing:
            candidates.append(column)
    return sorted(candidates, key=lambda column: column.name not in by)[:_MAX_CANDIDATES]


def _measure(layout: ColumnLayout, diff: Diff) -> SharedColumn | None:
    """The column whose sum moved most. A sensitive one has no sum."""
    moves = {item.name: abs(item.sum_change or 0) for item in diff.columns}
    moved = [column for column in layout.columns if moves.get(column.name)]
    return max(moved, key=lambda column: moves[column.name], default=None)


def _best(
    counted: Sequence[tuple[Facet, list[Bucket]]],
    by: Sequence[str],
    most_of_others: float = _MOST_OF_OTHERS,
) -> _Suspect | None:
    candidates = [(facet.column, buckets) for facet, buckets in counted if facet.purpose == "where"]
    suspects = []
    for column, buckets in candidates:
        for suspect in _suspects(column, buckets):
            is_unlikely = suspect.log_chance < math.log(_CHANCE / len(candidates))
            if is_unlikely and suspect.separates(most_of_others):
                suspects.append(suspect)

    def rank(suspect: _Suspect) -> tuple[float, bool, bool]:
        # Of two columns that say the same, a name tells a reader more than its id.
        column = suspect.column
        return suspect.log_chance, column.name not in by, column.values.head.family != "text"

    return min(suspects, key=rank, default=None)


def _suspects(column: SharedColumn, buckets: list[Bucket]) -> Iterator[_Suspect]:
    nulls = [item for item in buckets if item.is_null]
    filled = [item for item in buckets if not item.is_null]
    if nulls and filled:
        yield _Suspect(column, "null", nulls, buckets)
        yield _Suspect(column, "not null", filled, buckets)
    distinct = _distinct(buckets)
    if column.values.head.is_moment:
        hit = [position for position, item in enumerate(filled) if item.differing]
        if not hit:
            return
        # A narrower range has to be so much better that it pays for its stray rows.
        for (first, last), price in (((hit[0], hit[-1]), 1), (_densest(filled), distinct)):
            within = filled[first : last + 1]
            has_older, has_newer = first > 0, last < len(filled) - 1
            if has_older and has_newer:
                yield _Suspect(column, "between", within, buckets, price * distinct**2)
            elif has_older or has_newer:
                kind: ExtentKind = "newest" if has_older else "oldest"
                yield _Suspect(column, kind, within, buckets, price * distinct)
    elif has_categories(column):
        leading = [item for item in buckets if item.rank]
        for size in range(1, len(leading) + 1):
            yield _Suspect(column, "values", leading[:size], buckets, math.comb(distinct, size))


def _densest(days: Sequence[Bucket]) -> tuple[int, int]:
    """The first and last day of the run whose share of the differing rows most exceeds its size."""
    differing, rows = _totals(days)
    best, ends = 0, (0, len(days) - 1)
    excess = first = 0
    for position, day in enumerate(days):
        if excess <= 0:
            excess, first = 0, position
        excess += day.differing * rows - day.rows * differing
        if excess > best:
            best, ends = excess, (first, position)
    return ends


def _values(suspect: _Suspect, disclosure: Disclosure) -> tuple[str | None, ...] | None:
    column, chosen = suspect.column, suspect.chosen
    if suspect.kind in ("values", "null"):
        if all(_shows(column, item, disclosure) for item in chosen):
            return tuple(item.value for item in chosen)
        return None
    # Among a range's written days, the first and the last need not be its ends.
    is_named = column.name in disclosure.columns and not column.is_sensitive
    if suspect.kind == "not null" or not is_named or _totals(chosen)[0] < disclosure.min_rows:
        return None
    return chosen[0].value, chosen[-1].value


def _shows(column: SharedColumn, bucket: Bucket, disclosure: Disclosure) -> bool:
    """Whether a leading value may be shown. The warehouse's own test may have ignored case."""
    stayed_behind = bucket.value is None and not bucket.is_null
    if stayed_behind or column.is_sensitive or bucket.differing < disclosure.min_rows:
        return False
    return disclosure.allows(column.name, bucket.value)


def _group(name: str, bucket: Bucket, sum_column: str | None) -> Group:
    group = Group(name, bucket.value, bucket.rows, bucket.differing)
    if not sum_column or not bucket.base_sum:
        return group
    change = float(f"{(bucket.head_sum - bucket.base_sum) / bucket.base_sum:.2g}")
    return replace(group, sum_column=sum_column, sum_change=round(change, 9))


def _totals(buckets: Sequence[Bucket]) -> tuple[int, int]:
    """The differing rows, and all rows."""
    return sum(item.differing for item in buckets), sum(item.rows for item in buckets)


def _distinct(buckets: Sequence[Bucket]) -> int:
    return sum(item.distinct for item in buckets)


def _share(part: int, whole: int) -> float:
    """It has two significant digits, and is 1 only for the whole."""
    return 1.0 if part == whole else min(float(f"{part / whole:.2g}"), 0.99)


def _log_ways(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
