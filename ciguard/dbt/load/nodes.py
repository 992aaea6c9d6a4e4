"""Turns one of dbt's nodes into a Node. Attributes that dbt 1.6 lacks are read with getattr."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ciguard.dbt.load.data_files import DataFiles, hash_file
from ciguard.dbt.load.package_layout import Layout
from ciguard.dbt.load.python_files import PythonFiles
from ciguard.model.digest import digest, plain_data
from ciguard.model.project import (
    SEMANTIC_LANGUAGES,
    TEST_KINDS,
    Column,
    FileHash,
    Node,
    Ref,
    Relation,
    TestDetails,
)

_CODE = (".sql", ".py")
_PROPERTIES = {
    "model": ("access", "group", "deprecation_date", "time_spine"),
    "source": ("external", "quoting", "loader", "source_description"),
    "function": ("arguments", "returns"),
}
Entry = Mapping[str, Any]

_SECTIONS = {
    "model": "models",
    "seed": "seeds",
    "snapshot": "snapshots",
    "function": "functions",
    "test": "data_tests",
}
_OTHER_SECTIONS = ("exposures", "metrics", "groups", "semantic_models", "saved_queries")


class Entries:
    def __init__(self, manifest: Any) -> None:
        self.files: dict[str, Entry] = {}
        # A key is the package, the section, and the names that lead to the entry.
        self._entries: dict[tuple[str, ...], Entry] = {}
        for file_id, file in sorted(manifest.files.items()):
            # dbt keeps the content of a YAML file in `dfy`.
            if hasattr(file, "dfy"):
                self.files[file_id] = file.dfy or {}
                for key, entry in _named_entries(self.files[file_id]):
                    self._entries[(package_of(file_id), *key)] = entry

    def of(self, node: Any) -> Entry:
        """Give a node's entry, which is empty if it has none. Other versions are left out."""
        kind = node.resource_type.value
        patch_path = getattr(node, "patch_path", None)
        # The entry may be in another package than the node.
        package = package_of(patch_path) if patch_path else node.package_name
        if kind == "source":
            return self._of_source(node, package)
        if kind == "unit_test":
            return self._entries.get((package, "unit_tests", node.model, node.name), {})
        entry = self._entries.get((package, _SECTIONS[kind], node.name), {})
        versions = entry.get("versions")
        if not versions:
            return entry
        own = [version for version in versions if str(version["v"]) == str(node.version)]
        return {**entry, "versions": own or versions}

    def _of_source(self, node: Any, overriding_package: str) -> Entry:
        source_key = ("sources", node.source_name)
        table_key = (*source_key, node.name)
        entry = self._entries.get((node.package_name, *table_key), {})
        if overriding_package == node.package_name:
            return entry
        source = self._entries.get((overriding_package, *source_key), {})
        override = self._entries.get((overriding_package, *table_key), source)
        return {**entry, "override": override}

    def of_metrics(self, ids: Iterable[str]) -> dict[str, Entry]:
        """Give the entries of those among the ids that are metrics."""
        entries = {}
        for node_id in sorted(ids):
            kind, package, name = node_id.split(".", 2)
            if kind == "metric":
                entries[node_id] = self._entries.get((package, "metrics", name), {})
        return entries

    def others(self) -> tuple[Entry, ...]:
        """Give the entries of what is never built, such as exposures and metrics."""
        entries: list[Entry] = []
        for content in self.files.values():
            for section in _OTHER_SECTIONS:
                entries += content.get(section) or ()
        return tuple(entries)


