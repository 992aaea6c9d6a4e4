"""What Snowflake tells the guard. There a write that reads a stream empties it for all readers."""

from collections.abc import Iterator
from typing import Any

from ciguard.guard.enforcer import Enforcer
from ciguard.guard.guard import Guard
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter, records
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Write
from ciguard.guard.statements.pieces import Piece
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, Name, split
from ciguard.warehouses.snowflake.dynamic_tables import DynamicTables

_SYNTAX_ERROR = 1003
_BEFORE_A_RELATION = ("from", "join", "using")


class SnowflakeEnforcer(Enforcer):
    # The database, schema and name of each stream outside the sandbox, in lower case.
    _streams: list[tuple[str, ...]] | None = None

    def __init__(self, running: RunningAdapter, guard: Guard) -> None:
        super().__init__(running, guard)
        self.dynamic_tables = DynamicTables(running, guard)

    def hidden_write(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a write that reads a stream outside the sandbox.

        Creating a view counts too, since whatever is built from that view consumes the stream.
        """
        for relation in read_while_writing(piece.text(), "snowflake"):
            path = [part.lower() or "public" for part in relation.parts]
            for stream in self._outside_streams():
                if list(stream[-len(path) :]) == path:
                    return Objection(f"consumes the stream {relation}", target=str(relation))
        return self.dynamic_tables.objection(overlay, piece)

    def locate(self, kind: str, name: Relation) -> Relation | None:
        """Take any sequence to exist. If it does not, Snowflake says so when it is cloned."""
        if kind != "sequence":
            return None
        login = self.running.adapter.config.credentials
        return Relation(
            name.database or login.database, name.schema or login.schema, name.identifier
        )

    def copy_sequence(self, sequence: Relation, place: Relation) -> None:
        copy, original = self.running.relation(place), self.running.relation(sequence)
        self.running.execute(f"create sequence if not exists {copy} clone {original}")

    def _outside_streams(self) -> list[tuple[str, ...]]:
        """Return the streams outside the sandbox, for which the account is asked once.

        Nothing in a statement tells a stream from a table.
        """
        if self._streams is None:
            streams: list[tuple[str, ...]] = []
            for database, schema, name in _list_streams(self.running.connection):
                if not self.guard.inside(database, schema):
                    streams.append((database.lower(), schema.lower(), name.lower()))
            # Other threads must never see a part of the list.
            self._streams = streams
        return self._streams


def _list_streams(connection: Any) -> list[tuple[str, str, str]]:
    cursor = connection.handle.cursor()
    try:
        cursor.execute("show streams in account")
    except Exception as error:
        if getattr(error, "errno", None) == _SYNTAX_ERROR:
            return []  # An emulator, which has no streams.
        raise
    return [(row["database_name"], row["schema_name"], row["name"]) for row in records(cursor)]


def read_while_writing(sql: str, dialect: str | None) -> Iterator[Name]:
    """Yield the relations that the writing statements of a text read.

    A column's dotted name may be among them, since it looks like the next relation of a list.
    """
    for statement in split(sql, dialect):
        names = list(_relations(statement))
        if names and any(isinstance(effect, Write) for effect in effects_of(statement)):
            yield from names


def _relations(statement: Cursor) -> Iterator[Name]:
    has_from = False
    for position, token in enumerate(statement.tokens):
        word = token.lower()
        if word in _BEFORE_A_RELATION or (has_from and word == ","):
            has_from = True
            cursor = statement.at(position + 1)
            cursor.skip(("(",))
            name = cursor.name_in_string() if cursor.take("table", "(") else cursor.name()
            if name and (word != "," or len(name.parts) > 1):
                yield name
        elif word == "immediate":
            script = statement.at(position + 1).string() or ""
            yield from read_while_writing(script, statement.dialect)
