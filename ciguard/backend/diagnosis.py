"""What `doctor` asks of the warehouse. Production is only ever asked about."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciguard.backend.survey import production_target
from ciguard.dbt.core.profile import Profile
from ciguard.model.errors import CiguardError
from ciguard.model.sandbox import Sandbox, owner_id
from ciguard.sandbox.cleanup import claim
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse
from ciguard.warehouses.snowflake.grants import writable_schemas
from ciguard.workspace.package_files import render
from ciguard.workspace.workspace import Workspace

_BIGQUERY_WRITES = ["bigquery.tables.updateData", "bigquery.tables.delete"]
_BIGQUERY_SECONDS = 30
_SCHEMAS_LISTED = 8
_WRITABLE_SCHEMAS = """
    select distinct nspname
    from pg_namespace
    left join pg_class on relnamespace = pg_namespace.oid and relkind in ('r', 'p', 'v', 'm')
    where nspname !~ '^pg_' and nspname <> 'information_schema'
        and (nspname <> 'public' or pg_class.oid is not null)
        and (
            has_schema_privilege(pg_namespace.oid, 'create')
            or has_table_privilege(pg_class.oid, 'insert')
            or has_table_privilege(pg_class.oid, 'update')
            or has_table_privilege(pg_class.oid, 'delete')
        )
    order by nspname
"""


@dataclass(frozen=True)
class Access:
    """Whether the target's role can write to production."""

    # This is None where it cannot be told.
    can_write: bool | None
    detail: str


def try_creating_a_schema(warehouse: Warehouse, workspace: Workspace) -> None:
    """Create and drop the schema of a sandbox. Raises CiguardError if the role may not."""
    sandbox = Sandbox.for_one_run(owner_id(workspace.repository.user()))
    schema = sandbox.schema("doctor")
    with claim(warehouse, sandbox):
        warehouse.create_schema(schema)
        warehouse.drop_schema(schema)


def production_access(gateway: Gateway, profile: Profile) -> Access:
    """Ask whether the target can write to production, without trying to."""
    try:
        return _production_access(gateway, profile)
    except CiguardError as error:
        return Access(None, error.message.rstrip("."))


def _production_access(gateway: Gateway, profile: Profile) -> Access:
    name = production_target(gateway.workspace, profile)
    production = profile.for_target(name).output if name else {}
    if name == profile.target:
        return Access(True, f"The target `{name}` is production's own.")
    kind = gateway.adapter.type()
    with gateway.housekeeping("read the role's rights"):
        if kind in ("postgres", "redshift"):
            return _postgres_access(gateway, render(production.get("schema", "")))
        if kind == "snowflake":
            return _snowflake_access(gateway, production)
        if not production:
            return Access(None, "the profile has no production target (name it with `defer`)")
        if kind == "duckdb":
            return _duckdb_access(gateway.workspace.project_dir, profile.output, production)
        if kind == "bigquery":
            return _bigquery_access(gateway, production)
    return Access(None, f"ciguard cannot read rights on {kind}")


def _postgres_access(gateway: Gateway, production_schema: str) -> Access:
    """List the schemas that the role can write to.

    A project can give production's schemas any name, so all but the target's own count.
    """
    database, target_schema = gateway.credentials.database, gateway.credentials.schema
    others = []
    for (schema,) in gateway.rows(_WRITABLE_SCHEMAS):
        if not _is_own_schema(schema, target_schema, production_schema):
            others.append(schema)
    if not others:
        return Access(False, f"In {database}, the role can write only its own schemas.")
    return Access(True, f"In {database}, the role can also write to: {_listed(others)}.")


def _snowflake_access(gateway: Gateway, production: Mapping[str, Any]) -> Access:
    """List the schemas that the session can write to, in any database but the target's own.

    The target's database is its own only if production is known to be in another.
    """
    own_database = gateway.credentials.database.lower()
    own_schema = gateway.credentials.schema.lower()
    production_database = render(production.get("database", own_database)).lower()
    production_schema = render(production.get("schema", "")).lower()
    others = []
    for database, schema in sorted(writable_schemas(gateway)):
        # Each user has a personal database.
        is_own = database.startswith("USER$")
        if database.lower() == own_database:
            is_own = production_database != own_database
            is_own |= _is_own_schema(schema.lower(), own_schema, production_schema)
        if not is_own:
            others.append(f"{database}.{schema}")
    if not others:
        return Access(False, "The user's active roles can write only the target's own schemas.")
    return Access(True, f"The user's active roles can also write to: {_listed(others)}.")


def _listed(schemas: list[str]) -> str:
    listed = ", ".join(schemas[:_SCHEMAS_LISTED])
    if len(schemas) > _SCHEMAS_LISTED:
        listed += f" and {len(schemas) - _SCHEMAS_LISTED} more"
    return listed


def _is_own_schema(schema: str, target_schema: str, production_schema: str) -> bool:
    """Whether a schema is a sandbox's or the target's, going by its name."""
    if Sandbox.of_schema(schema):
        return True
    # The longer name wins: `analytics_ci` lies within `analytics`, and is still not production's.
    if _is_within(schema, production_schema) and len(production_schema) >= len(target_schema):
        return False
    return _is_within(schema, target_schema)


def _is_within(schema: str, root: str) -> bool:
    """Whether a schema is `root`, or one of the custom schemas that dbt names after it."""
    return bool(root) and f"{schema}_".startswith(f"{root}_")


def _duckdb_access(
    project_dir: Path, target: Mapping[str, Any], production: Mapping[str, Any]
) -> Access:
    """Tell whether the target opens or attaches production's file for writing."""
    if production.get("type") != "duckdb":
        return Access(False, f"Production is on {production.get('type')}, not in this database.")

    def file_of(database: Mapping[str, Any]) -> Path:
        return (project_dir / render(database.get("path"))).resolve()

    writable = {file_of(target)}
    for attached in target.get("attach") or []:
        if not attached.get("read_only"):
            writable.add(file_of(attached))
    if file_of(production) in writable:
        return Access(True, "The target opens production's database, and DuckDB has no roles.")
    return Access(False, "The target does not open production's database for writing.")


def _bigquery_access(gateway: Gateway, production: Mapping[str, Any]) -> Access:
    """Ask for the account's permissions on the first table of production's dataset."""
    # A profile may spell each of these keys in two ways.
    project = production.get("project") or production.get("database")
    dataset_name = production.get("dataset") or production.get("schema")
    if not project:
        project = gateway.credentials.database
    dataset = f"{render(project)}.{render(dataset_name)}"
    client = gateway.adapter.connections.get_thread_connection().handle
    limits = {"retry": None, "timeout": _BIGQUERY_SECONDS}
    table = next(iter(client.list_tables(dataset, max_results=1, **limits)), None)
    if table is None:
        return Access(None, f"{dataset} has no table to ask about")
    granted = client.test_iam_permissions(table.reference, _BIGQUERY_WRITES, **limits)
    can_write = bool(granted.get("permissions"))
    verb = "can" if can_write else "cannot"
    return Access(can_write, f"The account {verb} write to {dataset}.{table.table_id}.")
