import re
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = (path for path in (ROOT / "ciguard").rglob("*") if "__pycache__" not in path.parts)
    expected = {path.relative_to(ROOT).as_posix() for path in files if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("ciguard/")} == expected
    assert "ciguard/workspace/ciguard.schema.json" in expected


@pytest.fixture(scope="module")
def without_dbt(tmp_path_factory):
    """A search path with all that is installed here, apart from dbt."""
    site = tmp_path_factory.mktemp("site")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith("dbt") or path.name.startswith("dbt_ciguard"):
            (site / path.name).symlink_to(path)
    return {"PYTHONPATH": f"{ROOT}:{site}"}


COMMANDS = (
    "check",
    "plan",
    "test",
    "verify",
    "docs",
    "lint",
    "compile a",
    "site",
    "clean",
    "doctor",
)
# One interpreter runs them all, since starting it takes longer than the commands do.
RUN_EACH = """
import sys
from ciguard.cli import main
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as end:
        print("exit status", end.code, flush=True)
"""


def test_a_command_says_when_dbt_is_missing(repo, without_dbt):
    repo.write("models/a.sql", "select 2 as a_id")
    merged = ("sh", "-c", 'exec "$@" 2>&1', "sh")
    run = repo.run(*merged, sys.executable, "-S", "-c", RUN_EACH, *COMMANDS, env=without_dbt)
    ends = re.findall(r"(.*?)exit status (\d+)", run.output)
    for command, (output, status) in zip(COMMANDS, ends, strict=True):
        assert status == "2" and "dbt is not installed" in output, (command, output)
