"""Step 3: `dbt deps`, then ciguard. With the argument `clean`, `ciguard clean` instead."""

import os
import subprocess
import sys
from pathlib import Path

import job

from ciguard import reports
from ciguard.cli import main as command_line
from ciguard.dbt.core.installation import start_dbt
from ciguard.model.errors import CiguardError
from ciguard.model.report import Report, RunError
from ciguard.workspace import package_files

DEPS_FAILED = RunError(
    "`dbt deps` failed.",
    "dbt's reason is in the job's log. Check packages.yml, and the tokens of private packages.",
)


def main() -> None:
    run = job.Run.load()
    assert run is not None
    os.environ.setdefault("DO_NOT_TRACK", "1")
    for dbt_2 in job.folder().glob("dbt2/*/dbt*"):
        os.environ["PATH"] = f"{dbt_2.parent}{os.pathsep}{os.environ['PATH']}"
    if sys.argv[1:] == ["clean"]:
        run_ciguard("clean", *run.where)
    elif install_packages(run):
        run_ciguard(run.command, *run.where, *run.options)
    else:
        report = Report(run.command, error=why_deps_failed())
        job.report_file().write_text(reports.render(report, "json"))
        sys.exit(report.exit_status)


def install_packages(run: job.Run) -> bool:
    """Run `dbt deps` if the project has packages, and return whether all is well."""
    if not package_files.declared(Path(run.project_dir)):
        return True
    dbt = [sys.executable, "-c", "from dbt.cli.main import cli; cli()"]
    options = [flag for flag in run.where if flag.startswith(("--project-dir=", "--vars="))]
    # It runs away from the checkout, where a folder named `dbt` could be imported instead.
    deps = subprocess.run(
        [*dbt, "deps", *options, f"--log-path={job.folder() / 'logs'}"],
        cwd=job.folder(),
        # The project may require dbt 2. The gate itself holds it to any other version.
        env={**os.environ, "DBT_VERSION_CHECK": "false"},
    )
    return deps.returncode == 0


def why_deps_failed() -> RunError:
    try:
        start_dbt()
    except CiguardError as error:
        return RunError(error.message, error.fix)
    return DEPS_FAILED


def run_ciguard(*arguments: str) -> None:
    """Run ciguard in this process, which GitHub signals when the job is cancelled."""
    sys.argv = ["ciguard", *arguments]
    command_line()


if __name__ == "__main__":
    with job.commands_stopped():
        main()
