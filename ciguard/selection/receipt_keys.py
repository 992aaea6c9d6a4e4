"""The key that decides whether a receipt holds: a node's inputs as the repository spells them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import cache, cached_property
from typing import Any

from ciguard.canonical.jinja import canonical_value
from ciguard.jinja.dependencies import Item
from ciguard.model.digest import digest
from ciguard.model.graph import reachable
from ciguard.model.project import FileHash, Node, Project, Ref
from ciguard.model.waivers import META_KEY
from ciguard.selection.analysis import Analysis, WrittenAnalyzer
from ciguard.selection.fingerprints import Meanings, ResolvedInputs, Values
from ciguard.selection.properties import PLAIN_PROPERTIES, enforces_contract, properties_in_names
from ciguard.selection.refs import REFABLE_KINDS, RefIndex, mocked_refs, table_name
from ciguard.selection.written_config import (
    INERT_CONFIG,
    entry_levels,
    unit_test_rows,
    without_prose,
    written_relation,
)


def receipt_keys(
    project: Project, ids: Iterable[str], ignoring_graph: Set[str] = frozenset()
) -> dict[str, str]:
    """Give the receipt keys of these nodes.

    They are made from the repository's text alone, so are the same on any machine, target and day.
    For the nodes in `ignoring_graph`, what they read of `graph` does not count.
    """
    import networkx

    ids = list(ids)
    inputs = WrittenInputs(project, ignoring_graph)
    lineage = _Lineage(inputs)
    edges = {node_id: lineage.parents(node_id) for node_id in reachable(ids, lineage.parents)}
    graph = networkx.from_dict_of_lists(edges, create_using=networkx.DiGraph)
    # The refs of all branches together can make a cycle, whose nodes then share their inputs.
    groups = networkx.condensation(graph)
    shared = digest(sorted(inputs.shared.items()))
    digests: dict[int, str] = {}
    for group in reversed(list(networkx.topological_sort(groups))):
        members = []
        for node_id in groups.nodes[group]["members"]:
            for node in lineage.variants[node_id]:
                members.append(f"{node.id} {inputs.as_text(node)}")
        parents = [digests[parent_group] for parent_group in groups[group]]
        digests[group] = digest([shared, sorted(members), sorted(parents)])
    group_of = groups.graph["mapping"]
    return {node_id: digest([node_id, digests[group_of[node_id]]]) for node_id in ids}


class WrittenInputs(ResolvedInputs):
    """Inputs that are coarser than the resolved ones, but the same on every machine and target."""

    _analyzer_type = WrittenAnalyzer

    def _config(self, node: Node, analysis: Analysis) -> Values:
        for key, written_values in analysis.config.items():
            if key not in INERT_CONFIG:
                yield Item("config source", key), [written.value for written in written_values]

    def _particular_values(self, node: Node, analysis: Analysis) -> Values:
        if "contract" in analysis.config or enforces_contract(node):
            yield Item("contract"), _contract(node)
        # A relation's name depends on the target, so what makes the name counts in its stead.
        naming = self.of_dependencies(self.project.name, self.analyzer.naming)
        yield Item("naming"), sorted(naming.items())
        if not node.is_test:
            for name in self._naming_properties:
                yield Item("property", name), self._property(node, name, analysis)
        if node.kind == "source":
            yield Item("relation"), canonical_value(written_relation(node))

    @cached_property
    def _naming_properties(self) -> set[str]:
        return properties_in_names(self.project, self.analyzer.naming)

    def _hook_refs(self, package: str, refs: Iterable[Ref]) -> Meanings:
        return super()._hook_refs(package, filter(self._enabled.is_shared, refs))

    def _ambiguous_refs(self, node: Node) -> Meanings:
        # A key holds every node that a ref can mean already, so fewer refs are in doubt.
        refs = self._refs(node)
        pinned = {ref.lookup_name for ref in refs if ref.version}
        for ref in refs:
            if not ref.version and ref.lookup_name in pinned:
                yield ref, self.meanings(ref)
        for mock in mocked_refs(node):
            if self._all.is_shared(mock) and not self._is_read_by_subject(mock, node):
                yield mock, self._chosen(mock, node.package)

    def _is_read_by_subject(self, mock: Ref, test: Node) -> bool:
        """Say whether the tested model has a ref that can mean the same nodes as this mock."""
        for parent_id in self.project.nodes.keys() & test.parents:
            if self.meanings(mock) in map(self.meanings, self._refs(self.project.nodes[parent_id])):
                return True
        return False

    def meanings(self, ref: Ref) -> list[str]:
        """Give the ids that a ref can mean on any target."""
        return sorted(self._all.resolve(ref))

    @cached_property
    def _all(self) -> RefIndex:
        return RefIndex(self._graph_nodes())

    def _property(self, node: Node, name: str, analysis: Analysis) -> Any:
        if name in PLAIN_PROPERTIES:
            return super()._property(node, name, analysis)
        if name == "external_location":
            name = "meta"
        values = [level.get(name) for level in entry_levels(node)]
        values += [written.value for written in analysis.config.get(name, ())]
        return [value for value in without_prose(values, META_KEY) if value]

    def _arguments(self, node: Node) -> Any:
        return unit_test_rows(node) if node.kind == "unit_test" else super()._arguments(node)

    def _contents(self, files: Mapping[str, FileHash]) -> list[tuple[str, str]]:
        return [(path, file.portable) for path, file in files.items()]

    def _graph_nodes(self) -> Iterable[Node]:
        # Another target may enable a node that this one disables.
        return [*self.project.nodes.values(), *self.project.disabled.values()]

    def _graph_links(self, node: Node, analysis: Analysis) -> list[Any]:
        refs = sorted(map(str, analysis.whole.reads.refs))
        return [canonical_value(written_relation(node)), refs]


def _contract(node: Node) -> Any:
    levels = []
    for level in entry_levels(node):
        columns = without_prose(level.get("columns"), "meta", "tags", "config")
        levels.append((columns, level.get("constraints")))
    return levels


class _Lineage:
    """Knows which nodes each node may read on any target."""

    def __init__(self, inputs: WrittenInputs) -> None:
        self._inputs = inputs
        # Which of two files with one id is enabled may depend on the target, so both count.
        self.variants: dict[str, list[Node]] = defaultdict(list)
        self._ids_by_table: dict[str, set[str]] = defaultdict(set)
        for node in (*inputs.project.nodes.values(), *inputs.project.disabled.values()):
            self.variants[node.id].append(node)
            if node.kind in REFABLE_KINDS:
                self._ids_by_table[table_name(node).casefold()].add(node.id)
        self._referenced_by = cache(self._find_referenced)
        self.parents = cache(self._find_parents)

    def _find_parents(self, node_id: str) -> set[str]:
        """Give what a node references or, for a source, the nodes that may build its table."""
        node = self.variants[node_id][0]
        if node.kind != "source" or node.relation is None:
            return self._referenced_by(node_id)
        parents = self.variants.keys() & node.parents
        # Whether the schemas agree depends on the target, so the table's name is enough.
        for builder_id in self._ids_by_table.get(node.relation.identifier.casefold(), ()):
            reads_the_source = node_id in reachable([builder_id], self._referenced_by)
            if not reads_the_source:
                parents.add(builder_id)
        return parents

    def _find_referenced(self, node_id: str) -> set[str]:
        """Give the node's parents on this target, and what the refs in any branch can mean."""
        found: set[str] = set()
        for node in self.variants[node_id]:
            if node.kind == "source":
                continue
            found.update(self.variants.keys() & node.parents)
            for ref in self._inputs.analyzer.analysis(node).whole.reads.refs:
                found.update(self._inputs.meanings(ref))
        return found
