"""Holds back all that is printed while a command runs, since any of it may be a row.

The process's own descriptors are turned away, so it does not matter who prints, or how: a template,
a Python model, a library's log, compiled code or a subprocess.
"""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from ciguard.model.signals import interrupts

# A child process may keep the pipe open, so its reader stops at this line instead of at its end.
_END = b"\0end\0\n"


@contextmanager
def holding_back_prints(show: Callable[[str], None] | None) -> Iterator[None]:
    """Discard standard output and standard error, or hand their lines to `show`."""
    with ExitStack() as stack:
        if show:
            sink = stack.enter_context(_piped_to(show))
        else:
            sink = stack.enter_context(Path(os.devnull).open("wb")).fileno()
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = stack.enter_context(interrupts.copy_of(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(stream.flush)
            os.dup2(sink, descriptor)
        yield


def showing_prints(show: Callable[[str], None]) -> AbstractContextManager[object]:
    """Hand what Python prints to `show` at once, since a prompt does not end its line."""

    class Shown(io.StringIO):
        def write(self, text: str) -> int:
            if text.strip():
                show(text)
            return len(text)

    return redirect_stdout(Shown())


@contextmanager
def _piped_to(show: Callable[[str], None]) -> Iterator[int]:
    """Give a descriptor whose text is shown in whole lines, so that no secret comes in halves."""
    reading, writing = os.pipe()

    def relay() -> None:
        with os.fdopen(reading, "rb") as lines:
            for line in iter(lines.readline, _END):
                if text := line.decode(errors="replace").rstrip():
                    show(text)

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        yield writing
    finally:
        os.write(writing, b"\n" + _END)
        reader.join()
        os.close(writing)
