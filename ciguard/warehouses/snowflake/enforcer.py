"""What Snowflake tells the guard. There a statement can act on what it only seems to read.

A write that reads a stream empties it for all readers. Creating a dynamic table turns on change
tracking on the tables and views under it, unless its refresh mode is full. It also refreshes the
dynamic tables that it reads. Tracking a view's changes reaches the tables under it in the same way.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.enforcer import Enforcer, RunningAdapter
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Write
from ciguard.guard.statements.pieces import Piece
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, Name, split

_SYNTAX_ERROR = 1003
_BEFORE_A_RELATION = ("from", "join", "using")
_CREATION = re.compile(r"create (\w+ )*dynamic (iceberg )?table ")
_TRACKS_A_VIEW = re.compile(
    r"create (\w+ )*stream .* on view |(create|alter) (\w+ )*?view .* change_tracking = true"
)
_HARM = "could alter or refresh what it reads outside the temporary schemas"


class SnowflakeEnforcer(Enforcer):
    def __init__(self, running: RunningAdapter) -> None:
        super().__init__(running)
        # The database, schema and name of each stream outside the sandbox, in lower case.
        self._streams: list[tuple[str, ...]] | None = None
        # The query of each view that this run has built, by the key of its place.
        self._views: dict[Relation, str] = {}
        # The ids of the models that were found harmless as dynamic tables.
        self._harmless: set[str] = set()

    def hidden_write(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a write that reads a stream outside the sandbox.

        Creating a view counts too, since whatever is built from that view consumes the stream.
        """
        for relation in read_while_writing(piece.statements):
            path = [part.lower() or "public" for part in relation.parts]
            for stream in self._outside_streams():
                if list(stream[-len(path) :]) == path:
                    return Objection(f"consumes the stream {relation}", target=str(relation))
        return self._tracking(overlay, piece)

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
        self.guard.note(Why.NOT_DYNAMIC.gap(model.unique_id))

    def _tracking(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a harmful definition that a hook or a macro writes out by hand."""
        definitions = list(_definitions(piece.statements))
        if any(map(_TRACKS_A_VIEW.match, definitions)):
            return Objection(f"turns on change tracking for a view, which {_HARM}")
        if not any(map(_CREATION.match, definitions)):
            return None
        if self.running.connection.name in self._harmless and not find_caller().in_hook:
            return None
        stands_alone = len(piece.statements) == 1 and piece.first.peek() == "create"
        if stands_alone and self._is_harmless(overlay, piece.text(), is_full=False):
            return None
        return Objection(f"creates a dynamic table, which {_HARM}")

    def _is_harmless(self, overlay: Overlay, sql: str, is_full: bool) -> bool:
        """Whether a query reads only stored tables that it may, also through the run's views."""
        names = _named_relations(sql)
        if names is None:
            return False
        for name in names:
            place = overlay.find(name) or overlay.behind(name) or name
            is_inside = self.guard.inside(place.database, place.schema)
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
        with self.guard.trusted():
            listed = self.running.adapter.list_relations(database, place.schema)
        for relation in listed:
            if relation.identifier.lower() == place.identifier.lower():
                return str(relation.type)
        return None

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


def records(cursor: Any) -> list[dict[str, Any]]:
    """Return the rows that a driver's cursor holds, each by the names of its columns."""
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]


def read_while_writing(statements: Iterable[Cursor]) -> Iterator[Name]:
    """Yield the relations that the writing ones among these statements read.

    A column's dotted name may be among them, since it looks like the next relation of a list.
    """
    for statement in _with_scripts(statements):
        names = list(_relations(statement))
        if names and any(isinstance(effect, Write) for effect in effects_of(statement.at(0))):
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


def _definitions(statements: Iterable[Cursor]) -> Iterator[str]:
    """Yield the words of each `create` and `alter` up to its query, also from within a script."""
    for statement in _with_scripts(statements):
        for position, token in enumerate(statement.tokens):
            if token.lower() in ("create", "alter"):
                end = statement.at(position)
                end.seek("as")
                tokens = statement.tokens[position : end.position]
                yield " ".join(word for word in tokens if word[0] not in "'$").lower()


def _with_scripts(statements: Iterable[Cursor]) -> Iterator[Cursor]:
    """Yield the statements, and those in the strings that they run with `execute immediate`."""
    for statement in statements:
        yield statement
        for position, token in enumerate(statement.tokens):
            if token.lower() == "immediate":
                script = statement.at(position + 1)
                script.take("(")
                yield from _with_scripts(split(script.string() or "", statement.dialect))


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
