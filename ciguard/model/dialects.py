"""What each dbt adapter's SQL is called elsewhere, and how it compares column names."""

from ciguard.model.traits import traits_of

# ClickHouse has no refreshable view without an interval. One that is not refreshable is no way
# out, since it runs on every insert into the table that it reads, which may be production's.
# Periods count from 1970, so this one is due at once, and then not before 2070.
CLICKHOUSE_NEVER = "every 50 year"
# On Starburst, these properties give a materialized view a schedule.
TRINO_SCHEDULES = ("refresh_interval", "refresh_schedule", "cron")


def sqlglot_dialect(adapter: str) -> str | None:
    """The adapter's dialect in sqlglot. None stands for sqlglot's own, permissive dialect."""
    return traits_of(adapter).sqlglot


def sqlfluff_dialect(adapter: str) -> str:
    return traits_of(adapter).sqlfluff


def column_key(adapter: str, name: str, quoted: bool) -> str:
    """A key that two names share if the warehouse takes them for the same column.

    A name that comes from the warehouse is exact, so it counts as quoted. A name in YAML may
    carry its quotes in its own text, which dbt passes on to the warehouse.
    """
    if len(name) > 2 and name[0] + name[-1] in ('""', "``", "[]"):
        name, quoted = name[1:-1], True
    name = stored_name(adapter, name)
    fold = traits_of(adapter).fold
    if fold is None:
        return name.lower()
    if quoted:
        return name
    return fold(name)


def stored_name(adapter: str, name: str) -> str:
    """As much of a name as the warehouse keeps. It never keeps half a character."""
    limit = traits_of(adapter).name_bytes
    if limit is None:
        return name
    return name.encode(errors="replace")[:limit].decode(errors="ignore")
