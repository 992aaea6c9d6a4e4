"""A cache never changes a verdict."""

import sys

import pytest

from ciguard.dbt.cache import CachedResult
from ciguard.dbt.core.installation import installed_version
from ciguard.dbt.core.profiles_yml import find_profile
from ciguard.dbt.env_vars import named_in
from ciguard.dbt.sealing import Seal
from ciguard.model.report import Report
from ciguard.model.settings import Options
from ciguard.shortcuts.report_cache import ReportCache
from ciguard.workspace.workspace import open_workspace
from tests.gate.projects import chain, on_postgres, properties, results

PASSED = Report("verify", notices=("remembered",))


@pytest.fixture
def repo(make_repo, monkeypatch):
    repo = make_repo(
        chain({"dbt_packages/kit/macros/a.sql": "", ".gitignore": "dbt_packages\n*_x.sql\n"})
    )
    repo.append("models/orders.sql", "where id > 0\n")
    monkeypatch.chdir(repo.root)
    return repo


def workspace(**options):
    return open_workspace(Options(**options))


def entry(**options):
    opened = workspace(**options)
    return CachedResult(opened, find_profile(opened), "kind", "commit")


def new_dbt(repo, monkeypatch):
    (repo.root.parent / "site" / "dbt_core-1.9.9.dist-info").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(repo.root.parent / "site")])


def truncate(repo, monkeypatch):
    for file in repo.root.glob(".ciguard/cache/*/*"):
        file.write_bytes(file.read_bytes()[:-3])


SET_UP_CHANGES = {
    "dbt version": new_dbt,
    "target": lambda *_: {"target": "prod"},
    "vars": lambda *_: {"vars": "{a: 1}"},
    "a variable that was read": lambda _, patch: patch.setenv("REGION", "us"),
    "a variable of dbt's": lambda _, patch: patch.setenv("DBT_PROFILE", "other"),
    "a package": lambda repo, _: repo.write("dbt_packages/kit/macros/a.sql", "{# new #}"),
    "the profile": lambda repo, _: repo.edit("profiles.yml", "schema: dev", "schema: other"),
    "the adapter": lambda repo, _: repo.write("ciguard.yml", "adapter: postgres\n"),
    "a variable under its new name": lambda _, patch: patch.setenv("DBT_ENGINE_PROFILE", "other"),
    "threads": lambda *_: {"threads": 2},
    "a cut file": truncate,
}
SOURCE_CHANGES = {
    "settings": lambda repo, _: repo.write("ciguard.yml", "enforce: all\n"),
    "lint settings": lambda repo, _: repo.write(".sqlfluff", "[sqlfluff]\n"),
    "an edit of the same size": lambda repo, _: repo.edit("models/orders.sql", "> 0", "> 1"),
    "a deletion": lambda repo, _: repo.delete("models/revenue.yml"),
    "a model that git ignores": lambda repo, _: repo.write("models/a_x.sql", "select 1"),
    "a receipt": lambda repo, _: repo.write(".ciguard/receipts/a.json", "{}"),
    "the base": lambda repo, _: {"base": repo.commit()},
    "options": lambda *_: {"depth": 0},
    "an index that lacks the edit": lambda *_: {"staged": True},
}


@pytest.mark.parametrize("change", SET_UP_CHANGES.values(), ids=SET_UP_CHANGES)
def test_an_entry_is_void_in_another_set_up(repo, monkeypatch, change):
    entry().write(b"content", ["REGION"])
    monkeypatch.setenv("UNRELATED", "1")
    assert entry().read() == b"content"
    assert entry(**change(repo, monkeypatch) or {}).read() is None


