"""Tells which new column took over from one that is gone.

The evidence gets weaker from the top of this file to the bottom. `ciguard docs` rewrites YAML, so
it accepts only an equal formula. The report's list of changed columns also accepts equal origins
and a likeness. A finding's "Renamed to ...?" accepts a mere guess from the names.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ciguard.columns.drift import Drift
from ciguard.columns.values import Value
from ciguard.model.facts import BuiltColumn, Columns, Lineage, Origin

# The new name of each renamed column, by its node's id and its old name.
NewNames = Mapping[tuple[str, str], str]

# Two names are similar from this ratio of difflib's on.
_SIMILAR_NAMES = 0.6
# A name is compared with this many others, since all pairs of a wide table would take minutes.
_MOST_CANDIDATES = 40


@dataclass(frozen=True)
class SideColumns:
    """A node's built columns on one side of the change."""

    built: Columns
    # The columns that the other side lacks.
    unmatched: Sequence[BuiltColumn]
    lineage: Lineage


def renames_by_formula(base: Mapping[str, Value], head: Mapping[str, Value]) -> dict[str, str]:
    """The new name of each column that the head computes in the same way under another name.

    Where several columns have one formula, their positions decide.
    """
    renames = {}
    for with_position in (True, False):
        gone = _unmatched_formulas(base, head, with_position)
        new = _unmatched_formulas(head, base, with_position)
        renames.update(_pair_up(gone, new))
    return renames


def likely_renames(base: SideColumns, head: SideColumns, upstream: NewNames) -> dict[str, str]:
    """The new name of each column that has the same origins as a new one, or else is like one.

    `upstream` has the renames in the node's parents, which leave a column's origins the same.
    """
    old_origins = _unmatched_origins(base, upstream)
    new_origins = _unmatched_origins(head, {})
    renames = _pair_up(old_origins, new_origins)
    taken = set(renames.values())
    # A rename leaves a column's type and its struct as they are.
    new_kinds = {new.name: (new.type, new.parent) for new in head.unmatched}
    new_by_kind = _names_by_signature(new_kinds)
    ranks: Counter[Hashable] = Counter()
    counterparts = {old.name: new.name for old, new in zip(base.built, head.built, strict=False)}
    for old in base.unmatched:
        kind = (old.type, old.parent)
        ranks[kind] += 1
        if old.name in renames:
            continue
        names = set(_nearest(new_by_kind[kind], ranks[kind] - 1))
        in_its_place = counterparts.get(old.name, "")
        if new_kinds.get(in_its_place) == kind:
            names.add(in_its_place)
        if origins := old_origins.get(old.name):
            names = {name for name in names if new_origins.get(name, origins) == origins}
        names = names - taken
        new_name = in_its_place if in_its_place in names else _most_similar(old.name, names)
        if new_name:
            renames[old.name] = new_name
            taken.add(new_name)
    return renames


def guess_by_name(stale_name: str, drift: Drift) -> str | None:
    """The unlisted column whose name is most like a stale one's, or else the only candidate."""
    names = [column.name for column in drift.unlisted]
    if len(names) == len(drift.stale) == 1:
        return names[0]
    if len(drift.stale) > _MOST_CANDIDATES:
        stale_names = [column.name.lower() for column in drift.stale]
        if stale_name.lower() not in stale_names:
            return None
        names = _nearest(names, stale_names.index(stale_name.lower()))
    return _most_similar(stale_name, names)


def _most_similar(name: str, others: Iterable[str]) -> str | None:
    spellings = {other.lower(): other for other in sorted(others)}
    similar = get_close_matches(name.lower(), spellings, n=1, cutoff=_SIMILAR_NAMES)
    return spellings[similar[0]] if similar else None


def _nearest(names: list[str], rank: int) -> list[str]:
    """The names around this index, or all where there are few."""
    start = max(0, min(rank - _MOST_CANDIDATES // 2, len(names) - _MOST_CANDIDATES))
    return names[start : start + _MOST_CANDIDATES]


def _pair_up(old: Mapping[str, Hashable], new: Mapping[str, Hashable]) -> dict[str, str]:
    """Pairs each old name with the new name of the same signature, if no third name has it."""
    new_by_signature = _names_by_signature(new)
    pairs = {}
    for signature, old_names in _names_by_signature(old).items():
        new_names = new_by_signature.get(signature, [])
        if len(old_names) == len(new_names) == 1:
            pairs[old_names[0]] = new_names[0]
    return pairs


def _names_by_signature(signatures: Mapping[str, Hashable]) -> dict[Hashable, list[str]]:
    names = defaultdict(list)
    for name, signature in signatures.items():
        names[signature].append(name)
    return names


def _unmatched_formulas(
    side: Mapping[str, Value], other_side: Mapping[str, Value], with_position: bool
) -> dict[str, Hashable]:
    """The formula of each column that the other side lacks, where it is known."""
    formulas: dict[str, Hashable] = {}
    for position, (name, value) in enumerate(side.items()):
        if value.known and name not in other_side:
            formulas[name] = (value.formula, position) if with_position else value.formula
    return formulas


def _unmatched_origins(side: SideColumns, new_names: NewNames) -> dict[str, Hashable]:
    """The origins of each column that the other side lacks, under their new names."""
    found: dict[str, Hashable] = {}
    for column in side.unmatched:
        if origins := side.lineage.get(column.name):
            found[column.name] = under_new_names(origins, new_names)
    return found


def under_new_names(origins: Iterable[Origin], new_names: NewNames) -> frozenset[tuple[str, str]]:
    """The node and the column of each origin, after the parents' renames."""
    pairs = [(origin.node, origin.column) for origin in origins]
    return frozenset((node, new_names.get((node, name), name)) for node, name in pairs)
