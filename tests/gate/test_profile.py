"""The profile is read as dbt reads it."""

import json
import os

import pytest

from ciguard.dbt.core.installation import installed_version
from ciguard.dbt.core.profiles_yml import find_profile, require_usable
from ciguard.model.errors import CiguardError
from ciguard.model.profile import NoSuchTargetError
from ciguard.model.settings import Options
from ciguard.workspace.package_files import read_mapping
from ciguard.workspace.workspace import open_workspace
from tests.gate.projects import chain

DUCKDB = {"type": "duckdb", "path": "shop.duckdb"}
needs_env_file = pytest.mark.skipif(installed_version() < (1, 12), reason="dbt 1.12 added .env")


def profiles(target="dev", **output):
    outputs = dict.fromkeys(("dev", "prod"), DUCKDB | output)
    other = {"target": "safe", "outputs": {"safe": DUCKDB}}
    return json.dumps({"shop": {"target": target, "outputs": outputs}, "other": other})


@pytest.fixture
def repo(make_repo, monkeypatch):
    repo = make_repo(chain({"profiles.yml": profiles()}))
    monkeypatch.chdir(repo.root)
    monkeypatch.delenv("CI", raising=False)
    return repo


def found(**options):
    return find_profile(open_workspace(Options(**options)))


@pytest.mark.parametrize(
    ("template", "cli_vars", "target"),
    [
        ("{{ env_var('WHERE', 'dev') }}", None, "prod"),
        ('{{ env_var("NOWHERE", "dev") }}', None, "dev"),
        ("{{ env_var(default='dev', var='WHERE') }}", None, "prod"),
        ("{{ env_var('DBT_ENV_SECRET_WHERE') }}", None, "prod"),
        ("{{ env_var('NOWHERE', 'DEV') | lower | as_text }}", None, "dev"),
        ("{{ 'prod' if env_var('NOWHERE', '0') | as_number else 'dev' }}", None, "prod"),
        ("{{ var('where', 'dev') }}", None, "dev"),
        ("{{ var('where', default='dev') }}", "{where: prod}", "prod"),
        ("{% if fromjson('[1]') %}prod{% endif %}", None, "prod"),
    ],
)
def test_the_target_is_rendered(repo, monkeypatch, template, cli_vars, target):
    monkeypatch.setenv("WHERE", "prod")
    monkeypatch.setenv("DBT_ENV_SECRET_WHERE", "prod")
    repo.write("profiles.yml", profiles(template))
    assert found(vars=cli_vars).target == target


def test_the_profiles_name_and_adapter_are_rendered(repo):
    repo.edit("dbt_project.yml", "profile: shop", "profile: \"{{ var('who', 'shop') }}\"")
    repo.write("profiles.yml", profiles(type="{{ var('kind', 'duckdb') }}"))
    assert found(vars="{who: other}").target == "safe"
    assert found(vars="{kind: postgres}").adapter == "postgres"


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"DBT_PROFILE": "other"}, "other"),
        ({"DBT_ENGINE_PROFILE": "other", "DBT_PROFILE": "shop"}, "other"),
        ({"DBT_ENGINE_PROFILE": ""}, "shop"),
    ],
)
def test_a_variable_names_the_profile(repo, monkeypatch, variables, name):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert found().name == name


def test_compile_agrees_with_dbt(repo):
    repo.write("profiles.yml", profiles("{{ var('where') }}", schema="{{ var('in', 'a') }}"))
    repo.write("models/a.sql", "select '{{ target.name }} {{ target.schema }}'")
    cli_vars = ("--vars", "{where: prod, in: b}")
    theirs = repo.dbt("--quiet", "compile", "--select", "a", *cli_vars).stdout.strip()
    assert repo.ciguard("compile", "a", *cli_vars).stdout.strip() == theirs == "select 'prod b'"


