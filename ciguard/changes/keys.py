"""The two hashes of a node: its fingerprint, and the key under which a receipt is kept."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from ciguard.changes.digest import digest
from ciguard.changes.graph import Edges, with_ancestors
from ciguard.changes.inputs import Inputs
from ciguard.changes.refs import RefIndex
from ciguard.changes.side import Side
from ciguard.project import Node, Project


def fingerprints(inputs: Inputs, ids: Iterable[str]) -> dict[str, str]:
    """Of these nodes and their ancestors. Exact, but only for this target, dbt and environment."""
    project = inputs.side.project
    shared = digest([project.dbt_version, project.adapter, sorted(inputs.shared.items())])
    found: dict[str, str] = {}
    for node_id in with_ancestors(ids, lambda each: project.nodes[each].parents):
        node = project.nodes[node_id]
        parents = [found.get(parent) for parent in node.parents]
        found[node_id] = digest([shared, _joined(inputs, node), parents])
    return found


def receipt_keys(project: Project, ids: Iterable[str]) -> dict[str, str]:
    """From the repository's text alone, so the same on every machine, target and day."""
    ids = list(ids)
    inputs = Inputs(Side(project, portable=True))
    # Which of two files with one id is enabled may depend on the target, so both count.
    variants: dict[str, list[Node]] = defaultdict(list)
    for node in (*project.nodes.values(), *project.disabled.values()):
        variants[node.id].append(node)
    parents = _parents_on_any_target(inputs.side, variants)
    shared = digest(sorted(inputs.shared.items()))
    keys: dict[str, str] = {}
    for node_id in with_ancestors(ids, parents):
        own = sorted(_joined(inputs, node) for node in variants[node_id])
        keys[node_id] = digest(
            [node_id, shared, own, [keys.get(each) for each in parents(node_id)]]
        )
    return {node_id: keys[node_id] for node_id in ids}


def _joined(inputs: Inputs, node: Node) -> str:
    return " ".join(
        sorted(f"{kind}:{name}={each}" for (kind, name), each in inputs.of(node).items())
    )


def _parents_on_any_target(side: Side, variants: dict[str, list[Node]]) -> Edges:
    nodes = [node for each in variants.values() for node in each]
    index = RefIndex(nodes)
    seeds: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if node.kind == "seed" and node.relation:
            for name in (node.name, node.config.get("alias") or node.name):
                seeds[name.casefold()].add(node.id)

    @cache
    def parents(node_id: str) -> list[str]:
        found: set[str] = set()
        for node in variants[node_id]:
            found.update(node.parents)
            for ref in side.analysis(node).whole.reads.refs:
                found.update(index.resolve(ref))
            if node.kind == "source" and node.relation:
                # Whether the schemas agree depends on the target, so the name is enough.
                found.update(seeds.get(node.relation.identifier.casefold(), ()))
        return sorted(each for each in found if each in variants and each != node_id)

    return parents
