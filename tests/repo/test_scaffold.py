"""The make targets and hook settings, with stand-ins for ciguard and dbt."""

import os
import shlex

import pytest
import yaml

from ciguard.scaffold import hooks, make
from ciguard.scaffold.writer import Writer
from tests.support import tiny_project

STAND_INS = ("CIGUARD=echo ciguard", "DBT=sh dbt.sh")
FAKE_DBT = "echo dbt $1; rm -rf vendor; mkdir -p vendor/a; touch vendor/a/dbt_project.yml"


def with_targets(make_repo, files):
    repo = make_repo(tiny_project({"Makefile": "", "dbt.sh": FAKE_DBT, **files}))
    repo.append("dbt_project.yml", "\npackages-install-path: vendor\n")
    make.write_targets(Writer(repo.root), repo.root)
    return repo, lambda *arguments: repo.run("make", *STAND_INS, *arguments)


def test_the_targets_run_ciguard_and_take_models(make_repo):
    _, run = with_targets(make_repo, {"docs/index.md": ""})
    assert run("docs").output == "ciguard docs"
    assert run("test", "MODEL=orders customers").output == "ciguard test orders customers"
    assert "make compile MODEL=orders" in run("compile").stderr
    assert all(f"make {target} " in run().stdout for target in make.TARGETS)


def test_an_existing_makefile_keeps_its_targets_its_default_and_its_variables(make_repo):
    makefile = (
        "MODEL ?= all\nplan := x\nall:\n\t@echo all\ntest lint::\n\t@echo own\ninclude *.in\n"
    )
    repo, run = with_targets(make_repo, {"Makefile": makefile, "a.in": "clean: ; @echo swept\n"})
    outputs = [run(*target).output for target in ([], ["test"], ["clean"], ["plan"])]
    assert outputs == ["all", "own", "swept", "ciguard plan"]
    assert run("ciguard-test").output == "ciguard test"
    assert "make ciguard-clean" in run("help").stdout
    again = Writer(repo.root)
    make.write_targets(again, repo.root)
    assert not again.has_written


def test_a_makefile_is_read_as_make_reads_it(tmp_path):
    (tmp_path / "Makefile").write_bytes(b"\xef\xbb\xbftest:\r\ninclude \\\r\n  more.mk\r\n")
    (tmp_path / "more.mk").write_text("clean:\n")
    (tmp_path / "dbt_project.yml").write_text("name: shop\n")
    writer = Writer(tmp_path)
    make.write_targets(writer, tmp_path)
    assert writer.remarks[0].endswith("are `make ciguard-test`, `make ciguard-clean`.")


def test_packages_are_installed_when_missing_or_stale(make_repo):
    repo, run = with_targets(make_repo, {"packages.yml": "packages: []"})
    assert run("plan").stderr == "dbt deps\n"
    assert run("plan").output == "ciguard plan"
    os.utime(repo / "vendor", (1, 1))
    assert run("plan").stderr == "dbt deps\n"


OTHER = "- repo: meta\n  hooks: [{id: identity}]\n"


@pytest.mark.parametrize(
    "existing",
    ["", "# Ours\nfail_fast: true", "repos:\n", f"repos:\n{OTHER}", "repos:\n    -   repo: meta\n"],
)
def test_the_hook_is_added_to_the_end_once(existing):
    text = f"{existing}\n{hooks.addition(existing, '')}"
    assert yaml.safe_load(text)["repos"][-1]["hooks"][0]["entry"].endswith(
        " ciguard verify --staged"
    )
    assert hooks.addition(text, "") == ""


@pytest.mark.parametrize("existing", [f"repos:\n{OTHER}ci: {{}}\n", "repos: []\n", "repos: [", "a"])
def test_settings_that_cannot_be_added_to_are_left_alone(existing):
    assert hooks.addition(existing, "") is None


def test_each_project_of_a_repository_gets_a_hook():
    text = hooks.addition("", "sales: eu")
    assert hooks.addition(text, "sales: eu") == ""
    repos = yaml.safe_load(text + hooks.addition(text, "sales"))["repos"]
    folders = [shlex.split(repo["hooks"][0]["entry"])[-1] for repo in repos]
    assert folders == ["--project-dir=sales: eu", "--project-dir=sales"]


@pytest.mark.parametrize("arguments", ["[--project-dir=sales]", "[--project-dir, sales/]"])
def test_a_published_hook_serves_only_the_project_that_it_names(arguments):
    text = f"repos:\n- repo: url\n  hooks: [{{id: ciguard-verify, args: {arguments}}}]\n"
    assert hooks.addition(text, "sales") == ""
    assert "--project-dir=finance" in hooks.addition(text, "finance")
