"""Entries in the YAML that describe nothing."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from ciguard.model.plan import Change
from ciguard.model.project import Location, Node, Project
from ciguard.rules.declaration import Problem, built_in
from ciguard.yaml.positions import Positions

# An entry's kind and name.
EntryName = tuple[str, str]


@built_in("yaml-orphan", None, waivable=False)
def yaml_orphan() -> None:
    """A YAML entry matches no model, seed or snapshot.

    dbt only warns, and ignores the entry with all its tests. So a misspelt name is an error, as is
    an entry that a rename left behind (`ciguard docs` mends that). The entry of a deleted one loses
    nothing, and is a warning. An orphan that main has too never counts, whatever `enforce` says.
    The entry of a disabled model is no orphan.
    """


def files_to_search(change: Change) -> list[str]:
    """The YAML files that may have a new orphan: the changed ones, and those that lost a node."""
    head, base = change.head, change.base
    if base is None:
        return sorted(head.yaml_files)
    paths = {path for path, text in head.yaml_files.items() if base.yaml_files.get(path) != text}
    for node in (*base.nodes.values(), *base.disabled.values()):
        is_gone = node.id not in head.nodes and node.id not in head.disabled
        if is_gone and node.yaml_path and node.yaml_path in head.yaml_files:
            paths.add(node.yaml_path)
    return sorted(paths)


def old_orphans(change: Change, paths: Iterable[str]) -> set[EntryName]:
    """The base's orphans in these files and in deleted ones, since an entry may have moved."""
    base = change.base
    if base is None:
        return set()
    deleted = base.yaml_files.keys() - change.head.yaml_files.keys()
    return {name for name, _ in orphans(base, Positions(base), [*paths, *deleted])}


def orphans(
    project: Project, positions: Positions, paths: Iterable[str]
) -> Iterator[tuple[EntryName, Location]]:
    """The name and the location of each entry in these files that matches no node."""
    nodes = [*project.nodes.values(), *project.disabled.values()]
    known = {(node.kind, node.declared_name) for node in nodes}
    # Older versions of dbt accept a seed's entry under `models:`.
    attached = {(node.yaml_path, node.declared_name) for node in nodes if not node.is_test}
    for path in paths:
        file = positions.file(path)
        for (kind, name), entry in file.entries.items():
            has_jinja = "{" in name
            if has_jinja or kind in ("source", "unit_test"):
                continue
            if (kind, name) not in known and (path, name) not in attached:
                yield (kind, name), file.locate(entry.main)


class OrphanExplainer:
    """Says why an entry is an orphan, and what to do about it."""

    def __init__(self, change: Change) -> None:
        head, base = change.head, change.base
        self._without_entry = [node for node in head.nodes.values() if not node.yaml_path]
        # This has the head's version of each of the base's nodes, or None for a deleted one.
        self._heirs: dict[EntryName, Node | None] = {}
        if base:
            by_base_id = {old: head.nodes[new] for new, old in change.plan.base_ids.items()}
            for node in (*base.disabled.values(), *base.nodes.values()):
                self._heirs[node.kind, node.declared_name] = by_base_id.get(node.id)

    def problem(self, orphan: EntryName, location: Location) -> Problem:
        kind, name = orphan
        message = f"The entry `{name}` matches no {kind}."
        heir = self._heirs.get(orphan)
        if heir and not heir.yaml_path:
            fix = "Run `ciguard docs` to carry it over."
            if heir.version:
                fix = f"Change the entry's name to `{heir.declared_name}`."
            return Problem(f"{message} The {kind} is now {heir.name}.", fix, location=location)
        if orphan in self._heirs:
            verb = "renames" if heir else "deletes"
            message += f" This change {verb} that {kind}."
            return Problem(message, "Remove the entry.", location=location, severity="warning")
        candidates = [node.declared_name for node in self._without_entry if node.kind == kind]
        if guesses := get_close_matches(name, candidates, n=1):
            message += f" Is it meant for {guesses[0]}?"
        return Problem(message, "Correct its name, or remove the entry.", location=location)
