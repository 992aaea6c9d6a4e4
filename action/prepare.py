"""Step 2: read the inputs, find the project, and fetch as much history as the base needs."""

import argparse
import base64
import os
import shlex
import sys
from pathlib import Path

import cache
import job

from ciguard import reports
from ciguard.dbt.core.env_file import dbt_option
from ciguard.model.errors import CiguardError
from ciguard.model.report import Report, RunError
from ciguard.model.settings import Options
from ciguard.workspace.workspace import Workspace, open_workspace

_FOR_BUILDS = ("--empty", "--no-diff", "--sample")
FROM_A_FORK = (
    "A pull request from a fork has no credentials, so nothing was built here. It was checked "
    "from the results that `ciguard test` records."
)


def main() -> None:
    options = Options(project_dir=named_project(), base=job.get_input("base") or None)
    workspace = open_workspace(options)
    run = describe_run(workspace)
    run.save()
    if run.command in ("check", "verify") and "--all" not in run.options:
        allow_fetching()
        print(f"The change is compared with {workspace.base.commit}.")
    job.set_outputs(
        {
            "command": run.command,
            **cache.outputs(workspace, run),
            "site": job.folder() / "site" if run.command == "site" else "",
        }
    )


def named_project() -> Path | None:
    """Return the folder that the input `project-dir` names, or else dbt's own variable."""
    if named := job.get_input("project-dir"):
        return Path(named)
    if in_environment := dbt_option("PROJECT_DIR", os.environ):
        return Path(in_environment)
    return None


def describe_run(workspace: Workspace) -> job.Run:
    """Turn the inputs and the event into ciguard's command line."""
    command = choice("command", ("check", "verify", "site", "cache"))
    choice("comment", ("true", "false"))
    extras = extra_arguments()
    if choice("expect-same", ("true", "false")) == "true" and command in ("check", "verify"):
        extras.append("--expect-same")
    notices = []
    if command == "check" and job.is_from_fork():
        command = "verify"
        # With local receipts there are none to check, and `verify` itself says what to do.
        if workspace.settings.receipts == "committed":
            notices.append(FROM_A_FORK)
        # `verify` builds nothing and refuses these, which must not fail a fork's pull request.
        if "--sample" in extras:
            del extras[extras.index("--sample") : extras.index("--sample") + 2]
        extras = [each for each in extras if each.partition("=")[0] not in _FOR_BUILDS]
    if command == "verify" and "--expect-same" in extras:
        raise CiguardError(
            "`expect-same` needs the warehouse, which `verify` and a fork's pull request lack.",
            "Use the command `check`, on a branch of this repository.",
        )
    where = [f"--project-dir={workspace.project_dir}", *flags("profiles-dir", "target", "vars")]
    name = sandbox_name() if choice("keep", ("true", "false")) == "true" else None
    if name and command == "check":
        extras.append(f"--keep={name}")
    if name and command == "check" and job.event().get("action") == "closed":
        command, options, extras = "clean", [name], parse_options(extras)
    elif command == "site":
        options = [f"--output={job.folder() / 'site' / 'index.html'}"]
    elif command == "cache":
        options, extras = [], parse_options(extras)
    else:
        options = [f"--report=json={job.report_file()}", *flags("base")]
    options += extras
    return job.Run(
        command, str(workspace.project_dir), workspace.directory, where, options, notices
    )


def sandbox_name() -> str | None:
    """Return the name under which a pull request keeps its tables, if the event is one's."""
    if os.environ["GITHUB_EVENT_NAME"] != "pull_request":
        return None
    return f"pr_{job.event()['pull_request']['number']}"


def choice(name: str, allowed: tuple[str, ...]) -> str:
    """Return an input that must be one of the allowed words."""
    value = job.get_input(name).lower()
    if value not in allowed:
        raise CiguardError(
            f"The action's input `{name}` cannot be `{value}`.",
            f"Use one of: {', '.join(allowed)}.",
        )
    return value


def flags(*names: str) -> list[str]:
    """Turn those of the inputs that are set into ciguard's options of the same names."""
    options = []
    for name in names:
        if value := job.get_input(name):
            options.append(f"--{name}={value}")
    return options


def extra_arguments() -> list[str]:
    try:
        return shlex.split(job.get_input("args"))
    except ValueError as error:
        raise CiguardError(
            f"The action's input `args` cannot be read: {error}.", "Check its quotes."
        ) from None


def parse_options(arguments: list[str]) -> list[str]:
    """Keep the options that bear on a parse, so that one step can serve `check` and `cache`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (["--profiles-dir"], ["--target", "-t"], ["--vars"], ["--threads"]):
        parser.add_argument(*names)
    given = vars(parser.parse_known_args(arguments)[0])
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]


def allow_fetching() -> None:
    """Let git deepen the clone, also where the checkout has kept no credentials."""
    os.environ["CIGUARD_DEEPEN"] = "1"
    token = job.get_input("token")
    if not token:
        return
    key = f"http.{os.environ['GITHUB_SERVER_URL']}/.extraheader"
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    # The empty value drops the checkout's own header: GitHub refuses a request with two.
    for value in ("", f"Authorization: Basic {credentials}"):
        index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        os.environ[f"GIT_CONFIG_KEY_{index}"] = key
        os.environ[f"GIT_CONFIG_VALUE_{index}"] = value
        os.environ["GIT_CONFIG_COUNT"] = str(index + 1)


if __name__ == "__main__":
    try:
        main()
    except CiguardError as error:
        report = Report(job.get_input("command"), error=RunError(error.message, error.fix))
        job.report_file().write_text(reports.render(report, "json"))
        print(reports.render(report, "text"))
        sys.exit(report.exit_status)
