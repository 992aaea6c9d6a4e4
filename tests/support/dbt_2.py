"""The real dbt 2, and what its other releases say about themselves."""

import os
import shlex
import shutil
import subprocess

from tests.matrix.environments import programs
from tests.support.environment import missing_tool


def record_distribution(folder, name, version):
    """Leave in a folder what pip leaves of an installed distribution's name and version."""
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def write_program(folder, version_text):
    """Write a `dbt` that tells its version, and fails at anything else."""
    folder.mkdir(parents=True)
    program = folder / "dbt"
    program.write_text(f"#!/bin/sh\n[ \"$1\" = --version ] && echo '{version_text}'\n")
    program.chmod(0o755)
    return program


def offline_script(program):
    """A script that starts the real dbt 2 without a network."""
    unshare = [shutil.which("unshare") or "unshare", "--net"]
    if os.getuid():
        unshare.append("--map-root-user")
    if subprocess.run(f"{shlex.join(unshare)} true", shell=True, capture_output=True).returncode:
        missing_tool("dbt 2 is only started without a network, and `unshare --net` is not allowed.")
    return f'#!/bin/sh\nDO_NOT_TRACK=1 exec {shlex.join(unshare)} "{program}" "$@"\n'


def install_offline(folder):
    """Put the real dbt 2 into a folder, as `dbt`."""
    folder.mkdir(parents=True)
    program = folder / "dbt"
    program.write_text(offline_script(programs("dbt-2") / "dbt"))
    program.chmod(0o755)
    return program
