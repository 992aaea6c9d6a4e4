"""A dbt 1.x that is newer than any tested, and a team whose own dbt is dbt 2."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ciguard.dbt.core.installation import supported_dbt
from tests.matrix import project
from tests.matrix.environments import REQUIREMENTS, ROOT, programs
from tests.reports.runner import Job
from tests.support import Repo, tiny_project
from tests.support.dbt_2 import install_offline, offline_script, record_distribution

DOCUMENTED = """\
models:
  - name: orders
    description: An order.
    columns: [{name: id, description: The key., data_tests: [unique]}]
"""


@pytest.fixture(scope="module")
def built(open_stage):
    with ExitStack() as exits:
        stage = open_stage("duckdb-dbt113", exits).create(project.FILES)
        stage.dbt("build")
        yield stage


def test_a_newer_dbt_runs_under_the_guard_and_is_called_untested(stage, tmp_path):
    record_distribution(tmp_path, "dbt-core", "1.14.0")
    stage.repo.append(project.ORDERS, "where id > 0\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    run = stage.repo.run(
        stage.programs / "ciguard", "check", "--format", "json", env={"PYTHONPATH": path}
    )

    assert run.status == 0, run
    assert any("dbt-core 1.14.0 is untested" in notice for notice in run.json["notices"])


def test_a_project_cannot_switch_on_dbt_state_which_would_skip_builds(stage, tmp_path):
    (tmp_path / "dbt_state.py").write_text("raise RuntimeError('The plugin was loaded.')\n")
    stage.repo.append("dbt_project.yml", "flags: {manage_state: true}\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    plain = stage.repo.run(stage.programs / "dbt", "parse", env={"PYTHONPATH": path})
    run = stage.repo.run(stage.programs / "ciguard", "check", env={"PYTHONPATH": path})

    assert "The plugin was loaded." in plain.output, plain
    assert run.status == 0, run


@pytest.fixture
def team(tmp_path):
    """A project that requires dbt 2, on a machine whose only `dbt` is that."""
    files = tiny_project({"models/orders.sql": "select 1 as id\n", "models/orders.yml": DOCUMENTED})
    files["dbt_project.yml"] += "require-dbt-version: '>=2.0.0-alpha.1'\n"
    repo = Repo.create(tmp_path / "repo", files, branch=None)
    tools = install_offline(tmp_path / "bin").parent
    for name in ("git", "make", "pre-commit"):
        (tools / name).symlink_to(shutil.which(name, path=repo.env["PATH"]))
    repo.env["PATH"] = os.pathsep.join([str(tools), os.defpath])
    repo.env.pop("PYTHONPATH", None)
    # The packages come from the caches of the user who runs the tests.
    repo.env["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    repo.env["PRE_COMMIT_HOME"] = str(tmp_path / "pre-commit")
    return repo


def commit(repo):
    repo.git("add", "--all")
    return repo.run("git", "commit", "--message", "Change")


def test_make_and_the_hook_run_a_ciguard_that_has_an_environment_of_its_own(team, tmp_path):
    install = [programs("uv") / "uv", "tool", "install", ROOT, "--python", sys.executable]
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    assert team.run(*install, env=folders).status == 0
    alone = team.run("ciguard", "check", "--all")
    assert alone.status == 2 and "The `dbt` on PATH is dbt 2.0.0" in alone.output, alone

    # The installer of this optional parser needs more than PyPI.
    overrides = tmp_path / "overrides.txt"
    overrides.write_text("dbt-core-experimental-parser; sys_platform == 'none'\n")
    install += ["--with", "dbt-duckdb", "--with", supported_dbt(sys.version_info[:2])]
    installed = team.run(*install, "--overrides", overrides, env=folders)
    assert installed.status == 0, installed
    assert team.run("dbt", "--version").output == "dbt-core 2.0.0-alpha.4"
    assert team.run("ciguard", "init", "--ci", "verify").status == 0
    team.commit()
    assert team.run("pre-commit", "install").status == 0
    team.branch("change")

    team.write("models/orders.sql", "select 2 as id\n")
    assert "not-run" in commit(team).output
    tested = team.run("make", "test")
    assert tested.status == 0 and "with dbt 2" in tested.output, tested
    assert commit(team).status == 0


def test_the_action_installs_dbt_2_beside_its_own_dbt_core(team, tmp_path):
    (tmp_path / "bin/dbt").unlink()
    team.write("packages.yml", "packages: [{local: tools}]\n")
    team.write("tools/dbt_project.yml", "name: tools\n")
    before = team.commit()
    team.write("models/orders.sql", "select 2 as id\n")
    event = tmp_path / "event.json"
    event.write_text(json.dumps({"before": before, "ref": "refs/heads/main"}))
    runner = {
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_EVENT_PATH": str(event),
        "GITHUB_SHA": team.commit(),
        "GITHUB_RUN_ID": "1",
        "GITHUB_REPOSITORY": "acme/shop",
        "GITHUB_SERVER_URL": "https://github.example",
    }
    # Only the first step runs this Python, which then takes the network from the new dbt 2.
    (tmp_path / "offline").write_text(offline_script("$0.real"))
    (tmp_path / "bin/python3").write_text(
        f'#!/bin/sh -e\n"{sys.executable}" "$@"\ncd "$RUNNER_TEMP"/ciguard-*/dbt2/bin\n'
        f'mv dbt dbt.real\ninstall "{tmp_path}/offline" dbt\n'
    )
    (tmp_path / "bin/python3").chmod(0o755)
    inputs = {"adapter": "duckdb", "comment": "false", "project-dir": "."}
    inputs["dbt2"] = REQUIREMENTS["dbt-2"][0]

    job = Job(team, team.env | runner, tmp_path / "cache", inputs).run(install=True)

    assert (job.failed, job.outputs["status"], job.outputs["affected"]) == (False, "pass", "1"), (
        job.log
    )
    assert "Parsing the project with dbt 2" in job.log and job.outputs["unchecked"] == "0"
