"""The `session` that a Python model gets on DuckDB.

It stays in a read-only transaction, so DuckDB itself stops a write, also one through the relation
API. It leaves that transaction only for a statement that the guard has read and allowed.
No transaction protects a file, so a relation's ways to write one are taken away.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

import duckdb

from ciguard.dbt.core import patches
from ciguard.guard.interception import Interception, Screening, Send
from ciguard.guard.statements import Objection, judge_sql
from ciguard.guard.statements.commands import effects_of_text, has_effects
from ciguard.guard.statements.pieces import TRANSACTION_CONTROL
from ciguard.model.driver_errors import causes
from ciguard.sql.tokens import split, words
from ciguard.warehouses.gateway import Patches

# Takes a text and a way to send it, and sends what the guard allows of it.
Screen = Callable[[str, Send], Any]

_TAKING_SQL = words("execute executemany sql query from_query")
_READ_ONLY_ERROR = "transaction is launched in read-only mode"
_ABORTED_ERROR = "Current transaction is aborted"
_HAS_READ_ONLY_TRANSACTIONS = tuple(map(int, duckdb.__version__.split(".")[:2])) >= (1, 1)


def confining_python_models(interception: Interception) -> Patches:
    """Yield the patches that give every Python model a confined `session`."""
    enforcer = interception.enforcer

    def submit_python_job(
        submit: Any, environment: Any, handle: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        node_id = enforcer.running.connection.name
        enforcer.follow_search_path(interception.overlay)
        screen = Screening(enforcer, interception.overlay, node_id).send_elsewhere
        try:
            with _read_only_session(handle.cursor(), screen) as session:
                confined = SimpleNamespace(cursor=lambda: session)
                return submit(environment, confined, *arguments, **keywords)
        except Exception as error:
            for cause in causes(error):
                if what := _stopped_write(cause):
                    enforcer.guard.handle_objection(Objection(what), node_id)
            raise

    def judged(query: Any) -> Any:
        def method(relation: Any, virtual_table_name: str, sql_query: str) -> Any:
            if objection := judge_sql(sql_query, "duckdb", enforcer.guard.inside, set()):
                raise _RelationWriteError(objection.what)
            call = partial(query, relation, virtual_table_name, sql_query)
            return _call_from(sys._getframe(1), call)

        return method

    def kept_in_memory(send: Any) -> Any:
        def function(query: Any, *arguments: Any, **keywords: Any) -> Any:
            # The tables of the module's own connection are in memory, and may be written.
            for effect in effects_of_text(getattr(query, "query", query), "duckdb"):
                if isinstance(effect, Objection) and effect.certain:
                    raise _RelationWriteError(effect.what)
            return _call_from(sys._getframe(1), partial(send, query, *arguments, **keywords))

        return function

    yield from (patch.wrapped(kept_in_memory) for patch in patches.DEFAULT_CONNECTION)
    yield patches.RUN_PYTHON_JOB.around(submit_python_job)
    yield patches.RELATION_QUERY.wrapped(judged)
    yield from (patch.around(_refuse_file) for patch in patches.FILE_WRITES)


class _RelationWriteError(Exception):
    """Stops a relation's write in any thread, also in one that does not know its node."""


def _refuse_file(*_arguments: Any, **_keywords: Any) -> NoReturn:
    raise _RelationWriteError("writes a file")


def _stopped_write(error: BaseException) -> str | None:
    """Say what a model tried to do, if this error stopped a write."""
    if isinstance(error, _RelationWriteError):
        return str(error)
    if isinstance(error, duckdb.TransactionException) and _READ_ONLY_ERROR in str(error):
        return "writes through its `session`"
    return None


@contextmanager
def _read_only_session(connection: Any, screen: Screen) -> Iterator["GuardedSession"]:
    """Commit dbt's transaction, and yield a session that is in a read-only one.

    The sandbox is thrown away if the model fails, so dbt's transaction may end early.
    """
    try:
        connection.execute("commit")
        was_in_transaction = True
    except duckdb.TransactionException:
        was_in_transaction = False
    opened: list[GuardedSession] = []
    try:
        yield GuardedSession(connection, screen, opened)
    finally:
        for session in opened:
            # The model may have closed it.
            with suppress(duckdb.ConnectionException):
                session.end_transaction()
        if was_in_transaction:
            connection.execute("begin")


class GuardedSession:
    """Passes for DuckDB's connection."""

    def __init__(self, connection: Any, screen: Screen, opened: list["GuardedSession"]) -> None:
        self._connection = connection
        self._screen = screen
        self._opened = opened
        opened.append(self)
        self._begin_transaction()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._connection, name)
        if not callable(attribute):
            return attribute
        if name in _TAKING_SQL:
            return partial(self._send, attribute)
        return partial(self._pass_on, attribute)

    def __enter__(self) -> "GuardedSession":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def cursor(self) -> "GuardedSession":
        return GuardedSession(self._connection.cursor(), self._screen, self._opened)

    duplicate = cursor

    def begin(self) -> "GuardedSession":
        """Do nothing, since the model's own transactions would end the read-only one."""
        return self

    commit = rollback = begin

    def end_transaction(self) -> None:
        self._connection.execute("commit")

    def _begin_transaction(self) -> None:
        mode = "read only" if _HAS_READ_ONLY_TRANSACTIONS else ""
        self._connection.execute(f"begin transaction {mode}")

    def _send(self, method: Any, query: Any, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the connection that takes SQL, with what the guard allows of it."""
        caller = sys._getframe(1)

        def call(sql: str) -> Any:
            return self._call(caller, partial(method, sql, *arguments, **keywords))

        # The query may be one of DuckDB's parsed statements, which holds its text.
        return self._screen(getattr(query, "query", query), partial(self._run, call))

    def _pass_on(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._call(sys._getframe(1), partial(method, *arguments, **keywords))

    def _call(self, caller: FrameType, function: Callable[[], Any]) -> Any:
        try:
            result = _call_from(caller, function)
        except duckdb.TransactionException as error:
            if _ABORTED_ERROR not in str(error):
                raise
            # The model has caught a relation's error, which no method here got to see.
            self.end_transaction()
            self._begin_transaction()
            result = _call_from(caller, function)
        # Many methods return their connection, for calls in a chain.
        return self if isinstance(result, duckdb.DuckDBPyConnection) else result

    def _run(self, call: Send, sql: str) -> Any:
        """Run an allowed text, outside the read-only transaction if it writes."""
        statements = list(split(sql, "duckdb"))
        if any(statement.peek() in TRANSACTION_CONTROL for statement in statements):
            return self
        writes = any(has_effects(statement) for statement in statements)
        if writes:
            self.end_transaction()
        try:
            result = call(sql)
        except duckdb.Error:
            # The model may catch the error and go on, as it could outside a transaction.
            if not writes:
                self.end_transaction()
            self._begin_transaction()
            raise
        if writes:
            self._begin_transaction()
        return result


def _call_from(frame: FrameType, function: Callable[[], Any]) -> Any:
    """Call a function with another frame's variables, where DuckDB looks for data frames."""
    variables = {**frame.f_locals, "_ciguard_call": function}
    return eval("_ciguard_call()", frame.f_globals, variables)
