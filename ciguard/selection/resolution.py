"""Which node each of a node's refs means, where the list of its parents does not tell.

A model that reads `ref('a')` beside `ref('a', v=1)` and `ref('a', v=2)` keeps its parents when
`latest_version` moves. So does one whose only ref that moves is in a branch that a parse skips.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ciguard.jinja.reads import refs_in
from ciguard.model.project import Node, Ref
from ciguard.selection.analysis import AbstractAnalyzer
from ciguard.selection.refs import RefIndex, lookup_name, required_ids

_OWN_PACKAGE_FIRST = "require_ref_searches_node_package_before_root"

# These are the ids that refs stand for, by the name that the refs look up.
IdsByName = dict[str, list[str]]


class Resolver(ABC):
    """The part that the fingerprint's resolver and the receipt key's share."""

    def __init__(self, analyzer: AbstractAnalyzer) -> None:
        self._analyzer = analyzer
        self._project = analyzer.project

    @abstractmethod
    def _ambiguous_refs(self, node: Node) -> Iterator[tuple[Ref, list[str]]]:
        """Yield each ref whose meaning the node's parents do not show, with the ids it means."""

    def of_node(self, node: Node) -> IdsByName:
        """Resolve the node's ambiguous refs. Nearly every node has none, and so no such input."""
        return _by_name(self._ambiguous_refs(node))

    def of_hooks(self, package: str, refs: Iterable[Ref]) -> IdsByName:
        """Resolve the refs of a package's `on-run-start`, which has no parents to compare."""
        return _by_name((ref, self._chosen(ref, package)) for ref in refs)

    def _refs(self, node: Node) -> set[Ref]:
        return self._analyzer.analysis(node).whole.reads.refs.union(node.refs)

    def _chosen(self, ref: Ref, package: str) -> list[str]:
        """Give the id that dbt takes for a ref, or all the candidates if it could not choose."""
        project = self._project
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
        return RefIndex(self._project.nodes.values())


class TargetResolver(Resolver):
    """Resolves refs as dbt does on this target."""

    def _ambiguous_refs(self, node: Node) -> Iterator[tuple[Ref, list[str]]]:
        # A ref can work only if it means one of the nodes that dbt knows to be read.
        read = defaultdict(list)
        for node_id in sorted(set(required_ids(node))):
            if parent := self._project.nodes.get(node_id):
                read[lookup_name(parent)].append(node_id)
        for ref in self._refs(node) | _mocked(node):
            chosen = self._chosen(ref, node.package)
            if ref.lookup_name in read and read[ref.lookup_name] != chosen:
                yield ref, chosen


class WrittenResolver(Resolver):
    """Resolves refs for a receipt key, which already holds every node that a ref can mean."""

    def of_hooks(self, package: str, refs: Iterable[Ref]) -> IdsByName:
        return super().of_hooks(package, filter(self._enabled.is_shared, refs))

    def _ambiguous_refs(self, node: Node) -> Iterator[tuple[Ref, list[str]]]:
        refs = self._refs(node)
        pinned = {ref.lookup_name for ref in refs if ref.version}
        for ref in refs:
            if not ref.version and ref.lookup_name in pinned:
                yield ref, self._meanings(ref)
        for mock in _mocked(node):
            if self._all.is_shared(mock) and not self._is_read_by_subject(mock, node):
                yield mock, self._chosen(mock, node.package)

    def _is_read_by_subject(self, mock: Ref, test: Node) -> bool:
        """Say whether the tested model has a ref that can mean the same nodes as this mock."""
        meanings = self._meanings(mock)
        for parent_id in test.parents:
            if parent_id not in self._project.nodes:
                continue
            for ref in self._refs(self._project.nodes[parent_id]):
                if self._meanings(ref) == meanings:
                    return True
        return False

    def _meanings(self, ref: Ref) -> list[str]:
        return sorted(self._all.resolve(ref))

    @cached_property
    def _all(self) -> RefIndex:
        return RefIndex([*self._project.nodes.values(), *self._project.disabled.values()])


def _mocked(node: Node) -> set[Ref]:
    """Give the refs for which a unit test supplies rows."""
    refs: set[Ref] = set()
    if node.test and node.kind == "unit_test":
        for mock in node.test.arguments["given"]:
            refs.update(refs_in(mock["input"]))
    return refs


def _by_name(resolved: Iterable[tuple[Ref, list[str]]]) -> IdsByName:
    found: IdsByName = {}
    for ref, ids in sorted(resolved, key=repr):
        _, name = ref.lookup_name
        found.setdefault(name, []).extend(ids)
    return found