@pytest.mark.parametrize("declared", [True, False])
def test_an_entry_is_void_after_an_edit_to_a_package_that_git_ignores(repo, declared):
    repo.write({".git/info/exclude": "mine\n", "mine/dbt_project.yml": "name: mine\n"})
    (repo / "dbt_packages/mine").symlink_to(repo / "mine")
    if declared:
        repo.write("packages.yml", "packages: [{local: mine}]\n")
    entry().write(b"content", [])
    assert entry().read() == b"content"
    repo.write("mine/macros/a.sql", "{# new #}")
    assert entry().read() is None


def test_a_seal_opens_only_with_every_value():
    values = {"PIN": "1234", "KEY_OF_1234": "x"}
    sealed = Seal("password", values).close(b"pin 1234", set(values), public={"PIN"})
    assert b"KEY_OF" not in sealed and b"pin" not in sealed
    assert Seal("password", values | {"MORE": ""}).open(sealed) == (b"pin 1234", list(values))
    assert Seal("another password", values).open(sealed) is None
    for name in values:
        assert Seal("password", values | {name: ""}).open(sealed) is None
    assert Seal("password", values).open(b"pin 1234") is None


@pytest.mark.parametrize(("year", "is_kept"), [("run_started_at.year", False), ("2020", True)])
def test_a_verdict_is_not_kept_if_a_config_reads_the_clock(make_repo, year, is_kept):
    repo = make_repo(chain({"models/a.sql": f"{{{{ config(enabled={year} > 2000) }}}} select 1"}))
    repo.append("dbt_project.yml", "# A comment.\n")
    run = repo.json("verify")
    assert run.json["status"] == "pass", run
    assert any(repo.root.glob(".ciguard/cache/verdicts/*")) == is_kept


def test_the_base_follows_a_profile_in_the_folder_where_ciguard_is_run(make_repo):
    files = chain(directory="dbt")
    profile = files.pop("dbt/profiles.yml")
    repo = make_repo({**files, "profiles.yml": profile, ".gitignore": "profiles.yml\n"})
    repo.append("dbt/models/revenue.sql", "where id > 0\n")
    assert repo.json("plan").names() == {"revenue"}
    repo.edit("profiles.yml", "schema: dev", "schema: other")
    assert repo.json("plan").names() == {"revenue"}


@pytest.mark.parametrize(
    "call", ["env_var('A_B')", 'env_var( "A_B", "x")', "env_var(default='x', var='A_B')"]
)
def test_a_variable_is_found_however_it_is_named(call):
    assert named_in(f"{{% if execute %}}{{{{ {call} }}}}{{% endif %}}") == {"A_B"}


@pytest.mark.parametrize("change", SOURCE_CHANGES.values(), ids=SOURCE_CHANGES)
def test_a_verdict_is_void_for_other_sources(repo, monkeypatch, change):
    ReportCache(workspace()).remember(PASSED, [])
    repo.write("README.md", "Idle.\n")
    assert ReportCache(workspace()).recall() == PASSED
    assert ReportCache(workspace(**change(repo, monkeypatch) or {})).recall() is None


@pytest.mark.parametrize("path", ["models/logs/a.sql", ".sqlfluff", ".dbtignore", "vars.yml"])
def test_a_verdict_is_void_after_an_edit_that_git_ignores(repo, path):
    repo.write({".git/info/exclude": f"{path}\n", path: "# One\n"})
    ReportCache(workspace()).remember(PASSED, [])
    repo.write(path, "# Another\n")
    assert ReportCache(workspace()).recall() is None


@pytest.mark.parametrize(
    ("path", "same"),
    [(".ciguard/receipts/a.json", False), ("models/a.sql", False), ("models/.DS_Store", True)],
)
def test_a_verdict_on_ignored_files_is_none_on_the_index(repo, path, same):
    repo.write({".git/info/exclude": f"{path}\n", path: ""})
    repo.git("add", "--all")
    ReportCache(workspace()).remember(PASSED, [])
    assert ReportCache(workspace(staged=True)).recall() == (PASSED if same else None)


