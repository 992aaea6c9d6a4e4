"""Keeps dynamic tables from acting on what they read outside the sandbox.

Creating one turns on change tracking on the tables and views under it, unless its refresh mode is
full. It also refreshes the dynamic tables that it reads. No statement shows either. Tracking a
view's changes reaches the tables under it in the same way.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.guard import Guard
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter
from ciguard.guard.statements import Objection
from ciguard.guard.statements.pieces import Piece
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, split

_CREATION = re.compile(r"create (\w+ )*dynamic (iceberg )?table ")
_TRACKS_A_VIEW = re.compile(
    r"create (\w+ )*stream .* on view |(create|alter) (\w+ )*?view .* change_tracking = true"
)
_HARM = "could alter or refresh what it reads outside the temporary schemas"


class DynamicTables:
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
        """Object to a harmful definition that a hook or a macro writes out by hand."""
        definitions = list(_definitions(piece.statements))
        if any(map(_TRACKS_A_VIEW.match, definitions)):
            return Objection(f"turns on change tracking for a view, which {_HARM}")
        if not any(map(_CREATION.match, definitions)):
            return None
        if self._running.connection.name in self._harmless and not find_caller().in_hook:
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


def _definitions(statements: Iterable[Cursor]) -> Iterator[str]:
    """Yield the words of each `create` and `alter` up to its query, also from within a script."""
    for statement in statements:
        for position, token in enumerate(statement.tokens):
            if token.lower() in ("create", "alter"):
                end = statement.at(position)
                end.seek("as")
                tokens = statement.tokens[position : end.position]
                yield " ".join(word for word in tokens if word[0] not in "'$").lower()
            elif token.lower() == "immediate":
                script = statement.at(position + 1)
                script.take("(")
                yield from _definitions(split(script.string() or "", statement.dialect))
