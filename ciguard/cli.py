"""The command line: each command's name, options and help, and the function that runs it.

A command's module is imported only when it runs, since most of them are slow to import.
"""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from ciguard import __version__
from ciguard.commands import Output
from ciguard.main import INTERRUPTED, Command, Invocation, execute, usage_error
from ciguard.model.wording import count
from ciguard.reports import FORMATS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_ROWS_ON_A_TERMINAL = 5


def _window_length(text: str) -> str:
    length = re.fullmatch(r"\s*([1-9]\d{0,2})\s*(hour|day|month|year)s?\s*", text.lower())
    if length is None:
        raise click.BadParameter("give up to 999 hours, days, months or years, as in '7 days'")
    return count(int(length[1]), length[2])


def _report_file(value: str) -> tuple[str, Path]:
    """Read a value of --report as its format and its path."""
    format, _, path = value.partition("=")
    if format not in FORMATS or not path:
        raise ValueError(f"write it as FORMAT=PATH, with one of {', '.join(FORMATS)}")
    return format, Path(path).absolute()


def _default_rows() -> int:
    """Rows go only before a person's eyes, and never into a log."""
    return _ROWS_ON_A_TERMINAL if sys.stdout.isatty() and "CI" not in os.environ else 0


def _together(*decorators: Decorator) -> Decorator:
    """Combine options into one decorator. The help lists them in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _dbt_option(name: str, text: str, *short: str, **settings: Any) -> Decorator:
    """Make an option that dbt has too, and that dbt's environment variables also set."""
    variable = name.upper().replace("-", "_")
    variables = [f"DBT_ENGINE_{variable}", f"DBT_{variable}"]
    return click.option(f"--{name}", *short, envvar=variables, help=text, **settings)


def _flag(name: str, text: str, *short: str) -> Decorator:
    return click.option(f"--{name}", *short, is_flag=True, help=text)


_PATH = click.Path(path_type=Path, resolve_path=True)
_project_dir = _dbt_option("project-dir", "The folder of dbt_project.yml.", type=_PATH)
_dbt = _together(
    _project_dir,
    _dbt_option("profiles-dir", "The folder of profiles.yml.", type=_PATH),
    _dbt_option("target", "The profile's target to build on.", "-t"),
    click.option("--vars", help="dbt's variables, as YAML."),
    click.option(
        "--threads", type=click.IntRange(min=1), help="How many models or tests run at once."
    ),
    _flag("verbose", "Show dbt's own log.", "-v"),
)
_base = click.option("--base", envvar="CIGUARD_BASE", help="The branch or commit to compare with.")
_models = click.argument("models", nargs=-1, metavar="[MODEL]...")
_change = _together(_models, _base, _flag("all", "Treat the whole project as new."))
_narrow = _together(
    click.option(
        "--exclude",
        multiple=True,
        metavar="SELECTOR",
        help="Leave out what this dbt selector matches.",
    ),
    click.option("--depth", type=click.IntRange(min=0), help="Go at most this far downstream."),
)
_state = click.option("--state", type=_PATH, help="The folder of production's manifest.json.")
_empty = _flag("empty", "Build without reading data (dbt 1.8+).")
_sample = click.option(
    "--sample",
    type=_window_length,
    metavar="WINDOW",
    help="Read only the last '7 days', say, of each input with an event_time (dbt 1.10+).",
)
_no_diff = _flag("no-diff", "Do not compare the data before and after the change.")
_expect_same = _together(
    _flag("expect-same", "For a refactor: fail unless the data is identical."),
    click.option(
        "--except",
        "excepted",
        multiple=True,
        metavar="SELECTOR",
        help="With --expect-same: these models, or this model.column, may differ.",
    ),
)
_keep = click.option(
    "--keep", metavar="NAME", help="Leave the tables under this name, and reuse them next time."
)
_reports = _together(
    click.option(
        "--format", type=click.Choice(FORMATS), default="text", help="Of standard output."
    ),
    click.option(
        "--report",
        type=_report_file,
        metavar="FORMAT=PATH",
        multiple=True,
        help="Also write this report.",
    ),
)
_of_a_run = _together(_narrow, _state, _reports, _dbt)
_gate = _together(_change, _of_a_run)
_sql_files = _together(_change, _state, _reports, _dbt)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ciguard")
def cli() -> None:
    """A quality gate for dbt projects: builds, tests and lints what a change affects."""


def _refuse_contradictions(arguments: dict[str, Any]) -> None:
    if arguments.get("keep") is not None and arguments["empty"]:
        raise click.UsageError("--keep leaves tables to query, which --empty rules out.")
    if arguments.get("sample") and arguments["empty"]:
        raise click.UsageError("--sample reads some rows, and --empty none. Choose one.")
    if not arguments.get("expect_same"):
        if arguments.get("excepted"):
            raise click.UsageError("--except goes with --expect-same. Did you mean --exclude?")
        return
    if arguments.get("sample"):
        raise click.UsageError("--expect-same needs all the rows, and --sample reads only some.")
    for name in ("no_diff", "all"):
        if arguments[name]:
            option = f"--{name.replace('_', '-')}"
            raise click.UsageError(f"--expect-same needs a comparison, which {option} rules out.")


