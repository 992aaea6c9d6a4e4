"""Makes the manifest that dbt runs: copies of the chosen nodes, moved to their places."""

import copy
from collections import UserDict
from collections.abc import Collection, Mapping
from typing import Any

from ciguard.dbt.core.parse_cache import GRAPH_PARTS
from ciguard.dbt.core.parser import Parsed
from ciguard.model.graph import walk
from ciguard.model.project import Relation

# Nodes are chosen by tag, since a name also matches a folder of that name.
TAG = "ciguard_selected"
_COLLECTIONS = ("nodes", "sources", "unit_tests", "functions", "metrics")


def find_node(manifest: Any, node_id: str) -> Any:
    """Give dbt's node, source or metric of this id, or None."""
    name = _collection_of(manifest, node_id)
    return getattr(manifest, name)[node_id] if name else None


def _collection_of(manifest: Any, node_id: str) -> str | None:
    for name in _COLLECTIONS:
        if node_id in getattr(manifest, name, {}):
            return name
    return None


class Graph(UserDict[str, Any]):
    """Jinja's `graph`, with each node where this run has it. Made only if a template looks."""

    def __init__(self, parsed: Parsed, places: Mapping[str, Relation]) -> None:
        present = [part for part in GRAPH_PARTS if hasattr(parsed.manifest, part)]
        super().__init__(dict.fromkeys(present))
        self._parsed = parsed
        self._places = places

    def __getitem__(self, key: str) -> Any:
        if self.data[key] is None and key in GRAPH_PARTS:
            part = {}
            for node_id, node in getattr(self._parsed.manifest, key).items():
                part[node_id] = _moved(self._parsed, node, self._places).to_dict(omit_none=False)
            self.data[key] = part
        return self.data[key]

    def forget_nodes(self) -> None:
        """Call this when a node has moved. The other keys stay: packages keep their state there."""
        for key in GRAPH_PARTS:
            if key in self.data:
                self.data[key] = None


def subset(
    parsed: Parsed,
    ids: Collection[str],
    places: Mapping[str, Relation],
    graph: Graph,
    hooks: Collection[str],
) -> Any:
    """Give a manifest with only these nodes, which are tagged, and what they need.

    dbt's work for each run grows with all that it is given.
    """
    full = parsed.manifest
    manifest = type(full)(macros=full.macros, metadata=full.metadata, groups=full.groups)
    manifest.flat_graph = graph
    manifest.disabled = full.disabled
    # dbt lets a template read a source that it did not see during the parse.
    for source_id, source in full.sources.items():
        manifest.sources[source_id] = _moved(parsed, source, places)
    runnable = {*ids, *hooks}
    for node_id in ids:
        if node_id.startswith("unit_test."):
            # A unit test finds the functions that its model calls among that model's parents.
            runnable.add(full.unit_tests[node_id].depends_on.nodes[0])
    needs: dict[str, list[str]] = {}
    # The walk's order becomes the manifest's, so it cannot be one that gives a set.
    for node_id in walk((*ids, *hooks), lambda node_id: needs.get(node_id, ())):
        collection = _collection_of(full, node_id)
        if collection is None or collection == "sources":
            continue
        node = _moved(parsed, getattr(full, collection)[node_id], places)
        if node_id in runnable or node.is_ephemeral_model:
            node = _runnable_copy(parsed, node)
            needs[node_id] = list(getattr(node.depends_on, "nodes", ()))
            if (known := parsed.project.nodes.get(node_id)) and known.test:
                needs[node_id] += known.test.inputs
        else:
            # It is only referred to, so its parents are left out.
            node = copy.copy(node)
            node.depends_on = type(node.depends_on)()
        if node_id in ids:
            holder = node.config if node.resource_type == "unit_test" else node
            tags = [holder.tags] if isinstance(holder.tags, str) else holder.tags
            holder.tags = [*tags, TAG]
        getattr(manifest, collection)[node_id] = node
    return manifest


def _runnable_copy(parsed: Parsed, original: Any) -> Any:
    """Copy a node so that dbt can compile and run it, without a change to the original."""
    node = copy.deepcopy(original)
    if hasattr(node, "root_path"):
        # A partial parse leaves a seed with the folder of whichever side was parsed first.
        node.root_path = parsed.config.load_dependencies()[node.package_name].project_root
    if hasattr(node.depends_on, "nodes"):
        node.depends_on.nodes = _all_parents(parsed, node)
    return node


def _all_parents(parsed: Parsed, node: Any) -> list[str]:
    """List the parents that dbt has recorded, and then those that only ciguard knows of.

    dbt knows neither what is read through `target.schema`, nor that a source can be a seed's or a
    model's table.
    """
    parents = [parent for parent in node.depends_on.nodes if find_node(parsed.manifest, parent)]
    known = parsed.project.nodes.get(node.unique_id)
    if known and node.resource_type != "unit_test":
        parents += known.parents
    behind_sources: list[str] = []
    for parent in parents:
        if parent.startswith("source."):
            behind_sources += parsed.project.nodes[parent].parents
    return list(dict.fromkeys(parents + behind_sources))


def _moved(parsed: Parsed, original: Any, places: Mapping[str, Relation]) -> Any:
    """Give a copy of the node at its place in this run, or the node itself if it has none."""
    place = places.get(original.unique_id)
    if place is None:
        return original
    node = copy.copy(original)
    node.schema = place.schema
    if node.resource_type == "unit_test":
        return node
    node.database = place.database
    if node.resource_type == "source":
        node.identifier = place.identifier
        quoting = node.quoting.to_dict(omit_none=True)
    else:
        node.alias = place.identifier
        quoting = parsed.config.quoting
    if node.relation_name:
        relation = parsed.adapter.Relation.create(
            place.database, place.schema, place.identifier, quote_policy=quoting
        )
        node.relation_name = str(relation)
    return node
