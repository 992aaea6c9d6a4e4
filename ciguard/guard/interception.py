"""Decides what is sent of a text: each statement is redirected and judged, then sent or skipped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ciguard.dbt.core import patches
from ciguard.dbt.core.adapters import is_sql_adapter
from ciguard.guard.enforcer import NO_BATCH, TEMPORARY, Enforcer
from ciguard.guard.guard import SKIPPED
from ciguard.guard.overlay.adoption import Adoption, adopt, record
from ciguard.guard.overlay.catalog import unseen_listing
from ciguard.guard.overlay.lookups import AdapterLookups
from ciguard.guard.overlay.rewriting import Rewriting
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.search_path import needs_search_path
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Touch, Write
from ciguard.guard.statements.mentions import (
    RELATIONS,
    Definition,
    mentions,
    named,
    read_definition,
)
from ciguard.guard.statements.pieces import Piece, pieces_of
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Why
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Name, Splice, spliced

Send = Callable[[str], Any]
_DROPPED_BY_BARE_NAME = RELATIONS | {"materialized view", "index"}
_PROBE = "select 1 as ciguard_probe"


class _ProbeSeen(BaseException):
    """Says that the probe has reached the guard.

    It is no Exception, so that an adapter neither retries the probe nor wraps this in its own
    error.
    """


class Interception:
    """The door through which every statement of dbt's comes to the guard."""

    def __init__(self, enforcer: Enforcer, overlay: Overlay) -> None:
        """Start with `overlay`, which holds outside any block of `overlaid`."""
        self.overlay = overlay
        self.enforcer = enforcer

    @contextmanager
    def overlaid(self, overlay: Overlay) -> Iterator[None]:
        """Apply an overlay while dbt runs or renders the nodes of one side."""
        before, self.overlay = self.overlay, overlay
        try:
            with patches.TEMPLATE_ADAPTER.around(
                AdapterLookups(overlay, self.enforcer.running).attribute
            ):
                yield
        finally:
            self.overlay = before

    def send(self, sql: str, connection: str, send: Send, is_bound: bool) -> Any:
        """Send what the guard allows of a text. `is_bound` says that values go with it."""
        guard = self.enforcer.guard
        if not guard.needs_screening:
            return send(sql)
        if _PROBE in sql:
            raise _ProbeSeen
        if is_bound and guard.judge(sql, connection) is None:
            # These are a seed's rows, whose text is long and names nothing but its own table.
            return send(sql)
        return Screening(self.enforcer, self.overlay, connection).send(sql, send)


