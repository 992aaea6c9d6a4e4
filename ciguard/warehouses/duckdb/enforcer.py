"""What DuckDB tells the guard."""

import re
from typing import Any

import duckdb

from ciguard.guard.enforcer import TEMPORARY, Enforcer
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.search_path import split_entry, with_sandbox_first
from ciguard.guard.statements import Objection
from ciguard.guard.statements.mentions import ROUTINES, mentions
from ciguard.guard.statements.pieces import Piece
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.quoting import literal

_CATALOGS = {
    "table": "(select database_name, schema_name, table_name as name from duckdb_tables() "
    "union all select database_name, schema_name, view_name from duckdb_views())",
    "index": "(select *, index_name as name from duckdb_indexes())",
    "sequence": "(select *, sequence_name as name from duckdb_sequences())",
    "type": "(select *, type_name as name from duckdb_types())",
    "function": "(select *, function_name as name from duckdb_functions())",
}
_SEQUENCES = "select database_name, schema_name, sequence_name, sql from duckdb_sequences()"
_DEFINITIONS = """
    select schema_name, function_name, macro_definition from duckdb_functions() where not internal
    union all
    select schema_name, view_name, sql from duckdb_views() where not internal
"""


class DuckDBEnforcer(Enforcer):
    asks_database = True
    # The macros and views that draw from a sequence, once they have been asked for.
    _drawing: set[str] | None = None

    def syntax_error(self, sql: str) -> str | None:
        return parser_error(self.running.connection.handle.cursor(), sql)

    def locate(self, kind: str, name: Relation) -> Relation | None:
        catalog = _CATALOGS.get(kind) or _CATALOGS["function" if kind in ROUTINES else "table"]
        rows = self.running.rows(
            "select database_name, schema_name, name, current_database() "
            f"from {catalog} where lower(name) = {literal(name.identifier.lower())}"
        )
        searched = [name.schema.lower()] if name.schema else self.searched_schemas()
        found = []
        for database, schema, identifier, current_database in rows:
            if database == "temp" and not name.schema:
                return Relation(None, TEMPORARY, identifier)
            is_in_database = database.lower() == (name.database or current_database).lower()
            if is_in_database and schema.lower() in searched:
                found.append(Relation(database, schema, identifier))
        return min(found, key=lambda place: searched.index(place.schema.lower()), default=None)

    def hidden_write(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a macro or a view that draws from a sequence, their only way to write."""
        if self._drawing is None:
            self._drawing = self._find_drawing()
        drawing = self._drawing - {key.identifier for key in list(overlay.made)}
        if not drawing:
            return None
        for mention in mentions(piece.first):
            is_used = mention.is_call or mention.before in ("from", "join", ",")
            is_ours = len(mention.parts) > 1 and Sandbox.of_schema(mention.parts[-2])
            if is_used and not is_ours and mention.parts[-1].lower() in drawing:
                name = ".".join(mention.parts)
                return Objection(f"moves a sequence through {name}", target=name)
        return None

    def sequences(self) -> list[Relation]:
        found = [Relation(*name) for *name, _ in self.running.rows(_SEQUENCES)]
        return [sequence for sequence in found if not Sandbox.of_schema(sequence.schema)]

    def copy_sequence(self, sequence: Relation, place: Relation) -> None:
        for *name, definition in self.running.rows(_SEQUENCES):
            if Relation(*name) == sequence:
                # The definition starts at the value that the sequence gives next.
                options = definition[definition.rindex(" INCREMENT BY ") :]
                relation = self.running.relation(place)
                self.running.execute(f"create sequence if not exists {relation}{options}")

    def follow_search_path(self, overlay: Overlay) -> None:
        if entries := with_sandbox_first(overlay, self._search_path(), "main"):
            self.running.execute(f"set search_path = {literal(','.join(entries))}")

    def _search_path(self) -> str:
        [(path,)] = self.running.rows("select current_setting('search_path')")
        return str(path)

    def searched_schemas(self) -> list[str]:
        entries = [split_entry(entry) for entry in self._search_path().split(",") if entry]
        return [*(schema for _, schema in entries), "main"]

    def _find_drawing(self) -> set[str]:
        """Return the macros and views outside the sandbox that end up calling `nextval`."""
        if not self.sequences():
            return set()
        words_by_name: dict[str, set[str]] = {}
        for schema, name, definition in self.running.rows(_DEFINITIONS):
            if definition and not Sandbox.of_schema(schema):
                used = re.findall(r"\w+", definition.lower())
                words_by_name.setdefault(name.lower(), set()).update(used)
        drawing: set[str] = set()
        found = {"nextval"}
        while found:
            found = {name for name, used in words_by_name.items() if used & found} - drawing
            drawing |= found
        return drawing


def parser_error(connection: Any, sql: str) -> str | None:
    try:
        connection.extract_statements(sql)
    except duckdb.Error as error:
        if isinstance(error, duckdb.ParserException):
            return str(error).partition("\n")[0]
    return None
