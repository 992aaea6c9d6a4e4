"""Recognises dbt 2, which is written in Rust and so cannot be driven in this process."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ciguard.workspace import package_files

# Its pre-releases were published as dbt-core. `dbt` 1.x is the client of dbt's hosted service.
_DISTRIBUTIONS = ("dbt", "dbt-oss", "dbt-core")
_VERSION_LINE = re.compile(r"^\s*dbt[\w-]* v?([2-9]\.\d\S*)", re.MULTILINE)
_AT_LEAST_2 = re.compile(r"(?:^|,)\s*(?:>=?|=)?\s*[2-9]\.")
_ANSWER_SECONDS = 10


def installed_in(folders: list[str]) -> str | None:
    """Give the version of dbt 2, if pip has installed it in one of these folders."""
    for version in _versions_in(folders):
        if not version.startswith(("0.", "1.")):
            return version
    return None


def on_path() -> str | None:
    """Give the version of the program `dbt`, if that is dbt 2."""
    program = shutil.which("dbt")
    if program is None:
        return None
    environment = Path(program).resolve().parent.parent
    folders = [str(folder) for folder in environment.glob("lib/python*/site-packages")]
    # Asked for its version, dbt 1.x would take seconds and call PyPI.
    if any(_versions_in(folders)):
        return installed_in(folders)
    try:
        answer = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    line = _VERSION_LINE.search(answer.stdout)
    return line[1] if line else None


def is_required_by(project_dir: Path) -> bool:
    """Tell whether the project's `require-dbt-version` rules out every dbt 1.x."""
    settings = package_files.read_mapping(project_dir / package_files.PROJECT_FILE)
    required = settings.get("require-dbt-version")
    if not isinstance(required, list):
        required = [required]
    return any(_AT_LEAST_2.search(package_files.rendered_value(bound)) for bound in required)


def _versions_in(folders: list[str]) -> Iterator[str]:
    for name in _DISTRIBUTIONS:
        for distribution in metadata.distributions(name=name, path=folders):
            yield distribution.version