@pytest.mark.parametrize(
    ("template", "cause"),
    [("{{ env_var('NOWHERE') }}", "NOWHERE"), ("{{ var('where') }}", "where"), ("{{ a", "{{ a")],
)
def test_a_target_that_does_not_render_is_named_with_its_cause(repo, template, cause):
    repo.write("profiles.yml", profiles(template))
    with pytest.raises(CiguardError, match="cannot be chosen") as raised:
        require_usable(found(vars="{token: hunter2}"))
    assert cause in raised.value.message
    assert "hunter2" not in raised.value.message
    require_usable(found(target="dev"))


def test_plan_does_without_the_variable_that_chooses_the_target(repo):
    repo.write("profiles.yml", profiles("{{ env_var('WHERE') }}"))
    repo.append("models/revenue.sql", "where '{{ env_var('WHERE') }}' = ''\n")
    run = repo.json("plan")
    assert (run.status, run.names()) == (0, {"revenue"}), run
    assert "stand-in" in run.stdout


def test_a_missing_target_is_refused_wherever_it_is_named(repo):
    repo.write("profiles.yml", profiles("prdo"))
    with pytest.raises(NoSuchTargetError):
        found()
    repo.write({"profiles.yml": profiles(), "ciguard.yml": "target: prdo\n"})
    with pytest.raises(NoSuchTargetError):
        found()


@pytest.mark.parametrize(
    ("edited", "commands"),
    [
        (
            "models/revenue.sql",
            "check,plan,test,verify,docs,lint,format,compile orders,site,init,doctor,clean"
            ",clean --receipts",
        ),
        ("README.md", "check,plan,verify,lint,format"),
    ],
)
def test_a_missing_target_is_an_error_in_every_command(repo, edited, commands):
    repo.write(edited, "select 1 as total\n")
    for command in commands.split(","):
        run = repo.ciguard(*command.split(), "--target", "prdo")
        assert (run.status, "has no target `prdo`" in run.output) == (2, True), (command, run)


@needs_env_file
def test_an_env_file_chooses_the_target_and_yields_to_the_environment(repo, monkeypatch):
    repo.write("profiles.yml", profiles("{{ env_var('WHERE') }}"))
    repo.write(".env", "\ufeffWHERE=prod\r\n")
    assert found().target == "prod"
    assert "WHERE" not in os.environ
    monkeypatch.setenv("WHERE", "dev")
    assert found().target == "dev"


@needs_env_file
def test_an_env_file_cannot_switch_the_tests_off(repo):
    repo.write(".env", "DBT_EXCLUDE_RESOURCE_TYPES=test\nTOTAL=null\n")
    repo.write("models/revenue.sql", "select {{ env_var('TOTAL') }} as total\n")
    run = repo.json("check")
    assert (run.status, len(run.findings("test-failed"))) == (1, 1), run


def test_tabs_that_dbt_accepts_are_accepted(repo):
    repo.edit("dbt_project.yml", "profile: shop", "profile: shop\t")
    outputs = json.dumps({"prod": DUCKDB}, indent="\t").replace("\n", "\n    ")
    repo.write("profiles.yml", f"shop:\n  target:\tprod\t# For now.\n  outputs: {outputs}\n")
    assert (found().target, found().adapter) == ("prod", "duckdb")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"shop: {password: caf\xe9}", "not UTF-8"),
        (b"shop: {password: 2024-13-45}", "takes for a date"),
        (b"- " * 100_000, "nests more than 200 deep"),
    ],
    ids=["encoding", "date", "depth"],
)
def test_a_profile_that_cannot_be_read_is_refused_with_the_cause(repo, content, cause):
    repo.write("profiles.yml", content)
    with pytest.raises(CiguardError, match=cause):
        found()


def test_a_tab_does_not_hide_a_projects_packages(tmp_path):
    file = tmp_path / "packages.yml"
    file.write_text("packages:\t\n  - local: kit\t\n")
    assert read_mapping(file) == {"packages": [{"local": "kit"}]}
