"""Turns dbt's parsed Manifest into a Project."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from ciguard.dbt.env_vars import named_by
from ciguard.dbt.load.data_files import DataFiles
from ciguard.dbt.load.duckdb_plugins import plugin_files
from ciguard.dbt.load.links import link
from ciguard.dbt.load.nodes import Entries, NodeReader, package_of
from ciguard.dbt.load.package_layout import Layout
from ciguard.model.digest import digest, plain_data
from ciguard.model.graph import reachable
from ciguard.model.project import (
    Exposure,
    Expressions,
    FileHash,
    Kind,
    Macro,
    Node,
    Package,
    Project,
    SemanticModel,
)
from ciguard.workspace.git import Tree

_SETTINGS = (
    *("models", "seeds", "snapshots", "sources", "tests", "data_tests", "unit_tests", "functions"),
    *("flags", "quoting", "query-comment"),
)


@dataclass(frozen=True)
class Installation:
    """What the installed dbt and adapter add to every project."""

    version: tuple[int, int]
    builtin_packages: list[str]
    dispatch_prefixes: tuple[str, ...]
    enforced_constraints: tuple[str, ...] = ()


def to_project(
    manifest: Any, config: Any, tree: Tree, project_dir: Path, dbt: Installation
) -> Project:
    """Make a Project of a manifest that has been neither compiled nor moved to a sandbox."""
    layout = Layout(config, tree.root, project_dir, dbt.builtin_packages)
    entries = Entries(manifest)
    data = DataFiles(layout.root, tree.paths, layout.directory)
    macros = _macros(manifest, layout, data)
    own_macros = [macro for macro in macros.values() if layout.origin(macro.package) == "own"]
    nodes, disabled = _nodes(manifest, NodeReader(manifest, layout, entries, data))
    nodes, disabled = link(nodes, disabled, own_macros)
    packages = _packages(layout, data)
    semantic_models = tuple(_semantic_models(manifest, layout))
    expressions = (*_measures(semantic_models), *_freshness(manifest, nodes))
    project = Project(
        name=str(config.project_name),
        directory=layout.directory,
        adapter=config.credentials.type,
        target=config.target_name,
        dbt_version=dbt.version,
        nodes=nodes,
        disabled=disabled,
        exposures=tuple(_exposures(manifest, nodes, layout)),
        semantic_models=semantic_models,
        expressions={found.id: found for found in expressions},
        yaml_files=_yaml_files(entries, layout),
        analyses=_analyses(manifest, layout),
        macros=macros,
        packages=packages,
        dispatch_prefixes=dbt.dispatch_prefixes,
        dispatch_order=_dispatch_order(config),
        cli_vars=dict(config.cli_vars),
        var_files=_var_files(packages, data),
        other_entries=entries.others(),
        plugin_files=plugin_files(config.credentials, layout, data),
        enforced_constraints=dbt.enforced_constraints,
    )
    return replace(project, env_vars=_env_vars(manifest, project))


def _nodes(manifest: Any, reader: NodeReader) -> tuple[dict[str, Node], dict[str, Node]]:
    """Read the enabled nodes and the disabled ones.

    A disabled node that shares its id with another has its path in its key too.
    """
    nodes = {}
    switched_off = []
    for section in ("nodes", "sources", "functions", "unit_tests"):
        for dbt_node in filter(_is_node, getattr(manifest, section, {}).values()):
            # A test of a disabled model stays among the enabled nodes, switched off. In dbt 1.8 a
            # unit test has no such setting.
            if getattr(dbt_node.config, "enabled", True):
                nodes[dbt_node.unique_id] = reader.read(dbt_node)
            else:
                switched_off.append(dbt_node)
    for twins in manifest.disabled.values():
        switched_off += filter(_is_node, twins)
    disabled: dict[str, Node] = {}
    for node in sorted(map(reader.read, switched_off), key=lambda node: node.path):
        twin = nodes.get(node.id, disabled.get(node.id))
        if twin is None:
            disabled[node.id] = node
        elif twin.path != node.path:
            disabled[f"{node.id}:{node.path}"] = node
    return nodes, disabled


def _is_node(node: Any) -> bool:
    """Tell whether a Project has a Node for this one of dbt's.

    A model of another project (dbt Mesh) has no file, and nothing here can change it.
    """
    kind = node.resource_type.value
    return kind in get_args(Kind) and kind != "exposure" and bool(node.original_file_path)


def _macros(manifest: Any, layout: Layout, data: DataFiles) -> dict[str, Macro]:
    macros = {}
    for macro in manifest.macros.values():
        is_own = layout.origin(macro.package_name) == "own"
        macros[macro.unique_id] = Macro(
            id=macro.unique_id,
            name=macro.name,
            package=str(macro.package_name),
            code=macro.macro_sql,
            files={} if macro.package_name in layout.builtin else data.named_in(macro.macro_sql),
            path=layout.path(macro.package_name, macro.original_file_path) if is_own else None,
        )
    return macros


def _analyses(manifest: Any, layout: Layout) -> dict[str, str]:
    """Give the code of the user's own analyses, by id."""
    analyses = {}
    for node in manifest.nodes.values():
        if node.resource_type.value == "analysis" and layout.origin(node.package_name) == "own":
            analyses[node.unique_id] = node.raw_code
    return analyses


def _dispatch_order(config: Any) -> dict[str, tuple[str, ...]]:
    """Give the search order of each macro namespace. Where one is listed twice, the first wins."""
    order = {}
    for entry in reversed(config.dispatch):
        order[entry["macro_namespace"]] = tuple(entry["search_order"])
    return order


