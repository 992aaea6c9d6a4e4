"""What the session's roles may write on Snowflake, as its grants tell."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ciguard.guard.running_adapter import records
from ciguard.sql.quoting import quoted_name
from ciguard.sql.tokens import first_statement
from ciguard.warehouses.access import Access, is_own_schema, listed
from ciguard.warehouses.gateway import Gateway
from ciguard.workspace.package_files import rendered_value

# Stands for every database of the account, or for every schema of a database.
EVERY = "*"
_WRITES = ("OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")


def write_access(gateway: Gateway, production: Mapping[str, Any]) -> Access:
    """List the schemas that the session can write to, in any database but the target's own.

    The target's database is its own only if production is known to be in another.
    """
    own_database = gateway.credentials.database.lower()
    own_schema = gateway.credentials.schema.lower()
    production_database = rendered_value(production.get("database", own_database)).lower()
    production_schema = rendered_value(production.get("schema", "")).lower()
    others = []
    for database, schema in sorted(_writable_schemas(gateway)):
        # Each user has a personal database.
        is_own = database.startswith("USER$")
        if database.lower() == own_database:
            is_own = production_database != own_database
            is_own |= is_own_schema(schema.lower(), own_schema, production_schema)
        if not is_own:
            others.append(f"{database}.{schema}")
    if not others:
        return Access(False, "The user's active roles can write only the target's own schemas.")
    return Access(True, f"The user's active roles can also write to: {listed(others)}.")


def _writable_schemas(gateway: Gateway) -> set[tuple[str, str]]:
    """Return the database and the name of each schema that the session can write to."""
    writable = set()
    for grant in _grants(gateway):
        privilege, kind = grant["privilege"], grant["granted_on"]
        if privilege == "MANAGE GRANTS":
            writable.add((EVERY, EVERY))
        elif kind == "DATABASE" and privilege == "OWNERSHIP":
            writable.add((_parts(grant["name"])[0], EVERY))
        elif kind == "SCHEMA" and (privilege == "OWNERSHIP" or privilege.startswith("CREATE ")):
            database, schema = _parts(grant["name"])
            writable.add((database, schema))
        elif kind.endswith(("TABLE", "VIEW")) and privilege in _WRITES:
            database, schema, _ = _parts(grant["name"])
            writable.add((database, schema))
    return writable


def _grants(gateway: Gateway) -> Iterator[dict[str, Any]]:
    """Yield the grants to the session's roles, and to all the roles that those inherit."""
    asked = "select current_user(), current_role(), current_secondary_roles()"
    [(user, role, secondary_json)] = gateway.running.rows(asked)
    secondary = json.loads(secondary_json)
    roles = [role, "PUBLIC", *secondary["roles"].split(",")]
    pending = [f"role {quoted_name(name)}" for name in roles if name]
    if secondary["value"] == "ALL":
        # Only then do the privileges that were granted straight to the user count.
        pending.append(f"user {quoted_name(user)}")
    seen = set()
    while pending:
        grantee = pending.pop()
        if grantee in seen:
            continue
        seen.add(grantee)
        show = f"show grants to {grantee}"
        _, cursor = gateway.adapter.connections.add_query(show, auto_begin=False)
        for grant in records(cursor):
            # A user's roles are listed without a privilege.
            if not grant.get("privilege"):
                continue
            kind = grant["granted_on"].replace("_", " ").lower()
            if kind not in ("role", "database role"):
                yield grant
            elif grant["privilege"] == "USAGE":
                pending.append(f"{kind} {quoted_name(*_parts(grant['name']))}")


def _parts(shown_name: str) -> tuple[str, ...]:
    """Take apart a name that `show` gives, in which only the parts that need it have quotes."""
    name = first_statement(shown_name, "snowflake").name()
    if name is None:
        raise ValueError("`show grants` gave a name that cannot be read")
    return name.parts
