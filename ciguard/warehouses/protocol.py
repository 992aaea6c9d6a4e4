"""What ciguard asks of a warehouse: its schemas, their relations, and their columns."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ciguard.model.facts import Columns, TableRule
from ciguard.model.profile import Profile
from ciguard.model.project import Relation
from ciguard.model.sandbox import NamedSandbox, Sandbox
from ciguard.warehouses.access import Access


@dataclass(frozen=True)
class BindingView:
    """A view that keeps the tables which it reads from being altered."""

    relation: Relation
    is_materialized: bool


def copy_name(view: str) -> str:
    """The table in which `detach` puts the rows of a view."""
    name_hash = hashlib.md5(view.lower().encode(), usedforsecurity=False).hexdigest()[:12]
    return f"ciguard_copy_{name_hash}"


class Warehouse(Protocol):
    """The warehouse of the target.

    Each method may raise OutageError. A drop that waits too long raises LockedError. A method with
    a body serves the warehouses that have no such thing.
    """

    # The target's own database, which holds every sandbox.
    database: str | None
    # What `grants` calls the right to query a relation.
    read_privilege: str

    def session(self) -> Mapping[str, object]:
        """The target's settings, such as its role, without the secret ones."""

    def ping(self) -> None:
        """Raise unless the warehouse answers."""

    def production_access(self, profile: Profile) -> Access:
        """Ask whether the target can write to production, without trying to."""

    def schemas(self) -> list[str]:
        """List the target database's schemas. Only its sandboxes are sure to be among them."""

    def schema_grant(self) -> str:
        """What would let the target's role create schemas."""

    def create_schema(self, schema: str) -> None: ...

    def drop_schema(self, schema: str) -> None: ...

    def relations(self, database: str | None, schema: str) -> Mapping[str, bool]:
        """Return the lower-case name of each table and view, and whether it is a table."""

    def drop_relations(self, relations: Collection[Relation]) -> None:
        """Drop whichever of these relations exist."""

    def columns(self, relation: Relation) -> Columns:
        """Return a relation's columns, or none if it does not exist.

        It raises the adapter's own errors.
        """

    def query_columns(self, sql: str) -> Columns:
        """Return the columns that a query would give. It raises the adapter's own errors."""

    def syntax_error(self, sql: str) -> str | None:
        """Say why statements do not parse, without running any. See the trait `checks_syntax`."""
        return None

    def table_rules(self, relation: Relation) -> list[TableRule] | None:
        """Return a relation's indexes and constraints, or None where they cannot be read."""
        return None

    def claim(self, sandbox: Sandbox) -> None:
        """Let this run write to a sandbox, and let `in_use` see that from other machines."""

    def in_use(self, sandbox: Sandbox) -> bool:
        """Whether another run has claimed this sandbox, where the warehouse can tell."""

    def reserved(self, sandbox: NamedSandbox) -> AbstractContextManager[bool]:
        """Claim a sandbox that any machine may want, and tell whether no other run has it."""

    def read_text(self, table: Relation) -> str:
        """Return what `write_text` has put in a table, or nothing."""

    def write_text(self, table: Relation, text: str) -> None:
        """Replace a table by one with this Base64 text. A kill may leave only a part of it."""

    def let_in(self, schema: str, readers: Collection[str]) -> None:
        """Let these roles use a schema, which by itself shows them no rows."""

    def set_readers(self, schema: str, readers: Mapping[str, Collection[str]]) -> None:
        """Let just these roles query each relation, which is given by its lower-case name."""

    def mark_used(self, schema: str) -> None:
        """Leave today's date in a kept schema, for other people's `clean` to see."""

    def last_used(self, schema: str) -> float | None:
        """Return when a kept schema was last marked as used, and never too early a time."""

    def binding_views(self, schemas: Collection[str]) -> list[BindingView]:
        """Return the views in these schemas that hold on to a table of any other schema."""
        return []

    def detach(self, view: BindingView) -> None:
        """Let the view read a copy of its rows, where that can be done."""

    def drop_view(self, view: BindingView) -> None:
        """Drop a view, with the views on top of it."""
        self.drop_relations([view.relation])
