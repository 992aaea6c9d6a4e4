"""Finds the lines at which dbt's property files describe a node, a column or a test."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ciguard.model.project import Location, Node, Project, TestDetails
from ciguard.yaml.edits import KeyPath
from ciguard.yaml.tree import Document, Part

SECTIONS = {kind: f"{kind}s" for kind in ("model", "seed", "snapshot", "unit_test", "exposure")}
TEST_KEYS = ("data_tests", "tests")


@dataclass(frozen=True)
class EntryLines:
    """A node's entry, and for a versioned model its item under `versions:`."""

    main: Part
    path: KeyPath
    version: Part | None = None
    version_path: KeyPath | None = None

    @property
    def holders(self) -> list[Part]:
        """The mappings that can list its columns and tests. The first one wins."""
        if self.version:
            return [self.version, self.main]
        return [self.main]

    @cached_property
    def columns(self) -> dict[str, Part]:
        """The item of each listed column, by name. A version's own item overrides the model's."""
        return {name: item for name, item, _ in self._listed_columns()}

    @cached_property
    def column_paths(self) -> dict[str, KeyPath]:
        """The path to each item of `columns`, by name."""
        return {name: path for name, _, path in self._listed_columns()}

    def _listed_columns(self) -> Iterator[tuple[str, Part, KeyPath]]:
        holders = [(self.main, self.path)]
        if self.version and self.version_path:
            holders.append((self.version, self.version_path))
        for holder, path in holders:
            for index, item in enumerate(holder.list_at("columns")):
                name = item.text("name")
                if name is not None:
                    yield name, item, (*path, "columns", index)


class PropertyFile(Document):
    """A YAML file in which dbt looks for models, seeds, snapshots, sources and unit tests."""

    @cached_property
    def entries(self) -> dict[tuple[str, str], EntryLines]:
        """The file's entries, by the kind and the name of what they describe."""
        entries = {}
        for kind, section in SECTIONS.items():
            for index, item in enumerate(self.root.list_at(section)):
                name = item.text("name") or ""
                entries[kind, name] = EntryLines(item, (section, index))
        for source_index, source in enumerate(self.root.list_at("sources")):
            for table_index, table in enumerate(source.list_at("tables")):
                name = f"{source.text('name')}.{table.text('name')}"
                path = ("sources", source_index, "tables", table_index)
                entries["source", name] = EntryLines(table, path)
        return entries

    def entry(self, node: Node) -> EntryLines | None:
        """A node's entry in this file, with the item of its version if it has one."""
        entry = self._entry_by_name(node)
        if entry and node.version:
            for index, version in enumerate(entry.main.list_at("versions")):
                if version.text("v") == node.version:
                    version_path = (*entry.path, "versions", index)
                    return EntryLines(entry.main, entry.path, version, version_path)
        return entry

    def _entry_by_name(self, node: Node) -> EntryLines | None:
        names = [node.declared_name]
        if node.kind != "source":
            # An entry that a renamed node has adopted goes by the old name until it is rewritten.
            names.append(node.entry.get("name", ""))
        for name in filter(None, names):
            # Older versions of dbt accept a seed's entry under `models:`.
            for kind in (node.kind, "model"):
                if (kind, name) in self.entries:
                    return self.entries[kind, name]
        return None

    def find(self, node: Node, column: str | None) -> Location:
        """The line of a node's column, or else of its entry, or else the file without a line."""
        entry = self.entry(node)
        if entry is None:
            return Location(self.path)
        if column in entry.columns:
            return self.locate(entry.columns[column])
        if entry.version:
            return self.locate(entry.version, "v")
        return self.locate(entry.main)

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
        if test.kind == "unit_test":
            return self._of_unit_test(test)
        details = test.test
        if details is None or details.generic is None:
            return Location(test.path)
        file = self.file(test.path)
        for subject_id in details.subjects:
            subject = self._project.nodes.get(subject_id)
            if subject is None:
                continue
            entry = file.entry(subject)
            if entry is None:
                continue
            calls = [item for item in _test_items(entry, details) if _calls(item, details)]
            if not calls:
                return self.of(subject, details.column)
            best = max(calls, key=lambda call: _likeness(call, test.short_name, details))
            return Location(file.path, file.line(best.start))
        return Location(test.path)

    def _of_unit_test(self, test: Node) -> Location:
        # Two models may each have a unit test of one name, so the model must match too.
        models = set()
        if test.test:
            for subject_id in self._project.nodes.keys() & test.test.subjects:
                models.add(self._project.nodes[subject_id].declared_name)
        file = self.file(test.path)
        for item in file.root.list_at(SECTIONS["unit_test"]):
            if item.text("name") == test.declared_name and item.text("model") in models:
                return file.locate(item)
        return self.of(test)


def _test_items(entry: EntryLines, details: TestDetails) -> Iterator[Part]:
    """The tests listed under the tested column, followed by those of the entry itself."""
    name = details.column or ""
    # dbt hands a test the name of a `quote: true` column in quotes.
    column = entry.columns.get(name) or entry.columns.get(name.strip('"`'))
    holders = entry.holders
    if column:
        holders = [column, *holders]
    for holder in holders:
        for key in TEST_KEYS:
            yield from holder.list_at(key)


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
        written = arguments.get(key)
        if written is None:
            continue
        if _is_written_as(value, written):
            score += 1
        else:
            score -= 1
    return body.text("name") == name, score


def _is_written_as(argument: object, written: Part) -> bool:
    """Whether a test's argument, a scalar or a list, has the text of this part, case aside."""
    parts = written.items or [written]
    values = argument if isinstance(argument, list | tuple) else [argument]
    texts = [part.resolved.value.lower() for part in parts]
    return texts == [str(value).lower() for value in values]
