"""Finds the lines at which dbt's property files describe a node, a column or a test."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from ciguard.model.project import Location, Node, Project, TestDetails
from ciguard.yaml.edits import KeyPath
from ciguard.yaml.tree import Document, Part

SECTIONS = {kind: f"{kind}s" for kind in ("model", "seed", "snapshot", "unit_test", "exposure")}


class ListItem(NamedTuple):
    """An item of a list, and the keys that lead to it."""

    part: Part
    path: KeyPath

    def items(self, key: str) -> Iterator["ListItem"]:
        for index, part in enumerate(self.part.list_at(key)):
            yield ListItem(part, (*self.path, key, index))


@dataclass(frozen=True)
class EntryLines:
    """A node's entry, and for a versioned model its item under `versions:`."""

    main: ListItem
    version: ListItem | None = None

    @cached_property
    def columns(self) -> dict[str, ListItem]:
        """The item of each listed column, by name. A version's own item overrides the model's."""
        columns = {}
        for holder in filter(None, (self.main, self.version)):
            for item in holder.items("columns"):
                if (name := item.part.text("name")) is not None:
                    columns[name] = item
        return columns


class PropertyFile(Document):
    """A YAML file in which dbt looks for models, seeds, snapshots, sources and unit tests."""

    @cached_property
    def entries(self) -> dict[tuple[str, str], EntryLines]:
        """The file's entries, by the kind and the name of what they describe."""
        root, entries = ListItem(self.root, ()), {}
        for kind, section in SECTIONS.items():
            for item in root.items(section):
                entries[kind, item.part.text("name") or ""] = EntryLines(item)
        for source in root.items("sources"):
            for table in source.items("tables"):
                name = f"{source.part.text('name')}.{table.part.text('name')}"
                entries["source", name] = EntryLines(table)
        return entries

    def entry(self, node: Node) -> EntryLines | None:
        """A node's entry in this file, with the item of its version if it has one."""
        names = [node.declared_name]
        if node.kind != "source":
            # An entry that a renamed node has adopted goes by the old name until it is rewritten.
            names.append(node.entry.get("name", ""))
        # Older versions of dbt accept a seed's entry under `models:`.
        for name, kind in product(filter(None, names), (node.kind, "model")):
            if entry := self.entries.get((kind, name)):
                for version in entry.main.items("versions"):
                    if node.version and version.part.text("v") == node.version:
                        return EntryLines(entry.main, version)
                return entry
        return None

    def find(self, node: Node, column: str | None) -> Location:
        """The line of a node's column, or else of its entry, or else the file without a line."""
        entry = self.entry(node)
        if entry is None:
            return Location(self.path)
        if column in entry.columns:
            return self.locate(entry.columns[column].part)
        if entry.version:
            return self.locate(entry.version.part, "v")
        return self.locate(entry.main.part)

    def locate(self, part: Part, key: str = "name") -> Location:
        """The line of a mapping's key, or the mapping's first line if it lacks that key."""
        pair = part.pair(key)
        offset = pair[0].start if pair else part.start
        return Location(self.path, self.line(offset))


class Positions:
    """Parses a project's YAML files as they are asked for, each once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[str, PropertyFile] = {}

    def file(self, path: str) -> PropertyFile:
        if path not in self._files:
            self._files[path] = PropertyFile(path, self._project.yaml_files.get(path, ""))
        return self._files[path]

    def of(self, node: Node, column: str | None = None) -> Location:
        """The column's `name:` line, else the entry's, else the node's own file."""
        return self.file(node.yaml_path or node.path).find(node, column)

    def of_test(self, test: Node) -> Location:
        """The line that declares a generic test or a unit test, or a singular test's own file."""
        file, details, nodes = self.file(test.path), test.test, self._project.nodes
        subjects = [nodes[node_id] for node_id in test.subjects if node_id in nodes]
        if test.kind == "unit_test":
            # Two models may each have a unit test of one name, so the model must match too.
            models = {subject.declared_name for subject in subjects}
            for item in file.root.list_at(SECTIONS["unit_test"]):
                if item.text("name") == test.declared_name and item.text("model") in models:
                    return file.locate(item)
            return self.of(test)
        for subject in subjects:
            if details and details.generic and (entry := file.entry(subject)):
                calls = [item for item in _test_items(entry, details) if _calls(item, details)]
                if not calls:
                    return self.of(subject, details.column)
                best = max(calls, key=lambda call: _likeness(call, test.short_name, details))
                return Location(file.path, file.line(best.start))
        return Location(test.path)


def _test_items(entry: EntryLines, details: TestDetails) -> Iterator[Part]:
    """The tests listed under the tested column, followed by those of the entry itself."""
    name = details.column or ""
    # dbt hands a test the name of a `quote: true` column in quotes.
    column = entry.columns.get(name) or entry.columns.get(name.strip('"`'))
    for holder in filter(None, (column, entry.version, entry.main)):
        for key in ("data_tests", "tests"):
            yield from holder.part.list_at(key)


def _calls(item: Part, details: TestDetails) -> bool:
    """Whether an item calls the test's macro: as a bare name, by `test_name`, or as a key."""
    if details.generic in (item.resolved.value, item.text("test_name")):
        return True
    return any(key.value == details.generic for key, _ in item.pairs)


def _likeness(item: Part, name: str, details: TestDetails) -> tuple[bool, int]:
    """How well a call fits a test, among several calls of the same generic test."""
    body = item.get(details.generic or "") or item
    arguments = body.get("arguments") or body
    score = 0
    for key, value in details.arguments.items():
        if written := arguments.get(key):
            score += 1 if _is_written_as(value, written) else -1
    return body.text("name") == name, score


def _is_written_as(argument: object, written: Part) -> bool:
    """Whether a test's argument, a scalar or a list, has the text of this part, case aside."""
    parts = written.items or [written]
    values = argument if isinstance(argument, list | tuple) else [argument]
    texts = [part.resolved.value.lower() for part in parts]
    return texts == [str(value).lower() for value in values]
