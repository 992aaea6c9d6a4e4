"""Decides what is sent of a text: each statement is redirected and judged, then sent or skipped."""

from collections.abc import Callable, Iterator
from typing import Any

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.enforcer import TEMPORARY, Enforcer
from ciguard.guard.guard import SKIPPED, Guard
from ciguard.guard.overlay.adoption import Adoption, adopt, made_in_sandbox
from ciguard.guard.overlay.redirection import spelled
from ciguard.guard.overlay.rewriting import Rewriting
from ciguard.guard.overlay.sequences import catalog_name
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements import Objection
from ciguard.guard.statements.commands import effects_of
from ciguard.guard.statements.effects import Touch, Write
from ciguard.guard.statements.mentions import (
    RELATIONS,
    Definition,
    Mention,
    mentions,
    named,
    read_definition,
)
from ciguard.guard.statements.pieces import Piece, pieces_of
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.gaps import Why
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Name, Splice, spliced

Send = Callable[[str], Any]
_DROPPED_BY_BARE_NAME = RELATIONS | {"materialized view", "index"}


class Screening:
    """One text on its way to the warehouse. `connection` is the id of the node that sends it."""

    def __init__(self, guard: Guard, enforcer: Enforcer, overlay: Overlay, connection: str) -> None:
        self._guard = guard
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
        if not self._enforcer.asks_database:
            return self._send_as_one_text(sql, pieces, send)
        if len(pieces) == 1:
            return _last_answer(list(self._send_piece(pieces[0], send)), send)
        # What the database says of a statement depends on those before it.
        answers: list[Any] = []
        with self._enforcer.batch() as begin:
            for piece in pieces:
                begin(piece.first)
                answers += self._send_piece(piece, send)
        return _last_answer(answers, send)

    def send_elsewhere(self, sql: str, send: Send) -> Any:
        """Send what is allowed of a text on another connection than dbt's, such as a model's own.

        The enforcer does nothing before or after each statement, as it does in `send`.
        """
        answers = []
        for piece in pieces_of(sql, self._dialect):
            if text := self._screen(piece):
                answers.append(send(text))
        return _last_answer(answers, send)

    def _send_as_one_text(self, sql: str, pieces: list[Piece], send: Send) -> Any:
        """Send all pieces at once: variables and temporary tables may last for one text only."""
        edits = []
        for piece in pieces:
            text = self._screen(piece)
            edits.append(Splice(piece.span, text or SKIPPED))
        return send(spliced(sql, edits))

    def _send_piece(self, piece: Piece, send: Send) -> Iterator[Any]:
        """Send one piece and yield its answer, or yield nothing if it is skipped."""
        self._enforcer.before_statement(self._overlay, piece.first)
        if text := self._screen(piece):
            yield send(text)
            self._enforcer.after_statement(piece.first, lambda sql: self.send(sql, send))

    def _screen(self, piece: Piece) -> str | None:
        """Return the text to send for one piece, or None to skip it."""
        rewriting = Rewriting(self._overlay, self._enforcer, piece, self._connection)
        definition = read_definition(piece.first)
        if self._guard.lets_hook_through():
            return self._unguarded(rewriting)
        if definition and len(piece.statements) == 1 and _is_bare_drop(definition):
            return self._bare_drop(piece, definition)
        if needed := self._needs_what_was_skipped(piece):
            self._guard.note_skipped(self._connection, f"needs {needed}, which was left as it is")
            return None
        if schema := rewriting.unseen_listing():
            self._guard.note(Why.UNSEEN_LISTING.gap(self._connection, schema=schema))

        return self._first_allowed(rewriting, definition)

    def _first_allowed(self, rewriting: Rewriting, definition: Definition | None) -> str | None:
        """Return the first rewriting of a piece that is allowed, or handle the objection to it."""
        piece = rewriting.piece
        adoption = Adoption()
        if definition:
            adoption = self._adoption(rewriting, definition)
        if adoption.is_needless:
            return None
        text = rewriting.text(adoption.edits)
        if self._objection(piece, text) is None:
            return self._adopted(rewriting, definition, adoption, text)
        if edits := self._bare_targets(piece):
            text = rewriting.text(edits)
            if self._objection(piece, text) is None:
                return text
        # It is judged again without the two redirections that only an allowed statement gets.
        text = rewriting.text([], into_production=False)
        objection = self._objection(piece, text)
        # A text that does not parse runs no part of itself, and fails as it would in production.
        if objection is None or self._enforcer.syntax_error(text):
            return text
        if self._guard.handle_objection(objection, self._connection, piece.text()):
            return text
        self._note_undefined(piece)
        return None

    def _unguarded(self, rewriting: Rewriting) -> str:
        """Return the text for a hook that `hooks: all` lets through.

        If it writes outside the sandbox, none of its names is led to production.
        """
        text = rewriting.text([])
        if self._guard.judge(text, self._connection) is None:
            return text
        return rewriting.text([], into_production=False)

    def _objection(self, piece: Piece, text: str) -> Objection | None:
        if hidden := self._enforcer.hidden_write(self._overlay, piece):
            return hidden
        return self._guard.judge(text, self._connection)

    def _adoption(self, rewriting: Rewriting, definition: Definition) -> Adoption:
        """Work out whether, and where, a definition makes its object in the sandbox."""
        name = named(definition.names[0].parts)
        if Sandbox.of_schema(name.schema):
            adoption = made_in_sandbox(self._overlay, definition)
            # The name is to stay, although the run has nothing of that name yet.
            mention = definition.names[0]
            span = mention.statement.span(mention.first, mention.last)
            adoption.edits.append(Splice(span, rewriting.piece.sql[span]))
            return adoption
        home = self._overlay.home(self._connection)
        if home is None or not find_caller().in_hook:
            return Adoption()
        adoption = adopt(self._overlay, self._enforcer, definition, home)
        if adoption.edits and not definition.is_drop:
            # In production such a definition finds the table of the run before.
            in_body = rewriting.names_unbuilt_node(in_body=True)
            in_statement = rewriting.names_unbuilt_node(in_body=False)
            if in_statement or (in_body and not self._enforcer.can_bind_late):
                return Adoption()
        return adoption

    def _adopted(
        self, rewriting: Rewriting, definition: Definition | None, adoption: Adoption, text: str
    ) -> str:
        """Tell the overlay what an allowed definition makes, and return the text to send."""
        if not (definition and adoption.made):
            return text
        first = adoption.made[0]
        is_plain = not (definition.is_drop or definition.is_conditional or definition.is_replacing)
        is_outside = not Sandbox.of_schema(named(definition.names[0].parts).schema)
        is_new = self._overlay.key(first.real, first.is_routine) not in self._overlay.made
        if is_plain and is_outside and is_new:
            name = Name(definition.names[0].parts)
            self._guard.note(Why.HOOK_CREATES.gap(self._connection, relation=name))
        if definition.is_drop and "cascade" in rewriting.piece.first.remaining():
            self._overlay.has_cascaded = True
        for made in adoption.made:
            self._overlay.note(made)
        if not first.is_routine:
            return text
        # A function may call itself, and its name leads to the sandbox only now.
        text = rewriting.text(adoption.edits)
        if rewriting.names_unbuilt_node(in_body=True):
            return self._enforcer.bind_late(text)
        return text

    def _bare_targets(self, piece: Piece) -> list[Splice]:
        """Return edits that add the schema to written tables which the search path finds inside."""
        if not self._enforcer.asks_database or piece.first.peek() == "create":
            return []
        running = self._enforcer.running
        edits = []
        for effect in effects_of(piece.first):
            if not isinstance(effect, Write) or len(effect.target.parts) > 1:
                continue
            mention = _table_mention(piece, effect.target)
            if mention is None:
                continue
            name = catalog_name(running.type, effect.target, piece.text())
            found = self._enforcer.locate("table", name)
            if found and self._guard.inside(found.database, found.schema):
                edits.append(mention.replace(spelled(running, found, mention)))
        return edits

    def _bare_drop(self, piece: Piece, definition: Definition) -> str | None:
        """Return the text of a `drop table if exists t`, or None if it could drop a real table.

        People write this to make way for a temporary table, so it never fails the node.
        """
        text = piece.text()
        objection = self._guard.judge(text, self._connection)
        if objection and not self._enforcer.asks_database:
            self._guard.note_skipped(self._connection, objection.what)
            return None
        for mention in definition.names:
            name = catalog_name(self._enforcer.running.type, Name(mention.parts), text)
            found = self._enforcer.locate(definition.kind, name)
            if found is None:
                continue
            if found.schema != TEMPORARY and not self._guard.inside(found.database, found.schema):
                what = f"drops {Name((found.schema, found.identifier))}"
                self._guard.note_skipped(self._connection, what)
                return None
        return text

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
            for statement in piece.statements:
                for mention in mentions(statement):
                    is_named = self._overlay.key(named(mention.parts)) == key
                    if is_named and (mention.is_table or len(mention.parts) > 1):
                        return name
        return None


def _last_answer(answers: list[Any], send: Send) -> Any:
    """Return the last answer. If all was skipped, dbt still needs one, and a query gives it."""
    if answers:
        return answers[-1]
    return send(SKIPPED)


def _table_mention(piece: Piece, table: Name) -> Mention | None:
    """Return the first mention of this table in the piece's first statement."""
    for mention in mentions(piece.first):
        if mention.is_table and mention.parts == table.parts:
            return mention
    return None


def _is_bare_drop(definition: Definition) -> bool:
    """Whether it is a `drop ... if exists` of relations or indexes that have no schema."""
    is_bare = all(len(mention.parts) == 1 for mention in definition.names)
    is_drop = definition.is_drop and definition.is_conditional
    return is_drop and is_bare and definition.kind in _DROPPED_BY_BARE_NAME