def _packages(layout: Layout, data: DataFiles) -> dict[str, Package]:
    packages = {name: Package(name, "dbt") for name in layout.builtin}
    for name, project in sorted(layout.projects.items()):
        if name in packages:
            continue
        written = project.unrendered.project_dict
        settings = {key: written[key] for key in _SETTINGS if written.get(key)}
        # Hooks are taken as dbt reads them, so that one hook is a list of one.
        if project.on_run_start:
            settings["on-run-start"] = list(project.on_run_start)
        if project.on_run_end:
            settings["on-run-end"] = list(project.on_run_end)
        files = data.named_in("\n".join(project.on_run_start))
        packages[name] = Package(
            name, layout.origin(name), settings, project.vars.to_dict(), files=files
        )
    return packages


def _var_files(packages: Mapping[str, Package], data: DataFiles) -> dict[str, dict[str, FileHash]]:
    """Hash the data files that each var names, by the var's name."""
    files: dict[str, dict[str, FileHash]] = {}
    for package in packages.values():
        scopes = [package.vars, *(package.vars.get(name) for name in packages)]
        for scope in scopes:
            if not isinstance(scope, dict):
                continue
            for name, value in scope.items():
                if found := data.named_in(repr(value)):
                    files.setdefault(name, {}).update(found)
    return files


def _env_vars(manifest: Any, project: Project) -> dict[str, str]:
    """Hash the value of each variable that the project may read, apart from dbt's secrets.

    dbt records only what the parse read, which leaves out the branches that it did not take.
    """
    hashes = {}
    for name in sorted({*manifest.env_vars, *named_by(project)}):
        if name in os.environ and not name.startswith("DBT_ENV_SECRET"):
            hashes[name] = digest(os.environ[name])
    return hashes


def _yaml_files(entries: Entries, layout: Layout) -> dict[str, str]:
    """Read the user's own YAML files, with their line ends as they are."""
    texts = {}
    for file_id in entries.files:
        if layout.origin(package_of(file_id)) == "own":
            path = layout.path_of(file_id)
            texts[path] = (layout.root / path).read_bytes().decode()
    return texts


def _exposures(manifest: Any, nodes: Mapping[str, Node], layout: Layout) -> Iterator[Exposure]:
    """Yield the exposures, each with the nodes that it uses, directly or through metrics."""
    between = {**manifest.exposures, **manifest.metrics, **manifest.semantic_models}

    def parents(node_id: str) -> list[str]:
        return list(between[node_id].depends_on.nodes) if node_id in between else []

    for exposure_id, exposure in sorted(manifest.exposures.items()):
        owner = exposure.owner.name or exposure.owner.email
        if isinstance(owner, list):
            owner = ", ".join(owner)
        used = tuple(sorted(nodes.keys() & reachable([exposure_id], parents)))
        path = layout.path(exposure.package_name, exposure.original_file_path)
        config = plain_data(exposure.config.to_dict(omit_none=True))
        node = Node(
            id=exposure_id,
            kind="exposure",
            name=exposure.name,
            package=str(exposure.package_name),
            path=path,
            yaml_path=path,
            owned=layout.origin(exposure.package_name) == "own",
            config=config,
            parents=used,
            description=exposure.description or "",
            meta={**exposure.meta, **config.get("meta", {})},
            tags=tuple(sorted({*exposure.tags, *config.get("tags", ())})),
            properties={"type": str(exposure.type), "owner": owner},
        )
        yield Exposure(exposure_id, exposure.name, str(exposure.type), owner, used, node)


def _semantic_models(manifest: Any, layout: Layout) -> Iterator[SemanticModel]:
    for model_id, model in sorted(manifest.semantic_models.items()):
        parts = (*model.entities, *model.dimensions, *model.measures)
        expressions = [str(part.expr or part.name) for part in parts]
        # From dbt 1.12 on, a simple metric takes the place of a measure.
        for metric in manifest.metrics.values():
            measure = getattr(metric.type_params, "metric_aggregation_params", None)
            if measure and measure.semantic_model == model.name:
                expressions.append(str(metric.type_params.expr or measure.expr or metric.name))
        if model.depends_on.nodes:
            yield SemanticModel(
                id=model_id,
                name=model.name,
                path=layout.path(model.package_name, model.original_file_path),
                model=model.depends_on.nodes[0],
                expressions=tuple(expressions),
            )


def _measures(models: Iterable[SemanticModel]) -> Iterator[Expressions]:
    for model in models:
        queries = []
        for expression in dict.fromkeys(model.expressions):
            # MetricFlow qualifies a bare name, which may therefore be a keyword such as `order`.
            is_name = re.fullmatch(r"(?!(?:true|false|null)$)[a-z_]\w*", expression, re.IGNORECASE)
            column = f"measured.{expression}" if is_name else expression
            queries.append(f"select {column}\nas measure from {{{{ this }}}} measured")
        title = f"the semantic model {model.name}"
        yield Expressions(model.id, title, model.path, model.model, tuple(queries))


def _freshness(manifest: Any, nodes: Mapping[str, Node]) -> Iterator[Expressions]:
    """Without a field or a query, dbt asks the warehouse when the table was last changed."""
    for source_id, source in sorted(manifest.sources.items()):
        node = nodes.get(source_id)
        if node is None or not node.has_freshness:
            continue
        query = "select * from {{ this }}"
        if getattr(source, "loaded_at_query", None):
            query = source.loaded_at_query
        elif source.loaded_at_field:
            query = f"select max({source.loaded_at_field}) as loaded_at from {{{{ this }}}}"
            if source.freshness.filter:
                query += f" where {source.freshness.filter}"
        title = f"the freshness of the source {node.name}"
        yield Expressions(source_id, title, node.path, source_id, (query,))
