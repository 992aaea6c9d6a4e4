"""The Warehouse for any adapter, through dbt's own methods."""

import re
import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ciguard.guard.enforcer import dbt_relation, list_relations
from ciguard.guard.interception import require_interception
from ciguard.model.errors import CancelledError, CiguardError, LockedError
from ciguard.model.facts import BuiltColumn, Columns
from ciguard.model.profile import Profile
from ciguard.model.project import Relation
from ciguard.model.sandbox import NamedSandbox, Sandbox
from ciguard.model.traits import traits_of
from ciguard.warehouses.access import Access
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse
from ciguard.warehouses.watchdog import TimeLimit

_MARKER = re.compile(r"ciguard_used_(\d+)")
_DAY = 24 * 3600
_LEASE = re.compile(r"ciguard_lease_(\d+)_\w+")
# A killed run's lease ends after the longest time that GitHub gives a job.
_LEASE_SECONDS = 6 * 3600
# Redshift's texts end at 65,535 bytes.
_PART_LENGTH = 60_000


class GenericWarehouse(Warehouse):
    """A subclass replaces what its own kind of warehouse does in another way."""

    # How long one drop may take. It cannot be interrupted, so it must not wait for ever.
    drop_seconds = 600
    read_privilege = "select"

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.adapter = gateway.adapter
        self._traits = traits_of(self.adapter.type())
        self.database = gateway.credentials.database

    def session(self) -> Mapping[str, object]:
        # A tag often names the run, and has no bearing on a result.
        settings = self.gateway.credentials.connection_info()
        return {key: value for key, value in settings if not key.startswith("query_tag")}

    def ping(self) -> None:
        with self.gateway.housekeeping("query the warehouse"):
            self.gateway.rows("select 1 as answer")

    def production_access(self, profile: Profile) -> Access:
        name = profile.production_target(self.gateway.workspace.settings.defer)
        if name == profile.target:
            return Access(True, f"The target `{name}` is production's own.")
        production = profile.for_target(name).output if name else {}
        try:
            with self.gateway.housekeeping("read the role's rights"):
                return self.gateway.write_access(production)
        except CiguardError as error:
            return Access(None, error.message.rstrip("."))

    def schemas(self) -> list[str]:
        with self.gateway.housekeeping("list the schemas"):
            quoted_database = None
            if self.database:
                relation = self.dbt_relation(Relation(self.database, "", ""))
                quoted_database = str(relation.include(schema=False, identifier=False))
            return list(self.adapter.list_schemas(quoted_database))

    def schema_grant(self) -> str:
        settings = {}
        for name in ("user", "role"):
            settings[name] = getattr(self.gateway.credentials, name, None) or f"YOUR_{name.upper()}"
        return self._traits.schema_grant.format(database=self.database, **settings)

    def create_schema(self, schema: str) -> None:
        with self.gateway.housekeeping("create its temporary schema"):
            self.adapter.create_schema(self.dbt_relation(Relation(self.database, schema, "")))
            self.gateway.commit()

    def drop_schema(self, schema: str) -> None:
        with self.dropping(f"the temporary schema {schema}"):
            self.adapter.drop_schema(self.dbt_relation(Relation(self.database, schema, "")))

    def relations(self, database: str | None, schema: str) -> Mapping[str, bool]:
        listed = self._list(database, schema)
        return {name: bool(relation.is_table) for name, relation in listed.items()}

    def drop_relations(self, relations: Collection[Relation]) -> None:
        """List each schema first, since a drop needs to know the relation's kind."""
        if not relations:
            return
        with self.gateway.housekeeping("drop a table in its temporary schema"):
            schemas = {(relation.database, relation.schema) for relation in relations}
            listings = {schema: self._list(*schema) for schema in schemas}
            for relation in relations:
                listing = listings[relation.database, relation.schema]
                if listed := listing.get(relation.identifier.lower()):
                    with self.dropping(f"{listed.schema}.{listed.identifier}"):
                        self.adapter.drop_relation(listed)

    def columns(self, relation: Relation) -> Columns:
        with self.gateway.connected():
            columns = self.adapter.get_columns_in_relation(self.dbt_relation(relation))
            return self._described(columns)

    def query_columns(self, sql: str) -> Columns:
        with self.gateway.connected():
            empty = f"select * from (\n{sql}\n) as ciguard_columns where 1 = 0 limit 0"
            return self._described(self.adapter.get_column_schema_from_query(empty))

    def claim(self, sandbox: Sandbox) -> None:
        with self.gateway.connected():
            require_interception(self.adapter)
        self.gateway.guard.sandboxes.add(sandbox)

    def in_use(self, sandbox: Sandbox) -> bool:
        return isinstance(sandbox, NamedSandbox) and bool(self._leases(sandbox))

    @contextmanager
    def reserved(self, sandbox: NamedSandbox) -> Iterator[bool]:
        """Each run leaves a lease and then looks for others, so two never both go ahead."""
        self.claim(sandbox)
        schema = sandbox.record_schema
        name = f"ciguard_lease_{int(time.time())}_{secrets.token_hex(4)}"
        lease = Relation(self.database, schema, name)
        self.create_schema(schema)
        try:
            self.write_text(lease, "held")
            yield self._leases(sandbox) == [lease]
        finally:
            # After an outage the lease stays, and the outage is the better message.
            with suppress(CiguardError):
                self.drop_relations([lease])

    def read_text(self, table: Relation) -> str:
        if table.identifier not in self.relations(table.database, table.schema):
            return ""
        with self.gateway.housekeeping("read the results of earlier pushes"):
            rows = self.gateway.rows(f"select * from {self.dbt_relation(table)}")
        parts = sorted(str(row[0]) for row in rows)
        return "".join(part.partition(":")[2] for part in parts)

    def write_text(self, table: Relation, text: str) -> None:
        self.drop_relations([table])
        name = self.dbt_relation(table)
        with self.gateway.housekeeping("record the results for the next push"):
            for start in range(0, len(text), _PART_LENGTH):
                part = f"select 'at{start:010}:{text[start : start + _PART_LENGTH]}' as part"
                statement = f"insert into {name}" if start else f"create table {name} as"
                self.gateway.execute(f"{statement} {part}")

    def let_in(self, schema: str, readers: Collection[str]) -> None:
        if statement := self._traits.grant_on_schema:
            name = self.dbt_relation(Relation(self.database, schema, "")).without_identifier()
            with self.gateway.housekeeping("let `readers` in"):
                for reader in readers:
                    self.gateway.execute(statement.format(name=name, schema=schema, role=reader))

    def set_readers(self, schema: str, readers: Mapping[str, Collection[str]]) -> None:
        with self.gateway.housekeeping("set the rights of `readers`"):
            for name, relation in self._list(self.database, schema).items():
                if name in readers:
                    grants = {self.read_privilege: list(readers[name])}
                    arguments = {"relation": relation, "grant_config": grants}
                    arguments["should_revoke"] = True
                    self.adapter.execute_macro("apply_grants", kwargs=arguments)
                    self.gateway.commit()

    def mark_used(self, schema: str) -> None:
        today = Relation(self.database, schema, f"ciguard_used_{int(time.time() // _DAY)}")
        with self.gateway.housekeeping("mark its temporary schema as used"):
            markers = self._dated(schema, _MARKER)
            if today not in markers:
                marker = self.dbt_relation(today)
                self.gateway.execute(f"create table {marker} as select 1 as marker")
            self.drop_relations(markers.keys() - {today})

    def last_used(self, schema: str) -> float | None:
        days = self._dated(schema, _MARKER).values()
        return (max(days) + 1) * _DAY if days else None

    def dbt_relation(self, relation: Relation) -> Any:
        return dbt_relation(self.adapter, relation)

    @contextmanager
    def dropping(self, what: str) -> Iterator[None]:
        """Surround a drop that a reader can hold up. Too long a wait raises LockedError."""
        gateway = self.gateway
        with gateway.housekeeping(f"drop {what}"):
            gateway.time_limit = TimeLimit(self.drop_seconds, "the drop took too long")
            try:
                self.limit_lock_wait()
                yield
                gateway.commit()
            except Exception as error:
                if not self.waited_too_long(error):
                    raise
                raise LockedError(
                    f"ciguard gave up waiting to drop {what}, which another session is using.",
                    "End that session's query or transaction, and try again.",
                ) from error
            finally:
                gateway.time_limit = None

    def limit_lock_wait(self) -> None:
        """Where the warehouse can tell a wait for a lock from work, have it give up soon."""

    def waited_too_long(self, error: BaseException) -> bool:
        return isinstance(error.__cause__, CancelledError)

    def _list(self, database: str | None, schema: str) -> dict[str, Any]:
        with self.gateway.housekeeping(f"read the schema {schema}"):
            return list_relations(self.adapter, Relation(database, schema, ""))

    def _leases(self, sandbox: NamedSandbox) -> list[Relation]:
        """Return the leases that have not run out."""
        leases = self._dated(sandbox.record_schema, _LEASE)
        return [lease for lease, taken in leases.items() if time.time() - taken < _LEASE_SECONDS]

    def _dated(self, schema: str, pattern: re.Pattern[str]) -> dict[Relation, int]:
        """Return a schema's markers or its leases, each with the time that its name holds."""
        dated = {}
        for name in self.relations(self.database, schema):
            if match := pattern.fullmatch(name):
                dated[Relation(self.database, schema, name)] = int(match[1])
        return dated

    def _described(self, columns: Collection[Any]) -> Columns:
        """Turn the adapter's columns into ciguard's, with a column for each struct field."""
        described: list[BuiltColumn] = []
        for column in columns:
            described += with_fields(column.name, str(column.data_type), self._traits.sqlglot)
        return tuple(described)


def with_fields(name: str, kind: str, dialect: str | None) -> Iterator[BuiltColumn]:
    """Yield a column, and then its fields at any depth, also those in an array's structs."""
    yield BuiltColumn(name, kind.lower())
    if "struct" in kind.lower() or "row(" in kind.lower():
        from sqlglot import exp  # It is slow to import.
        from sqlglot.errors import SqlglotError

        try:
            parsed = exp.DataType.build(kind, dialect=dialect, udt=True)
        except SqlglotError:
            return
        yield from _fields(name, parsed, dialect)


def _fields(parent: str, kind: Any, dialect: str | None) -> Iterator[BuiltColumn]:
    while kind.is_type("array") and kind.expressions:
        kind = kind.expressions[0]
    if not kind.is_type("struct"):
        return
    for field in kind.expressions:
        if field.key == "columndef" and field.kind:
            name = f"{parent}.{field.name}"
            yield BuiltColumn(name, field.kind.sql(dialect).lower(), parent)
            yield from _fields(name, field.kind, dialect)