def _with_options(invocation: Invocation, run: Command, **flags: Any) -> Output:
    return run(options=invocation.options, **flags)


def _with_progress(invocation: Invocation, run: Command) -> Output:
    with invocation.showing_progress() as progress:
        return run(invocation.options, invocation.secrets, progress)


def _command(
    name: str,
    summary: str,
    *options: Decorator,
    run: str = "",
    call: Command = Invocation.in_project,
) -> None:
    """Add a command, inside the error boundary.

    `run` names its function in `ciguard.commands`, unless that is `run` in the module of its name.
    `call` gives the function what it needs, which for most is an open project.
    """
    place = run or f"{name}:run"

    def command(invocation: Invocation, **flags: Any) -> Output:
        function = resolve_name(f"ciguard.commands.{place}")
        return call(invocation, function, **flags)

    def callback(**arguments: Any) -> None:
        _refuse_contradictions(arguments)
        click.get_current_context().exit(execute(name, command, arguments))

    cli.command(name, help=summary)(_together(*options)(callback))


_command(
    "check",
    "Build, test, lint and review what changed, in temporary schemas.",
    _together(_gate, _keep, _empty, _sample, _no_diff, _expect_same),
)
_command("plan", "Show what would be built, and why. Needs no warehouse.", _gate)
_command(
    "test",
    "Format, then check and record what has not passed yet.",
    _together(_gate, _empty, _no_diff, _expect_same),
)
_command(
    "diff",
    "Show what the change does to the data, with example rows.",
    _models,
    click.option(
        "--rows",
        type=click.IntRange(min=0),
        default=_default_rows,
        metavar="N",
        help="Show this many differing rows of each model. On a terminal the default is 5.",
    ),
    click.option(
        "--by",
        multiple=True,
        metavar="COLUMN",
        help="Show which values of this column moved most. It may repeat.",
    ),
    _base,
    _of_a_run,
)
_command(
    "verify",
    "Check from the results that `test` recorded. Needs no warehouse.",
    _gate,
    _flag("staged", "Judge what is staged for the next commit."),
)
_command(
    "docs",
    "Make the YAML match the real columns.",
    _change,
    _flag("check", "Only print the diff; exit 1 if there is one."),
    _flag("prune", "Also remove stale columns that people wrote about."),
    _flag("types", "Also write each column's data_type."),
    _of_a_run,
)
_command("lint", "Run sqlfluff on the changed SQL.", _sql_files, run="sql_files:lint")
_command("format", "Tidy the layout of the changed SQL.", _sql_files, run="sql_files:format_sql")
_command(
    "compile",
    "Print the SQL of a model or a data test, to paste into the warehouse's console.",
    click.argument("models", nargs=-1, required=True, metavar="MODEL|TEST"),
    _together(_base, _state, _dbt),
)
_command(
    "site",
    "Write dbt's documentation as one static file.",
    click.option("--output", "-o", type=_PATH, help="The file to write."),
    _dbt,
)
_command(
    "init",
    "Write settings, make targets, hooks and a CI workflow. Overwrites nothing.",
    click.option("--ci", type=click.Choice(["check", "verify"]), help="What CI runs."),
    click.option("--provider", type=click.Choice(["github", "gitlab"]), help="Where CI runs."),
    _base,
    _dbt,
)
_command(
    "cache",
    "Parse the project, so that CI's later runs start warm. Needs no warehouse.",
    _dbt,
    run="upkeep:cache",
)
_command(
    "doctor",
    "Check git, dbt, the profile, the connection and the role.",
    _base,
    _dbt,
    call=_with_progress,
)
_command(
    "clean",
    "Drop your temporary schemas and those left behind, or those of `--keep NAME`.",
    click.argument("name", required=False),
    _flag("receipts", "Instead, delete the recorded results that have been merged."),
    _base,
    _dbt,
    run="upkeep:clean",
)
_command(
    "rules",
    "List the rules, or explain one.",
    click.argument("name", required=False),
    _project_dir,
    run="reference:list_rules",
    call=_with_options,
)
_command(
    "schema",
    "Print the JSON Schema of ciguard.yml, for an editor.",
    _project_dir,
    run="reference:print_schema",
    call=_with_options,
)


def main() -> None:
    try:
        status = cli.main(prog_name="ciguard", standalone_mode=False)
    except click.ClickException as error:
        status = usage_error(error)
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    raise SystemExit(status)
