"""The Warehouse for DuckDB."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb

from ciguard.model.facts import BuiltColumn, Columns, TableRule
from ciguard.model.project import Relation
from ciguard.model.sandbox import NamedSandbox
from ciguard.sql.quoting import literal
from ciguard.warehouses.duckdb.enforcer import parser_error
from ciguard.warehouses.generic import GenericWarehouse


class DuckDB(GenericWarehouse):
    @property
    def _is_motherduck(self) -> bool:
        return bool(self.gateway.credentials.path.startswith(("md:", "motherduck:")))

    def schemas(self) -> list[str]:
        # dbt-duckdb compares the database's name as it is, and finds nothing if it is quoted.
        with self.gateway.housekeeping("list the schemas"):
            return list(self.adapter.list_schemas(self.database))

    @contextmanager
    def reserved(self, sandbox: NamedSandbox) -> Iterator[bool]:
        if self._is_motherduck:
            with super().reserved(sandbox) as is_free:
                yield is_free
        else:
            # A file is on one machine, where the sandbox's lock tells.
            self.claim(sandbox)
            yield True

    def set_readers(self, schema: str, readers: Mapping[str, Collection[str]]) -> None:
        """Do nothing, since DuckDB has no roles."""

    def columns(self, relation: Relation) -> Columns:
        # The adapter flattens a struct and drops the column itself.
        with self.gateway.connected(), self.gateway.guard.already_screened():
            rows = self.gateway.rows(
                "select column_name, data_type from duckdb_columns() "
                f"where {self._is_about(relation)} order by column_index"
            )
        if len({name.lower() for name, _ in rows}) < len(rows):
            # Older versions list a view's repeated name as it was written. A reader sees `name_1`.
            return self.query_columns(f"select * from {self.dbt_relation(relation)}")
        return _columns_of(rows)

    def query_columns(self, sql: str) -> Columns:
        with self.gateway.connected():
            rows = self.gateway.rows(f"describe select * from (\n{sql}\n)")
        return _columns_of(rows)

    def syntax_error(self, sql: str) -> str | None:
        # MotherDuck has statements of its own, such as `update share`.
        if self._is_motherduck:
            return None
        # DuckDB carries out some pragmas while it parses, so it gets an empty database.
        with duckdb.connect(config={"enable_external_access": False}) as empty:
            return parser_error(empty, sql)

    def table_rules(self, relation: Relation) -> list[TableRule]:
        with self.gateway.housekeeping("read a table's indexes"):
            rows = self.gateway.rows(
                "select lower(constraint_type) || ' constraint', "
                "array_to_string(constraint_column_names, ', '), coalesce(expression, '') "
                f"from duckdb_constraints() where {self._is_about(relation)} union all "
                "select if(is_unique, 'unique index', 'index'), '', cast(expressions as text) "
                f"from duckdb_indexes() where {self._is_about(relation)}"
            )
        return [TableRule(*row) for row in rows]

    def _is_about(self, relation: Relation) -> str:
        database = relation.database or self.database or ""
        return (
            f"lower(database_name) = lower({literal(database)}) "
            f"and lower(schema_name) = lower({literal(relation.schema)}) "
            f"and lower(table_name) = lower({literal(relation.identifier)})"
        )


def _columns_of(rows: list[tuple[Any, ...]]) -> Columns:
    """Return the columns for rows that each start with a name and a type."""
    columns = []
    for name, kind, *_ in rows:
        columns += _with_own_fields(name, kind)
    return tuple(columns)


def _with_own_fields(name: str, kind: str, parent: str | None = None) -> list[BuiltColumn]:
    """Return a column, and then its fields at any depth, as DuckDB itself reads its type.

    Unlike `generic.with_fields`, it keeps DuckDB's own names for the fields' types, and does
    not look into a list of structs.
    """
    columns = [BuiltColumn(name, kind.lower(), parent)]
    if kind.startswith("STRUCT(") and kind.endswith(")"):
        for field, field_kind in duckdb.sqltype(kind).children:
            columns += _with_own_fields(f"{name}.{field}", str(field_kind), name)
    return columns
