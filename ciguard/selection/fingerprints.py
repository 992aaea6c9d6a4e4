"""A node's inputs as dbt resolved them on this target. Plans and fingerprints are made of these."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ciguard.canonical.jinja import canonical_value
from ciguard.jinja.dependencies import Dependencies, Item
from ciguard.jinja.reads import ANY
from ciguard.model.digest import digest
from ciguard.model.project import FileHash, Node, Project
from ciguard.model.waivers import META_KEY
from ciguard.selection.analysis import Analysis, Analyzer
from ciguard.selection.inputs import Inputs, Meanings, Values
from ciguard.selection.properties import enforces_contract
from ciguard.selection.refs import lookup_name, mocked_refs, required_ids
from ciguard.selection.written_config import (
    INERT_CONFIG,
    RELATION_KEYS,
    without_prose,
    written_relation,
)

# dbt and its adapters take these mappings by key, so only the user's Jinja can see their order.
_UNORDERED = ("column_types", "persist_docs", "grants", "quoting", "partition_by", "labels")


class ResolvedInputs(Inputs):
    """Inputs that are exact, but hold only for this target, these `--vars` and this environment."""

    def __init__(self, project: Project) -> None:
        super().__init__(Analyzer(project))

    def variables_of(self, dependencies: Dependencies) -> Values:
        for pattern in dependencies.taken_from("env_var"):
            for name, value in self.project.env_vars.items():
                if fnmatchcase(name, pattern):
                    yield Item("env var", name), value

    def _config(self, node: Node, analysis: Analysis) -> Values:
        # The Jinja that sets a value counts too, since another target may take another branch.
        for key, written_values in analysis.config.items():
            computed = [written.value for written in written_values if written.computed]
            if computed and key not in INERT_CONFIG:
                yield Item("config source", key), computed
        for key, value in node.config.items():
            if key in INERT_CONFIG or key in RELATION_KEYS:
                continue
            is_unordered = key in _UNORDERED and not _reads_config(analysis.whole, key)
            if is_unordered and isinstance(value, dict):
                value = dict(sorted(value.items(), key=repr))
            yield Item("config", key), canonical_value(value)

    def _particular_values(self, node: Node, analysis: Analysis) -> Values:
        if enforces_contract(node):
            yield Item("contract"), _contract(node)
        if relation := node.relation:
            yield Item("relation"), (relation.database, relation.schema, relation.identifier)
        else:
            yield Item("relation"), None
        yield Item("parents"), node.parents
        yield from self.variables_of(analysis.whole)
        if node.kind == "source":
            computed = [part for part in written_relation(node) if "{" in str(part)]
            yield Item("config source", "schema"), canonical_value(computed)

    def _ambiguous_refs(self, node: Node) -> Meanings:
        # A ref can work only if it means one of the nodes that dbt knows to be read.
        read = defaultdict(list)
        for node_id in sorted(set(required_ids(node))):
            if parent := self.project.nodes.get(node_id):
                read[lookup_name(parent)].append(node_id)
        for ref in self._refs(node) | mocked_refs(node):
            chosen = self._chosen(ref, node.package)
            if ref.lookup_name in read and read[ref.lookup_name] != chosen:
                yield ref, chosen

    def _property(self, node: Node, name: str, analysis: Analysis) -> Any:
        return without_prose(_resolved_property(node, name), META_KEY)

    def _unit_test_arguments(self, node: Node) -> Any:
        assert node.test is not None
        return dict(node.test.arguments)

    def _file_hash(self, file: FileHash) -> str:
        return file.exact

    def _graph_nodes(self) -> Iterable[Node]:
        return self.project.nodes.values()

    def _graph_links(self, node: Node, analysis: Analysis) -> list[Any]:
        return [node.parents, str(node.relation)]


def _reads_config(dependencies: Dependencies, key: str) -> bool:
    """Say whether the user's Jinja may read this key of the node's config."""
    if dependencies.taken_from("model") & {ANY, "config", "unrendered_config"}:
        return True
    return any(fnmatchcase(key, pattern) for pattern in dependencies.taken_from("config"))


def _contract(node: Node) -> Any:
    columns = []
    for column in node.columns:
        columns.append((column.name, column.data_type, column.quoted, column.constraints))
    return columns, node.constraints


def _resolved_property(node: Node, name: str) -> Any:
    if name == "columns":
        # A column's second field is its description, which is a property of its own.
        return [(column.name, *astuple(column)[2:]) for column in node.columns]
    if name == "meta":
        # In pairs, a key that happens to be called `description` is not taken for prose.
        return [(key, repr(value)) for key, value in node.meta.items() if key != META_KEY]
    if name == "external_location":
        return _external_location(node)
    if name == "tags":
        return node.tags, node.config.get("tags")
    if name == "constraints":
        return node.constraints
    return node.properties.get(name), node.config.get(name)


def _external_location(source: Node) -> Any:
    """Give a dbt-duckdb source's location, with the values of `meta` that may be put into it."""
    location = str(source.config.get("external_location") or source.meta["external_location"])
    filled_in = []
    for key, value in sorted(source.meta.items(), key=repr):
        if str(key) in location:
            filled_in.append(repr(value))
    return [source.meta.get("external_location"), source.meta.get("formatter")], filled_in


class Fingerprints(Mapping[str, str]):
    """Fingerprints by node id. They are made when one is first needed, as in most runs none is.

    They are exact, but hold only for this target, this version of dbt and this environment.
    """

    def __init__(self, inputs: ResolvedInputs, ids: Sequence[str]) -> None:
        """`ids` has all the ancestors of each node before that node."""
        self._inputs = inputs
        self._ids = ids

    def __getitem__(self, node_id: str) -> str:
        return self._digests[node_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    @cached_property
    def _digests(self) -> dict[str, str]:
        inputs = self._inputs
        project = inputs.project
        items = dict(inputs.shared)
        # A plan does without these, since both its sides see one environment.
        for dependencies in inputs.analyzer.preparations.values():
            items.update(inputs.variables_of(dependencies))
        shared = digest([project.dbt_version, project.adapter, sorted(items.items())])
        found: dict[str, str] = {}
        for node_id in self._ids:
            node = project.nodes[node_id]
            parents = [found.get(parent) for parent in node.parents]
            found[node_id] = digest([shared, inputs.as_text(node), parents])
        return found
