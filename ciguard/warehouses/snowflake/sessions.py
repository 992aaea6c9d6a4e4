"""Hands Snowflake's sessions from thread to thread, and from one dbt command to the next.

Each login can mean a browser tab or a push to a phone. A session is only handed on as a login would
give it: what the head's hooks have set must not reach the base's build.
"""

import threading
import time
from contextlib import suppress
from typing import Any

from ciguard.sql.quoting import quoted_name
from ciguard.sql.tokens import Cursor, split

# A session policy can end a session that has been idle for five minutes.
_SURELY_ALIVE_SECONDS = 240
_TEMPORARY = {"temp", "temporary", "volatile"}
# These set variables, or run a script that may set anything.
_ALTERING = ("set", "unset", "call", "execute", "declare")


class Session:
    """A connection of the driver's, and what its statements have done to it."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.idle_since = 0.0
        # Whether it has state that cannot be taken back.
        self.is_altered = False
        self._may_be_in_transaction = False
        # What it used at login, and which of that has changed.
        self._used = {kind: getattr(handle, kind) for kind in ("warehouse", "database", "schema")}
        self._moved: set[str] = set()

    def note(self, sql: str, has_failed: bool) -> None:
        for statement in split(sql, "snowflake"):
            self._note_statement(statement, has_failed)

    def restore(self) -> None:
        """Undo what can be undone. It raises the driver's errors."""
        if self._may_be_in_transaction:
            self.handle.cursor().execute("rollback")
        for kind, name in self._used.items():
            if kind in self._moved and name:
                self._use(kind, name)
        self._may_be_in_transaction, self._moved = False, set()

    def is_alive(self) -> bool:
        if time.monotonic() - self.idle_since < _SURELY_ALIVE_SECONDS:
            return True
        try:
            self.handle.cursor().execute("select 1")
        except Exception:
            return False
        return True

    def close(self) -> None:
        # The session may have ended already, and the service ends an idle one in any case.
        with suppress(Exception):
            self.handle.close()

    def _use(self, kind: str, name: str) -> None:
        try:
            self.handle.cursor().execute(f"use {kind} {quoted_name(name)}")
        except Exception:
            # The target's own schema need not exist, since a run builds only in sandboxes.
            if kind != "schema":
                raise

    def _note_statement(self, statement: Cursor, has_failed: bool) -> None:
        verb = statement.next()
        if verb in _ALTERING or (verb == "with" and statement.peek(2) == "procedure"):
            self.is_altered = True
        elif verb in ("begin", "start"):
            self._may_be_in_transaction = True
            self.is_altered |= statement.peek() not in ("", "transaction", "work", "name")
        elif verb == "commit" and not has_failed:
            self._may_be_in_transaction = False
        elif verb == "alter" and statement.take("session"):
            # dbt sets the tag for one node, and takes it back.
            self.is_altered |= statement.peek(1) != "query_tag" or len(statement.tokens) > 6
        elif verb == "use":
            self._note_use(statement.peek())
        elif verb == "create":
            self._note_creation(statement)

    def _note_use(self, kind: str) -> None:
        if kind in ("role", "secondary"):
            self.is_altered = True
        elif kind == "warehouse":
            self._moved.add("warehouse")
            self.is_altered |= not self._used["warehouse"]
        else:
            self._moved |= {"database", "schema"}
            self.is_altered |= not self._used["database"]

    def _note_creation(self, statement: Cursor) -> None:
        modifiers = statement.skip({"or", "replace", "local", "global", "transient", *_TEMPORARY})
        if statement.peek() in ("schema", "database", "warehouse"):
            # Snowflake goes on to use what it has just created.
            self._note_use(statement.peek())
        elif statement.opening(6) & _TEMPORARY:
            # dbt replaces its own temporary relations before each use.
            statement.next()
            is_dbts = "replace" in modifiers and "__dbt_tmp" in str(statement.name()).lower()
            self.is_altered |= not is_dbts


class Sessions:
    """The open sessions of a run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Session] = []

    def take(self) -> Session | None:
        """Return a session that no thread is using, if there is one."""
        while True:
            with self._lock:
                if not self._idle:
                    return None
                session = self._idle.pop()
            if session.is_alive():
                return session
            session.close()

    def give_back(self, session: Session) -> None:
        """Keep a session for the next thread, or close it if it cannot be made as new."""
        if session.is_altered:
            session.close()
            return
        try:
            session.restore()
        except Exception:
            session.close()
            return
        session.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(session)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
