"""Builds less of a node than its materialization says, where less will do."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ciguard.backend.protocol import Form
from ciguard.model.graph import ancestors_first
from ciguard.model.project import Node, Project, Relation, same_as_view
from ciguard.model.traits import traits_of
from ciguard.redaction.pivots import Pivots


def give_form(dbt_node: Any, node: Node, form: Form, adapter: str, as_view: bool) -> None:
    """Change the copy of the node that dbt is about to build."""
    if form == "stored" and node.materialized == "view":
        dbt_node.config.materialized = "table"
    if form == "unenforced" and node.kind == "model":
        dbt_node.contract.enforced = dbt_node.config.contract.enforced = False
    is_query = node.language == "sql" and node.materialized in ("table", "view", "incremental")
    if form in ("empty", "refreshed") and is_query:
        # Unlike dbt's `--empty`, this leaves the parents as they are for templates and hooks.
        query = f"(\n{dbt_node.raw_code}\n) as ciguard_rows"
        dbt_node.raw_code = f"select * from {query} where 1 = 0 limit 0"
    if form == "refreshed":
        dbt_node.config.full_refresh = True
    if as_view:
        dbt_node.config.materialized = "view"
        dbt_node.config.post_hook = []
        dbt_node.config.persist_docs = {}
        # Databricks refuses these on a view, which shows its reader no more than its parents do.
        dbt_node.config._extra.pop("row_filter", None)
        for column in dbt_node.columns.values():
            column._extra.pop("column_mask", None)
    is_view = dbt_node.config.get("materialized") == "view"
    if is_view and form in ("columns", "unenforced") and traits_of(adapter).has_late_binding:
        dbt_node.config._extra["bind"] = _is_recursive(node)


class ColumnViews:
    """Chooses the tables that are built as views, where only their columns matter.

    The sides of a run share one, since each may read the other's views.
    """

    def __init__(self) -> None:
        self._places: set[Relation] = set()

    def choose(
        self, project: Project, ids: Collection[str], places: Mapping[str, Relation]
    ) -> set[str]:
        """Give those of these nodes to build as views. One that would nest too deep is left out."""
        chosen = {node_id for node_id in ids if same_as_view(project.nodes[node_id])}
        traits = traits_of(project.adapter)
        if not traits.views_can_pivot:
            nodes = {node_id: project.nodes[node_id] for node_id in chosen}
            chosen -= Pivots(replace(project, nodes=nodes)).own
        if traits.has_late_binding:
            chosen = {node_id for node_id in chosen if not _is_recursive(project.nodes[node_id])}
        if deepest := traits.deepest_views:
            earlier = {node_id for node_id, place in places.items() if place in self._places}
            chosen -= _too_deep(project, chosen, earlier, deepest)
        self._places.update(places[node_id] for node_id in chosen)
        return chosen

    def forget(self, ids: Collection[str], places: Mapping[str, Relation]) -> None:
        """Take note that these nodes are about to be built anew."""
        self._places.difference_update(places.get(node_id) for node_id in ids)


def _is_recursive(node: Node) -> bool:
    """Such a query cannot be that of a late-binding view."""
    return "recursive" in node.code.lower()


def _too_deep(project: Project, wanted: set[str], earlier: set[str], deepest: int) -> set[str]:
    """Give the wanted tables that must stay tables, to break the chains of views."""
    # For each node, the longest chain of the project's own views that starts at a child.
    below: dict[str, int] = {}
    for node_id in ancestors_first(wanted, project.children.__getitem__):
        below[node_id] = 0
        for child_id in project.children[node_id]:
            child = project.nodes[child_id]
            if child.materialized == "view":
                below[node_id] = max(below[node_id], below[child_id] + 1)
            elif child.is_ephemeral:
                below[node_id] = max(below[node_id], below[child_id])

    tables = set()
    depths: dict[str, int] = {}
    for node_id in ancestors_first(wanted, lambda node_id: project.nodes[node_id].parents):
        node = project.nodes[node_id]
        above = max((depths.get(parent, 0) for parent in node.parents), default=0)
        if node.is_ephemeral:
            depths[node_id] = above
        elif node.materialized == "view":
            depths[node_id] = above + 1
        elif node_id in wanted and above + 1 + below[node_id] > deepest:
            tables.add(node_id)
        elif node_id in wanted or node_id in earlier:
            depths[node_id] = above + 1
    return tables
