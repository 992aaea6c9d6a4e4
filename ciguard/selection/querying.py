"""The models that run queries of their own, so that their columns may depend on rows."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property

from ciguard.model.project import Node
from ciguard.selection.analysis import Analyzer

# A version is a node's id in the head, and the node as one side has it, with that side's analyzer.
Version = tuple[str, Node, Analyzer]


class QueryingModels(Set[str]):
    """The ids of those with a version that queries. Their Jinja is parsed only if a run asks."""

    def __init__(self, versions: Sequence[Version]) -> None:
        self._versions = versions

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    @classmethod
    def _from_iterable(cls, ids: Iterable[str]) -> frozenset[str]:
        return frozenset(ids)

    @cached_property
    def _ids(self) -> set[str]:
        found = set()
        for node_id, node, analyzer in self._versions:
            if _runs_queries(analyzer, node):
                found.add(node_id)
        return found


def _runs_queries(analyzer: Analyzer, node: Node) -> bool:
    if node.kind != "model":
        return False
    return node.language == "python" or analyzer.analysis(node).body.runs_queries
