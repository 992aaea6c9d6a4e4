"""Takes out of a node what would reach outside the sandbox, or cost too much to build there."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ciguard.dbt.core.invocation import started_at
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node
from ciguard.model.traits import traits_of

MICROBATCH_WINDOW = 3
# Each of these says where a table's files go, or lets others in, whatever its schema is.
_OUTSIDE_CONFIG = (
    *("location", "location_root", "external_location", "storage_uri", "base_location_root"),
    *("plugin", "glue_register", "grant_access_to"),
)
# The second is an older spelling.
_CATALOG_KEYS = ("catalog_name", "catalog")
_BATCH_DAYS = {"hour": 1 / 24, "day": 1, "month": 31, "year": 366}


def disarm(node: Any, adapter: str, keep_grants: bool) -> None:
    """Remove what reaches outside the sandbox without being a statement of the user's."""
    config = node.config
    if getattr(config, "grants", None) and not keep_grants:
        config.grants = {}
    # dbt keeps an adapter's own settings here.
    settings = getattr(config, "_extra", {})
    traits = traits_of(adapter)
    if traits.is_external_only(getattr(node, "database", None), settings):
        settings["file_format"] = "delta"
    for key in _OUTSIDE_CONFIG:
        settings.pop(key, None)
    traits.disarm(getattr(config, "materialized", None), settings)
    if getattr(config, "materialized", None) == "external":
        config.materialized = "table"
    columns = getattr(node, "columns", {}).values()
    # A foreign key puts a trigger on the table that it refers to.
    for holder in (node, *columns):
        if getattr(holder, "constraints", None):
            holder.constraints = [each for each in holder.constraints if each.type != "foreign_key"]
    # Setting a tag takes rights on its taxonomy, and would lock the role out of its own table.
    for column in columns:
        column._extra.pop("policy_tags", None)
    strategy = getattr(config, "incremental_strategy", None)
    if strategy == "microbatch" and config.materialized == "incremental":
        _bound_batches(config)


def disarmed_parts(node: Node, dbt_node: Any, adapter: str, keep_grants: bool) -> Iterator[Gap]:
    """Yield what `disarm` takes away from a node, which the run then does not check."""
    if node.is_test or node.is_ephemeral:
        return
    granted = node.config.get("grants") and not keep_grants
    if granted or node.config.get("grant_access_to"):
        yield Why.GRANTS.gap(node.id)
    contract = node.config.get("contract") or {}
    if contract.get("enforced") and _has_foreign_key(node):
        yield Why.FOREIGN_KEYS.gap(node.id)
    persists_columns = (node.config.get("persist_docs") or {}).get("columns")
    if persists_columns and any(column.extra.get("policy_tags") for column in node.columns):
        yield Why.POLICY_TAGS.gap(node.id)
    if node.materialized == "external":
        yield Why.NOT_EXPORTED.gap(node.id)
    if traits_of(adapter).is_external_only(dbt_node.database, node.config):
        yield Why.BUILT_AS_DELTA.gap(node.id)
    if node.is_microbatch:
        yield Why.FEW_BATCHES.gap(node.id, count=MICROBATCH_WINDOW)


def _has_foreign_key(node: Node) -> bool:
    constraints = list(node.constraints)
    for column in node.columns:
        constraints += column.constraints
    return any(constraint.get("type") == "foreign_key" for constraint in constraints)


def _bound_batches(config: Any) -> None:
    """Limit a microbatch model to its last batches. A fresh table would get all since `begin`."""
    size = getattr(config, "batch_size", None)
    days = _BATCH_DAYS.get(str(getattr(size, "value", size)))
    if days and isinstance(config.begin, datetime):
        now = started_at().replace(tzinfo=None)
        earliest = now - timedelta(days=days * (MICROBATCH_WINDOW - 1))
        config.begin = min(now, max(config.begin.replace(tzinfo=None), earliest))
        config.lookback = min(config.lookback or 0, MICROBATCH_WINDOW - 1)


def outside_catalog(node: Any, adapter: Any) -> str | None:
    """Give the name of the catalog in `catalogs.yml` that would store the node outside.

    A name that the adapter does not know gives None, so that the build fails as dbt's would.
    """
    can_be_outside = traits_of(adapter.type()).has_outside_catalogs
    if not can_be_outside or not hasattr(adapter, "get_catalog_integration"):
        return None
    from dbt.adapters.catalogs import DbtCatalogIntegrationNotFoundError

    settings = getattr(node.config, "_extra", {})
    for key in _CATALOG_KEYS:
        if name := settings.get(key):
            try:
                catalog = adapter.get_catalog_integration(str(name))
            except DbtCatalogIntegrationNotFoundError:
                return None
            return None if catalog.catalog_type.upper() == "INFO_SCHEMA" else str(name)
    return None


def leave_catalog(node: Any, adapter: Any) -> None:
    """Have a node built as an ordinary table, if its catalog would store it outside."""
    if outside_catalog(node, adapter):
        for key in (*_CATALOG_KEYS, "table_format"):
            node.config._extra.pop(key, None)
