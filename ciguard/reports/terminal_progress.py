"""Progress on standard error: one live line on a terminal, plain lines anywhere else."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ciguard.model.progress import Progress
from ciguard.model.report import Result
from ciguard.model.wording import count, first_few
from ciguard.reports.escaping import for_log
from ciguard.reports.lines import line, open_console


@contextmanager
def open_progress(
    log: TextIO, verbose: bool, scrub: Callable[[str], str] = str
) -> Iterator[Progress]:
    """Show progress in the way that suits the stream. `scrub` takes secrets out of it."""
    console = open_console(log)
    # dbt's log would tear a live line apart.
    if verbose or not (log.isatty() and console.is_interactive):
        progress = PlainProgress(console, scrub)
        yield progress
        progress.count_passed_tests()
        return
    spinner = Spinner("dots", style="cyan")
    with Live(
        spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    ):
        yield LiveProgress(console, spinner, scrub)


class PlainProgress(Progress):
    """Prints a line for each event, as a CI log wants it. The tests that pass are a count."""

    def __init__(self, console: Console, scrub: Callable[[str], str]) -> None:
        self._console = console
        self._scrub = scrub
        self._lock = threading.RLock()
        self._done = 0
        self._total = 0
        self._passed_tests = 0

    def phase(self, text: str) -> None:
        self.count_passed_tests()
        self.say(text)

    def planned(self, nodes: int, tests: int, parents: int) -> None:
        self._done, self._total = 0, nodes + tests + parents
        ancestors = f" and {count(parents, 'needed ancestor')}" if parents else ""
        if self._total:
            self.say(
                f"Building up to {count(nodes, 'table')}{ancestors}, with {count(tests, 'test')}"
            )

    def finished(self, name: str, result: Result, seconds: float, is_test: bool = False) -> None:
        with self._lock:
            self._done += 1
            if is_test and result == "pass":
                self._passed_tests += 1
            # The report counts the skipped and the spared, of which there can be hundreds.
            elif result not in ("skipped", "spared"):
                self._print_result(name, result, seconds)

    def count_passed_tests(self) -> None:
        """Say how many tests have passed since the last call."""
        with self._lock:
            if self._passed_tests:
                self.say(f"  {count(self._passed_tests, 'test')} passed")
            self._passed_tests = 0

    def say(self, line: str) -> None:
        self._console.print(Text(for_log(self._scrub(line))))

    def _print_result(self, name: str, result: Result, seconds: float) -> None:
        outcome = (result, "red" if result == "fail" else "green")
        took = (f"{seconds:.1f}s", "dim")
        self._console.print(line((self._position(), "dim"), outcome, name, took, indent="  "))

    def _position(self) -> str:
        # Builds after the planned one, such as the base's, have no total.
        return "" if self._done > self._total else f"{self._done}/{self._total}"


class LiveProgress(PlainProgress):
    """Shows a spinner with what is running now. Only failures stay on the screen."""

    def __init__(self, console: Console, spinner: Spinner, scrub: Callable[[str], str]) -> None:
        super().__init__(console, scrub)
        self._spinner = spinner
        self._running: list[str] = []

    def phase(self, text: str) -> None:
        self._spinner.update(text=line(self._scrub(text)))

    def started(self, name: str) -> None:
        with self._lock:
            self._running.append(name)
            self._show_running()

    def finished(self, name: str, result: Result, seconds: float, is_test: bool = False) -> None:
        with self._lock:
            self._done += 1
            if name in self._running:
                self._running.remove(name)
            if result == "fail":
                self._print_result(name, result, seconds)
            self._show_running()

    def _show_running(self) -> None:
        text = line((self._position() or "Building", "bold"), first_few(self._running, 2))
        text.truncate(self._console.width - 3, overflow="ellipsis")
        self._spinner.update(text=text)
