import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from ciguard.scaffold import ci
from tests.support import ROOT, tiny_project

COMMIT = "0123456789abcdef0123456789abcdef01234567"
OUR_WORKFLOWS = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("docs/workflows/*.yml")]


def tool(name, *arguments):
    program = Path(sys.executable).with_name(name)
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def written(provider, folder):
    paths = []
    for command, directory in (("check", ""), ("verify", "data/on: #1 café"), ("check", "2024")):
        path, text = ci.job_file(provider, command, directory, "bigquery")
        paths.append(folder / path)
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_text(text, encoding="utf-8")
    assert len(set(paths)) == 3
    return paths


@pytest.fixture
def installed_from_github(monkeypatch):
    record = {"url": "https://github.com/acme/gate.git", "vcs_info": {"commit_id": COMMIT}}
    distribution = SimpleNamespace(read_text=lambda _: json.dumps(record))
    monkeypatch.setattr(metadata, "distribution", lambda _: distribution)


def test_the_action_and_every_workflow_pass_zizmor_and_their_schemas(tmp_path):
    workflows = [*OUR_WORKFLOWS, *written("github", tmp_path)]
    tool("zizmor", "--offline", "--strict-collection", ROOT / "action.yml", *workflows)
    tool("check-jsonschema", "--builtin-schema", "vendor.github-workflows", *workflows)
    tool("check-jsonschema", "--builtin-schema", "vendor.github-actions", ROOT / "action.yml")


def test_the_gitlab_template_passes_its_schema(tmp_path):
    root = tmp_path / ci.GITLAB_ROOT_FILE
    root.write_text(ci.gitlab_root_file("2024"))
    files = [root, *written("gitlab", tmp_path)]
    tool("check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", *files)


def test_workflows_use_only_inputs_that_the_action_has(tmp_path):
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    used = {
        name
        for path in [*OUR_WORKFLOWS, *written("github", tmp_path)]
        for job in yaml.safe_load(path.read_bytes())["jobs"].values()
        for step in job["steps"]
        if step.get("uses", "").startswith(("./", ci.SOURCE))
        for name in step["with"]
    }
    assert "adapter" in used
    assert used <= inputs.keys()


def test_the_workflow_pins_the_commit_that_is_installed(installed_from_github):
    _, text = ci.job_file("github", "verify", "2024", "duckdb")
    assert yaml.safe_load(text)["jobs"]["ciguard-2024"]["steps"][1] == {
        "uses": f"acme/gate@{COMMIT}",
        "with": {
            "command": "${{ github.event_name == 'push' && 'cache' || 'verify' }}",
            "adapter": "duckdb",
            "project-dir": "2024",
        },
    }


def test_the_gitlab_script_writes_the_reports_that_the_job_collects(make_repo):
    repo = make_repo(tiny_project(), directory="data stack")
    base = repo.git("rev-parse", "main")
    repo.write("data stack/models/orders.sql", "select 1 as id\n")
    repo.commit()
    _, text = ci.job_file("gitlab", "check", "data stack", "duckdb")
    jobs = yaml.safe_load(text)
    job = jobs[".ciguard-data-stack"] | jobs["ciguard-data-stack"]
    env = {"CI_PROJECT_DIR": str(repo.root), "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    repo.write("data stack/.ciguard/cache/forged", "")
    env |= {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2", "CI_MERGE_REQUEST_PROJECT_ID": "1"}

    run = repo.run("sh", "-ec", "\n".join(job["script"]), env=job["variables"] | env)

    assert run.status == 1, run
    issues = json.loads(repo.read(job["artifacts"]["reports"]["codequality"]))
    paths = {issue["location"]["path"] for issue in issues if issue["severity"] != "info"}
    assert paths == {"data stack/models/orders.sql"}
    for path in (job["artifacts"]["reports"]["junit"], *job["artifacts"]["paths"]):
        assert "model-undocumented" in repo.read(path)
    assert not (repo / "data stack/.ciguard/cache/forged").exists()
    (pattern,) = jobs[".ciguard-data-stack"]["cache"]["paths"]
    assert list(repo.root.glob(pattern))


def test_what_init_writes_of_keep_is_valid_once_its_comment_signs_are_gone(tmp_path):
    for provider, schema in (("github", "github-workflows"), ("gitlab", "gitlab-ci")):
        _, text = ci.job_file(provider, "check", "", "duckdb")
        text = re.sub(r"# (?=types:|keep:|CIGUARD_KEEP:)", "", text)
        jobs, start, end = text.partition("# ciguard:kept:")
        text = jobs + re.sub(r"(?m)^# ", "", start + end)
        assert re.search(r"(?m)^(    types: .*closed|ciguard:clean:)", text)
        (tmp_path / "job.yml").write_text(text)
        tool("check-jsonschema", "--builtin-schema", f"vendor.{schema}", tmp_path / "job.yml")


@pytest.mark.parametrize(
    ("variables", "keeps"),
    [
        ({}, True),
        ({"CIGUARD_KEEP": ""}, False),
        ({"CI_MERGE_REQUEST_IID": ""}, False),
        ({"CI_MERGE_REQUEST_EVENT_TYPE": "merge_train"}, False),
        ({"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2"}, False),
    ],
)
def test_on_gitlab_only_a_merge_request_of_the_project_itself_keeps(variables, keeps):
    env = {"CIGUARD_KEEP": "true", "CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_PROJECT_ID": "1"}
    env |= {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1", **variables}
    script = "\n".join(['ciguard() { echo "$@"; }', *gitlab_job("ciguard")["script"][-2:]])
    shown = subprocess.check_output(["/bin/sh", "-ec", script], env=env, text=True)
    assert shown.startswith("check --keep mr_7 " if keeps else "check --report ")


def gitlab_job(name):
    _, text = ci.job_file("gitlab", "check", "", "duckdb")
    jobs = yaml.safe_load(text)
    return jobs[".ciguard"] | jobs[name]


@pytest.mark.parametrize("name", ["ciguard", "ciguard:cache"])
def test_no_gitlab_job_starts_a_pipeline_or_waits_for_another_stage(name):
    job = gitlab_job(name)
    assert (job["stage"], job["needs"]) == (".post", [])


def test_a_branch_pipeline_judges_the_whole_branch_and_main_gives_an_empty_report(
    make_repo, tmp_path
):
    origin = make_repo(tiny_project())
    origin.write("models/orders.sql", "select 1 as id\n")
    first_push = origin.commit()
    origin.write("README.md", "Only this is in the second push.\n")
    origin.commit()
    clone = origin.clone(tmp_path / "clone", "--depth=1", "--branch=change")
    env = {"CI_PROJECT_DIR": str(clone.root), "CI_PIPELINE_SOURCE": "push"}
    env |= {"CI_COMMIT_BRANCH": "change", "CI_DEFAULT_BRANCH": "main"}
    env |= {"CI_COMMIT_BEFORE_SHA": first_push}

    def run_job(name):
        job = gitlab_job(name)
        script = [line for line in job["script"] if "dbt deps" not in line]
        run = clone.run("sh", "-ec", "\n".join(script), env=job["variables"] | env)
        return run, json.loads(clone.read(job["artifacts"]["reports"]["codequality"]))

    run, issues = run_job("ciguard")
    assert run.status == 1, run
    assert "model-undocumented" in {issue["check_name"] for issue in issues}
    run, issues = run_job("ciguard:cache")
    assert (run.status, issues) == (0, []), run
