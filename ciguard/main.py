"""The one error boundary: whatever a command returns or raises becomes output and a status.

Secrets are taken out of that output here, so no command has to.
"""

import atexit
import gc
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import click

from ciguard import reports
from ciguard.commands import Output
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.progress import Progress
from ciguard.model.report import Finding, Report, RunError
from ciguard.model.settings import Options
from ciguard.model.signals import interrupts, stop_on_signals
from ciguard.redaction.printing import holding_back_prints
from ciguard.redaction.secrets import Secrets, scrub_report

if TYPE_CHECKING:
    from ciguard.workspace.workspace import Workspace

INTERRUPTED = 130
_OPTION_NAMES = frozenset(field.name for field in fields(Options))
_PARSE_FIX = (
    "Change what the message names, and run `dbt parse` to see that dbt reads the project again. "
    "Nothing else was checked."
)

# A command takes an Invocation, and by name the arguments that no other command has.
Command = Callable[..., Output]
Flags = ParamSpec("Flags")
# These are the format and the path of each --report.
ReportFiles = Sequence[tuple[str, Path]]


@dataclass
class Invocation:
    """One call of a command. It opens only what the command asks for, which keeps it fast."""

    name: str
    options: Options
    secrets: Secrets
    # The project's folder is noted once it is found, so that the report of an error has it.
    directory: str = ""

    def in_project(
        self,
        run: "Callable[Concatenate[Workspace, Progress, Flags], Output]",
        *args: Flags.args,
        **kwargs: Flags.kwargs,
    ) -> Output:
        """Open the dbt project, and run a command on it while showing its progress."""
        from ciguard.commands.preparation import open_project

        with self.showing_progress() as progress:
            workspace = open_project(self.options, self.secrets)
            self.directory = workspace.directory
            return run(workspace, progress, *args, **kwargs)

    @contextmanager
    def showing_progress(self) -> Iterator[Progress]:
        """Show progress on standard error. All else that is printed shows only with --verbose."""
        from ciguard.reports.terminal_progress import open_progress

        verbose = self.options.verbose
        with (
            interrupts.copy_of(2) as stderr,
            os.fdopen(stderr, "w", encoding="utf-8", errors="replace", closefd=False) as log,
            open_progress(log, verbose, self.secrets.scrub) as progress,
            holding_back_prints(progress.say if verbose else None),
        ):
            yield progress


def execute(name: str, command: Command, arguments: dict[str, Any]) -> int:
    """Run a command with its parsed arguments, show the result, and return the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    stop_on_signals()
    # By default, Python would walk a manifest's millions of objects again and again.
    gc.set_threshold(200_000, 100, 100)
    atexit.register(gc.freeze)

    format = arguments.pop("format", "text")
    files = arguments.pop("report", ())
    # What is left after the options that commands share are the flags of this command alone.
    options = Options(**{name: arguments.pop(name) for name in _OPTION_NAMES & arguments.keys()})
    secrets = Secrets()
    invocation = Invocation(name, options, secrets)
    try:
        output = _attempt(command, invocation, arguments)
        return _deliver(_without_secrets(output, secrets), format, files)
    except KeyboardInterrupt as interrupt:
        # An interrupt carries a message where the clean-up had to leave something behind.
        messages = [secrets.scrub(str(message)) for message in interrupt.args]
        print("Interrupted.", *messages, file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        raise  # click ends quietly.
    except Exception as error:
        report = Report(name, error=_crash(error, invocation))
        return _show(scrub_report(report, secrets), format)


def usage_error(error: click.ClickException) -> int:
    """Show a mistake in the options, as JSON too for a program that asked for JSON."""
    error.show()
    if re.search(r"--format[ =]json\b", " ".join(sys.argv)):
        problem = RunError(error.format_message(), "See `ciguard --help`.")
        sys.stdout.write(reports.render(Report(sys.argv[1], error=problem), "json"))
    return error.exit_code


def _attempt(command: Command, invocation: Invocation, flags: dict[str, Any]) -> Output:
    """Run the command, and turn an error that it raises into a report."""
    findings: tuple[Finding, ...] = ()
    problem = None
    try:
        return command(invocation, **flags)
    except ParseError as error:
        findings = (error.finding(_PARSE_FIX),)
    except CiguardError as error:
        problem = RunError(error.message, error.fix)
    except Exception as error:
        problem = _crash(error, invocation)
    report = Report(invocation.name, invocation.directory, findings=findings, error=problem)
    return Output(report=report)


def _without_secrets(output: Output, secrets: Secrets) -> Output:
    if output.report:
        output = replace(output, report=scrub_report(output.report, secrets))
    if output.text and not output.is_verbatim:
        output = replace(output, text=secrets.scrub(output.text))
    return output


def _deliver(output: Output, format: str, files: ReportFiles) -> int:
    """Write the report files, print the text or the report, and return the exit status."""
    status = output.status
    if output.report:
        report = _write_files(output.report, files)
        if output.text is None or report.error or format != "text":
            return _show(report, format)
        status = report.exit_status
    if output.text:
        print(output.text.removesuffix("\n"))
    return status


def _crash(error: Exception, invocation: Invocation) -> RunError:
    """Describe an error that nothing expected. With --verbose, also print its traceback."""
    if invocation.options.verbose:
        print(invocation.secrets.scrub(traceback.format_exc()), file=sys.stderr)
    if isinstance(error, OSError):
        fix = "Check the permissions of the path that it names, and the free disk space and memory."
        return RunError(f"The system refused: {error}", fix)
    package = Path(__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if Path(frame.filename).is_relative_to(package)]
    path = Path(own_frames[-1].filename).relative_to(package.parent)
    # The error's own text is left out, because it may quote a row.
    cause = f"{type(error).__name__} in {path.as_posix()}:{own_frames[-1].lineno}"
    message = f"ciguard crashed, so nothing has passed: {cause}."
    return RunError(message, "Run it again with --verbose, and report the traceback.")


def _write_files(report: Report, files: ReportFiles) -> Report:
    """Write each --report, and return the report, with an error if one cannot be written."""
    for format, path in files:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(reports.render(report, format), encoding="utf-8")
        except OSError as error:
            message = f"The report {path} cannot be written: {error.strerror}."
            return replace(report, error=RunError(message, "Give --report another path."))
    return report


def _show(report: Report, format: str) -> int:
    """Print the report, and return its exit status.

    An error also goes to standard error as text. So does a failed plan, about which a selector says
    nothing.
    """
    if format != "text":
        sys.stdout.write(reports.render(report, format))
    is_trouble = report.error or (format == "selector" and report.status != "pass")
    if is_trouble or format == "text":
        from ciguard.reports.terminal import show

        with redirect_stdout(sys.stderr if is_trouble else sys.stdout):
            show(report)
    return report.exit_status
