"""All that can change one node's result, apart from its parents' results, as named digests.

This is the part that the fingerprint and the receipt key share. What is particular to each is in
`fingerprints` and `receipt_keys`. Receipts store hashes of these values, so a change to the shape
of one ends every receipt that depends on it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any

from ciguard.canonical.jinja import canonical_template, canonical_value
from ciguard.canonical.sql_tokens import ends_in_comment, engine_of
from ciguard.jinja.dependencies import Dependencies, Item
from ciguard.model.digest import digest
from ciguard.model.project import FileHash, Node, Ref
from ciguard.selection.analysis import Analysis, Analyzer
from ciguard.selection.properties import METADATA, properties_read
from ciguard.selection.refs import RefIndex
from ciguard.selection.written_config import without_prose

_SOURCE_PROPERTIES = ("external", "loader", "freshness", "loaded_at_field")
_COSMETIC_FLAGS = re.compile("send_anonymous_usage_stats|use_colors.*|printer_width|log_.*|debug")
# This finds a materialization that puts more text on the query's last line.
_CONTINUES_QUERY = re.compile(r"\b(?:sql|compiled_code)\s*(?:-\}\}|\}\}[ \t]*[^\s;]|~)")
_OWN_PACKAGE_FIRST = "require_ref_searches_node_package_before_root"

# A node's inputs, each with its value before that is hashed.
Values = Iterator[tuple[Item, Any]]
# Some refs, each with the ids of the nodes that it means.
Meanings = Iterable[tuple[Ref, list[str]]]


class Inputs(ABC):
    """The inputs of one side's nodes. A subclass says in which form each of them counts."""

    def __init__(self, analyzer: Analyzer, ignoring_graph: Set[str] = frozenset()) -> None:
        self.analyzer = analyzer
        self.project = analyzer.project
        self._ignoring_graph = ignoring_graph
        self._node_digests: dict[tuple[str, str], dict[Item, str]] = {}
        self._item_digests: dict[tuple[str, Item], str] = {}
        self._graph_digests: dict[tuple[str, ...], str] = {}

    @abstractmethod
    def _config(self, node: Node, analysis: Analysis) -> Values:
        """Yield the node's config, key by key."""

    @abstractmethod
    def _particular_values(self, node: Node, analysis: Analysis) -> Values:
        """Yield the inputs that have no shared form, such as the contract and the relation."""

    @abstractmethod
    def _ambiguous_refs(self, node: Node) -> Meanings:
        """Yield each ref whose meaning the node's parents do not show. Few nodes have one.

        A model that reads `ref('a')` beside `ref('a', v=1)` and `ref('a', v=2)` keeps its parents
        when `latest_version` moves. So does one whose ref is in a branch that a parse skips.
        """

    @abstractmethod
    def _property(self, node: Node, name: str, analysis: Analysis) -> Any:
        """Give the value of a property that dbt renders or merges, such as `meta` or `tags`."""

    @abstractmethod
    def _unit_test_arguments(self, node: Node) -> Any:
        """Give a unit test's `given`, `expect` and `overrides`."""

    @abstractmethod
    def _file_hash(self, file: FileHash) -> str:
        """Choose between the two hashes of a data file."""

    @abstractmethod
    def _graph_nodes(self) -> Iterable[Node]:
        """Give the nodes that Jinja may find in `graph`."""

    @abstractmethod
    def _graph_links(self, node: Node, analysis: Analysis) -> list[Any]:
        """Give what `graph` shows of the node's relation and of its parents."""

    def of(self, node: Node) -> dict[Item, str]:
        """Give a digest of each input of the node, except those in `shared`."""
        key = node.id, node.path
        if key not in self._node_digests:
            analysis = self.analyzer.analysis(node)
            own = {item: digest(value) for item, value in self._values(node, analysis)}
            self._node_digests[key] = own | self.of_dependencies(node.package, analysis.whole)
        return self._node_digests[key]

    def as_text(self, node: Node) -> str:
        """Join all of the node's digests, in an order that is the same every time."""
        parts = [f"{item.kind}:{item.name}={value}" for item, value in self.of(node).items()]
        return " ".join(sorted(parts))

    def of_dependencies(self, package: str, dependencies: Dependencies) -> dict[Item, str]:
        return {item: self.of_item(package, item) for item in dependencies.routes}

    def of_item(self, package: str, item: Item) -> str:
        """Give the digest of a macro or a var, which is empty if this side has no such one."""
        if (package, item) not in self._item_digests:
            if item.kind == "macro":
                self._item_digests[package, item] = self._macro_digest(item.name)
            else:
                self._item_digests[package, item] = self._var_digest(package, item.name)
        return self._item_digests[package, item]

    @cached_property
    def shared(self) -> dict[Item, str]:
        """The digests of the inputs that bear on every node."""
        settings = self.project.packages[self.project.name].settings
        flags = settings.get("flags", {})
        acting = {key: flags[key] for key in sorted(flags) if not _COSMETIC_FLAGS.fullmatch(key)}
        inputs = {
            Item("setting", "flags"): digest(acting),
            Item("setting", "quoting"): digest(sorted(settings.get("quoting", {}).items())),
        }
        for name, package in self.project.packages.items():
            if hooks := package.settings.get("on-run-start"):
                inputs[Item("on-run-start", name)] = digest(canonical_value(hooks))
            for path, content in self._contents(package.files):
                inputs[Item("on-run-start file", path)] = content
        for name, dependencies in self.analyzer.preparations.items():
            # Packages may see different values under one name, so their digests are joined.
            for item, value in self.of_dependencies(name, dependencies).items():
                inputs[item] = inputs.get(item, "") + value
            meanings = self._hook_refs(name, dependencies.reads.refs)
            for ref_name, ids in _ids_by_name(meanings).items():
                item = Item("on-run-start ref", ref_name)
                inputs[item] = inputs.get(item, "") + digest(ids)
        for path, content in self._contents(self.project.plugin_files):
            inputs[Item("plugin file", path)] = content
        return inputs

    def _macro_digest(self, macro_id: str) -> str:
        macro = self.project.macros.get(macro_id)
        if macro is None:
            return ""
        return digest([canonical_template(macro.code), self._contents(macro.files)])

    def _var_digest(self, package: str, name: str) -> str:
        if package not in self.project.packages:
            return ""
        values = self.analyzer.walker(package).context.vars
        if name not in values:
            return ""
        files = self.project.var_files.get(name, {})
        return digest([canonical_value(values[name]), self._contents(files)])

    def _values(self, node: Node, analysis: Analysis) -> Values:
        """Yield the node's inputs, apart from the macros and vars that it depends on."""
        yield Item("code"), self.analyzer.code_of(node, analysis.prints)
        if self._last_comment_acts(node, analysis):
            yield Item("last comment"), True
        yield from self._config(node, analysis)
        yield from self._files(node)
        for name, ids in _ids_by_name(self._ambiguous_refs(node)).items():
            yield Item("ref", name), ids
        for metric_id, entry in node.metrics.items():
            yield Item("metric", metric_id.removeprefix("metric.")), canonical_value(entry)
        if node.test:
            yield Item("arguments"), self._arguments(node)
        for name in properties_read(node, analysis):
            yield Item("property", name), self._property_value(node, name, analysis)
        if analysis.whole.taken_from("graph") and node.id not in self._ignoring_graph:
            yield Item("graph"), self._graph_digest(analysis)
        yield from self._particular_values(node, analysis)

    def _hook_refs(self, package: str, refs: Iterable[Ref]) -> Meanings:
        """Resolve the refs of a package's `on-run-start`, which has no parents to compare."""
        return [(ref, self._chosen(ref, package)) for ref in refs]

    def _refs(self, node: Node) -> set[Ref]:
        return self.analyzer.analysis(node).whole.reads.refs.union(node.refs)

    def _chosen(self, ref: Ref, package: str) -> list[str]:
        """Give the id that dbt takes for a ref, or all the candidates if it could not choose."""
        project = self.project
        order = [project.name, package]
        if project.packages[project.name].settings.get("flags", {}).get(_OWN_PACKAGE_FIRST):
            order.reverse()
        candidates = sorted(self._enabled.resolve(ref))
        for preferred in order:
            for node_id in candidates:
                if project.nodes[node_id].package == preferred:
                    return [node_id]
        return candidates

    @cached_property
    def _enabled(self) -> RefIndex:
        return RefIndex(self.project.nodes.values())

    def _files(self, node: Node) -> Values:
        contents = self._contents(node.files)
        if node.kind in ("seed", "unit_test"):
            # Only the content counts, so moving the file is no change.
            yield Item("rows"), [content for _, content in contents]
            return
        for path, content in contents:
            yield Item("file", path), content

    def _contents(self, files: Mapping[str, FileHash]) -> list[tuple[str, str]]:
        return [(path, self._file_hash(file)) for path, file in files.items()]

    def _arguments(self, node: Node) -> Any:
        """Give a test's arguments, or None for a node that is no test."""
        if node.test is None:
            return None
        if node.kind == "unit_test":
            return self._unit_test_arguments(node)
        return canonical_value(dict(node.test.arguments))

    def _property_value(self, node: Node, name: str, analysis: Analysis) -> Any:
        if name == "path":
            return node.path
        if name == "patch_path":
            return node.yaml_path
        if name == "raw_code":
            return node.code.replace("\r\n", "\n")
        if name == "description":
            texts = [node.description.replace("\r\n", "\n")]
            for column in node.columns:
                texts.append(column.description.replace("\r\n", "\n"))
            return texts
        return self._property(node, name, analysis)

    def _last_comment_acts(self, node: Node, analysis: Analysis) -> bool:
        """Say whether a comment that ends the query would swallow text that a macro adds."""
        if not ends_in_comment(node.code, engine_of(self.project.adapter)):
            return False
        macros = [self.project.macros[macro_id] for macro_id in analysis.whole.named("macro")]
        macros += self.analyzer.walker(node.package).context.materializations(node.materialized)
        return any(_CONTINUES_QUERY.search(macro.code) for macro in macros)

    def _graph_digest(self, reader: Analysis) -> str:
        """Hash all that `graph` shows. Prose and code count only if the reader names them."""
        texts: tuple[str, ...] = ()
        if "description" in reader.body.reads.words:
            texts += ("description",)
        if reader.whole.reads.words - {"description"}:
            texts += ("raw_code",)
        if texts not in self._graph_digests:
            nodes = sorted(digest(self._graph_entry(node, texts)) for node in self._graph_nodes())
            others = self.project.other_entries
            if "description" not in texts:
                others = without_prose(others)
            self._graph_digests[texts] = digest([nodes, others])
        return self._graph_digests[texts]

    def _graph_entry(self, node: Node, texts: tuple[str, ...]) -> list[Any]:
        """List what `graph` shows of one node, with the text properties named in `texts`."""
        analysis = self.analyzer.analysis(node)
        values = []
        for name in (*METADATA, *_SOURCE_PROPERTIES, *texts):
            values.append(self._property_value(node, name, analysis))
        values.append(node.id)
        values.append(sorted(self._config(node, analysis)))
        values.append(self._arguments(node))
        return values + self._graph_links(node, analysis)


def _ids_by_name(meanings: Meanings) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for ref, ids in sorted(meanings, key=repr):
        _, name = ref.lookup_name
        found.setdefault(name, []).extend(ids)
    return found
