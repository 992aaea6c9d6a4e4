"""Applies the overlay to one piece of SQL."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.enforcer import Enforcer
from ciguard.guard.guard import is_written_by
from ciguard.guard.overlay import sequences
from ciguard.guard.overlay.catalog import CatalogView, catalog_mentions
from ciguard.guard.overlay.redirection import Redirection
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements.mentions import mentions, named
from ciguard.guard.statements.pieces import Piece
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Cursor, Splice

# Looking for these first spares most statements a second reading.
_CATALOG_SIGNS = re.compile(r"information_schema|\bpg_|\bsvv_|\bduckdb_", re.IGNORECASE)
_LISTING_SIGNS = re.compile(r"\bshow\s|\*`|__tables__", re.IGNORECASE)


@dataclass
class Rewriting:
    overlay: Overlay
    enforcer: Enforcer
    piece: Piece
    connection: str

    def text(self, own_edits: list[Splice], into_production: bool = True) -> str:
        """Return the piece's text with the overlay applied.

        `own_edits` win over those of the overlay that start at the same token.
        """
        edits = {}
        for statement in self.piece.statements:
            redirection = self._redirection(statement, into_production)
            for edit in (*redirection.edits(), *self._catalog_edits(statement), *own_edits):
                edits[edit.span.start] = edit
        return self.piece.text(tuple(edits.values()))

    def names_unbuilt_node(self, in_body: bool) -> bool:
        """Whether the piece names a node that the run is yet to build.

        With `in_body`, it looks in the quoted body of the piece's function instead.
        """
        for statement in self.piece.statements:
            redirection = self._redirection(statement)
            if in_body:
                if any(body.names_unbuilt_node() for body in redirection.bodies()):
                    return True
            elif redirection.names_unbuilt_node():
                return True
        return False

    def unseen_listing(self) -> str | None:
        """Return a schema that the run builds into, if the piece lists it past the overlay."""
        text = self.piece.text()
        if not _LISTING_SIGNS.search(text) or not self._is_users(self.piece.first):
            return None
        schemas = set()
        for key, node in self.overlay.nodes.items():
            if Sandbox.of_schema(node.place.schema):
                schemas.add(key.schema)
        for statement in self.piece.statements:
            for mention in mentions(statement):
                last = mention.parts[-1].lower()
                if statement.peek() == "show":
                    schema = last
                elif last.endswith("*") or last == "__tables__":
                    schema = named(mention.parts).schema.lower()
                else:
                    continue
                if schema in schemas:
                    return schema
        return None

    def _redirection(self, statement: Cursor, into_production: bool = True) -> Redirection:
        return Redirection(
            self.overlay,
            self.enforcer.running,
            statement,
            sequence_for=self._sequence_for,
            qualify_calls=not self.overlay.is_searched,
            into_production=into_production,
        )

    def _sequence_for(self, text: str) -> Relation | None:
        home = self.overlay.home(self.connection)
        if home is None or self.enforcer.guard.lets_hook_through():
            return None
        return sequences.sequence_for(self.overlay, self.enforcer, home, text)

    def _catalog_edits(self, statement: Cursor) -> Iterator[Splice]:
        if not _CATALOG_SIGNS.search(self.piece.sql[statement.span()]):
            return
        views = list(catalog_mentions(statement))
        # dbt's own queries fill its cache, which has to know what the sandbox really holds.
        if views and self._is_users(statement):
            for view in views:
                catalog = CatalogView(self.overlay, self.enforcer.running, view, self.connection)
                yield from catalog.edits()

    def _is_users(self, statement: Cursor) -> bool:
        """Whether the project asks this. What dbt asks for itself is about the sandbox."""
        caller, text = find_caller(), self.piece.text()
        if caller.for_template and "ciguard_" not in text.lower():
            return True
        return caller.in_hook or is_written_by(caller, text, statement.dialect)