class NodeReader:
    def __init__(self, manifest: Any, layout: Layout, entries: Entries, data: DataFiles) -> None:
        self._fixtures = getattr(manifest, "fixtures", {})
        self._layout = layout
        self._entries = entries
        self._data = data
        self._python = PythonFiles(data)

    def read(self, node: Any) -> Node:
        """Make a Node whose parents and subjects are as dbt has them. `link` completes those."""
        kind = node.resource_type.value
        path = self._layout.path(node.package_name, node.original_file_path)
        config = _plain(node.config)
        entry = self._entries.of(node)
        text = self._own_text(node, path)
        version = None if kind == "unit_test" else _text(getattr(node, "version", None))
        source_meta = getattr(node, "source_meta", None)
        meta = _merged(source_meta, getattr(node, "meta", None), config.get("meta"))
        depends_on = getattr(node, "depends_on", None)
        return Node(
            id=node.unique_id,
            kind=kind,
            name=_name(node, version),
            package=str(node.package_name),
            path=path,
            yaml_path=self._yaml_path(node, path),
            owned=self._layout.origin(node.package_name) == "own",
            language=_language(node, config),
            code=getattr(node, "raw_code", ""),
            config=config,
            relation=_relation(node, config),
            parents=tuple(sorted(set(getattr(depends_on, "nodes", ())))),
            version=version,
            description=node.description or "",
            columns=tuple(map(_column, getattr(node, "columns", {}).values())),
            meta=meta,
            tags=tuple(sorted(set(node.tags))),
            constraints=tuple(map(_plain, getattr(node, "constraints", ()))),
            test=_test(node),
            has_freshness=kind == "source" and bool(node.freshness),
            fqn=tuple(map(str, node.fqn)),
            text_hash=digest(text) if text else "",
            first_line=_first_line(node, text),
            entry=entry,
            properties=_properties(node),
            # A test whose macro does not exist depends on None.
            macros=tuple(sorted(set(getattr(depends_on, "macros", ())) - {None})),
            files=self._files(node, entry, {**meta, **config}),
            refs=_refs(node),
            metrics=self._entries.of_metrics(getattr(depends_on, "nodes", ())),
        )

    def _yaml_path(self, node: Any, path: str) -> str | None:
        if path.lower().endswith((".yml", ".yaml")):
            return path
        if node.patch_path:
            return self._layout.path_of(node.patch_path)
        return None

    def _own_text(self, node: Any, path: str) -> str:
        """Read the whole file of one of the user's SQL or Python nodes. Others have no text."""
        if self._layout.origin(node.package_name) != "own" or not path.lower().endswith(_CODE):
            return ""
        return (self._layout.root / path).read_text(encoding="utf-8", errors="replace")

    def _files(self, node: Any, entry: Entry, options: Entry) -> dict[str, FileHash]:
        """Hash the data files and the modules that a node reads."""
        kind = node.resource_type.value
        if kind == "seed":
            return self._own_file(node)
        if kind == "unit_test":
            return self._fixture_files(node)
        if kind == "source":
            files: dict[str, FileHash] = {}
            for location in _locations(node, entry, options):
                files |= self._data.at(location)
            return dict(sorted(files.items()))
        texts = [node.raw_code, options.get("sql_header", "")]
        for hook in (*options.get("pre-hook", ()), *options.get("post-hook", ())):
            texts.append(hook["sql"])
        files = self._data.named_in("\n".join(texts))
        if node.language == "python":
            files |= self._data.imported_by(node.raw_code)
            for used in sorted(self._python.of_model(node.raw_code)):
                files[used] = self._data.hash(used)
        return files

    def _fixture_files(self, test: Any) -> dict[str, FileHash]:
        files: dict[str, FileHash] = {}
        for mock in (*test.given, test.expect):
            fixture = self._fixtures.get(f"fixture.{test.package_name}.{mock.fixture}")
            if mock.fixture and fixture:
                files |= self._own_file(fixture)
        return files

    def _own_file(self, node: Any) -> dict[str, FileHash]:
        package, file = node.package_name, node.original_file_path
        return {self._layout.path(package, file): hash_file(self._layout.on_disk(package, file))}


def _language(node: Any, config: Mapping[str, Any]) -> str:
    """To dbt, whatever is in a `.sql` file is SQL."""
    language = str(getattr(node, "language", "sql"))
    return SEMANTIC_LANGUAGES.get(config.get("materialized", ""), language)


def _first_line(node: Any, text: str) -> int:
    """Give the line of the file's text on which the node's code starts."""
    if not text:
        return 1
    # Two snapshots in one file may have the same body.
    opening = rf"\{{%-?\s*snapshot\s+{re.escape(node.name)}\b"
    block = re.search(opening, text) if "snapshot" in text else None
    start = text.find(node.raw_code.replace("\r\n", "\n"), block.start() if block else 0)
    return text.count("\n", 0, max(start, 0)) + 1


def _name(node: Any, version: str | None) -> str:
    if node.resource_type.value == "source":
        return f"{node.source_name}.{node.name}"
    if version:
        return f"{node.name}.v{version}"
    return str(node.name)


