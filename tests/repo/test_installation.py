"""A dbt that cannot start gets a message that says why."""

import runpy
import subprocess
import sys

import pytest

from ciguard.dbt.core import dbt_2, installation
from ciguard.model.errors import CiguardError
from tests.support import ROOT
from tests.support.dbt_2 import record_distribution, write_program


@pytest.fixture
def action(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "action")
    return runpy.run_path(str(ROOT / "action" / "install.py"))


def test_an_old_dbt_on_python_3_14_is_refused_before_it_crashes(monkeypatch):
    monkeypatch.setattr(installation, "_installed_core", lambda: "1.11.17")
    monkeypatch.setattr(installation.sys, "version_info", (3, 14, 0))
    with pytest.raises(CiguardError, match=r"1\.11\.17 cannot start on Python 3\.14") as raised:
        installation.installed_version()
    assert "dbt-core>=1.12,<1.14" in raised.value.fix


@pytest.mark.parametrize(
    ("module", "command", "culprit"),
    [
        ("mashumaro", "check", "dbt-core"),
        ("mashumaro", "doctor", "dbt-core"),
        ("dbt.adapters.duckdb", "plan", "The dbt adapter for duckdb"),
    ],
)
def test_a_failed_import_is_not_blamed_on_the_project(repo, module, command, culprit):
    repo.write("models/a.sql", "select 2 as a_id")
    script = f"import sys; sys.modules['{module}'] = None; from ciguard.cli import main; main()"
    run = repo.run(sys.executable, "-c", script, command)
    assert run.status == 2, run
    assert culprit in run.output and "cannot start on Python" in run.output
    assert module in run.output


@pytest.mark.parametrize("python", [(3, 10), (3, 13), (3, 14)])
def test_the_action_asks_for_every_dbt_that_works_on_its_python(action, python):
    requirements = action["adapter_requirements"]
    assert requirements("duckdb", python) == ["dbt-duckdb", installation.supported_dbt(python)]
    assert requirements("postgres dbt-core==1.9.*", python) == ["dbt-postgres", "dbt-core==1.9.*"]


def test_the_action_does_not_fetch_the_parser_that_it_never_runs(action, tmp_path):
    python = action["new_environment"](tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index"]
    result = subprocess.run([*pip, "dbt-core-experimental-parser>=2.0.11,<3"], capture_output=True)
    assert result.returncode == 0, result.stderr


def with_distribution(repo, folder, name, version, *arguments, script=""):
    """Run ciguard as if this distribution were installed beside it."""
    record_distribution(folder, name, version)
    start = f"import sys; sys.path.insert(0, {str(folder)!r}); {script}\n"
    return repo.run(
        sys.executable, "-c", f"{start}from ciguard.cli import main; main()", *arguments
    )


def test_a_dbt_that_is_too_old_is_refused(repo, tmp_path):
    repo.write("models/a.sql", "select 2 as a_id")
    run = with_distribution(repo, tmp_path, "dbt-core", "1.5.11", "check")
    assert run.status == 2, run
    assert "dbt-core 1.5.11 is installed, but ciguard needs 1.6 or later" in run.output


@pytest.mark.parametrize(
    ("name", "version", "command"),
    [("dbt", "2.0.9", "check"), ("dbt-oss", "2.0.8", "doctor"), ("dbt-core", "2.0.0rc9", "verify")],
)
def test_dbt_2_is_named_and_never_driven(repo, tmp_path, name, version, command):
    repo.write("models/a.sql", "select 2 as a_id")
    run = with_distribution(repo, tmp_path, name, version, command)
    assert run.status == 2, run
    words = " ".join(run.output.split())
    assert f"dbt {version} is installed" in words and "uv tool install" in words
    assert "not installed" not in words


@pytest.mark.parametrize(
    ("answer", "version"),
    [
        ("dbt-fusion 2.0.0-preview.92", "2.0.0-preview.92"),
        ("dbt 2.0.9", "2.0.9"),
        ("dbt Cloud CLI - 0.35.7 (fae78a6f 2024-01-18T22:34:52Z)", None),
        ("Core:\n  - installed: 1.9.0\n  - latest: 2.0.0", None),
    ],
)
def test_a_program_on_path_is_asked_whether_it_is_dbt_2(tmp_path, monkeypatch, answer, version):
    monkeypatch.setenv("PATH", str(write_program(tmp_path / "bin", answer).parent))
    assert dbt_2.on_path() == version


@pytest.mark.parametrize(("version", "found"), [("2.0.9", "2.0.9"), ("1.0.0.40.21", None)])
def test_another_environment_s_dbt_is_known_by_its_record(tmp_path, monkeypatch, version, found):
    record_distribution(tmp_path / "lib/python3.12/site-packages", "dbt", version)
    monkeypatch.setenv("PATH", str(write_program(tmp_path / "bin", "dbt 3.0.0").parent))
    assert dbt_2.on_path() == found


@pytest.mark.parametrize(
    ("required", "status"), [("['>=2.0.0', '<3.0.0']", 0), ("'>=1.0.0,<1.1.0'", 2)]
)
def test_only_a_requirement_of_dbt_2_is_set_aside(repo, required, status):
    repo.append("dbt_project.yml", f"require-dbt-version: {required}\n")
    run = repo.json("plan")
    assert run.status == status, run
    assert [gap["check"] for gap in run.json["unchecked"]] == (["parse"] if status == 0 else [])


def test_a_newer_dbt_without_a_patch_s_target_stops_before_it_parses(repo, tmp_path):
    repo.write("models/a.sql", "select 2 as a_id")
    renamed = (
        "import dbt.cli.main, dbt.compilation, dbt.parser.read_files as files; "
        "dbt.cli.main.load_dotenv = files.normalize_file_contents = str; "
        "del dbt.compilation.Compiler._compile_code"
    )
    run = with_distribution(repo, tmp_path, "dbt-core", "1.99.0", "plan", script=renamed)
    assert run.status == 2, run
    assert "`_compile_code`" in run.output


def test_the_action_tells_a_team_on_dbt_2_to_name_its_adapter(action, tmp_path, monkeypatch):
    record_distribution(tmp_path, "dbt-oss", "2.0.8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(action["InstallError"], match=r"This is dbt 2.*`adapter`"):
        action["dbt_version"](sys.executable, tmp_path)
