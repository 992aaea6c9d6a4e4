"""Knows the run's sandboxes, and decides what becomes of a statement that leaves them."""

import threading
from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import NoReturn

from ciguard.dbt.core.adapters import fail_node
from ciguard.dbt.core.callers import Caller, find_caller
from ciguard.guard.statements import Objection, Temporary, judge_sql
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.errors import RefusedError
from ciguard.model.gaps import Gap, Why
from ciguard.model.run import Incidents, RefusedStatement
from ciguard.model.sandbox import NamedSandbox, Sandbox
from ciguard.model.traits import traits_of
from ciguard.sql.tokens import split

# What is sent in place of a statement that is skipped.
SKIPPED = "select 1 as skipped"


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.trusted = False
        self.already_screened = False
        self.connection = ""
        self.temporary: Temporary = set()


class Guard:
    def __init__(
        self, adapter: str, database: str | None, third_party: Set[str], run_all_hooks: bool
    ) -> None:
        """Start with no sandbox. `third_party` names the packages that are not the user's own."""
        self.sandboxes: set[Sandbox] = set()
        self.incidents = Incidents()
        self.run_all_hooks = run_all_hooks
        self._adapter = adapter
        self._database = (database or "").lower()
        self._third_party = third_party
        self._views: set[str] = set()
        self._thread = _ThreadState()

    def inside(self, database: str | None, schema: str) -> bool:
        """Whether a schema belongs to a sandbox that this run has claimed."""
        same_database = not database or database.lower() == self._database
        sandbox = Sandbox.of_schema(schema)
        # The project's code must not write what a later run believes.
        if isinstance(sandbox, NamedSandbox) and schema.lower() == sandbox.record_schema:
            return False
        return same_database and sandbox in self.sandboxes

    @property
    def is_trusted(self) -> bool:
        return self._thread.trusted

    @property
    def needs_screening(self) -> bool:
        return not (self._thread.trusted or self._thread.already_screened)

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Let this thread's statements pass unread, because they are ciguard's own.

        Dropping another run's sandbox is one such statement.
        """
        before, self._thread.trusted = self._thread.trusted, True
        try:
            yield
        finally:
            self._thread.trusted = before

    @contextmanager
    def already_screened(self) -> Iterator[None]:
        """Mark a statement as allowed. Unlike a trusted one, it counts against a deadline.

        The adapter's inner methods are watched too, and would screen it a second time.
        """
        before, self._thread.already_screened = self._thread.already_screened, True
        try:
            yield
        finally:
            self._thread.already_screened = before

    def judge(self, sql: str, connection: str) -> Objection | None:
        """Return the reason why this text must not be sent, or None if it may be.

        The temporary tables of an allowed text are remembered for the connection's later texts.
        """
        state = self._thread
        if state.connection != connection:
            state.connection, state.temporary = connection, set()
        return judge_sql(sql, self._adapter, self.inside, state.temporary, self._views)

    def stays_inside(self, sql: str) -> bool:
        """Whether `judge` would allow a text that is not about to be sent."""
        temporary, views = set(self._thread.temporary), set(self._views)
        return judge_sql(sql, self._adapter, self.inside, temporary, views) is None

    def lets_hook_through(self) -> bool:
        """Whether `hooks: all` covers the statement that this thread is sending."""
        if not self.run_all_hooks:
            return False
        caller = find_caller()
        return caller.in_hook or caller.granting

    def handle_objection(self, objection: Objection, connection: str, sql: str = "") -> bool:
        """Decide what becomes of a statement that the judge or the enforcer objects to.

        Returns True if it is to be sent all the same, and False if it is a hook's and is to be
        skipped. In any other case it fails the node.
        """
        if self._thread.trusted or self.lets_hook_through():
            return True
        caller = find_caller()
        if caller.in_hook:
            if objection.is_late:
                self.note(Why.HOOK_ROLLED_BACK.gap(connection, what=objection.what))
            else:
                self.note_skipped(connection, objection.what)
            return False
        is_doubt = not objection.certain and not traits_of(self._adapter).is_strictly_guarded
        if is_doubt and not is_written_by(caller, sql, sqlglot_dialect(self._adapter)):
            return True
        # The macros are listed from the innermost on.
        sender = caller.macros[0][0] if caller.macros else None
        own_macros = [name for package, name in caller.macros if package not in self._third_party]
        refused = RefusedStatement(
            "unsafe-write",
            objection.what,
            package=sender if sender in self._third_party else None,
            sender=sender,
            macro=own_macros[-1] if own_macros else None,
            is_late=objection.is_late,
            target=objection.target,
        )
        return self.refuse(refused, connection)

    def refuse(self, refused: RefusedStatement, connection: str) -> NoReturn:
        """Record a statement as refused, and fail the node that sent it."""
        self.incidents.refused.setdefault(connection, refused)
        verb = "was too late to stop" if refused.is_late else "refused"
        message = f"ciguard {verb} a statement that {refused.what}"
        fail_node(message, RefusedError(message))

    def note_skipped(self, connection: str, what: str) -> None:
        why = Why.HOOK_SKIPPED if find_caller().in_hook else Why.STATEMENT_SKIPPED
        self.note(why.gap(connection, what=what))

    def note(self, gap: Gap) -> None:
        self.incidents.unchecked.append(gap)

    def take_incidents(self) -> Incidents:
        """Return all that was noted since the last call, and start afresh."""
        incidents, self.incidents = self.incidents, Incidents()
        return incidents


def is_written_by(caller: Caller, sql: str, dialect: str | None) -> bool:
    """Whether a project or a package wrote any part of this SQL."""
    sent = _outlines(sql, dialect)
    for text in caller.user_texts:
        # A single word, such as a table's name, is in many statements that are dbt's own.
        is_phrase = len(text.split()) > 1
        for written in _outlines(text, dialect):
            for statement in sent:
                if statement in written or (is_phrase and written in statement):
                    return True
    return False


def _outlines(sql: str, dialect: str | None) -> list[str]:
    """Return each statement without its layout and quotes, which adapters change."""
    outlines = []
    for statement in split(sql, dialect):
        unquoted = "".join(statement.tokens).replace("'", "")
        outlines.append("".join(unquoted.split()))
    return outlines
