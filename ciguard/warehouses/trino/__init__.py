"""Trino and Starburst."""

from typing import Any

from ciguard.model.dialects import TRINO_SCHEDULES
from ciguard.model.traits import Traits, remove_keys


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    if materialized == "materialized_view":
        remove_keys(settings.get("properties"), *TRINO_SCHEDULES)


TRAITS = Traits(
    sqlglot="trino",
    sqlfluff="trino",
    placeholder_profile={"host": "127.0.0.1", "port": 1, "user": "nobody", "database": "db"},
    disarm=_disarm,
)
