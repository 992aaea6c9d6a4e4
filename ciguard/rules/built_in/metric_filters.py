"""Finds the dimensions and entities that a metric or a saved query names, and that are not there.

dbt's parse lets such a name pass, so only a query of the metric would fail.
"""

import re
from collections.abc import Iterator, Mapping

from ciguard.jinja.parsing import strings_in
from ciguard.model.plan import Change
from ciguard.model.project import Location, Project
from ciguard.yaml.tree import Document, Part

_REFERENCE = re.compile(r"""\b(?:Dimension|TimeDimension|Entity)\(\s*\\?['"](\w+)""")
_KEYS_WITH_REFERENCES = ("filter", "where", "group_by", "order_by")


def dangling_references(change: Change) -> Iterator[tuple[str, str, Location]]:
    """Yield each reference with the name that it misses, unless the base misses that too."""
    files = change.head.yaml_files
    old_files = change.base.yaml_files if change.base else {}
    names = _defined_names(change.head)
    old_names = _defined_names(change.base) if change.base else set()
    if old_names <= names:
        # No name is gone, so only an edited file can have a new fault.
        files = {path: text for path, text in files.items() if text != old_files.get(path)}
    references = list(_references(files))
    old = {reference for reference, _ in _references(old_files)} if references else set()
    for reference, location in references:
        parts = reference.lower().split("__")
        # The last part may be a grain, which no semantic model defines.
        may_have_grain = len(parts) > 2 or parts[0] == "metric_time"
        if may_have_grain and parts[-1] not in old_names:
            parts.pop()
        for name in parts:
            if name not in names and (name in old_names or reference not in old):
                yield reference, name, location


def _references(files: Mapping[str, str]) -> Iterator[tuple[str, Location]]:
    for path, text in files.items():
        if not _REFERENCE.search(text):
            continue
        file = Document(path, text)
        for value in _values_with_references(file.root):
            for match in _REFERENCE.finditer(file.text, value.start, value.end):
                yield match[1], Location(path, file.line(match.start()))


def _values_with_references(part: Part) -> Iterator[Part]:
    config = part.get("config")
    if config and (config.text("enabled") or "").lower() == "false":
        return
    for key, value in part.pairs:
        if key.value in _KEYS_WITH_REFERENCES:
            yield from (each for each in value.walk() if each.kind == "scalar")
        elif value.kind != "alias":
            yield from _values_with_references(value)
    for item in part.items:
        yield from _values_with_references(item)


def _defined_names(project: Project) -> set[str]:
    """To take too many only lets a wrong name pass."""
    names = {"metric_time"}
    for entry in project.other_entries:
        names.add(str(entry.get("primary_entity")))
        for section in ("entities", "dimensions"):
            names.update(str(item.get("name")) for item in entry.get(section) or ())
    # From dbt 1.12 on, a model's own entry can define them.
    for node in project.nodes.values():
        if node.entry.get("semantic_model"):
            names.update(strings_in(node.entry, with_keys=False))
    return {name.lower() for name in names}
