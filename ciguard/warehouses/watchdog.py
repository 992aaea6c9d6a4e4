"""Cancels a running statement when its time is up, or when the run is told to stop.

Python handles a signal only between its own instructions, and so not while a driver waits for the
warehouse. Hence a thread of its own learns of signals, through `signal.set_wakeup_fd`.
"""

import math
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NoReturn
from weakref import WeakSet

from ciguard.dbt.core.adapters import fail_node
from ciguard.model.errors import CancelledError
from ciguard.model.signals import STOP_SIGNALS, interrupts

_TICK_SECONDS = 0.1
_FIRST_RETRY_SECONDS = 0.5
_INTERRUPTED = "ciguard cancelled the statement, because the run was interrupted."


@dataclass(frozen=True)
class TimeLimit:
    seconds: float = math.inf
    # What the statement fails with.
    message: str = ""


@dataclass
class _Statement:
    cancel: Callable[[], None]
    limit: TimeLimit
    started: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    canceller: threading.Thread | None = None
    # Why the statement is being cancelled, or None if it is not.
    reason: str | None = None


class _Canceller(threading.Thread):
    """Asks to cancel a statement until it has ended, since too early a request is lost."""

    def __init__(self, statement: _Statement) -> None:
        super().__init__(daemon=True)
        self._statement = statement

    def run(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while True:
            # Where the adapter cannot cancel, the statement runs to its end and fails then.
            with suppress(Exception):
                self._statement.cancel()
            if self._statement.ended.wait(pause):
                return
            pause *= 2


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[threading.Thread, _Statement] = {}
        # dbt's workers at the time of a signal. They must not go on to their next statement.
        self._stopped: WeakSet[threading.Thread] = WeakSet()
        self._signals: socket.socket | None = None

    @contextmanager
    def on_duty(self) -> Iterator[None]:
        """Keep watch for as long as the block lasts. Only the main thread may enter it."""
        receiver, sender = socket.socketpair()
        receiver.setblocking(False)
        sender.setblocking(False)
        done = threading.Event()
        patrol = threading.Thread(target=self._patrol, args=(receiver, done), daemon=True)
        with receiver, sender:
            before = signal.set_wakeup_fd(sender.fileno())
            try:
                self._signals = receiver
                patrol.start()
                yield
            finally:
                signal.set_wakeup_fd(before)
                with self._lock:
                    self._signals = None
                done.set()
                sender.send(b"\0")
                patrol.join()

    @contextmanager
    def watch(self, cancel: Callable[[], None], limit: TimeLimit) -> Iterator[None]:
        """Surround the sending of one statement. Nested blocks count as the outer statement."""
        thread = threading.current_thread()
        if isinstance(thread, _Canceller):
            yield
            return
        own = _Statement(cancel, limit)
        with self._lock:
            # A signal from before this statement must not count against it.
            self._read_signals()
            if thread in self._stopped:
                _fail(_INTERRUPTED)
            statement = self._running.setdefault(thread, own)
        # An adapter that tries again must not send a cancelled statement once more.
        if statement is not own and statement.reason:
            _fail(statement.reason)
        try:
            yield
        except KeyboardInterrupt:
            # The driver has stopped waiting, but the warehouse is still at work.
            with self._lock:
                _cancel(statement, _INTERRUPTED)
            raise
        except Exception:
            with self._lock:
                self._read_signals()
            if not statement.reason:
                raise
        finally:
            if statement is own:
                self._finish(thread)
        # Some drivers turn the interrupt into an error of their own, or swallow it.
        if statement.reason == _INTERRUPTED and thread is threading.main_thread():
            raise KeyboardInterrupt
        if statement.reason:
            _fail(statement.reason)

    def _finish(self, thread: threading.Thread) -> None:
        with self._lock:
            statement = self._running.pop(thread)
        statement.ended.set()
        # A request that is still on its way would hit the connection's next statement.
        if statement.canceller:
            statement.canceller.join()

    def _patrol(self, receiver: socket.socket, done: threading.Event) -> None:
        while not done.is_set():
            select.select([receiver], [], [], _TICK_SECONDS)
            with self._lock:
                self._read_signals()
                for statement in self._running.values():
                    if time.monotonic() - statement.started > statement.limit.seconds:
                        _cancel(statement, statement.limit.message)

    def _read_signals(self) -> None:
        """Cancel every running statement if a signal to stop has come. It needs the lock."""
        numbers = b""
        if self._signals:
            with suppress(BlockingIOError):
                numbers = self._signals.recv(4096)
        if interrupts.are_held or not any(number in STOP_SIGNALS for number in numbers):
            return
        self._stopped.update(threading.enumerate())
        # The main thread goes on, to record what has passed and to clean up.
        self._stopped.discard(threading.main_thread())
        for statement in self._running.values():
            _cancel(statement, _INTERRUPTED)


def _cancel(statement: _Statement, reason: str) -> None:
    if statement.reason != _INTERRUPTED:
        statement.reason = reason
    if statement.canceller is None:
        statement.canceller = _Canceller(statement)
        statement.canceller.start()


def _fail(message: str) -> NoReturn:
    fail_node(message, CancelledError(message))