def test_a_verdict_on_an_edit_that_git_does_not_watch_is_none_on_the_index(repo):
    repo.git("update-index", "--assume-unchanged", "models/orders.sql")
    ReportCache(workspace()).remember(PASSED, [])
    assert ReportCache(workspace(staged=True)).recall() is None


def test_the_index_is_judged_by_its_own_settings(repo):
    repo.write("ciguard.yml", "enforce: all\n")
    repo.git("add", "ciguard.yml")
    repo.write("ciguard.yml", "enforce: new\n")
    assert workspace(staged=True).settings.enforce == "all"


def test_a_verdict_is_not_kept_if_a_file_was_saved_meanwhile(repo):
    verdict = ReportCache(workspace())
    repo.edit("models/orders.sql", "> 0", "> 1")
    verdict.remember(PASSED, [])
    assert ReportCache(workspace()).recall() is None


def test_warm_and_damaged_caches_give_the_cold_verdict(make_repo):
    kind = "{{ config(materialized=env_var('KIND', 'view'), alias=var('alias', 'extra')) }}\n"
    repo = make_repo(chain({"models/other.sql": kind + "select 1 as n\n"}))
    repo.edit("models/stg_orders.sql", "amount", "amount as price")

    def verdict(*options, **env):
        report = repo.json("check", *options, env=env).json
        return report["findings"], [(each["id"], each["result"]) for each in report["nodes"]]

    cold = verdict()
    assert {each["rule"] for each in cold[0]} >= {"column-removed", "column-stale", "build-failed"}
    assert verdict() == cold
    assert verdict(KIND="table") == cold
    assert verdict("--vars", "{alias: other}", "--target", "prod") == cold
    for file in repo.root.glob(".ciguard/cache/*/**/*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert verdict() == cold


def test_a_model_that_comes_back_gets_its_entry_and_tests_again(make_repo):
    """In the head's parse, which is cached, they belong to nothing."""
    repo = make_repo(chain({"tests/has_revenue.sql": "select 1 from {{ ref('revenue') }} limit 0"}))
    repo.git("mv", "models/revenue.sql", "models/income.sql")
    repo.write("ciguard.yml", "enforce: new\nrules: {lint: off}\n")
    run = repo.json("check")
    rules = {each["rule"] for each in run.findings()}
    assert rules >= {"model-undocumented", "model-untested", "yaml-orphan"}
    [lost] = run.json["unchecked"]
    assert lost["node"] == "test.shop.has_revenue" and "it names revenue" in lost["reason"]


def test_two_checks_at_once_share_a_cache(make_repo, postgres):
    repo = make_repo(chain(on_postgres(postgres)))
    repo.append("models/orders.sql", "where id > 0\n")
    with repo.start("check", "--no-diff") as one, repo.start("check", "--no-diff") as other:
        first, second = one.finish(), other.finish()
    assert (first.status, second.status) == (0, 0), (first, second)
    assert first.stdout == second.stdout


def test_a_cache_that_came_with_the_repository_is_refused(repo):
    repo.write(".ciguard/cache/base/entry", "anything")
    repo.commit()
    run = repo.ciguard("plan")
    assert run.status == 2
    assert "git rm -r --cached .ciguard/cache" in run.output


@pytest.mark.skipif(installed_version() < (1, 8), reason="dbt 1.8 added unit tests")
def test_a_unit_test_that_takes_a_seeds_rows_follows_the_seed(make_repo):
    unit_test = {
        "name": "keeps_amounts",
        "model": "stg_orders",
        "given": [{"input": "ref('raw_orders')"}],
        "expect": {"rows": [{"amount": 10}, {"amount": 20}]},
    }
    repo = make_repo(chain({"models/unit.yml": properties(unit_tests=[unit_test])}))
    assert repo.json("plan", "--all").status == 0
    repo.edit("seeds/raw_orders.csv", "2,20", "2,21")
    run = repo.json("check")
    assert (run.status, results(run)["keeps_amounts"]) == (1, "fail"), run
