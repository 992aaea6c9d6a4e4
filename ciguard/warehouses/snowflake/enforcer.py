"""What Snowflake tells the guard. There a write that reads a stream empties it for all readers."""

import re
from collections.abc import Iterator
from typing import Any

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.enforcer import Enforcer
from ciguard.guard.guard import Guard
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Write
from ciguard.guard.statements.pieces import Piece
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, Name, split

_SYNTAX_ERROR = 1003
_CREATION = re.compile(r"create (\w+ )*dynamic (iceberg )?table ", re.IGNORECASE)
_HARM = "could alter or refresh what it reads outside the temporary schemas"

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
    columns = [column[0] for column in cursor.description]
    streams = []
    for values in cursor.fetchall():
        row = dict(zip(columns, values, strict=True))
        streams.append((row["database_name"], row["schema_name"], row["name"]))
    return streams


class DynamicTables:
    """Keeps dynamic tables from acting on what they read outside the sandbox.

    Creating one turns on change tracking on the tables and views under it, unless its refresh mode
    is full. It also refreshes the dynamic tables that it reads. No statement shows either.
    """

    def __init__(self, running: RunningAdapter, guard: Guard) -> None:
        self._running = running
        self._guard = guard
        # The query of each view that this run has built, by the key of its place.
        self._views: dict[Relation, str] = {}
        # The ids of the models that were found harmless as dynamic tables.
        self._harmless: set[str] = set()

    def disarm(self, overlay: Overlay, model: Any) -> None:
        """Make a compiled model a plain table, if it could do harm as a dynamic one."""
        config = model.config
        if config.materialized == "view":
            place = Relation(model.database, model.schema, model.alias)
            self._views[overlay.key(place)] = model.compiled_code
        if config.materialized != "dynamic_table":
            return
        is_full = str(config.get("refresh_mode")).lower() == "full"
        if self._is_harmless(overlay, model.compiled_code, is_full):
            self._harmless.add(model.unique_id)
            return
        config.materialized = "table"
        # The adapter ignores these two for a dynamic table.
        model.contract.enforced = config.contract.enforced = False
        config._extra.pop("sql_header", None)
        self._guard.note(Why.NOT_DYNAMIC.gap(model.unique_id))

    def objection(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a harmful dynamic table that a hook or a macro writes out by hand."""
        if not _CREATION.match(" ".join(piece.first.tokens[:8])):
            return None
        if self._running.connection.name in self._harmless and not find_caller().in_hook:
            return None
        if self._is_harmless(overlay, piece.text(), is_full=False):
            return None
        return Objection(f"creates a dynamic table, which {_HARM}")

    def _is_harmless(self, overlay: Overlay, sql: str, is_full: bool) -> bool:
        """Whether a query reads only stored tables that it may, also through the run's views."""
        names = _named_relations(sql)
        if names is None:
            return False
        for name in names:
            place = overlay.find(name) or overlay.behind(name) or name
            is_inside = self._guard.inside(place.database, place.schema)
            if not (is_inside or is_full):
                return False
            kind = self._kind(overlay, place)
            if kind == "view" and (query := self._views.get(overlay.key(place))):
                if not self._is_harmless(overlay, query, is_full):
                    return False
            elif kind != "table" and not (kind == "dynamic_table" and is_inside):
                return False
        return True

    def _kind(self, overlay: Overlay, place: Relation) -> str | None:
        database = place.database or overlay.target.database
        with self._guard.trusted():
            listed = self._running.adapter.list_relations(database, place.schema)
        for relation in listed:
            if relation.identifier.lower() == place.identifier.lower():
                return str(relation.type)
        return None


def _named_relations(sql: str) -> list[Relation] | None:
    """Return the relations that a statement reads, or None if its text does not show them all."""
    import sqlglot  # It is slow to import.
    from sqlglot import exp
    from sqlglot.optimizer.scope import traverse_scope

    try:
        statement = sqlglot.parse_one(sql, read="snowflake")
        scopes = traverse_scope(statement)
    except sqlglot.errors.SqlglotError:
        return None
    functions = statement.find_all(exp.TableFromRows)
    if not scopes or any(not isinstance(function.this, exp.Explode) for function in functions):
        return None
    names = []
    for scope in scopes:
        ctes = {name.lower() for name in scope.cte_sources}
        for table in scope.tables:
            if table.db:
                names.append(Relation(table.catalog or None, table.db, table.name))
            elif table.name.lower() not in ctes:
                return None
    return names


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
