"""dbt's registry of adapters, what can be asked of one, and the errors that dbt expects of it."""

from contextlib import AbstractContextManager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from ciguard.dbt.core import patches
from ciguard.dbt.core.installation import installed_version


def running_adapter(adapter_type: str) -> Any:
    """Give the adapter of dbt's latest command. dbt makes a new one for each."""
    from dbt.adapters.factory import FACTORY

    return FACTORY.adapters[adapter_type]


def make_running(adapter: Any) -> None:
    """Have macros use this adapter, as if it belonged to dbt's latest command."""
    from dbt.adapters.factory import FACTORY

    FACTORY.adapters[adapter.type()] = adapter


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


def is_sql_adapter(adapter: Any) -> bool:
    """Tell whether an adapter sends its statements through a cursor, as all but BigQuery's do."""
    from dbt.adapters.sql import SQLAdapter

    return isinstance(adapter, SQLAdapter)


def builtin_packages(adapter_type: str) -> list[str]:
    """List the packages of macros that come with dbt and with this adapter."""
    from dbt.adapters.factory import get_adapter_package_names

    return list(get_adapter_package_names(adapter_type))


def dispatch_prefixes(adapter_type: str) -> tuple[str, ...]:
    """Give what `adapter.dispatch` puts before a macro's name, in the order in which it tries."""
    from dbt.adapters.factory import get_adapter_type_names

    return (*get_adapter_type_names(adapter_type), "default")


def enforced_constraints(adapter: Any) -> tuple[str, ...]:
    """Give the types of constraint that the adapter's warehouse enforces."""
    support = adapter.CONSTRAINT_SUPPORT
    return tuple(kind.value for kind, level in support.items() if level.value == "enforced")


def load_credentials(config: Any, target: str) -> Any:
    """Render the credentials of another target of the same profile."""
    from dbt.config.runtime import load_profile

    profile = load_profile(config.project_root, config.cli_vars, config.profile_name, target)
    return profile.credentials


def fail_node(message: str, cause: BaseException | None = None) -> NoReturn:
    """Stop the node that is running, in the way that dbt expects of a warehouse."""
    from dbt.exceptions import DbtRuntimeError

    raise DbtRuntimeError(message) from cause


def read_catalog(adapter: Any, manifest: Any) -> dict[str, Any]:
    """Read the warehouse's tables and columns, as `catalog.json` has them."""
    from dbt.utils import _coerce_decimal

    if installed_version() >= (1, 8):
        nodes = manifest.nodes.values()
        stored = [node for node in nodes if node.is_relational and not node.is_ephemeral_model]
        relations = [*stored, *manifest.sources.values()]
        table, errors = adapter.get_catalog(relations, manifest.get_used_schemas())
    else:
        table, errors = adapter.get_catalog(manifest)
    if errors:
        raise errors[0]
    rows = [dict(zip(table.column_names, map(_coerce_decimal, row), strict=True)) for row in table]
    nodes, sources = _generate_module().Catalog(rows).make_unique_id_map(manifest)
    return {"nodes": _as_dicts(nodes), "sources": _as_dicts(sources)}


def documentation_page() -> str:
    """Give the page with which `dbt docs` shows a catalog."""
    return Path(_generate_module().DOCS_INDEX_FILE_PATH).read_text(encoding="utf-8")


def _as_dicts(entries: dict[str, Any]) -> dict[str, Any]:
    return {node_id: entry.to_dict(omit_none=False) for node_id, entry in entries.items()}


def _generate_module() -> Any:
    if installed_version() >= (1, 8):
        return import_module("dbt.task.docs.generate")
    return import_module("dbt.task.generate")
