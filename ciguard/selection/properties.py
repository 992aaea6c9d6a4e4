"""The parts of a node's YAML and config that change its result only if something reads them."""

import re
from dataclasses import astuple
from fnmatch import fnmatchcase
from typing import Any

from ciguard.jinja.dependencies import Dependencies
from ciguard.jinja.reads import ANY, reads_of
from ciguard.model.project import Node, Project
from ciguard.model.waivers import META_KEY
from ciguard.selection.analysis import Analysis
from ciguard.selection.written_config import LABELS, without_prose

METADATA = (
    *LABELS,
    "columns",
    "constraints",
    "path",
    "patch_path",
    "latest_version",
    "deprecation_date",
)
# A receipt's key takes these as dbt gives them, and all others as the repository spells them.
PLAIN_PROPERTIES = ("path", "patch_path", "raw_code", "description")
# Jinja can get at a property under each of these other names.
_SPELLINGS = {
    "original_file_path": "path",
    "fqn": "path",
    "raw_sql": "raw_code",
    "checksum": "raw_code",
    "meta_get": "meta",
    "meta_require": "meta",
    "unrendered_config": ANY,
    "model": ANY,
}
# This finds a field in each style that dbt-duckdb formats: `{name}`, `$name` and `%(name)s`.
_FIELD = re.compile(r"(?:\{|\$|%\()([\w-]+)")


def properties_read(node: Node, analysis: Analysis) -> set[str]:
    """Name the properties that can change this node's result."""
    names = _names_read(analysis.whole)
    if ANY in names:
        names.update(METADATA)
        names.update(analysis.whole.reads.words & {"raw_code"})
    names &= {*METADATA, "raw_code"}
    # Some versions of dbt look in `meta` for a key that the config lacks.
    for pattern in analysis.whole.taken_from("config"):
        if any(fnmatchcase(str(key), pattern) for key in node.meta):
            names.add("meta")
    # A description that a query prints is data like any other.
    if "description" in analysis.body.reads.words and _may_see_descriptions(analysis.body):
        names.add("description")
    if node.kind == "source":
        names.update(("external", "quoting"))
        names.update(_read_by_duckdb(node))
    if node.version and node.config.get("latest_version_pointer", {}).get("enabled"):
        names.add("latest_version")
    if node.kind == "function":
        names.update(("arguments", "returns"))
    return names


def resolved_property(node: Node, name: str) -> Any:
    """Give a property's value as dbt resolved it, without the prose and the waivers in it."""
    value: Any
    match name:
        case "path":
            value = node.path
        case "patch_path":
            value = node.yaml_path
        case "raw_code":
            value = node.code.replace("\r\n", "\n")
        case "description":
            texts = [node.description, *(column.description for column in node.columns)]
            value = [text.replace("\r\n", "\n") for text in texts]
        case "columns":
            # A column's second field is its description, which is a property of its own.
            value = [(column.name, *astuple(column)[2:]) for column in node.columns]
        case "meta":
            # In pairs, a key that happens to be called `description` is not taken for prose.
            value = [(key, repr(item)) for key, item in node.meta.items() if key != META_KEY]
        case "external_location":
            value = _external_location(node)
        case "tags":
            value = node.tags, node.config.get("tags")
        case "constraints":
            value = node.constraints
        case _:
            value = node.properties.get(name), node.config.get(name)
    return without_prose(value, META_KEY)


def reads_config(dependencies: Dependencies, key: str) -> bool:
    """Say whether the user's Jinja may read this key of the node's config."""
    if dependencies.taken_from("model") & {ANY, "config", "unrendered_config"}:
        return True
    return any(fnmatchcase(key, pattern) for pattern in dependencies.taken_from("config"))


def properties_in_names(project: Project, naming: Dependencies) -> set[str]:
    """Name the properties that the macros which name relations may take from a node."""
    names = set()
    for macro_id in naming.named("macro"):
        for word in reads_of(project.macros[macro_id].code).words:
            names.add(_SPELLINGS.get(word, word))
    return names.intersection(METADATA)


def stored_descriptions(node: Node, analysis: Analysis) -> list[Any]:
    """List the descriptions that building the node may write to the warehouse as comments."""
    if node.relation is None or node.kind == "source":
        return []
    persisted = node.config.get("persist_docs") or {}
    by_jinja = _may_store_descriptions(analysis.whole)
    columns = {it.name: (it.description, it.quoted, it.extra) for it in node.columns}
    return [
        node.description if by_jinja or persisted.get("relation") else None,
        columns if by_jinja or persisted.get("columns") else None,
    ]


def enforces_contract(node: Node) -> bool:
    return bool(node.config.get("contract", {}).get("enforced"))


def _external_location(source: Node) -> Any:
    """Give a dbt-duckdb source's location, with the values of `meta` that may be put into it."""
    meta = source.meta
    location = str(source.config.get("external_location") or meta["external_location"])
    filled_in = [repr(item) for key, item in sorted(meta.items(), key=repr) if str(key) in location]
    return [meta.get("external_location"), meta.get("formatter")], filled_in


def _read_by_duckdb(source: Node) -> set[str]:
    """Name the properties of a source that dbt-duckdb reads.

    It hands all of a source to a plugin, and fills a location with the fields that this names.
    """
    options = {**source.meta, **source.config}
    if "plugin" in options:
        return {"meta", "columns", "tags"}
    if "external_location" not in options:
        return set()
    fields = _FIELD.findall(str(options["external_location"]))
    return {"external_location"} | {"columns", "tags"}.intersection(fields)


def _names_read(dependencies: Dependencies) -> set[str]:
    """Name what some code takes from `model` and `config`, each in its usual spelling."""
    from_config = dependencies.taken_from("config")
    taken = dependencies.taken_from("model") | (from_config - {ANY})
    if ANY in from_config or "config" in taken:
        taken.update(LABELS)
    return {ANY if ANY in name else _SPELLINGS.get(name, name) for name in taken}


def _may_see_descriptions(dependencies: Dependencies) -> bool:
    return bool(_names_read(dependencies) & {ANY, "description", "columns"})


def _may_store_descriptions(dependencies: Dependencies) -> bool:
    """Say whether Jinja, such as a hook's, may read descriptions and so write them somewhere."""
    if ANY in _names_read(dependencies):
        return True
    if "description" not in dependencies.reads.words:
        return False
    return _may_see_descriptions(dependencies) or bool(dependencies.taken_from("graph"))
