"""What `doctor` learns of the role's rights. Production is only ever asked about."""

from dataclasses import dataclass

from ciguard.model.sandbox import Sandbox

_SCHEMAS_LISTED = 8


@dataclass(frozen=True)
class Access:
    """Whether the target's role can write to production."""

    # This is None where it cannot be told.
    can_write: bool | None
    detail: str


NO_PRODUCTION = Access(None, "the profile has no production target (name it with `defer`)")


def listed(schemas: list[str]) -> str:
    listed = ", ".join(schemas[:_SCHEMAS_LISTED])
    if len(schemas) > _SCHEMAS_LISTED:
        listed += f" and {len(schemas) - _SCHEMAS_LISTED} more"
    return listed


def is_own_schema(schema: str, target_schema: str, production_schema: str) -> bool:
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
