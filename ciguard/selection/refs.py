"""Which nodes a `ref`, `source` or `function` call can mean."""

from collections import defaultdict
from collections.abc import Iterable

from ciguard.jinja.reads import refs_in
from ciguard.model.project import Node, Ref

REFABLE_KINDS = ("model", "seed", "snapshot")


def lookup_name(node: Node) -> tuple[str, str]:
    """Give the function with which dbt looks the node up, and the name that it looks for."""
    if node.kind in REFABLE_KINDS:
        return "ref", node.declared_name
    return node.kind, node.declared_name


def table_name(node: Node) -> str:
    """Give the name of the node's table, as it is where no macro changes it."""
    if alias := node.config.get("alias"):
        return str(alias)
    return node.short_name.replace(".", "_")


def required_ids(node: Node) -> tuple[str, ...]:
    """Give the nodes that must exist for this one to run: its parents, and what a test mocks."""
    if node.test:
        return node.parents + node.test.inputs
    return node.parents


def mocked_refs(node: Node) -> set[Ref]:
    """Give the refs for which a unit test supplies rows."""
    refs: set[Ref] = set()
    if node.test and node.kind == "unit_test":
        for mock in node.test.arguments["given"]:
            refs.update(refs_in(mock["input"]))
    return refs


class RefIndex:
    """Finds nodes by the names that refs use."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_name: dict[tuple[str, str], list[Node]] = defaultdict(list)
        self._by_id: dict[str, Node] = {}
        for node in nodes:
            if not node.is_test:
                self._by_id[node.id] = node
                self._by_name[lookup_name(node)].append(node)

    def namesakes(self, node_id: str) -> list[str]:
        """Give the ids of this node and of those with its name and version in other packages."""
        node = self._by_id.get(node_id)
        if node is None:
            return []
        named = self._by_name[lookup_name(node)]
        return [other.id for other in named if other.version == node.version]

    def is_shared(self, ref: Ref) -> bool:
        """Say whether several packages or versions have the name that this ref looks up."""
        ids = {node.id for node in self._by_name.get(ref.lookup_name, ())}
        return len(ids) > 1

    def resolve(self, ref: Ref) -> list[str]:
        """Give the ids that the ref can mean. There are several only if packages share a name."""
        return [node.id for node in self._by_name.get(ref.lookup_name, ()) if _fits(node, ref)]


def _fits(node: Node, ref: Ref) -> bool:
    """Say whether the node is of the ref's package, if it names one, and of its version."""
    if ref.function == "source":
        return True
    if ref.arguments[:-1] not in ((), (node.package,)):
        return False
    return node.version == (ref.version or node.properties.get("latest_version"))
