"""Keeps the developer's and CI's settings out of the tests."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
EXAMPLE = ROOT / "examples" / "shop"
IN_CI = bool(os.environ.get("CI"))
MEMORY = "/dev/shm"
ROOM_BYTES = 4 * 2**30

TOOL_PREFIXES = ("CI_", "GITHUB_", "GITLAB_", "GIT_", "DBT_", "PG", "CIGUARD_DEEPEN")
SHELL_PREFIXES = (
    *("CIGUARD_", "MAKE", "MFLAGS", "XDG_", "PRE_COMMIT"),
    *("FORCE_COLOR", "COLUMNS", "PYTEST_ADDOPTS"),
)
FIXED = {
    "DO_NOT_TRACK": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("gitconfig")),
}


def clean_environment(home: Path) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name != "CI" and not name.startswith(TOOL_PREFIXES + SHELL_PREFIXES)
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**kept, **FIXED, "HOME": str(home), "PATH": path}


def keep_temporary_files_in_memory() -> None:
    """DuckDB waits for the disk at each commit. Set TMPDIR to choose another folder."""
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return
    # In a container it is usually small, and runs none of the hooks and scripts that tests write.
    mount = os.statvfs(MEMORY)
    if mount.f_bavail * mount.f_frsize >= ROOM_BYTES and not mount.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = MEMORY


def missing_tool(message: str):
    """Skip the test on a developer's machine. In CI, nothing may go untested."""
    (pytest.fail if IN_CI else pytest.skip)(message)
