"""Replaces a catalog view, such as `information_schema.tables`, with the run's view of it.

Other ways to list a schema cannot be replaced, and are only noticed.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.enforcer import RunningAdapter
from ciguard.guard.guard import is_written_by
from ciguard.guard.overlay_state import Moved, Overlay
from ciguard.guard.statements.mentions import Mention, mentions
from ciguard.guard.statements.pieces import Piece
from ciguard.model.dialects import column_key
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.quoting import literal
from ciguard.sql.tokens import Splice, words

# Looking for these first spares most statements a second reading.
_CATALOG_SIGNS = re.compile(r"information_schema|\bpg_|\bsvv_|\bduckdb_", re.IGNORECASE)
_LISTING_SIGNS = re.compile(r"\bshow\s|\*`|__tables__", re.IGNORECASE)
_INFORMATION_SCHEMA = "information_schema"
_OTHER_VIEWS = words(
    "pg_tables pg_views pg_matviews pg_indexes pg_class pg_namespace svv_tables svv_columns "
    "duckdb_tables duckdb_views duckdb_columns duckdb_schemas"
)
# The views differ in what they call the parts of a name.
_DATABASE_COLUMNS = ("table_catalog", "routine_catalog", "database_name", "catalog_name")
_SCHEMA_COLUMNS = ("table_schema", "routine_schema", "schemaname", "schema_name", "nspname")
_NAME_COLUMNS = ("table_name", "routine_name", "tablename", "viewname", "view_name", "matviewname")
_NOT_AN_ALIAS = words(
    "where join left right inner full cross natural on using group order limit having union "
    "except intersect qualify window fetch offset select"
)
# Every sandbox schema has at least this many characters after `ciguard`.
_ANY_SANDBOX = "'ciguard" + "_" * 29 + "%'"


def catalog_edits(
    overlay: Overlay, running: RunningAdapter, piece: Piece, node: str
) -> Iterator[Splice]:
    """Yield the edits for each catalog view that a piece reads from."""
    if not any(_CATALOG_SIGNS.search(piece.sql[each.span()]) for each in piece.statements):
        return
    for mention in piece.mentions():
        parts = [part.lower() for part in mention.parts]
        is_view = parts[-2:-1] == [_INFORMATION_SCHEMA] or parts[-1] in _OTHER_VIEWS
        if is_view and mention.before in ("from", "join", ","):
            # dbt's own queries fill its cache, which has to know what the sandbox really holds.
            if not _is_users(piece):
                return
            yield from _CatalogView(overlay, running, mention, node).edits()


def unseen_listing(overlay: Overlay, piece: Piece) -> str | None:
    """Return a schema that the run builds into, if the piece lists it past the overlay."""
    if not _LISTING_SIGNS.search(piece.text()) or not _is_users(piece):
        return None
    schemas = {key.schema for key, node in overlay.nodes.items() if _is_ours(node.place)}
    for mention in piece.mentions():
        last, schema = mention.parts[-1].lower(), mention.relation.schema.lower()
        if mention.statement.at(0).peek() == "show":
            if last in schemas:
                return last
        elif (last.endswith("*") or last == "__tables__") and schema in schemas:
            return schema
    return None


def _is_users(piece: Piece) -> bool:
    """Whether the project asks this. What dbt asks for itself is about the sandbox."""
    caller, text = find_caller(), piece.text()
    if caller.for_template and "ciguard_" not in text.lower():
        return True
    return caller.in_hook or is_written_by(caller, text, piece.first.dialect)


class _CatalogView:
    """One mention of a catalog view, and the query that is to stand in its place."""

    def __init__(self, overlay: Overlay, running: RunningAdapter, mention: Mention, node: str):
        """Take the id of the asking node as `node`. Its own old table is hidden from it."""
        self._overlay = overlay
        self._running = running
        self._mention = mention
        self._node = node
        self._last = mention.last
        if mention.after == "(":
            self._last += 2  # DuckDB's views are functions too, as in `duckdb_tables()`.
        self._written = "".join(mention.statement.tokens[mention.first : self._last + 1])
        self._name = mention.parts[-1]
        self._qualifier = qualifier = mention.parts[:-2]
        # The one database, or the one dataset of BigQuery's, that the view lists, if it is so.
        self._database = self._dataset = None
        if qualifier and running.type == "bigquery":
            is_project = len(qualifier) == 1 and self._name.lower().startswith("schemata")
            if not (is_project or qualifier[-1].lower().startswith("region-")):
                self._dataset = qualifier[-1].lower()
        elif qualifier and qualifier[0].lower() != "system":
            self._database = qualifier[0].lower()

    def edits(self) -> Iterator[Splice]:
        """Yield the edits that put the run's view of the catalog in the place of the real one."""
        query = self._query() if self._showings or self._hidden else None
        if query is None:
            return
        statement, parts = self._mention.statement, self._mention.parts
        following = statement.at(self._last).peek(1)
        is_name = following[:1].isidentifier() or following[:1] in ('"', "`")
        alias = "" if is_name and following not in _NOT_AN_ALIAS else f" as {self._name}"
        yield Splice(statement.span(self._mention.first, self._last), f"({query}){alias}")
        # A column that was named with the view's whole name now has to use the alias.
        for mention in mentions(statement):
            start = mention.start(len(parts))
            if start and start != mention and start.parts == parts and len(parts) > 1:
                yield start.replace(self._name)

    def _query(self) -> str | None:
        """Return the query that stands for the view, or None if the view lists no schemas."""
        if self._name.lower() == "pg_class":
            return self._classes()
        schema_column = self._column(_SCHEMA_COLUMNS)
        if schema_column is None:
            return None
        name_column = self._column(_NAME_COLUMNS)
        selects = []
        if self._is_readable:
            selects.append(self._as_they_are(schema_column, name_column))
        listed_schemas = set()
        for (source, shown), names in self._showings.items():
            where = self._in_schema(source, schema_column)
            if name_column:
                where += f" and lower({name_column}) in ({_listed(names)})"
            elif self._name.lower() != "pg_namespace":
                # A list of schemas has each once. `pg_namespace` needs every one, for its number.
                if _schema(shown) in listed_schemas:
                    continue
                listed_schemas.add(_schema(shown))
                real = self._in_schema(shown, schema_column)
                where += f" and not exists (select 1 from {self._written} where {real})"
            selects.append(f"select {self._shown(shown)} from {self._at(source)} where {where}")
        return " union all ".join(selects)

    def _as_they_are(self, schema_column: str, name_column: str | None) -> str:
        """Select the rows that need no change. No sandbox is among them, unless asked for."""
        asked_for = _listed({"", *self._sandbox_schemas})
        schema = f"lower({schema_column})"
        conditions = [f"({schema} not like {_ANY_SANDBOX} or {schema} in ({asked_for}))"]
        if name_column:
            for real, names in self._hidden.items():
                named = f"lower({name_column}) in ({_listed(names)})"
                conditions.append(f"not ({self._in_schema(real, schema_column)} and {named})")
        columns = ", ".join(self._columns.values())
        return f"select {columns} from {self._written} where {' and '.join(conditions)}"

    def _classes(self) -> str:
        """Select from `pg_class` all but the hidden rows.

        That view knows a schema by its number, so the names change in `pg_namespace`.
        """
        conditions = ["true"]
        for real, names in self._hidden.items():
            named = f"lower(nspname) = {literal(real.schema.lower())}"
            in_schema = f"relnamespace in (select oid from pg_catalog.pg_namespace where {named})"
            conditions.append(f"not ({in_schema} and lower(relname) in ({_listed(names)}))")
        return f"select * from {self._written} where {' and '.join(conditions)}"

    def _in_schema(self, schema: Relation, schema_column: str) -> str:
        """Return the condition that a row of the view is about this schema."""
        key = self._overlay.key(schema)
        condition = f"lower({schema_column}) = {literal(key.schema)}"
        if key.database and (database_column := self._column(_DATABASE_COLUMNS)):
            condition += f" and lower({database_column}) = {literal(key.database)}"
        return condition

    def _shown(self, shown: Relation) -> str:
        """Return the select list that gives a row the name under which it is to show."""
        values = {
            self._column(_DATABASE_COLUMNS): self._stored(shown.database, "database"),
            self._column(_SCHEMA_COLUMNS): self._stored(shown.schema, "schema"),
            self._column(_NAME_COLUMNS): self._stored(shown.identifier, "identifier"),
        }
        columns = []
        for column in self._columns.values():
            value = values.get(column)
            columns.append(f"{literal(value)} as {column}" if value else column)
        return ", ".join(columns)

    def _stored(self, name: str | None, part: str) -> str | None:
        """Return a name as the catalog has it, which on Snowflake is in upper case."""
        if not name or self._running.adapter.config.quoting.get(part):
            return name
        return column_key(self._running.type, name, quoted=False)

    def _at(self, source: Relation) -> str:
        """Return the name of the view that lists these objects.

        Some warehouses have such a view for each database, and BigQuery for each dataset.
        """
        schema = self._running.relation(source).include(identifier=False)
        if self._dataset:
            return f"{schema}.INFORMATION_SCHEMA.{self._name}"
        if self._database and self._database != self._overlay.key(source).database:
            return f"{schema.include(schema=False)}.{_INFORMATION_SCHEMA}.{self._name}"
        return self._written

    def _lists(self, name: Relation) -> bool:
        """Whether the view covers the schema of this name."""
        key = self._overlay.key(name)
        return self._dataset in (None, key.schema) and self._database in (None, key.database)

    @cached_property
    def _is_readable(self) -> bool:
        """Whether the view exists. On an empty target, its BigQuery dataset may not."""
        if not self._dataset:
            return True
        project = self._qualifier[0] if len(self._qualifier) > 1 else self._overlay.target.database
        return self._running.has_schema(Relation(project, self._qualifier[-1], ""))

    @cached_property
    def _columns(self) -> dict[str, str]:
        """Each of the view's columns as SQL, by its lower-case name."""
        view = self._written
        if not self._is_readable:
            any_source, _ = next(iter(self._showings))
            view = self._at(any_source)
        names = self._running.table(f"select * from {view} where 1 = 0").column_names
        return {name.lower(): self._running.adapter.quote(name) for name in names}

    def _column(self, candidates: tuple[str, ...]) -> str | None:
        """Return the first of these columns that the view has, as SQL."""
        return next((self._columns[name] for name in candidates if name in self._columns), None)

    @cached_property
    def _sandbox_schemas(self) -> dict[str, Relation]:
        """The sandbox schemas that the statement asks for, each with its real schema."""
        text = " ".join(self._mention.statement.tokens).lower()
        schemas = {}
        for node in self._overlay.nodes.values():
            is_named = node.place.schema.lower() in text or "current_schema" in text
            if is_named and _is_ours(node.place):
                schemas[node.place.schema.lower()] = _schema(node.real)
        return schemas

    @cached_property
    def _moved(self) -> list[Moved]:
        """The objects that the run has by now, of the kind that the view lists."""
        listings = {}
        for node in self._overlay.nodes.values():
            schema = _schema(node.place)
            if schema not in listings and _is_ours(schema):
                listings[schema] = self._overlay.listing(schema)
        moved = [made for made in self._overlay.made_so_far() if made.real.schema]
        for node in self._overlay.nodes.values():
            listing = listings.get(_schema(node.place))
            if listing is None or node.place.identifier.lower() in listing:
                moved.append(node)
        lists_routines = self._name.lower() == "routines"
        return [found for found in moved if found.is_routine == lists_routines]

    @cached_property
    def _hidden(self) -> dict[Relation, set[str]]:
        """The lower-case names of the real objects that the view is to leave out, by schema."""
        names = [moved.real for moved in self._moved]
        for node in self._overlay.nodes.values():
            if self._overlay.is_node(node.real, self._node):
                names.append(node.real)
        hidden = defaultdict(set)
        for real in filter(self._lists, names):
            hidden[_schema(real)].add(real.identifier.lower())
        return hidden

    @cached_property
    def _showings(self) -> dict[tuple[Relation, Relation], set[str]]:
        """The lower-case names of the objects to show elsewhere, by their schema and that place."""
        shown_as = [(moved.place, moved.real) for moved in self._moved]
        database = self._overlay.target.database
        for sandbox_schema, real_schema in self._sandbox_schemas.items():
            for seen in self._seen_in(real_schema):
                if seen.place.schema.lower() != sandbox_schema:
                    name = Relation(database, sandbox_schema, seen.real.identifier)
                    shown_as.append((seen.place, name))
        showings = defaultdict(set)
        for source, shown in shown_as:
            if not self._lists(shown):
                continue
            identifier = source.identifier.lower()
            # The objects that keep their names share one select.
            keeps_name = identifier == shown.identifier.lower()
            showings[_schema(source), _schema(shown) if keeps_name else shown].add(identifier)
        return showings

    def _seen_in(self, schema: Relation) -> Iterator[Moved]:
        """Yield all that `dbt build` would find in a real schema."""
        key = self._overlay.key
        for moved in self._moved:
            if self._overlay.schema_key(moved.real) == self._overlay.schema_key(schema):
                yield moved
        for identifier in self._overlay.listing(schema):
            real = Relation(schema.database, schema.schema, identifier)
            if key(real) not in self._overlay.nodes and key(real) not in self._overlay.made:
                yield Moved(real, real)


def _schema(name: Relation) -> Relation:
    return Relation(name.database, name.schema, "")


def _is_ours(name: Relation) -> bool:
    return Sandbox.of_schema(name.schema) is not None


def _listed(names: set[str]) -> str:
    return ", ".join(map(literal, sorted(names)))