class Screening:
    """One text on its way to the warehouse. `connection` is the id of the node that sends it."""

    def __init__(self, enforcer: Enforcer, overlay: Overlay, connection: str) -> None:
        self._guard = enforcer.guard
        self._enforcer = enforcer
        self._overlay = overlay
        self._connection = connection
        self._dialect = sqlglot_dialect(enforcer.running.type)
        # What the statements that were skipped would have created or altered.
        self._undefined: list[Name] = []

    def send(self, sql: str, send: Send) -> Any:
        """Send what is allowed of a text, and return the answer to the last statement sent.

        It fails the node where a statement is refused.
        """
        pieces = pieces_of(sql, self._dialect)
        if not pieces:
            return send(sql)
        enforcer = self._enforcer
        if not enforcer.asks_database:
            # All pieces go at once: variables and temporary tables may last for one text only.
            edits = [Splice(piece.span, self._screen(piece) or SKIPPED) for piece in pieces]
            return send(spliced(sql, edits))
        # What the database says of a statement depends on those before it.
        answers = []
        batch = enforcer.batch() if len(pieces) > 1 else NO_BATCH
        with batch as begin:
            for piece in pieces:
                begin(piece.first)
                if needs_search_path(self._overlay, piece.first):
                    enforcer.follow_search_path(self._overlay)
                if text := self._screen(piece):
                    answers.append(send(text))
                    for follow_up in enforcer.follow_ups(piece.first):
                        self.send(follow_up, send)
        # If all was skipped, dbt still needs an answer, and a query gives it.
        return answers[-1] if answers else send(SKIPPED)

    def send_elsewhere(self, sql: str, send: Send) -> Any:
        """Send what is allowed of a text on another connection than dbt's, such as a model's own.

        The enforcer does nothing before or after each statement, as it does in `send`.
        """
        answers = []
        for piece in pieces_of(sql, self._dialect):
            if text := self._screen(piece):
                answers.append(send(text))
        return answers[-1] if answers else send(SKIPPED)

    def _screen(self, piece: Piece) -> str | None:
        """Return the text to send for one piece, or None to skip it."""
        rewriting = Rewriting(self._overlay, self._enforcer, piece, self._connection)
        if self._guard.lets_hook_through():
            # Even under `hooks: all`, no write is led to production's copy of a node.
            text = rewriting.text([])
            is_outside = self._guard.judge(text, self._connection)
            return rewriting.text_for_outside() if is_outside else text
        definition = read_definition(piece.first)
        if definition and len(piece.statements) == 1 and _is_bare_drop(definition):
            if what := self._real_drop(piece, definition):
                self._guard.note_skipped(self._connection, what)
                return None
            return piece.text()
        if needed := self._needs_what_was_skipped(piece):
            self._guard.note_skipped(self._connection, f"needs {needed}, which was left as it is")
            return None
        return self._first_allowed(rewriting, definition)

    def _first_allowed(self, rewriting: Rewriting, definition: Definition | None) -> str | None:
        """Return the first rewriting of a piece that is allowed, or handle the objection to it."""
        piece = rewriting.piece
        if schema := unseen_listing(self._overlay, piece):
            self._guard.note(Why.UNSEEN_LISTING.gap(self._connection, schema=schema))
        adoption = adopt(rewriting, definition) if definition else Adoption()
        if adoption.is_needless:
            return None
        text = rewriting.text(adoption.edits)
        if self._objection(piece, text) is None:
            if definition and adoption.made:
                return record(rewriting, definition, adoption, text)
            return text
        if edits := list(self._bare_targets(rewriting)):
            text = rewriting.text(edits)
            if self._objection(piece, text) is None:
                return text
        # It is judged again without the two redirections that only an allowed statement gets.
        text = rewriting.text_for_outside()
        objection = self._objection(piece, text)
        # A text that does not parse runs no part of itself, and fails as it would in production.
        if objection is None or self._enforcer.syntax_error(text):
            return text
        if self._guard.handle_objection(objection, self._connection, piece.text()):
            return text
        self._note_undefined(piece)
        return None

    def _objection(self, piece: Piece, text: str) -> Objection | None:
        hidden = self._enforcer.hidden_write(self._overlay, piece)
        return hidden or self._guard.judge(text, self._connection)

    def _bare_targets(self, rewriting: Rewriting) -> Iterator[Splice]:
        """Yield edits that add the schema to written tables which the search path finds inside."""
        piece = rewriting.piece
        if not self._enforcer.asks_database or piece.first.peek() == "create":
            return
        tables = [mention for mention in mentions(piece.first) if mention.is_table]
        for effect in effects_of(piece.first):
            if not isinstance(effect, Write) or len(effect.target.parts) > 1:
                continue
            written = [table for table in tables if table.parts == effect.target.parts]
            if not written:
                continue
            found = self._enforcer.find("table", effect.target.parts, piece.text())
            if found and self._guard.inside(found.database, found.schema):
                yield rewriting.leading(written[0], found)

    def _real_drop(self, piece: Piece, definition: Definition) -> str | None:
        """Say what a `drop table if exists t` does, if it could drop a real table.

        People write this to make way for a temporary table, so it never fails the node.
        """
        objection = self._guard.judge(piece.text(), self._connection)
        if objection and not self._enforcer.asks_database:
            return objection.what
        for mention in definition.names:
            found = self._enforcer.find(definition.kind, mention.parts, piece.text())
            if found is None or found.schema == TEMPORARY:
                continue
            if not self._guard.inside(found.database, found.schema):
                return f"drops {Name((found.schema, found.identifier))}"
        return None

    def _note_undefined(self, piece: Piece) -> None:
        """Remember the objects outside the sandbox that a skipped piece creates or alters."""
        for statement in piece.statements:
            if statement.peek() not in ("create", "alter"):
                continue
            for effect in effects_of(statement.at(0)):
                if isinstance(effect, Write) and effect.touch is not Touch.SCHEMA:
                    if not Sandbox.of_schema(named(effect.target.parts).schema):
                        self._undefined.append(effect.target)
                    break

    def _needs_what_was_skipped(self, piece: Piece) -> Name | None:
        """Return an object that the piece names, and whose definition was skipped."""
        for name in self._undefined:
            key = self._overlay.key(named(name.parts))
            for mention in piece.mentions():
                is_named = self._overlay.key(mention.relation) == key
                if is_named and (mention.is_table or len(mention.parts) > 1):
                    return name
        return None


def _is_bare_drop(definition: Definition) -> bool:
    """Whether it is a `drop ... if exists` of relations or indexes that have no schema."""
    is_bare = all(len(mention.parts) == 1 for mention in definition.names)
    is_drop = definition.is_drop and definition.is_conditional
    return is_drop and is_bare and definition.kind in _DROPPED_BY_BARE_NAME


def require_interception(adapter: Any) -> None:
    """Send a harmless query down each of the ways that dbt uses, and see it reach the guard."""
    ways = [adapter.execute]
    if is_sql_adapter(adapter):
        ways.append(adapter.add_query)
    for send in ways:
        try:
            send(_PROBE)
        except _ProbeSeen:
            continue
        raise CiguardError(
            f"ciguard cannot watch the statements of the {adapter.type()} adapter, "
            "so it cannot keep a build away from production.",
            "Use `ciguard plan`, which needs no warehouse.",
        )
