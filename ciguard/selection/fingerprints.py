"""All that can change one node's result, apart from its parents' results, as named digests.

Plans and fingerprints are made of these. `receipt_keys` builds on them, and receipts store its
hashes, so a change to the shape of a value can end every receipt that depends on it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

from ciguard.canonical.jinja import canonical_template, canonical_value
from ciguard.canonical.sql_tokens import ends_in_comment, engine_of
from ciguard.jinja.dependencies import Dependencies, Item
from ciguard.model.digest import digest
from ciguard.model.project import FileHash, Node, Project, Ref
from ciguard.selection.analysis import Analysis, Analyzer
from ciguard.selection.properties import (
    METADATA,
    enforces_contract,
    properties_read,
    reads_config,
    resolved_property,
)
from ciguard.selection.refs import RefIndex, lookup_name, mocked_refs, required_ids
from ciguard.selection.written_config import (
    INERT_CONFIG,
    RELATION_KEYS,
    without_prose,
    written_relation,
)

# dbt and its adapters take these mappings by key, so only the user's Jinja can see their order.
_UNORDERED = ("column_types", "persist_docs", "grants", "quoting", "partition_by", "labels")
_SOURCE_PROPERTIES = ("external", "loader", "freshness", "loaded_at_field")
_COSMETIC_FLAGS = re.compile("send_anonymous_usage_stats|use_colors.*|printer_width|log_.*|debug")
# This finds a materialization that puts more text on the query's last line.
_CONTINUES_QUERY = re.compile(r"\b(?:sql|compiled_code)\s*(?:-\}\}|\}\}[ \t]*[^\s;]|~)")
_OWN_PACKAGE_FIRST = "require_ref_searches_node_package_before_root"

# A node's inputs, each with its value before that is hashed.
Values = Iterator[tuple[Item, Any]]
# Some refs, each with the ids of the nodes that it means.
Meanings = Iterable[tuple[Ref, list[str]]]


class ResolvedInputs:
    """Inputs that are exact, but hold only for this target, these `--vars` and this environment."""

    _analyzer_type = Analyzer

    def __init__(self, project: Project, ignoring_graph: Set[str] = frozenset()) -> None:
        self.analyzer = self._analyzer_type(project)
        self.project = self.analyzer.project
        self._ignoring_graph = ignoring_graph
        self._node_digests: dict[tuple[str, str], dict[Item, str]] = {}
        self.of_item = cache(self._item_digest)
        self._graph_digest = cache(self._hash_graph)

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

    def variables_of(self, dependencies: Dependencies) -> Values:
        for pattern in dependencies.taken_from("env_var"):
            for name, value in self.project.env_vars.items():
                if fnmatchcase(name, pattern):
                    yield Item("env var", name), value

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

    def _item_digest(self, package: str, item: Item) -> str:
        """Give the digest of a macro or a var, which is empty if this side has no such one."""
        project = self.project
        if item.kind == "macro" and (macro := project.macros.get(item.name)):
            return digest([canonical_template(macro.code), self._contents(macro.files)])
        if item.kind == "var" and package in project.packages:
            values = self.analyzer.walker(package).context.vars
            if item.name in values:
                files = project.var_files.get(item.name, {})
                return digest([canonical_value(values[item.name]), self._contents(files)])
        return ""

    def _values(self, node: Node, analysis: Analysis) -> Values:
        """Yield the node's inputs, apart from the macros and vars that it depends on."""
        yield Item("code"), self.analyzer.code_of(node, analysis.prints)
        if self._last_comment_acts(node, analysis):
            yield Item("last comment"), True
        yield from self._config(node, analysis)
        contents = self._contents(node.files)
        if node.kind in ("seed", "unit_test"):
            # Only the content counts, so moving the file is no change.
            yield Item("rows"), [content for _, content in contents]
        else:
            yield from ((Item("file", path), content) for path, content in contents)
        for name, ids in _ids_by_name(self._ambiguous_refs(node)).items():
            yield Item("ref", name), ids
        for metric_id, entry in node.metrics.items():
            yield Item("metric", metric_id.removeprefix("metric.")), canonical_value(entry)
        if node.test:
            yield Item("arguments"), self._arguments(node)
        for name in properties_read(node, analysis):
            yield Item("property", name), self._property(node, name, analysis)
        if analysis.whole.taken_from("graph") and node.id not in self._ignoring_graph:
            yield Item("graph"), self._graph_digest(_texts_read(analysis))
        yield from self._particular_values(node, analysis)

    def _config(self, node: Node, analysis: Analysis) -> Values:
        # The Jinja that sets a value counts too, since another target may take another branch.
        for key, written_values in analysis.config.items():
            computed = [written.value for written in written_values if written.computed]
            if computed and key not in INERT_CONFIG:
                yield Item("config source", key), computed
        for key, value in node.config.items():
            if key in INERT_CONFIG or key in RELATION_KEYS:
                continue
            is_unordered = key in _UNORDERED and not reads_config(analysis.whole, key)
            if is_unordered and isinstance(value, dict):
                value = dict(sorted(value.items(), key=repr))
            yield Item("config", key), canonical_value(value)

    def _particular_values(self, node: Node, analysis: Analysis) -> Values:
        """Yield the inputs that a receipt's key has in another form, or not at all."""
        if enforces_contract(node):
            columns = [(it.name, it.data_type, it.quoted, it.constraints) for it in node.columns]
            yield Item("contract"), (columns, node.constraints)
        place = node.relation
        yield Item("relation"), place and (place.database, place.schema, place.identifier)
        yield Item("parents"), node.parents
        yield from self.variables_of(analysis.whole)
        if node.kind == "source":
            computed = [part for part in written_relation(node) if "{" in str(part)]
            yield Item("config source", "schema"), canonical_value(computed)

    def _ambiguous_refs(self, node: Node) -> Meanings:
        """Yield each ref whose meaning the node's parents do not show. Few nodes have one.

        A model that reads `ref('a')` beside `ref('a', v=1)` and `ref('a', v=2)` keeps its parents
        when `latest_version` moves. So does one whose ref is in a branch that a parse skips.
        """
        # A ref can work only if it means one of the nodes that dbt knows to be read.
        read = defaultdict(list)
        for node_id in sorted(set(required_ids(node))):
            if parent := self.project.nodes.get(node_id):
                read[lookup_name(parent)].append(node_id)
        for ref in self._refs(node) | mocked_refs(node):
            chosen = self._chosen(ref, node.package)
            if ref.lookup_name in read and read[ref.lookup_name] != chosen:
                yield ref, chosen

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

    def _contents(self, files: Mapping[str, FileHash]) -> list[tuple[str, str]]:
        return [(path, file.exact) for path, file in files.items()]

    def _arguments(self, node: Node) -> Any:
        """Give a test's arguments, or None for a node that is no test."""
        if node.test is None:
            return None
        arguments = dict(node.test.arguments)
        return arguments if node.kind == "unit_test" else canonical_value(arguments)

    def _property(self, node: Node, name: str, analysis: Analysis) -> Any:
        return resolved_property(node, name)

    def _last_comment_acts(self, node: Node, analysis: Analysis) -> bool:
        """Say whether a comment that ends the query would swallow text that a macro adds."""
        if not ends_in_comment(node.code, engine_of(self.project.adapter)):
            return False
        macros = [self.project.macros[macro_id] for macro_id in analysis.whole.named("macro")]
        macros += self.analyzer.walker(node.package).context.materializations(node.materialized)
        return any(_CONTINUES_QUERY.search(macro.code) for macro in macros)

    def _hash_graph(self, texts: tuple[str, ...]) -> str:
        """Hash all that `graph` shows, but of prose and code only the properties in `texts`."""
        digests = []
        for node in self._graph_nodes():
            analysis = self.analyzer.analysis(node)
            names = (*METADATA, *_SOURCE_PROPERTIES, *texts)
            entry = [self._property(node, name, analysis) for name in names]
            entry += [node.id, sorted(self._config(node, analysis)), self._arguments(node)]
            digests.append(digest(entry + self._graph_links(node, analysis)))
        others = self.project.other_entries
        if "description" not in texts:
            others = without_prose(others)
        return digest([sorted(digests), others])

    def _graph_nodes(self) -> Iterable[Node]:
        return self.project.nodes.values()

    def _graph_links(self, node: Node, analysis: Analysis) -> list[Any]:
        """Give what `graph` shows of the node's relation and of its parents."""
        return [node.parents, str(node.relation)]


def _texts_read(reader: Analysis) -> tuple[str, ...]:
    """Of what `graph` shows, prose and code count only if the reader names them."""
    texts: tuple[str, ...] = ()
    if "description" in reader.body.reads.words:
        texts += ("description",)
    if reader.whole.reads.words - {"description"}:
        texts += ("raw_code",)
    return texts


def _ids_by_name(meanings: Meanings) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for ref, ids in sorted(meanings, key=repr):
        _, name = ref.lookup_name
        found.setdefault(name, []).extend(ids)
    return found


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
