"""Which nodes a `ref`, `source` or `function` call can mean."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ciguard.project import Node

_CALL = re.compile(
    r"""\b(ref|source)\(\s*["']([^"']+)["']\s*(?:,\s*["']([^"']+)["']\s*)?"""
    r"""(?:,\s*v(?:ersion)?\s*=\s*["']?([\w.]+)["']?\s*)?\)"""
)


class Ref(NamedTuple):
    function: str
    # The name, after the package or the source where one is given.
    arguments: tuple[str, ...]
    version: str | None = None


def refs_in(text: str) -> Iterator[Ref]:
    """The literal calls in a YAML value such as `ref('orders')`, or in Python."""
    for function, first, second, version in _CALL.findall(text):
        yield Ref(function, (first, second) if second else (first,), version or None)


def ref_name(node: Node) -> str:
    """The name without a version."""
    return node.name.removesuffix(f".v{node.version}") if node.version else node.name


class RefIndex:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in nodes:
            if not node.is_test:
                function = node.kind if node.kind in ("source", "function") else "ref"
                self._nodes[function, ref_name(node)].append(node)

    def resolve(self, ref: Ref) -> list[str]:
        """Ids of the nodes with that name: more than one only if packages share it."""
        if ref.function == "source":
            return [node.id for node in self._nodes.get(("source", ".".join(ref.arguments)), ())]
        *package, name = ref.arguments
        return [
            node.id
            for node in self._nodes.get((ref.function, name), ())
            if package in ([], [node.package])
            and node.version == (ref.version or node.properties.get("latest_version"))
        ]
