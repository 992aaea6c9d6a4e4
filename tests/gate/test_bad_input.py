"""Each cause is named, with its fix, and nothing is changed."""

import json

import duckdb
import pytest

from tests.gate.projects import SEMANTIC_LAYER, chain


def profile(**output):
    return {"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})}


SERVER = {"type": "postgres", "host": "127.0.0.1", "port": 1, "user": "u", "dbname": "d"}
CANNOT_RUN = {
    "no profile": ({"profiles.yml": "other: {}\n"}, [], "no dbt profile `shop`"),
    "no target": ({}, ["--target", "nope"], "no target `nope`"),
    "no adapter": (profile(type="oracle"), [], "pip install dbt-oracle"),
    "broken profile": ({"profiles.yml": "shop:\n  password: [hunter2\n"}, [], "not valid YAML"),
    "incomplete profile": (profile(type="postgres"), [], "profile cannot be used"),
    "variable in profile": (
        profile(type="duckdb", path="{{ env_var('DB') }}"),
        [],
        "DB is not set",
    ),
    "variable in model": ({"models/a.sql": "select {{ env_var('N') }}"}, [], "N is not set"),
    "warehouse down": (
        profile(**SERVER, password="hunter2", schema="s", retries=0),
        [],
        "cannot be reached",
    ),
    "packages": ({"packages.yml": "packages: [{package: a/b, version: 1.0.0}]"}, [], "dbt deps"),
    "vars": ({}, ["--vars", "[1"], "--vars"),
    "state": ({}, ["--state", "nowhere"], "cannot be read"),
    "selector": ({}, ["--exclude", "nope:x"], "nope:x"),
    "option": ({}, ["--nope"], "No such option"),
}
DOES_NOT_PARSE = {
    "jinja": ("models/a.sql", "\n\nselect\n  1,\n  {{ ref('orders' }}\n", 5),
    "yaml": ("models/more/a.yml", "version: 2\nmodels:\n  - name: a\n   description: b\n", 4),
    "project": ("dbt_project.yml", "name: shop\nprofile: shop\n  version: 1\n", 3),
    "missing ref": ("models/a.sql", "select 1 as a\nfrom {{ ref('gone') }}\n", 2),
    "missing doc": ("models/a.yml", "models:\n- name: a\n  description: '{{ doc(\"no\") }}'", 3),
    "config": ("models/a.sql", "\n{{ config(enabled='maybe') }}\nselect 1\n", 2),
    "macro": ("macros/m.sql", "{% macro m() %}\n{{ 1 + }}\n{% endmacro %}\n", 2),
    "encoding": ("models/a.sql", "select\n'caf\xe9'\n".encode("latin-1"), 2),
    "cycle": ("models/stg_orders.sql", "select * from {{ ref('orders') }}\n", None),
}


@pytest.mark.parametrize(("files", "options", "words"), CANNOT_RUN.values(), ids=CANNOT_RUN)
def test_what_stops_ciguard_is_status_2(make_repo, files, options, words):
    repo = make_repo(chain())
    repo.write(
        {"models/revenue.sql": "select max(id) as total from {{ ref('orders') }}\n", **files}
    )
    before = repo.status()
    run = repo.json("check", *options)
    assert (run.status, run.json["status"]) == (2, "error"), run
    assert words in " ".join(run.json["error"].values())
    assert "Traceback" not in run.output
    assert "hunter2" not in run.output
    assert repo.status() == before


@pytest.mark.parametrize(("path", "content", "line"), DOES_NOT_PARSE.values(), ids=DOES_NOT_PARSE)
def test_a_project_that_does_not_parse_is_a_finding(make_repo, path, content, line):
    repo = make_repo(chain({"models/a.sql": "select 1"}), directory="dbt")
    repo.write(f"dbt/{path}", content)
    run = repo.json("check", "--all")
    assert run.status == 1, run
    [finding] = run.findings()
    assert finding["rule"] == "parse-error"
    if line:
        assert (finding["path"], finding["line"]) == (f"dbt/{path}", line)
    else:
        assert "stg_orders -> orders" in finding["message"]


def test_a_dead_link_does_not_hide_a_broken_macro(make_repo):
    path, content, line = DOES_NOT_PARSE["macro"]
    repo = make_repo(chain())
    repo.write(path, content)
    (repo / "latest.sql").symlink_to("gone.sql")
    [finding] = repo.json("check", "--all").findings("parse-error")
    assert (finding["path"], finding["line"]) == (path, line)


def test_a_date_that_is_none_in_the_projects_settings_is_named(make_repo):
    repo = make_repo(chain())
    repo.append("dbt_project.yml", "vars: {start: 2024-02-30}\n")
    run = repo.json("check")
    [finding] = run.findings("parse-error")
    assert (run.status, finding["path"]) == (1, "dbt_project.yml")
    assert "takes for a date" in finding["message"]


def test_an_invalid_metric_is_named(make_repo):
    repo = make_repo(chain(SEMANTIC_LAYER))
    repo.edit("models/metrics.yml", "name: spent", "name: Spent_")
    [finding] = repo.json("check", "--all").findings("parse-error")
    assert "Spent_" in finding["message"]


def test_a_locked_database_file_is_named(make_repo):
    repo = make_repo(chain())
    with duckdb.connect(str(repo / "shop.duckdb")):
        run = repo.ciguard("check", "--all")
    assert run.status == 2
    assert "shop.duckdb is locked" in run.output


def test_plan_needs_no_profile_and_no_variables(make_repo):
    repo = make_repo(chain({"models/a.sql": "select {{ env_var('N') }} as n\n"}))
    repo.delete("profiles.yml")
    repo.write("ciguard.yml", "adapter: duckdb\n")
    repo.commit()
    repo.append("models/orders.sql", "where id > 0\n")
    run = repo.json("plan", "--base", "HEAD")
    assert run.status == 0, run
    assert run.names("build") == {"orders", "revenue"}
