import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from ciguard.scaffold.ci import write_job
from ciguard.scaffold.writer import Writer
from ciguard.workspace.settings_file import parse_settings
from tests.repo.conftest import MODELS
from tests.support import ROOT, tiny_project
from tests.support.dbt_2 import record_distribution


def init(repo, *arguments):
    run = repo.ciguard("init", *arguments)
    assert run.status == 0, run
    return run


def test_a_documented_project_and_a_second_run(shop):
    shop.delete("ciguard.yml")
    shop.commit()
    shop.git("update-ref", "refs/remotes/origin/trunk", "main")
    shop.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    run = init(shop, "--ci", "verify")

    assert set(shop.status().replace("?? ", "").splitlines()) == {
        "ciguard.yml",
        ".ciguard/receipts/.gitattributes",
        "ciguard.mk",
        "Makefile",
        ".pre-commit-config.yaml",
        ".github/workflows/ciguard.yml",
    }
    settings = parse_settings((shop / "ciguard.yml").read_bytes())
    assert (settings.adapter, settings.defer, settings.enforce) == ("duckdb", "prod", "changed")
    assert (settings.timeout, settings.receipts) == (3600, "committed")
    assert "|| 'verify' }}" in shop.read(".github/workflows/ciguard.yml")
    assert 'branches: [main, master, "trunk"]' in shop.read(".github/workflows/ciguard.yml")
    assert "6 (100%) have a description" in run.output
    assert "but not cheating" in run.output

    shop.append("ciguard.yml", "rehearse: false\n")
    shop.commit()
    again = init(shop).stdout
    assert "wrote" not in again and "CI job" not in again
    assert again.endswith("Next:\n1. Turn the hook on in this clone: `pre-commit install`.\n")
    assert shop.status() == ""


def test_a_project_in_debt_in_a_subfolder_with_files_of_its_own(make_repo):
    makefile = "test:\r\n\t@echo own"
    hooks = "# Ours\nrepos:\n- repo: meta\n  hooks: [{id: identity}]\n"
    files = tiny_project({**MODELS, "Makefile": makefile}, "dbt")
    repo = make_repo({**files, ".pre-commit-config.yaml": hooks, ".gitlab-ci.yml": ""})
    repo.write("dbt/profiles.yml", "shop: {outputs: {default: {type: postgres}}}")

    run = init(repo)

    settings = parse_settings((repo / "dbt/ciguard.yml").read_bytes())
    assert (settings.adapter, settings.defer, settings.enforce) == ("postgres", None, "new")
    assert settings.receipts == "local" and not (repo / "dbt/.ciguard/receipts").exists()
    assert "Over a tenth of the models" in run.output
    assert "`make ciguard-test`" in run.output
    assert "dialect = postgres" in repo.read("dbt/.sqlfluff")
    assert repo.read("dbt/Makefile") == f"{makefile}\r\n\r\ninclude ciguard.mk\r\n"
    assert repo.read(".pre-commit-config.yaml").startswith(hooks)
    assert "--project-dir=dbt" in repo.read(".pre-commit-config.yaml")
    assert (repo / ".gitlab/ciguard-dbt.yml").exists()
    assert repo.read(".gitlab-ci.yml") == "" and "`include:` list" in run.output
    assert repo.run("make", "ciguard-test", "CIGUARD=echo", cwd="dbt").output == "test"


def test_on_gitlab_without_other_jobs_the_gate_starts_the_pipeline(repo):
    init(repo, "--provider", "gitlab")
    root = yaml.safe_load(repo.read(".gitlab-ci.yml"))
    assert (repo / root["include"][0]["local"]).is_file()
    assert root[".ciguard"] == {"stage": "test"} and root["workflow"]["rules"]


@pytest.mark.parametrize(
    ("url", "source"),
    [
        ("https://github.com/acme/gate.git", "acme/gate@abc123"),
        ("ssh://git@github.com/acme/gate", "acme/gate@abc123"),
        ("https://git.example/acme/gate.git", "OWNER/ciguard@main"),
    ],
)
def test_after_an_install_from_github_there_is_no_placeholder_to_replace(
    repo, workspace, tmp_path, monkeypatch, url, source
):
    record_distribution(tmp_path / "site", "dbt-ciguard", "1.0")
    (record,) = (tmp_path / "site").iterdir()
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path / "site")
    writer = Writer(repo.root)

    write_job(writer, workspace(repo), "duckdb", "verify", "github")

    assert f"uses: {source}" in repo.read(".github/workflows/ciguard.yml")
    assert ("replace OWNER/ciguard" in writer.summary()) == source.startswith("OWNER")


def test_before_the_packages_are_installed(repo):
    repo.write("packages.yml", "packages: [{package: acme/tools, version: 1.0.0}]")
    repo.write("requirements.txt", "shandy-sqlfmt[jinjafmt]\n")
    assert "packages are not installed" in init(repo).output
    assert "exclude_rules = layout," in repo.read(".sqlfluff")
    assert repo.run("make", "plan", "DBT=echo dbt", "CIGUARD=true").stderr == "dbt deps\n"


def test_the_hook_finds_ciguard_for_an_editor_whose_path_lacks_it(repo):
    assert repo.ciguard("init").status == 0
    repo.commit()
    repo.git("branch", "--force", "main")
    assert repo.run("pre-commit", "install").status == 0
    repo.write("README.md", "A shop.\n")
    repo.git("add", "--all")
    path = os.pathsep.join([str(Path(shutil.which("git")).parent), os.defpath])

    commit = repo.run("git", "commit", "--message", "Describe", env={"PATH": path})

    assert commit.status == 0 and "Passed" in commit.output, commit
    assert repo.run("git", "grep", "--fixed-strings", sys.prefix).status == 1


def test_a_hook_that_needs_the_path_is_pointed_out(repo):
    assert "from an editor" not in repo.ciguard("init").output
    hook = "- id: ciguard-verify\n      entry: ciguard verify --staged\n"
    repo.write(".pre-commit-config.yaml", f"repos:\n- repo: local\n  hooks:\n    {hook}")

    assert "refuses commits from an editor" in repo.ciguard("init").output


def test_the_published_hooks_are_valid_and_judge_the_whole_change(repo):
    manifest = ROOT / ".pre-commit-hooks.yaml"
    assert repo.run("pre-commit", "validate-manifest", manifest).status == 0
    hooks = yaml.safe_load(manifest.read_bytes())
    assert [shlex.split(hook["entry"])[4] for hook in hooks] == ["verify", "lint", "format"]
    assert all(hook["always_run"] and not hook["pass_filenames"] for hook in hooks)
