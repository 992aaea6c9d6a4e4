"""What a database can tell the guard, and stop by itself, beyond what a statement's text shows."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from ciguard.dbt.core.adapters import running_adapter
from ciguard.guard.guard import Guard
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements import Objection
from ciguard.guard.statements.mentions import named
from ciguard.guard.statements.pieces import Piece
from ciguard.model.dialects import column_key
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor

# Stands for the schema of a connection's temporary objects.
TEMPORARY = "pg_temp"
NO_BATCH = nullcontext(lambda statement: None)


class RunningAdapter:
    """The adapter of the dbt command that is running, on this thread's own connection.

    It asks ciguard's own questions in the middle of a node, and sees its uncommitted work.
    """

    def __init__(self, adapter_type: str, guard: Guard) -> None:
        self.type = adapter_type
        self.guard = guard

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
        with self.guard.trusted(), self._beginning_nothing():
            return list_relations(self.adapter, schema)

    def has_schema(self, name: Relation) -> bool:
        with self.guard.trusted(), self._beginning_nothing():
            return bool(self.adapter.check_schema_exists(name.database, name.schema))

    def column_names(self, name: Relation) -> list[str]:
        with self.guard.trusted():
            columns = self.adapter.get_columns_in_relation(self.relation(name))
        return [column.name for column in columns]

    def table(self, sql: str) -> Any:
        """Return the result of a query as dbt's table, which knows the names of its columns."""
        with self.guard.trusted():
            return self.adapter.execute(sql, fetch=True)[1]

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Return a query's rows with the driver's values, where `table` would guess types."""
        with self.guard.trusted():
            _, cursor = self.adapter.connections.add_query(sql, auto_begin=False)
        return list(cursor.fetchall())

    def execute(self, sql: str) -> None:
        with self.guard.trusted():
            self.adapter.execute(sql)

    def open_beside(self, connection: Any) -> Any:
        """Return the driver's handle of a second connection, which dbt knows nothing of."""
        second = copy.copy(connection)
        second.state, second.handle = "init", None
        return type(self.adapter.connections).open(second).handle

    @contextmanager
    def cursor_beside(self, connection: Any) -> Iterator[Any]:
        with self.guard.trusted(), closing(self.open_beside(connection)) as handle:
            yield handle.cursor()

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


class Enforcer:
    """Asks a database on the guard's behalf.

    This class serves a warehouse that offers no such help, where the text decides alone.
    """

    # Whether the methods that ask the database can answer.
    asks_database = False
    # SQL around a `{definition}`, which makes a function before the tables that its body reads.
    late_binding: str | None = None

    def __init__(self, running: RunningAdapter) -> None:
        self.running = running
        self.guard = running.guard

    def batch(self) -> AbstractContextManager[Callable[[Cursor], None]]:
        """Surround the statements of one text while they are sent in turn.

        It yields a function, which is to be called before each of them.
        """
        return NO_BATCH

    def syntax_error(self, sql: str) -> str | None:
        """Say why the database's parser rejects this text, if it does. Nothing of it is run."""
        return None

    def find(self, kind: str, parts: tuple[str, ...], sql: str) -> Relation | None:
        """Return the object that a name resolves to, by the way that `sql` spells its parts."""
        stored = [column_key(self.running.type, part, f'"{part}"' in sql) for part in parts]
        return self.locate(kind, named(tuple(stored)))

    def locate(self, kind: str, name: Relation) -> Relation | None:
        """Return the object that a name, as the catalog has it, resolves to on this connection."""
        return None

    def searched_schemas(self) -> list[str]:
        """Return the schemas in which this connection looks for a bare name, in their order."""
        return []

    def follow_search_path(self, overlay: Overlay) -> None:
        """Put the sandbox schemas on this connection's search path."""

    def hidden_write(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a write that the database's catalog shows and the text does not."""
        return None

    def sequences(self) -> list[Relation]:
        """Return the sequences to copy before a run.

        There are some only on a database where one node would not see another's fresh copy.
        """
        return []

    def copy_sequence(self, sequence: Relation, place: Relation) -> None:
        """Make a sequence that goes on from where the other one stands."""

    def follow_ups(self, statement: Cursor) -> list[str]:
        """Return the statements to put through the guard after this one was sent."""
        return []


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
