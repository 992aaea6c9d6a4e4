"""How a node's built columns differ between the base and the head."""

from collections.abc import Iterator, Mapping, Sequence, Set
from difflib import get_close_matches

from ciguard.columns.names import built_by_key
from ciguard.columns.renames import NewNames, SideColumns, likely_renames, under_new_names
from ciguard.columns.unnamed import is_unnamed
from ciguard.model.facts import BuiltColumn, Facts, Origin
from ciguard.model.plan import Change
from ciguard.model.report import ColumnChange


def column_changes(change: Change, facts: Facts) -> dict[str, list[ColumnChange]]:
    """The changed columns of each planned node whose columns are known on both sides."""
    changes: dict[str, list[ColumnChange]] = {}
    # The plan has parents first, so a node's comparison knows what its parents have renamed.
    new_names: dict[tuple[str, str], str] = {}
    guesses: set[tuple[str, str]] = set()
    for node_id in change.plan.nodes:
        if node_id not in facts.columns or node_id not in facts.base_columns:
            continue
        changes[node_id] = list(_compare(change.head.adapter, node_id, facts, new_names, guesses))
        for changed in changes[node_id]:
            if changed.change == "renamed":
                new_names[node_id, changed.column] = changed.after or ""
            if changed.guessed:
                guesses.add((node_id, changed.column))
    return changes


def _compare(
    adapter: str, node_id: str, facts: Facts, upstream: NewNames, guesses: Set[tuple[str, str]]
) -> Iterator[ColumnChange]:
    """One node's renamed, removed, added and retyped columns, in that order."""
    before = built_by_key(adapter, facts.base_columns[node_id])
    after = built_by_key(adapter, facts.columns[node_id])
    removed = _only_in(before, after)
    added = _only_in(after, before)
    renames = {}
    if removed and added:
        base_lineage = facts.base_lineage.get(node_id, {})
        base = SideColumns(facts.base_columns[node_id], removed, base_lineage)
        head = SideColumns(facts.columns[node_id], added, facts.lineage.get(node_id, {}))
        for old_name, new_name in likely_renames(base, head, upstream).items():
            old_origins, new_origins = base.lineage.get(old_name), head.lineage.get(new_name)
            # A pivot's value that goes while another comes is no rename.
            if is_unnamed(old_name) or is_unnamed(new_name):
                continue
            # Of two columns that come from no parent, only the names can tell that they are one.
            has_no_origin = old_origins == new_origins == ()
            if has_no_origin and not get_close_matches(old_name.lower(), [new_name.lower()]):
                continue
            renames[old_name] = new_name
            is_sure = _pass_on_one_column(old_origins, new_origins, upstream, guesses)
            yield ColumnChange(node_id, old_name, "renamed", old_name, new_name, not is_sure)

    new_names = set(renames.values())
    for column in removed:
        if column.name not in renames:
            yield ColumnChange(node_id, column.name, "removed")
    for column in added:
        if column.name not in new_names:
            yield ColumnChange(node_id, column.name, "added")
    # A struct's type changes with its fields, which are reported themselves.
    structs = {column.parent for column in after.values()}
    for key, new in after.items():
        old = before.get(key)
        if old and old.type.lower() != new.type.lower() and new.name not in structs:
            yield ColumnChange(node_id, new.name, "retyped", old.type, new.type)


def _pass_on_one_column(
    old: Sequence[Origin] | None,
    new: Sequence[Origin] | None,
    upstream: NewNames,
    guesses: Set[tuple[str, str]],
) -> bool:
    """Whether both columns are the same column of a parent, as it is. Anything less is a guess."""
    if not old or not new or not all(origin.unchanged for origin in (*old, *new)):
        return False
    if any((origin.node, origin.column) in guesses for origin in old):
        return False
    return under_new_names(old, upstream) == under_new_names(new, {})


def _only_in(
    side: Mapping[str, BuiltColumn], other_side: Mapping[str, BuiltColumn]
) -> list[BuiltColumn]:
    """The columns that the other side lacks, without the fields of a struct that it lacks."""
    by_name = {column.name: column for key, column in side.items() if key not in other_side}
    return [column for column in by_name.values() if column.parent not in by_name]
