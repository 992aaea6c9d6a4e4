import re

import pytest
import yaml

from tests.support import tiny_project


def doctor(repo, *arguments, **options):
    run = repo.ciguard("doctor", *arguments, **options)
    assert "Traceback" not in run.stderr
    marks = {topic: mark for mark, topic in re.findall(r"(?m)^(\S+) +(\w+)", run.stdout)}
    return run, marks


@pytest.fixture
def on_postgres(make_repo, postgres):
    postgres.query("create schema analytics; create table analytics.orders as select 1 as id")
    postgres.query(
        "create role ci login password 'ci' in role pg_read_all_data; "
        "grant create on database shop to ci",
        user="postgres",
    )
    postgres.query("create schema analytics_ci", user="ci")
    outputs = {
        "prod": postgres.target("analytics"),
        "powerful": postgres.target("dev"),
        "confined": postgres.target("analytics_ci", user="ci"),
        "reader": postgres.target("dev", user="reporter"),
        "locked_out": {**postgres.target("dev"), "password": "wrong-secret"},
    }
    return make_repo(tiny_project({"profiles.yml": yaml.dump({"shop": {"outputs": outputs}})}))


def test_duckdb_works_and_shares_its_file_with_production(repo):
    run, marks = doctor(repo)
    assert (run.status, marks.pop("production")) == (0, "warning"), run
    assert set(marks.values()) == {"ok"}
    assert {"git", "dbt", "adapter", "profile", "connection", "schema"} <= set(marks)
    assert repo.status() == ""


@pytest.mark.parametrize(
    ("target", "status", "expected", "text"),
    [
        ("powerful", 0, ("ok", "ok", "warning"), "can also write to: analytics."),
        ("confined", 0, ("ok", "ok", "ok"), "only its own schemas"),
        ("reader", 2, ("ok", "FAILED", "ok"), 'grant create on database "shop" to "reporter";'),
        ("locked_out", 2, ("FAILED", "-", "-"), "password authentication failed"),
    ],
)
def test_a_postgres_roles_rights(on_postgres, postgres, target, status, expected, text):
    run, marks = doctor(on_postgres, "--target", target)
    assert (marks["connection"], marks["schema"], marks["production"]) == expected, run
    assert run.status == status
    assert text in run.output
    assert "wrong-secret" not in run.output
    assert postgres.schemas() == {"analytics", "analytics_ci"}


def test_several_faults_are_reported_at_once(repo):
    repo.write("packages.yml", "packages: [{package: acme/tools, version: 1.0.0}]")
    run, marks = doctor(repo, "--base", "gone", "--target", "typo")
    failed = {topic for topic, mark in marks.items() if mark == "FAILED"}
    assert (run.status, failed) == (2, {"base", "profile", "packages"}), run
    assert run.stdout.count("Fix: ") == 3


def test_the_connection_is_tried_even_where_the_project_does_not_parse(repo):
    repo.write("models/a.sql", "select {{ 1")
    run, marks = doctor(repo)
    assert (run.status, marks["parse"], marks["connection"]) == (2, "FAILED", "ok"), run
    assert "Fix: Correct models/a.sql" in run.output


def test_a_profile_that_lacks_a_variable(repo):
    repo.edit("profiles.yml", "schema: dev", "schema: \"{{ env_var('NOT_SET') }}\"")
    run, marks = doctor(repo)
    assert (marks["profile"], marks["connection"]) == ("FAILED", "-"), run
    assert "NOT_SET" in run.output


def test_a_missing_adapter(repo):
    repo.edit("profiles.yml", "type: duckdb", "type: nothing")
    run, marks = doctor(repo)
    assert (marks["adapter"], marks["connection"]) == ("FAILED", "-"), run
    assert "pip install dbt-nothing" in run.output


def test_outside_a_repository(repo):
    run, marks = doctor(repo, cwd="..")
    assert (run.status, marks["git"], marks["dbt"], marks["profile"]) == (2, "FAILED", "ok", "-")
