"""Reads the manifest of a production run, which `--state` names."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ciguard.canonical.code import canonical_code
from ciguard.model.digest import plain_data
from ciguard.model.errors import CiguardError
from ciguard.model.project import Macro, Node, Project, Relation
from ciguard.selection.planner import make_plan
from ciguard.selection.written_config import INERT_CONFIG, RELATION_KEYS

# These settings leave a node's rows as they are.
_WITHOUT_ROWS = (*INERT_CONFIG, *RELATION_KEYS, "grants", "persist_docs", "enabled")
_COMPARED = ("identifier", "unrendered_config", "unrendered_database", "unrendered_schema")
# By a node's id, what is compared with production's manifest and is not in a Project.
Written = Mapping[str, Mapping[str, Any]]


def written_fields(manifest: Any) -> Written:
    """A stored parse keeps these apart, so that a comparison need not unpack each of its nodes."""
    written = {}
    for section in ("nodes", "sources", "functions"):
        for node_id, node in getattr(manifest, section, {}).items():
            if node.resource_type == "test":
                continue
            fields = {key: getattr(node, key) for key in _COMPARED if hasattr(node, key)}
            if node.resource_type == "seed":
                fields["checksum"] = node.checksum.checksum
            elif node.resource_type != "source":
                fields["parents"] = set(node.depends_on.nodes)
            written[node_id] = fields
    return written


class ProductionManifest:
    def __init__(self, path: Path) -> None:
        self._file = path if path.is_file() else path / "manifest.json"
        with self._reading():
            manifest = json.loads(self._file.read_bytes())
            functions = manifest.get("functions") or {}
            self._nodes = {**manifest["nodes"], **manifest["sources"], **functions}
            self._macros = manifest.get("macros") or {}

    def relations(self) -> dict[str, Relation]:
        """Give where the production run has each node and source."""
        relations = {}
        with self._reading():
            for node_id, node in self._nodes.items():
                if node["resource_type"] not in ("model", "seed", "snapshot", "source"):
                    continue
                if node["config"].get("materialized") == "ephemeral":
                    continue
                identifier = node.get("alias") or node["identifier"]
                relations[node_id] = Relation(node["database"], node["schema"], identifier)
        return relations

    def other_code(self, project: Project, written: Written) -> set[str]:
        """Give the ids of a side's nodes that the production run lacks, or has with other code."""
        with self._reading():
            differing = self._with_other_macros(project)
            for node_id in project.nodes.keys() & written.keys():
                if self._differs(project, project.nodes[node_id], written[node_id]):
                    differing.add(node_id)
        return differing

    def _differs(self, project: Project, node: Node, written: Mapping[str, Any]) -> bool:
        """Compare what is written, since the run was rendered for another target."""
        deployed = self._nodes.get(node.id)
        if deployed is None:
            return True
        if node.kind == "source":
            return _has_moved(node, written, deployed)
        if node.kind == "seed":
            if deployed["checksum"]["checksum"] != written["checksum"]:
                return True
        elif set(deployed["depends_on"]["nodes"]) != written["parents"]:
            return True
        elif deployed["raw_code"] != node.code:
            before = canonical_code(deployed["raw_code"], node.language, project.adapter)
            if before != canonical_code(node.code, node.language, project.adapter):
                return True
        old, new = deployed["unrendered_config"], written["unrendered_config"]
        return bool(old != new and _written_config(node, old) != _written_config(node, new))

    def _with_other_macros(self, project: Project) -> set[str]:
        """Give the nodes that a plan would build if only the macros had changed since the run."""
        users = {macro.id for macro in project.user_macros}
        macros = {key: macro for key, macro in project.macros.items() if key not in users}
        for macro_id, deployed in self._macros.items():
            package = project.packages.get(deployed["package_name"])
            if package and package.origin != "dbt":
                macro = Macro(macro_id, deployed["name"], package.name, "")
                macro = project.macros.get(macro_id, macro)
                macros[macro_id] = replace(macro, code=deployed["macro_sql"])
        if macros == project.macros:
            return set()
        plan = make_plan(project, replace(project, macros=macros))
        return {planned.id for planned in plan.nodes.values() if planned.changed}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = "it is not a manifest of dbt's"
            if isinstance(error, OSError):
                cause = str(error.strerror)
            raise CiguardError(
                f"{self._file} cannot be read: {cause}.",
                "Give --state the folder that holds the manifest.json of a production run.",
            ) from None


def _has_moved(source: Node, written: Mapping[str, Any], deployed: Any) -> bool:
    """Tell whether a source names another table. Older manifests have its schema only rendered."""
    for key in ("unrendered_database", "unrendered_schema"):
        if key in deployed and deployed[key] != written.get(key, deployed[key]):
            return True
    is_computed = "{" in str(source.entry.get("table", {}).get("identifier"))
    return not is_computed and deployed["identifier"] != written["identifier"]


def _written_config(node: Node, unrendered: Any) -> object:
    """Give the config from outside the node's own file. What `config()` sets is rendered there."""
    config = {}
    for key, value in unrendered.items():
        is_in_code = key.replace("-", "_") in node.code.replace("-", "_")
        if key not in _WITHOUT_ROWS and not is_in_code:
            config[key] = value
    return json.loads(json.dumps(plain_data(config), default=str))
