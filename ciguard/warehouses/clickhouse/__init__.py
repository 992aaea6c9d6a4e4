"""ClickHouse, whose views and dictionaries can refresh themselves."""

from typing import Any

from ciguard.model.dialects import CLICKHOUSE_NEVER
from ciguard.model.traits import Traits, remove_keys


def _disarm(materialized: str | None, settings: dict[str, Any]) -> None:
    refreshable = settings.get("refreshable")
    if isinstance(refreshable, dict) and refreshable.get("interval"):
        refreshable["interval"] = CLICKHOUSE_NEVER
        remove_keys(refreshable, "randomize", "depends_on")
    if settings.get("lifetime"):
        # A dictionary with this lifetime is never reloaded. The adapter leaves out the number 0.
        settings["lifetime"] = "0"


TRAITS = Traits(
    sqlglot="clickhouse",
    sqlfluff="clickhouse",
    has_case_sensitive_tables=True,
    applies_new_queries=True,
    disarm=_disarm,
)
