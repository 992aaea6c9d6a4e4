"""Entries in the YAML that describe nothing."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from inspect import cleandoc

from ciguard.docs.positions import Positions, entry_name
from ciguard.plan import Change
from ciguard.project import Project
from ciguard.rules.registry import Problem, Rule

yaml_orphan = Rule(
    "yaml-orphan",
    cleandoc(
        """A YAML entry matches no model, seed or snapshot.

        dbt only warns, and ignores the entry with all its tests. It is usually a misspelt name, or
        what a rename or a deletion left behind. The entry of a disabled model is no orphan."""
    ),
    waivable=False,
)


def files_to_search(change: Change) -> list[str]:
    """The files that changed, and those whose node is gone."""
    head, base = change.head, change.base
    if base is None:
        return sorted(head.yaml_files)
    changed = {path for path, text in head.yaml_files.items() if base.yaml_files.get(path) != text}
    bereft = {
        node.yaml_path or ""
        for node in (*base.nodes.values(), *base.disabled.values())
        if node.id not in head.nodes and node.id not in head.disabled
    }
    return sorted(changed | (bereft & head.yaml_files.keys()))


def old_orphans(change: Change, paths: Iterable[str]) -> set[str]:
    """The base's orphans in these files and in deleted ones, since an entry may have moved."""
    base = change.base
    if base is None:
        return set()
    deleted = base.yaml_files.keys() - change.head.yaml_files.keys()
    return {problem.detail for problem in orphans(base, Positions(base), [*paths, *deleted])}


def orphans(project: Project, positions: Positions, paths: Iterable[str]) -> Iterator[Problem]:
    nodes = [*project.nodes.values(), *project.disabled.values()]
    known = {(node.kind, entry_name(node)) for node in nodes}
    # Older versions of dbt accept a seed's entry under `models:`.
    attached = {(node.yaml_path, entry_name(node)) for node in nodes if not node.is_test}
    for path in paths:
        file = positions.file(path)
        for (kind, name), entry in file.entries.items():
            if kind in ("source", "unit_test") or "{" in name:
                continue
            if (kind, name) in known or (path, name) in attached:
                continue
            lacking = [entry_name(n) for n in nodes if n.kind == kind and not n.yaml_path]
            guess = get_close_matches(name, lacking, n=1)
            yield Problem(
                f"The entry `{name}` matches no {kind}."
                + (f" Is it meant for {guess[0]}?" if guess else ""),
                "Correct its name, or remove the entry.",
                detail=f"{kind}.{name}",
                location=file.locate(entry.main),
            )
