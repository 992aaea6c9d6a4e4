"""Where a node without a YAML entry gets one: it adopts that of its old name, or a new one."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ciguard.model.plan import Change
from ciguard.model.project import Column, Node, Project
from ciguard.yaml.edits import value_at
from ciguard.yaml.positions import Positions


def with_adopted_entries(change: Change) -> Change:
    """The change as if dbt had attached those entries. Their `name:` is still to be mended."""
    head, base = change.head, change.base
    if base is None:
        return change
    all_nodes = (*head.nodes.values(), *head.disabled.values())
    names_in_use = {(node.kind, node.declared_name) for node in all_nodes}
    new_files = sorted(head.yaml_files.keys() - base.yaml_files.keys())
    positions = Positions(head)
    nodes = dict(head.nodes)
    for node_id, base_id in change.plan.base_ids.items():
        node, old = head.nodes[node_id], base.nodes[base_id]
        if node.yaml_path or not node.owned or node.is_test or not old.yaml_path:
            continue
        old_name = (old.kind, old.declared_name)
        if old.version or old_name in names_in_use:
            continue
        # The file may have been renamed along with the SQL.
        for path in (old.yaml_path, *new_files):
            file = positions.file(path)
            if entry := file.entries.get(old_name):
                nodes[node_id] = _adopt(node, old, path, value_at(file.data, entry.main.path))
                break
    return replace(change, head=replace(head, nodes=nodes))


def _adopt(node: Node, old: Node, path: str, entry: Mapping[str, Any]) -> Node:
    """The node with what dbt would have taken from this entry."""
    columns = []
    for item in entry.get("columns") or ():
        description = str(item.get("description") or "")
        quoted = bool(item.get("quote"))
        data_type = str(item.get("data_type") or "") or None
        columns.append(Column(str(item["name"]), description, _meta(item), data_type, quoted))
    return replace(
        node,
        yaml_path=path,
        entry=entry,
        columns=tuple(columns),
        meta={**_meta(entry), **node.meta},
        config={**node.config, "contract": old.config.get("contract")},
    )


def _meta(item: Mapping[str, Any]) -> dict[str, Any]:
    """An entry's or a column's `meta`, merged with its `config.meta`."""
    config = item.get("config") or {}
    return {**(item.get("meta") or {}), **(config.get("meta") or {})}


class EntryFiles:
    """Chooses files for new entries by the habits of the folder that a node is in."""

    def __init__(self, project: Project) -> None:
        self._positions = Positions(project)
        self._files: dict[str, list[str]] = defaultdict(list)
        for path in sorted(project.yaml_files):
            self._files[posixpath.dirname(path)].append(path)
        self._shared: dict[str, str | None] = {}

    def of(self, node: Node, may_share: bool) -> str:
        """The file named after the node, or else its folder's shared file, or else a new one."""
        folder = posixpath.dirname(node.path)
        files = self._files[folder]
        stem = posixpath.join(folder, node.declared_name)
        for path in files:
            if posixpath.splitext(path)[0] == stem:
                return path
        if folder not in self._shared:
            self._shared[folder] = self._shared_file(files)
        shared = self._shared[folder]
        if shared and may_share:
            return shared
        if files and all(path.endswith(".yaml") for path in files):
            return f"{stem}.yaml"
        return f"{stem}.yml"

    def _shared_file(self, paths: list[str]) -> str | None:
        """The fullest file that is not one model's own, unless more models have their own."""
        model_counts = {}
        own_files = 0
        for path in paths:
            file = self._positions.file(path)
            names = [name for kind, name in file.entries if kind == "model"]
            stem = posixpath.splitext(posixpath.basename(path))[0]
            if len(names) == 1 and names[0].lower() in stem.lower():
                own_files += 1
            elif file.root.pair("models"):
                model_counts[path] = len(names)
        if not model_counts or max(model_counts.values()) < own_files:
            return None
        return max(model_counts, key=lambda path: model_counts[path])
