"""The catalogs of `catalogs.yml`, which say in what format and where a table is stored."""

from contextlib import AbstractContextManager, suppress
from typing import Any

from ciguard.dbt.core import patches
from ciguard.dbt.core.adapters import running_adapter
from ciguard.model.traits import traits_of

# The second is an older spelling.
_CONFIG_KEYS = ("catalog_name", "catalog")


def catalogs_registered() -> AbstractContextManager[None]:
    """Give each command's adapter its catalogs. dbt 1.11 forgets them when handed a manifest."""

    def set_up_with_catalogs(set_up: Any, context: Any, *arguments: Any, **keywords: Any) -> None:
        from dbt.adapters.catalogs import DbtCatalogIntegrationAlreadyExistsError
        from dbt.config.catalogs import get_active_write_integration

        set_up(context, *arguments, **keywords)
        adapter = running_adapter(context.obj["runtime_config"].credentials.type)
        for catalog in context.obj.get("catalogs", ()):
            with suppress(DbtCatalogIntegrationAlreadyExistsError):
                adapter.add_catalog_integration(get_active_write_integration(catalog))

    return patches.SETUP_MANIFEST.around(set_up_with_catalogs)


def outside_catalog(node: Any, adapter: Any) -> str | None:
    """Give the name of the catalog that would store the node outside the warehouse.

    A name that the adapter does not know gives None, so that the build fails as dbt's would.
    """
    can_be_outside = traits_of(adapter.type()).has_outside_catalogs
    if not can_be_outside or not hasattr(adapter, "get_catalog_integration"):
        return None
    from dbt.adapters.catalogs import DbtCatalogIntegrationNotFoundError

    settings = getattr(node.config, "_extra", {})
    for key in _CONFIG_KEYS:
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
        for key in (*_CONFIG_KEYS, "table_format"):
            node.config._extra.pop(key, None)
