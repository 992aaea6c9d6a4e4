"""Every request to stop arrives as a KeyboardInterrupt, which is what dbt and clean-up know."""

import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

# A process gets this signal when its terminal is closed.
if sys.platform == "win32":
    HANGUP = signal.SIGBREAK
else:
    HANGUP = signal.SIGHUP
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, HANGUP)
# One request often comes twice: from the terminal, and from a shell or `make` that passes it on.
_ECHO_SECONDS = 0.5


class Interrupts:
    """Turns the signals that ask for a stop into a KeyboardInterrupt, now or after a block."""

    def __init__(self) -> None:
        self.are_held = False
        self._is_pending = False
        self._last_raised = -math.inf
        self._terminals: list[int] = []

    def listen(self) -> None:
        self._terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        # SIGINT is handled even where a shell has turned it off, as for a job in the background.
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)
        # `nohup` turns the hang-up off so that the run outlives its terminal.
        if signal.getsignal(HANGUP) != signal.SIG_IGN:
            signal.signal(HANGUP, self._handle)

    @contextmanager
    def copy_of(self, descriptor: int) -> Iterator[int]:
        """Give a copy of a descriptor, which a hang-up silences together with the original."""
        copy = os.dup(descriptor)
        if descriptor in self._terminals:
            self._terminals.append(copy)
        try:
            yield copy
        finally:
            self._terminals = [terminal for terminal in self._terminals if terminal != copy]
            os.close(copy)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Put off an interrupt until the block has ended."""
        self._is_pending, self.are_held = False, True
        try:
            yield
        finally:
            self.are_held = False
        if self._is_pending:
            raise KeyboardInterrupt

    def _handle(self, number: int, _: FrameType | None) -> None:
        if number == HANGUP:
            # A write to a closed terminal would fail and end the clean-up, so output is discarded.
            with Path(os.devnull).open("wb") as nowhere:
                for descriptor in self._terminals:
                    os.dup2(nowhere.fileno(), descriptor)
        if self.are_held:
            self._is_pending = True
        elif time.monotonic() - self._last_raised > _ECHO_SECONDS:
            self._last_raised = time.monotonic()
            raise KeyboardInterrupt


# Signals belong to the whole process.
interrupts = Interrupts()
stop_on_signals = interrupts.listen
