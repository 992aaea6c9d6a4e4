"""What Postgres tells the guard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg2  # type: ignore[import-untyped]

from ciguard.guard.enforcer import TEMPORARY, Enforcer
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.search_path import with_sandbox_first
from ciguard.guard.statements.mentions import ROUTINES, read_definition
from ciguard.guard.statements.pieces import TRANSACTION_STARTS
from ciguard.model.project import Relation
from ciguard.sql.quoting import literal
from ciguard.sql.tokens import Cursor
from ciguard.warehouses.postgres.cursor import is_autocommitting, savepoint

_SYNTAX_ERROR = "42601"
_RELATION = """
    select case when relnamespace = pg_my_temp_schema() then {temporary} else nspname end, relname
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    where pg_class.oid = to_regclass({name})
"""
_SEQUENCE = """
    select data_type, increment_by, min_value, max_value, cycle,
        coalesce(last_value::numeric + increment_by, start_value)
    from pg_sequences where schemaname = %s and sequencename = %s
"""
_DEFAULTS_FROM_SEQUENCES = """
    select adrelid::regclass::text, quote_ident(attname), pg_get_expr(adbin, adrelid)
    from pg_attrdef join pg_attribute on attrelid = adrelid and attnum = adnum
    where adrelid = to_regclass({table}) and strpos(pg_get_expr(adbin, adrelid), 'nextval(') > 0
"""


class PostgresEnforcer(Enforcer):
    asks_database = True
    late_binding = "set check_function_bodies = off; {definition}\n; reset check_function_bodies"

    @contextmanager
    def batch(self) -> Iterator[Callable[[Cursor], None]]:
        """Keep the statements of one text in one transaction, as Postgres itself would.

        It does so for a text that is sent whole, even with autocommit.
        """
        connection = self.running.connection
        dbt_had_begun, we_began = connection.transaction_open, False

        def begin(statement: Cursor) -> None:
            nonlocal we_began
            if statement.at(0).peek() in TRANSACTION_STARTS:
                we_began = False
            elif is_autocommitting(connection.handle):
                self.running.execute("begin")
                we_began = True

        def end(command: str) -> None:
            if not we_began or connection.handle.closed or is_autocommitting(connection.handle):
                return
            # With `autocommit: true`, dbt notes a transaction and never commits it.
            dbt_has_begun = connection.transaction_open and not connection.handle.autocommit
            if dbt_had_begun or not dbt_has_begun:
                self.running.execute(command)

        try:
            yield begin
        except Exception:
            end("rollback")
            raise
        end("commit")

    def syntax_error(self, sql: str) -> str | None:
        """Send the text behind a division by zero, and see which error comes back.

        Postgres parses a whole text before it runs any of it, and stops at the first error.
        """
        handle = self.running.connection.handle
        try:
            with self.guard.trusted(), savepoint(handle) as cursor:
                cursor.execute(f"select 1 / 0; {sql}")
        except psycopg2.Error as error:
            if error.pgcode == _SYNTAX_ERROR:
                return str(error.diag.message_primary)
        return None

    def locate(self, kind: str, name: Relation) -> Relation | None:
        if kind in ROUTINES:
            return None
        quote = self.running.adapter.quote
        parts = [quote(part) for part in (name.schema, name.identifier) if part]
        query = _RELATION.format(temporary=literal(TEMPORARY), name=literal(".".join(parts)))
        for schema, identifier in self.running.rows(query):
            return Relation(None, schema, identifier)
        return None

    def searched_schemas(self) -> list[str]:
        return [schema for (schema,) in self.running.rows("select unnest(current_schemas(false))")]

    def copy_sequence(self, sequence: Relation, place: Relation) -> None:
        """Make the copy on another connection and commit it, so that all nodes draw from it."""
        with self.running.cursor_beside(self.running.connection) as cursor:
            cursor.execute(_SEQUENCE, [sequence.schema, sequence.identifier])
            for kind, step, lowest, highest, cycles, start in cursor.fetchall():
                if not lowest <= start <= highest:
                    start = lowest if step > 0 else highest
                cursor.execute(
                    f"create sequence if not exists {self.running.relation(place)} as {kind} "
                    f"increment {step} minvalue {lowest} maxvalue {highest} start {start} "
                    f"{'cycle' if cycles else 'no cycle'}"
                )
            cursor.connection.commit()

    def follow_search_path(self, overlay: Overlay) -> None:
        [(path, user)] = self.running.rows("select current_setting('search_path'), current_user")
        user_schema = user if "$user" in path else ""
        if entries := with_sandbox_first(overlay, path, user_schema):
            self.running.execute(f"set search_path = {', '.join(entries)}")

    def follow_ups(self, statement: Cursor) -> list[str]:
        """Lead a new table's defaults to the run's own sequences.

        `like ... including defaults` copies the draws on another table's sequences. On its way
        through the guard, each of them gets the sequence's stand-in.
        """
        definition = read_definition(statement)
        if not definition or not {"like", "including"} <= statement.at(0).remaining():
            return []
        query = _DEFAULTS_FROM_SEQUENCES.format(table=literal(definition.names[0].spelling))
        return [
            f"alter table {table} alter column {column} set default {default}"
            for table, column, default in self.running.rows(query)
        ]
