"""What dbt's documentation page needs: the manifest, compiled SQL and the warehouse's catalog.

`dbt docs generate` is not used: it stops at the first model that does not compile, and it
deletes and copies folders.
"""

from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

from ciguard.backend.dbt_side import DbtSide
from ciguard.backend.protocol import Documentation
from ciguard.columns.unnamed import without_values
from ciguard.dbt.core.adapters import documentation_page, read_catalog
from ciguard.dbt.core.parser import Parsed
from ciguard.dbt.core.runner import Runner
from ciguard.model.errors import RenderError
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.plan import Change, Plan
from ciguard.model.project import Project
from ciguard.model.settings import Settings
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse

# The page has no use for these, and they tell of the machine that made it.
_PRIVATE = frozenset({"root_path", "compiled_path", "build_path"})
# The page finds its way by these, so a password such as `shop` must not be cut out of them.
_IDENTIFIERS = frozenset(
    {"unique_id", "name", "package_name", "project_name", "source_name", "resource_type", "fqn"}
    | {"depends_on", "parent_map", "child_map", "group_map", "attached_node", "materialized"}
)
# Users choose the keys in these, so a `name` there is no identifier.
_FREE_FORM = ("meta", "kwargs", "external", "owner")
_MADE_FROM_ROWS = "-- This SQL is made from rows, so it is left out. `ciguard compile` prints it."


def read_documentation(
    parsed: Parsed, runner: Runner, gateway: Gateway, warehouse: Warehouse
) -> Documentation:
    target = parsed.profile.target
    runner.progress.phase(f"Reading the catalog of {target}")
    # Connect first: some adapters' catalog macros need that, and an outage is named as one.
    warehouse.schemas()
    # dbt reads the catalog in threads of its own, where the guard still watches.
    with gateway.housekeeping("read the catalog"):
        catalog = read_catalog(parsed.adapter, parsed.manifest)
    _hide_values(catalog, parsed.project)
    runner.progress.phase("Compiling")
    compiled = _compile(DbtSide(parsed, runner, gateway, warehouse))

    missing, uncompiled = [], []
    for node in parsed.project.nodes.values():
        if node.has_rows and node.owned and node.id not in catalog["nodes"]:
            missing.append(node.name)
        if node.kind == "model" and node.id not in compiled:
            uncompiled.append(node.name)
    scrub = runner.secrets.scrub
    return Documentation(
        target=target,
        page=documentation_page(),
        manifest=_publishable(_manifest(parsed, compiled), scrub),
        catalog=_publishable(catalog, scrub),
        asset_paths=list(parsed.config.asset_paths),
        missing=missing,
        uncompiled=uncompiled,
    )


def _hide_values(catalog: dict[str, Any], project: Project) -> None:
    """Put numbers in the place of the names of columns that come from rows."""
    tables = {**catalog["nodes"], **catalog["sources"]}
    facts = Facts()
    for node_id in tables.keys() & project.nodes.keys():
        entries = tables[node_id]["columns"].values()
        facts.columns[node_id] = tuple(BuiltColumn(each["name"], each["type"]) for each in entries)
    hidden = without_values(Change(project, None, Plan()), facts, Settings())
    for node_id, columns in hidden.columns.items():
        table = tables[node_id]
        table["columns"] = {
            column.name: {**entry, "name": column.name, "type": column.type}
            for column, entry in zip(columns, table["columns"].values(), strict=True)
        }


def _compile(side: DbtSide) -> dict[str, str]:
    """The SQL to show for each node that compiles, by id."""
    compiled = {}
    for node in side.project.nodes.values():
        if node.kind in ("model", "snapshot", "test"):
            with suppress(RenderError):
                sql = side.compile(node.id).sql
                has_rows = side.explainer.sources.renders_rows(node)
                compiled[node.id] = _MADE_FROM_ROWS if has_rows else sql
    return compiled


def _manifest(parsed: Parsed, compiled: dict[str, str]) -> dict[str, Any]:
    """dbt's manifest with the compiled SQL, and without what tells of the user or the machine."""
    manifest: dict[str, Any] = parsed.manifest.writable_manifest().to_dict(omit_none=False)
    for node_id, sql in compiled.items():
        manifest["nodes"][node_id]["compiled_code"] = sql
    manifest["metadata"] |= {"env": {}, "user_id": None, "send_anonymous_usage_stats": False}
    manifest["disabled"] = {}
    return manifest


def _publishable(
    value: Any, scrub: Callable[[str], str], identifiers: Set[str] = _IDENTIFIERS
) -> Any:
    """A copy without private keys, and without secrets in any text but the identifiers."""
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, list | tuple):
        return [_publishable(item, scrub, identifiers) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        if key in identifiers:
            copy[key] = item
        elif key not in _PRIVATE:
            copy[key] = _publishable(item, scrub, set() if key in _FREE_FORM else identifiers)
    return copy
