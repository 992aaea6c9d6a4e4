"""The command line: each command's name, options and help, and the function that runs it.

A command's module is imported only when it runs, since most of them are slow to import.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from ciguard import __version__
from ciguard.commands import Output
from ciguard.main import INTERRUPTED, Command, Invocation, execute, usage_error
from ciguard.model.errors import CiguardError
from ciguard.model.wording import count
from ciguard.reports import FORMATS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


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
    click.option("--verbose", "-v", is_flag=True, help="Show dbt's own log."),
)
_base = click.option("--base", envvar="CIGUARD_BASE", help="The branch or commit to compare with.")
_change = _together(
    click.argument("models", nargs=-1, metavar="[MODEL]..."),
    _base,
    click.option("--all", is_flag=True, help="Treat the whole project as new."),
)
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
_empty = click.option("--empty", is_flag=True, help="Build without reading data (dbt 1.8+).")
_sample = click.option(
    "--sample",
    type=_window_length,
    metavar="WINDOW",
    help="Read only the last '7 days', say, of each input with an event_time (dbt 1.10+).",
)
_no_diff = click.option(
    "--no-diff", is_flag=True, help="Do not compare the data before and after the change."
)
_expect_same = _together(
    click.option(
        "--expect-same", is_flag=True, help="For a refactor: fail unless the data is identical."
    ),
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
_staged = click.option("--staged", is_flag=True, help="Judge what is staged for the next commit.")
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
_gate = _together(_change, _narrow, _state, _reports, _dbt)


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


def _command(name: str, *options: Decorator) -> Callable[[Command], Command]:
    """Add a function to the command line, inside the error boundary. Its docstring is the help."""

    def add(command: Command) -> Command:
        def callback(**arguments: Any) -> None:
            _refuse_contradictions(arguments)
            status = execute(name, command, arguments)
            click.get_current_context().exit(status)

        with_options = _together(*options)(callback)
        cli.command(name, help=command.__doc__)(with_options)
        return command

    return add


@_command("check", _gate, _keep, _empty, _sample, _no_diff, _expect_same)
def _check(invocation: Invocation) -> Output:
    """Build, test, lint and review what changed, in temporary schemas."""
    from ciguard.commands.check import run

    return invocation.in_project(run)


@_command("plan", _gate)
def _plan(invocation: Invocation) -> Output:
    """Show what would be built, and why. Needs no warehouse."""
    from ciguard.commands.plan import run

    return invocation.in_project(run)


@_command("test", _gate, _empty, _no_diff, _expect_same)
def _test(invocation: Invocation) -> Output:
    """Format, then check and record what has not passed yet."""
    from ciguard.commands.test import run

    return invocation.in_project(run)


@_command(
    "diff",
    click.argument("models", nargs=-1, metavar="[MODEL]..."),
    click.option(
        "--rows",
        type=click.IntRange(min=0),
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
    _narrow,
    _state,
    _reports,
    _dbt,
)
def _diff(invocation: Invocation, rows: int | None, by: tuple[str, ...]) -> Output:
    """Show what the change does to the data, with example rows."""
    from ciguard.commands.diff import default_rows, run

    return invocation.in_project(run, default_rows() if rows is None else rows, by)


@_command("verify", _gate, _staged)
def _verify(invocation: Invocation) -> Output:
    """Check from the results that `test` recorded. Needs no warehouse."""
    from ciguard.commands.verify import run

    return invocation.in_project(run)


@_command(
    "docs",
    _change,
    click.option("--check", is_flag=True, help="Only print the diff; exit 1 if there is one."),
    click.option(
        "--prune", is_flag=True, help="Also remove stale columns that people wrote about."
    ),
    click.option("--types", is_flag=True, help="Also write each column's data_type."),
    _narrow,
    _state,
    _reports,
    _dbt,
)
def _docs(invocation: Invocation, check: bool, prune: bool, types: bool) -> Output:
    """Make the YAML match the real columns."""
    from ciguard.commands.docs import run

    return invocation.in_project(run, check=check, prune=prune, types=types)


@_command("lint", _change, _state, _reports, _dbt)
def _lint(invocation: Invocation) -> Output:
    """Run sqlfluff on the changed SQL."""
    from ciguard.commands.sql_files import lint

    return invocation.in_project(lint)


@_command("format", _change, _state, _reports, _dbt)
def _format(invocation: Invocation) -> Output:
    """Tidy the layout of the changed SQL."""
    from ciguard.commands.sql_files import format_sql

    return invocation.in_project(format_sql)


@_command(
    "compile",
    click.argument("models", nargs=-1, required=True, metavar="MODEL|TEST"),
    _base,
    _state,
    _dbt,
)
def _compile(invocation: Invocation) -> Output:
    """Print the SQL of a model or a data test, to paste into the warehouse's console."""
    from ciguard.commands.compile import run

    return invocation.in_project(run)


@_command("site", click.option("--output", "-o", type=_PATH, help="The file to write."), _dbt)
def _site(invocation: Invocation, output: Path | None) -> Output:
    """Write dbt's documentation as one static file."""
    from ciguard.commands.site import run

    return invocation.in_project(run, output)


@_command(
    "init",
    click.option("--ci", type=click.Choice(["check", "verify"]), help="What CI runs."),
    click.option("--provider", type=click.Choice(["github", "gitlab"]), help="Where CI runs."),
    _base,
    _dbt,
)
def _init(
    invocation: Invocation,
    ci: Literal["check", "verify"] | None,
    provider: Literal["github", "gitlab"] | None,
) -> Output:
    """Write settings, make targets, hooks and a CI workflow. Overwrites nothing."""
    from ciguard.commands.init import run

    return invocation.in_project(run, ci, provider)


@_command("cache", _dbt)
def _cache(invocation: Invocation) -> Output:
    """Parse the project, so that CI's later runs start warm. Needs no warehouse."""
    from ciguard.commands.upkeep import cache

    return invocation.in_project(cache)


@_command("doctor", _base, _dbt)
def _doctor(invocation: Invocation) -> Output:
    """Check git, dbt, the profile, the connection and the role."""
    from ciguard.commands.doctor import run

    with invocation.showing_progress() as progress:
        return run(invocation.options, invocation.secrets, progress)


@_command(
    "clean",
    click.argument("name", required=False),
    click.option(
        "--receipts",
        is_flag=True,
        help="Instead, delete the recorded results that have been merged.",
    ),
    _base,
    _dbt,
)
def _clean(invocation: Invocation, name: str | None, receipts: bool) -> Output:
    """Drop your temporary schemas and those left behind, or those of `--keep NAME`."""
    if receipts and name is not None:
        raise CiguardError("--receipts drops no schema, so it takes no name.", "Give only one.")
    from ciguard.commands.upkeep import clean

    return invocation.in_project(clean, name, receipts)


@_command("rules", click.argument("name", required=False), _project_dir)
def _rules(invocation: Invocation, name: str | None) -> Output:
    """List the rules, or explain one."""
    from ciguard.commands.reference import list_rules

    return list_rules(name, invocation.options)


@_command("schema", _project_dir)
def _schema(invocation: Invocation) -> Output:
    """Print the JSON Schema of ciguard.yml, for an editor."""
    from ciguard.commands.reference import print_schema

    return print_schema(invocation.options)


def main() -> None:
    try:
        status = cli.main(prog_name="ciguard", standalone_mode=False)
    except click.ClickException as error:
        status = usage_error(error)
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    raise SystemExit(status)
