"""What ciguard knows of each kind of warehouse without connecting to it.

A warehouse's home is the folder of `ciguard/warehouses/` that has its adapter's name. Its
`__init__.py` holds its `TRAITS` and imports only `model`, so any layer may ask for them.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, Literal

_HOMES = "ciguard.warehouses"

# What an error can quote: only the statement, a row between single quotes, or a row anywhere.
Quotes = Literal["statement", "rows-in-quotes", "rows"]


@dataclass(frozen=True)
class Traits:
    """Each default suits a warehouse of which nothing is known."""

    # The dialect's name in sqlglot, where None is its own permissive one, and in sqlfluff.
    sqlglot: str | None = None
    sqlfluff: str = "ansi"

    # Its classes, as `module:name`. They may need a driver, so they are imported only when used.
    gateway: str = "ciguard.warehouses.gateway:Gateway"
    warehouse: str = "ciguard.warehouses.generic:GenericWarehouse"
    # Without it, data is not compared.
    diff_dialect: str | None = None

    # How a name without quotes is folded. With None, letter case never counts in a column's name.
    fold: Callable[[str], str] | None = None
    # A longer name is cut to this many bytes, wherever it is written.
    name_bytes: int | None = None
    has_case_sensitive_tables: bool = False
    # Whether `schema.table` is always looked for in the target's database.
    defaults_to_target_database: bool = True

    # Without them, an integer is stored as an exact number that has no fraction.
    has_integers: bool = True
    # The names of its floats of four bytes.
    single_floats: tuple[str, ...] = ()
    # Then a nested type cannot be read, since its text is kept in lower case.
    has_case_sensitive_fields: bool = False
    # How many views can be stacked, where that is limited.
    deepest_views: int | None = None
    # Whether a view may hold a pivot that takes its columns from rows.
    views_can_pivot: bool = True
    # Whether only a view `with no schema binding` can read every table, or another such view.
    has_late_binding: bool = False
    # Whether what it refreshes by itself may be refused for a clock in a view that it reads.
    checks_views_for_clocks: bool = True
    bills_by_the_byte: bool = False
    # Whether its Warehouse can parse statements without running them.
    checks_syntax: bool = False
    # What a `role` needs before it can query anything in a `schema`, whose whole name is `name`.
    grant_on_schema: str | None = None

    # What lets a role create schemas. It may name the target's `database`, `user` and `role`.
    schema_grant: str = "Let the target's role create schemas in {database}."

    # Whether dbt drops the old version of a view or a table with all that is built on it.
    drops_cascade: bool = False
    # Whether the adapter compares a materialized view's query itself.
    applies_new_queries: bool = False
    # Whether a catalog puts a table in a bucket or another service, which no sandbox contains.
    has_outside_catalogs: bool = False
    # The settings of a profile that renders and leads nowhere, unless it is a plain server's.
    placeholder_profile: Mapping[str, Any] | None = None

    # Whether the guard knows every statement that dbt sends. Elsewhere it trusts dbt's own.
    is_strictly_guarded: bool = False
    # Whether all goes through the guard, so that an error without a failed statement is dbt's own.
    is_fully_watched: bool = False
    # Given a materialization and the adapter's own settings of a node, it takes out of those what
    # would reach outside the sandbox, or refresh on a schedule. The node is still filled once.
    disarm: Callable[[str | None, dict[str, Any]], None] = lambda materialized, settings: None
    # Given a node's database and those settings: whether its format needs a location of its own.
    is_external_only: Callable[[str | None, Mapping[str, Any]], bool] = lambda *node: False

    # Each way to read the clock, with SQL for the same value at a fixed instant. `sql/clock.py`
    # has the notation. Only those that the warehouse accepts in a table belong here.
    clocks: Mapping[str, str] = field(default_factory=dict)
    # Whether a column can hide a clock that is a bare word.
    columns_hide_clocks: bool = True
    # Whether a column without an alias takes its name from its text.
    names_columns_by_text: bool = True
    # A function, as `module:name`, that asks the warehouse's own parser about these two instead.
    clock_parser: str | None = None

    # Given the driver's error and its message without dbt's noise.
    error_quotes: Callable[[BaseException, str], Quotes] = lambda error, message: "rows"
    # Given the driver's error: the dotted name that it calls missing or hidden from the role.
    unseen_name: Callable[[BaseException], str | None] = lambda error: None
    # The SQLSTATE for each of the driver's classes, where its errors carry none.
    sqlstates: Mapping[str, str] = field(default_factory=dict)


# These adapters run with the generic classes, and too little is known of them for a home.
_ON_POSTGRES = Traits("postgres", "postgres", fold=str.lower, name_bytes=63, drops_cascade=True)
_WITHOUT_A_HOME = {
    "athena": Traits("athena", "athena"),
    "db2": Traits(None, "db2", fold=str.upper),
    "doris": Traits("doris", "doris"),
    "dremio": Traits("dremio"),
    "exasol": Traits("exasol", "exasol", fold=str.upper, has_integers=False),
    "fabric": Traits("fabric", "tsql"),
    "fabricspark": Traits("spark", "sparksql"),
    "glue": Traits("spark", "sparksql"),
    "greenplum": replace(_ON_POSTGRES, sqlfluff="greenplum"),
    "hive": Traits("hive", "hive"),
    "impala": Traits("hive", "impala"),
    "mariadb": Traits("mysql", "mariadb"),
    "materialize": Traits("materialize", "materialize", fold=str.lower),
    "mysql": Traits("mysql", "mysql"),
    "oracle": Traits("oracle", "oracle", fold=str.upper, has_integers=False),
    "risingwave": Traits("risingwave", "postgres", fold=str.lower),
    "singlestore": Traits("singlestore", "mysql"),
    "sqlite": Traits("sqlite", "sqlite"),
    "sqlserver": Traits("tsql", "tsql"),
    "starrocks": Traits("starrocks", "starrocks"),
    "synapse": Traits("tsql", "tsql"),
    "teradata": Traits("teradata", "teradata"),
    "timescaledb": _ON_POSTGRES,
    "vertica": Traits(None, "vertica"),
}


def homes() -> list[str]:
    """List the adapters that have a home."""
    modules = pkgutil.iter_modules(import_module(_HOMES).__path__)
    return [module.name for module in modules if module.ispkg]


@cache
def traits_of(adapter: str) -> Traits:
    if adapter not in homes():
        return _WITHOUT_A_HOME.get(adapter, Traits())
    traits: Traits = import_module(f"{_HOMES}.{adapter}").TRAITS
    return traits


def spelled_as(spellings: str, pinned: str) -> dict[str, str]:
    """Give the entries of `clocks` for several spellings of one clock."""
    return dict.fromkeys(spellings.split(), pinned)


def remove_keys(setting: object, *keys: str) -> None:
    """Remove keys from a mapping. A setting of another type is left for the adapter to refuse."""
    if isinstance(setting, dict):
        for key in keys:
            setting.pop(key, None)