def _refs(node: Any) -> tuple[Ref, ...]:
    # To ask a seed for its refs is an error.
    if node.resource_type.value == "seed":
        return ()
    refs = set()
    for ref in getattr(node, "refs", ()):
        arguments = tuple(str(part) for part in (ref.package, ref.name) if part)
        refs.add(Ref("ref", arguments, _text(ref.version)))
    return tuple(sorted(refs, key=repr))


def _relation(node: Any, config: Mapping[str, Any]) -> Relation | None:
    if node.resource_type.value in TEST_KINDS or config.get("materialized") == "ephemeral":
        return None
    return Relation(node.database, node.schema, node.identifier)


def _merged(*layers: Entry | None) -> dict[str, Any]:
    """Of two layers that have a key, the later counts."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged.update(layer or {})
    return merged


def _column(column: Any) -> Column:
    config = getattr(column, "config", None)
    config_tags = getattr(config, "tags", None) or ()
    return Column(
        name=column.name,
        description=column.description or "",
        meta=_merged(column.meta, getattr(config, "meta", None)),
        data_type=column.data_type,
        quoted=bool(column.quote),
        constraints=tuple(map(_plain, column.constraints)),
        tags=tuple(sorted({*column.tags, *config_tags})),
        extra=dict(column._extra),
    )


def _test(node: Any) -> TestDetails | None:
    if node.resource_type.value == "unit_test":
        parts = {key: _plain(getattr(node, key)) for key in ("given", "expect", "overrides")}
        return TestDetails(arguments={**parts, "model": node.model})
    if node.resource_type.value != "test":
        return None
    metadata = getattr(node, "test_metadata", None)
    if metadata is None:
        return TestDetails()
    return TestDetails(
        subjects=(node.attached_node,) if node.attached_node else (),
        column=node.column_name,
        generic=".".join(filter(None, (metadata.namespace, metadata.name))),
        arguments=dict(sorted(metadata.kwargs.items())),
    )


def _properties(node: Any) -> dict[str, Any]:
    """Give the YAML properties that are set, of those that dbt keeps outside the config."""
    properties = {}
    for name in _PROPERTIES.get(node.resource_type.value, ()):
        value = _plain(getattr(node, name, None))
        if value is not None:
            properties[name] = value
    latest_version = getattr(node, "latest_version", None)
    if latest_version is not None:
        properties["latest_version"] = str(latest_version)
    return properties


def _locations(source: Any, entry: Entry, options: Entry) -> set[str]:
    """Give where a source's files are on this target, and as written, which covers the others."""
    table = entry.get("table", {})
    names = {"name": source.name, "identifier": source.identifier, "schema": source.schema}
    written_names = {
        "identifier": table.get("identifier", source.name),
        "schema": entry.get("schema", source.source_name),
    }
    written: dict[str, Any] = {}
    for level in (entry, table):
        config = level.get("config") or {}
        written |= _merged(level.get("meta"), config.get("meta"), config)
    locations = set()
    for values in ({**options, **names}, {**written, **names, **written_names}):
        if location := values.get("external_location"):
            locations.add(_filled(str(location), values))
    if source.external and source.external.location:
        locations.add(source.external.location)
    return locations


def _filled(location: str, values: Entry) -> str:
    """Fill in `{name}` and `$name` as dbt-duckdb does."""
    return re.sub(
        r"\$?\{(\w+)\}|\$(\w+)",
        lambda match: str(values.get(match[1] or match[2], "*")),
        location,
    )


def _plain(value: Any) -> Any:
    """Turn one of dbt's objects into plain data."""
    if hasattr(value, "to_dict"):
        return plain_data(value.to_dict(omit_none=True))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return plain_data(value)


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def package_of(file_id: str) -> str:
    """Give the package in dbt's `package://path`."""
    return file_id.partition("://")[0]


def _named_entries(content: Entry) -> Iterator[tuple[tuple[str, ...], Entry]]:
    """Yield each entry of a YAML file, with its section and the names that lead to it."""
    for section in (*_SECTIONS.values(), "metrics"):
        for entry in content.get(section) or ():
            if isinstance(entry, dict):
                yield (section, str(entry.get("name"))), entry
    for entry in content.get("unit_tests") or ():
        yield ("unit_tests", str(entry.get("model")), str(entry.get("name"))), entry
    for entry in content.get("sources") or ():
        source = {key: value for key, value in entry.items() if key != "tables"}
        yield ("sources", str(entry["name"])), source
        for table in entry.get("tables") or ():
            yield ("sources", str(entry["name"]), str(table["name"])), {**source, "table": table}
