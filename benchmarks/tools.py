"""Runs ciguard, and the tools that it replaces, on one edit."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import recce
from benchmarks.generate import Edit

BOUNCER = "dbt-bouncer==4.3.0"
# dbt-bouncer is installed apart, so that it cannot change the version of anything that is measured.
BOUNCER_VENV = Path(__file__).parents[1] / ".venvs" / "bouncer"
CHECK = ("check", "--base", "main", "--state", "state")
SELECTION = ("--select", "state:modified+", "--defer", "--state", "state")
# macOS gives a process's peak memory in bytes, and Linux in KiB.
BYTES_PER_MAXRSS = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measure:
    seconds: float
    processor_seconds: float
    megabytes: float
    # The models that were built from the head's code, and those from the base's.
    head_builds: int = 0
    base_builds: int = 0

    def then(self, later: "Measure") -> "Measure":
        return replace(
            self,
            seconds=self.seconds + later.seconds,
            processor_seconds=self.processor_seconds + later.processor_seconds,
            megabytes=max(self.megabytes, later.megabytes),
        )


def install() -> None:
    os.environ["DO_NOT_TRACK"] = "1"
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # pip has compiled the other tools, but compiles no editable install.
    compileall.compile_dir(Path(__file__).parents[1] / "ciguard", quiet=2)
    if not (BOUNCER_VENV / "bin" / "dbt-bouncer").exists():
        venv.create(BOUNCER_VENV, with_pip=True)
        subprocess.run([BOUNCER_VENV / "bin" / "pip", "install", "--quiet", BOUNCER], check=True)
    recce.install()


def measure(root: Path, *command: str) -> Measure:
    """Run a command. It must pass, since a tool that fails early would look fast."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=root, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()}")
    megabytes = usage.ru_maxrss * BYTES_PER_MAXRSS / 1e6
    return Measure(seconds, usage.ru_utime + usage.ru_stime, megabytes)


def dbt_build(root: Path) -> Measure:
    taken = measure(root, "dbt", "build", *SELECTION)
    results = json.loads((root / "target" / "run_results.json").read_bytes())["results"]
    models = [result for result in results if result["unique_id"].startswith("model.")]
    return replace(taken, head_builds=len(models))


def pipeline_without_recce(root: Path, edit: Edit) -> Measure:
    taken = dbt_build(root)
    for command in (
        ("dbt", "docs", "generate", "--no-compile", *SELECTION),
        ("sqlfluff", "lint", *edit.paths),
        (str(BOUNCER_VENV / "bin" / "dbt-bouncer"), "run"),
    ):
        taken = taken.then(measure(root, *command))
    return taken


def recce_diff(root: Path, edit: Edit) -> Measure:
    """Compare what `dbt build` has just built with production."""
    return measure(root, *recce.diff_command(dict.fromkeys(edit.affected, "id")))


def check(root: Path, edit: Edit, with_diff: bool = True, keep: bool = False) -> Measure:
    """Run the gate. It must find what the edit did, since a diff that is left out costs nothing."""
    file = root.with_suffix(".json")
    options = [] if with_diff else ["--no-diff"]
    if keep:
        options.append("--keep=pr_1")
    taken = measure(root, "ciguard", *CHECK, *options, f"--report=json={file}")
    report = json.loads(file.read_bytes())
    differing = [diff for diff in report["diffs"] if diff["status"] != "identical"]
    if with_diff and (len(differing) != edit.differing or not report["diffs"]):
        sys.exit(f"{len(differing)} models differ, and not {edit.differing}: {report['unchecked']}")
    models = [node for node in report["nodes"] if node["kind"] == "model"]
    built = [node for node in models if node["result"] == "pass"]
    base_builds = report["diff_cost"]["builds"] if report["diff_cost"] else 0
    return replace(taken, head_builds=len(built), base_builds=base_builds)
