"""A secret reaches no output, report, cache, receipt or site, whoever repeats it."""

import html
import json
import textwrap
from urllib.parse import quote_plus

import pytest

from ciguard import main as boundary
from ciguard.redaction.secrets import Secrets
from ciguard.reports import FORMATS
from tests.support import tiny_project

PASSWORD = "correct-horse-battery"
TOKEN = "staple-0f3a9c71"
YAML = """version: 2
models:
  - name: orders
    description: "Loaded with {{ env_var('WAREHOUSE_PASSWORD') }}."
    meta: {name: "{{ env_var('WAREHOUSE_PASSWORD') }}"}
    columns:
      - {name: id, description: The key., tests: [unique]}
"""
ORDERS = """{{ log("logging in with " ~ env_var('WAREHOUSE_PASSWORD'), info=true) }}
select length('{{ env_var("WAREHOUSE_PASSWORD") }}') as id
"""


def test_secrets_come_from_the_profile_and_the_environment(monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_GIT", "from-the-environment")
    monkeypatch.setenv("PASS", "indirect-value")
    output = {
        "password": "{{ env_var('PASS') }}",
        "token": "dbt",
        "keyfile_json": {"private_key": "line-one\nline-two", "project_id": "acme"},
        "path": "md:db?motherduck_token=inline-value",
    }
    text = "from-the-environment indirect-value dbt line-two inline-value; dbtx acme"
    assert Secrets([output]).scrub(text) == "***** ***** ***** ***** *****; dbtx acme"


@pytest.mark.parametrize(
    "written",
    [
        "{{ env_var(var='PW_CI') }}",
        '{{- env_var ( default="none", var="PW_CI" ) | as_text -}}',
        "{{ env_var('PW_' ~ env_var('STAGE')) }}",
        "{{ env_var('UNSET', env_var('PW_CI')) }}",
        "{% set name = 'PW_CI' %}{{ env_var(name) }}",
        "{{ env_var('PW_CI') if env_var('STAGE') == 'prod' else 'other' }}",
        "{{ env_var('PW_' 'CI') | reverse }}",
        "{{ fromjson(env_var('PW_CI')).word }}",
        "{{ env_var('KEY_FILE') | as_native }}",
        "{{ var('word') }}",
    ],
)
def test_a_password_is_found_however_the_profile_spells_it(monkeypatch, written):
    monkeypatch.setenv("PW_CI", PASSWORD)
    monkeypatch.setenv("STAGE", "CI")
    monkeypatch.setenv("KEY_FILE", json.dumps({"private_key": PASSWORD, "type": "CI"}, indent=1))
    secrets = Secrets([{"password": written}], f"word: {PASSWORD}")
    assert secrets.scrub(f"{{ CI {PASSWORD} }}") == "{ CI ***** }"


@pytest.mark.parametrize(
    "spell",
    [
        repr,
        ascii,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: text.replace("'", "''"),
        html.escape,
        quote_plus,
        str.upper,
        lambda text: "\n    ".join(textwrap.wrap(text, 7)),
        lambda text: f"{text[:11]}...",
    ],
)
def test_a_secret_is_found_however_it_is_quoted(spell):
    password = "horse'x\"é\\<b> 🐎&staple"
    scrubbed = Secrets([{"password": password}]).scrub(spell(password))
    assert scrubbed.strip("\\\"'.") == "*****"


def test_a_password_that_is_the_users_name_is_not_betrayed_by_a_mask():
    secrets = Secrets([{"type": "postgres", "user": "postgres", "password": "postgres"}])
    assert secrets.scrub("pip install dbt-postgres") == "pip install dbt-postgres"


@pytest.mark.parametrize("verbose", [False, True])
def test_a_crash_names_its_place_but_no_value(monkeypatch, capsys, verbose):
    def crash(invocation):
        raise KeyError(f"a row, and {TOKEN}")

    monkeypatch.setenv("DBT_ENV_SECRET_TOKEN", TOKEN)
    monkeypatch.setattr(boundary, "stop_on_signals", lambda: None)

    assert boundary.execute("rules", crash, {"verbose": verbose, "format": "json"}) == 2

    report, log = capsys.readouterr()
    assert "KeyError in ciguard/main.py:" in report
    assert "a row" not in report
    assert ("a row, and *****" in log) == verbose
    assert TOKEN not in log


def test_secrets_appear_nowhere(make_repo, postgres, tmp_path):
    postgres.query(f"alter role builder password '{PASSWORD}'", "postgres")
    postgres.query(f"create table public.keys as select '{TOKEN}' as key", "postgres")
    postgres.query("grant select on public.keys to builder", "postgres")
    target = {**postgres.target("dev"), "password": "{{ env_var(var='WAREHOUSE_PASSWORD') }}"}
    profile = json.dumps({"shop": {"target": "dev", "outputs": {"dev": target}}})
    repo = make_repo(tiny_project({"profiles.yml": profile}))
    repo.env |= {"WAREHOUSE_PASSWORD": PASSWORD, "DBT_ENV_SECRET_TOKEN": TOKEN}
    repo.write(
        {
            "models/orders.sql": ORDERS,
            "models/orders.yml": YAML,
            # Postgres quotes the value that it cannot convert.
            "models/from_data.sql": "{{ config(materialized='table') }}\n"
            "select key::integer as id from public.keys\n",
            "models/from_code.sql": "select {{ env_var('WAREHOUSE_PASSWORD') | tojson }} as id\n",
            "models/orders_waived.sql": "select 1 as id\n",
            "models/orders_waived.yml": "version: 2\nmodels:\n  - name: orders_waived\n    meta:\n"
            "      ciguard: {skip: {model-untested: \"{{ env_var('WAREHOUSE_PASSWORD') }}\"}}\n",
        }
    )
    reports = [f"--report={format}={tmp_path / 'reports' / format}" for format in FORMATS]

    runs = [
        repo.ciguard("check", "--verbose", *reports),
        repo.ciguard("test", "--verbose"),
        repo.ciguard("compile", "orders"),
        repo.ciguard("site", "--verbose"),
    ]

    assert [run.status for run in runs] == [1, 1, 0, 0], runs
    assert "*****" in runs[0].stdout
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any("receipts" in path.parts for path in files)
    places = {str(path): path.read_bytes() for path in files}
    places |= {f"run {number}": repr(run).encode() for number, run in enumerate(runs)}
    for secret in (PASSWORD, TOKEN):
        assert [place for place, content in places.items() if secret.encode() in content] == []
