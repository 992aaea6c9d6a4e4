"""Step 1: refuse unsafe events, then install ciguard from the action's own checkout."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import job

CHECKOUT = Path(__file__).resolve().parent.parent
# dbt 1.12 requires this parser, which ciguard never runs. Its installer downloads a binary from
# outside PyPI, and so fails on a runner that reaches only a mirror.
UNUSED_PARSER = "dbt_core_experimental_parser"
# Run by the user's Python, this prints the version of each distribution that may be their dbt.
ASK_VERSIONS = """
from importlib.metadata import distributions
for name in ("dbt-core", "dbt", "dbt-oss"):
    for found in distributions(name=name):
        print(name, found.version)
"""


class InstallError(Exception):
    """The step failed. The message is fixed text, so it is safe in a workflow command."""


def main() -> None:
    refuse_strangers_with_secrets()
    folder = Path(tempfile.mkdtemp(prefix="ciguard-", dir=os.environ["RUNNER_TEMP"]))
    if adapter := job.get_input("adapter"):
        python = new_environment(folder / "venv")
        requirements = adapter_requirements(adapter, sys.version_info[:2])
    else:
        python = users_python()
        # With the pin, pip would rather fail than change the user's dbt.
        requirements = [f"dbt-core=={dbt_version(python, folder)}"]
    install(python, [str(CHECKOUT), *requirements], folder)
    if dbt_2 := job.get_input("dbt2"):
        install(new_environment(folder / "dbt2"), dbt_2.split(), folder)
    job.set_outputs({"python": python, "folder": folder})


def refuse_strangers_with_secrets() -> None:
    name = os.environ["GITHUB_EVENT_NAME"]
    is_unsafe = name == "pull_request_target"
    if name == "workflow_run":
        is_unsafe = job.is_elsewhere(job.event()[name]["head_repository"])
    if is_unsafe:
        raise InstallError(
            f"ciguard does not run on {name}: it would run a stranger's Jinja with this "
            "repository's secrets. Use pull_request, where a fork is checked from its recorded "
            "results."
        )


def adapter_requirements(adapter: str, python: tuple[int, int]) -> list[str]:
    """Turn the input `adapter` into pip's requirements. `bigquery` means `dbt-bigquery`."""
    words = adapter.split()
    if re.match(r"(?!dbt_)\w+($|[<>=~!\[])", words[0]):
        words[0] = f"dbt-{words[0]}"
    names_dbt = any(re.match(r"dbt[-_]core\b", word) for word in words)
    if names_dbt:
        return words
    # No dbt before 1.12 starts on Python 3.14, though pip would install one for an old adapter.
    oldest = "1.12" if python >= (3, 14) else "1.6"
    return [*words, f"dbt-core>={oldest},<1.14"]


def new_environment(path: Path) -> str:
    """Make a virtual environment, and return the path of its Python."""
    venv.create(path, symlinks=os.name != "nt")
    leave_out_unused_parser(path)
    if os.name == "nt":
        return str(path / "Scripts/python.exe")
    return str(path / "bin/python")


def leave_out_unused_parser(environment: Path) -> None:
    """Record the parser as installed, which is the only way to make pip skip a requirement."""
    site_packages = next(environment.glob("**/site-packages"))
    record = site_packages / f"{UNUSED_PARSER}-2.999.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {UNUSED_PARSER}\nVersion: 2.999\n"
        "Summary: Left out by ciguard's action. Nothing is installed under this name.\n"
    )


def users_python() -> str:
    """Return the Python that has the user's dbt: the named one, else dbt's, else this one."""
    if named := job.get_input("python"):
        python = shutil.which(named)
        if python is None:
            raise InstallError("The input `python` names no program. Give an interpreter's path.")
        # The path is not resolved, since a virtual environment's Python is a link out of it.
        return str(Path(python).absolute())
    dbt = shutil.which("dbt")
    if dbt:
        beside_dbt = shutil.which("python", path=str(Path(dbt).resolve().parent))
        if beside_dbt:
            return beside_dbt
    return sys.executable


def dbt_version(python: str, folder: Path) -> str:
    """Return the version of the user's dbt-core, which must be one that ciguard can drive."""
    answer = subprocess.run(
        [python, "-c", ASK_VERSIONS], cwd=folder, capture_output=True, text=True
    )
    if re.search(r" [2-9]\.", answer.stdout):
        raise InstallError(
            "This is dbt 2, whose builds ciguard cannot keep away from production. Name your "
            "warehouse in the input `adapter` (such as bigquery): ciguard then runs in an "
            "environment of its own, with dbt-core 1.x, and leaves your dbt alone."
        )
    core = re.search(r"^dbt-core (\S+)", answer.stdout, re.MULTILINE)
    if core is None:
        raise InstallError(
            "dbt-core is not installed. Name your warehouse in the input `adapter` (such as "
            "bigquery), which is also the way for a team on dbt 2. Or install dbt-core in an "
            "earlier step and, if it is not on PATH, set the input `python`."
        )
    return core[1]


def install(python: str, requirements: list[str], folder: Path) -> None:
    # An environment made by uv has no pip of its own.
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    with job.commands_stopped():
        # It runs away from the checkout, where a folder named `pip` would be imported instead.
        result = subprocess.run(
            [*pip, "install", "--quiet", "--", *requirements], cwd=folder, stderr=subprocess.STDOUT
        )
    if result.returncode:
        raise InstallError(
            "pip could not install ciguard or dbt: its reason is in the log. "
            "ciguard needs Python 3.10 or later, and pip 22.3 or later. Python 3.14 needs an "
            "adapter that works with dbt 1.12; choose an older Python with actions/setup-python."
        )


if __name__ == "__main__":
    try:
        main()
    except InstallError as error:
        print(f"::error title=ciguard::{error}")
        job.set_outputs({"status": "error"})
        sys.exit(2)
