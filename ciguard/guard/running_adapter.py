"""Uses the adapter of the dbt command that is running, on this thread's own connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ciguard.dbt.core.adapters import running_adapter
from ciguard.guard.guard import Guard
from ciguard.model.project import Relation


class RunningAdapter:
    """Asks ciguard's own questions in the middle of a node, and sees its uncommitted work."""

    def __init__(self, adapter_type: str, guard: Guard) -> None:
        self.type = adapter_type
        self._guard = guard

    @property
    def adapter(self) -> Any:
        return running_adapter(self.type)

    @property
    def connection(self) -> Any:
        return self.adapter.connections.get_thread_connection()

    def relation(self, name: Relation) -> Any:
        return dbt_relation(self.adapter, name)

    def relations(self, schema: Relation) -> dict[str, Any]:
        """Return dbt's relations in the schema of this name, by lower-case name."""
        with self._guard.trusted(), self._beginning_nothing():
            return list_relations(self.adapter, schema)

    def has_schema(self, name: Relation) -> bool:
        with self._guard.trusted(), self._beginning_nothing():
            return bool(self.adapter.check_schema_exists(name.database, name.schema))

    def column_names(self, name: Relation) -> list[str]:
        with self._guard.trusted():
            columns = self.adapter.get_columns_in_relation(self.relation(name))
        return [column.name for column in columns]

    def table(self, sql: str) -> Any:
        """Return the result of a query as dbt's table, which knows the names of its columns."""
        with self._guard.trusted():
            return self.adapter.execute(sql, fetch=True)[1]

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Return a query's rows with the driver's values, where `table` would guess types."""
        with self._guard.trusted():
            _, cursor = self.adapter.connections.add_query(sql, auto_begin=False)
        return list(cursor.fetchall())

    def execute(self, sql: str) -> None:
        with self._guard.trusted():
            self.adapter.execute(sql)

    @contextmanager
    def _beginning_nothing(self) -> Iterator[None]:
        """Keep dbt's macros from beginning a transaction, which a hook would never commit.

        They begin one wherever dbt knows of none, so dbt is told that one is open.
        """
        connection = self.connection
        was_open, connection.transaction_open = connection.transaction_open, True
        try:
            yield
        finally:
            connection.transaction_open = was_open and connection.transaction_open


def dbt_relation(adapter: Any, name: Relation) -> Any:
    """Return the adapter's own object for a name, which prints with dbt's quoting."""
    return adapter.Relation.create(
        database=name.database,
        schema=name.schema,
        identifier=name.identifier or None,
        quote_policy=adapter.config.quoting if name.quoting is None else dict(name.quoting),
    )


def list_relations(adapter: Any, schema: Relation) -> dict[str, Any]:
    """Ask the warehouse for dbt's relations in the schema of this name, by lower-case name."""
    dbt_schema = dbt_relation(adapter, schema).without_identifier()
    found = adapter.list_relations_without_caching(dbt_schema)
    return {relation.identifier.lower(): relation for relation in found}


def records(cursor: Any) -> list[dict[str, Any]]:
    """Return the rows that a driver's cursor holds, each by the names of its columns."""
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
