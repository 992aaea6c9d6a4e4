"""Walks over the graph of nodes. None recurses, since a chain of models can be long."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set

from ciguard.model.project import Node, Project

Edges = Callable[[str], Iterable[str]]


def walk(starts: Iterable[str], edges: Edges) -> Iterator[str]:
    """Yield the starts and all that their edges lead to, once each, the latest found first.

    A node's edges are asked for only after it was yielded. So the caller can stop early, or let
    what it learns of a node decide where the walk goes from there.
    """
    pending = list(dict.fromkeys(starts))
    found = set(pending)
    while pending:
        node_id = pending.pop()
        yield node_id
        for neighbour in edges(node_id):
            if neighbour not in found:
                found.add(neighbour)
                pending.append(neighbour)


def reachable(starts: Iterable[str], edges: Edges) -> set[str]:
    """The starts and all that their edges lead to."""
    return set(walk(starts, edges))


def ancestors_first(ids: Iterable[str], parents: Edges) -> list[str]:
    """The nodes and their ancestors, parents first, in an order that is the same every time.

    An edge that closes a cycle is ignored: dbt parses such a project, and refuses it later.
    """
    order: list[str] = []
    seen: set[str] = set()
    stack = [(node_id, False) for node_id in sorted(ids, reverse=True)]
    while stack:
        node_id, parents_done = stack.pop()
        if parents_done:
            order.append(node_id)
        elif node_id not in seen:
            seen.add(node_id)
            stack.append((node_id, True))
            for parent in sorted(parents(node_id), reverse=True):
                stack.append((parent, False))
    return order


def in_order(project: Project, ids: Iterable[str]) -> list[str]:
    """Sort these nodes so that each comes after all of its ancestors among them."""
    chosen = set(ids)
    order = ancestors_first(chosen, lambda node_id: project.nodes[node_id].parents)
    return [node_id for node_id in order if node_id in chosen]


def with_ancestors(project: Project, ids: Iterable[str]) -> set[str]:
    """These nodes and all that they are built from."""
    return reachable(ids, lambda node_id: project.nodes.keys() & project.nodes[node_id].parents)


def with_descendants(project: Project, ids: Iterable[str]) -> set[str]:
    """These nodes and all that is built from them. Tests build nothing, and are left out."""

    def children(node_id: str) -> list[str]:
        return [child for child in project.children[node_id] if not project.nodes[child].is_test]

    return reachable(ids, children)


def inlined_parents(project: Project, node: Node) -> Iterator[Node]:
    """Yield the ephemeral models whose SQL dbt puts into the node's own."""

    def ephemeral_parents(node_id: str) -> list[str]:
        parent_ids = project.nodes[node_id].parents
        return [parent_id for parent_id in parent_ids if project.nodes[parent_id].is_ephemeral]

    for node_id in walk(ephemeral_parents(node.id), ephemeral_parents):
        yield project.nodes[node_id]


def table_parents(project: Project, node: Node) -> list[str]:
    """What the node's SQL names, once its ephemeral parents are a part of it."""
    parts = (node, *inlined_parents(project, node))
    parents = {parent for part in parts for parent in part.parents}
    return sorted(parent for parent in parents if not project.nodes[parent].is_ephemeral)


def sampled_inputs(project: Project, node: Node) -> list[str]:
    """The parents of which dbt's sample mode gives a node, and the SQL inlined in it, a window."""
    if node.kind not in ("model", "snapshot"):
        return []
    parts = (node, *inlined_parents(project, node))
    parents = {parent for part in parts for parent in part.parents}
    return sorted(parent for parent in parents if project.nodes[parent].config.get("event_time"))


def blockers(project: Project, results: Mapping[str, str]) -> dict[str, str]:
    """For each node that `dbt build` would skip: the node or the test at the root of that."""
    children = project.children.__getitem__
    ended = [node_id for node_id, result in results.items() if result in ("fail", "skipped")]
    roots = [project.nodes[node_id] for node_id in in_order(project, ended)]
    # What does not build is a surer cause than a failed test, and that than a mere skip.
    roots.sort(key=lambda root: (results[root.id] == "skipped", root.is_test))
    found: dict[str, str] = {}
    for root in roots:
        first: Iterable[str] = children(root.id)
        if root.kind == "test" and results[root.id] == "fail" and root.parents:
            # A data test holds back only what is built from all that it reads.
            below = set.intersection(
                *(reachable(children(each), children) for each in root.parents)
            )
            first = [node_id for node_id in below if not project.nodes[node_id].is_test]
        elif root.is_empty or root.id in found:
            continue
        for node_id in reachable(first, children):
            found.setdefault(node_id, root.id)
    return found


def exposures_below(project: Project, node_id: str) -> list[str]:
    """The names of the exposures that read a node or anything that is built from it."""
    if not project.exposures:
        return []
    below = with_descendants(project, [node_id])
    return [
        exposure.name for exposure in project.exposures if not below.isdisjoint(exposure.parents)
    ]


def parents_first(project: Project, ids: Set[str]) -> list[str]:
    """Sort these nodes so that each comes after its parents among them.

    Unlike `in_order`, this visits no other node, so it misses a path that leads through one.
    """
    return ancestors_first(ids, lambda node_id: ids & set(project.nodes[node_id].parents))
