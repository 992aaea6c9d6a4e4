"""A secret reaches no output, report, cache, receipt or site, whoever repeats it."""

import json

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


def test_secrets_appear_nowhere(make_repo, postgres, tmp_path):
    postgres.query(f"alter role builder password '{PASSWORD}'", "postgres")
    postgres.query(f"create table public.keys as select '{TOKEN}' as key", "postgres")
    postgres.query("grant select on public.keys to builder", "postgres")
    target = {**postgres.target("dev"), "password": "{{ env_var('WAREHOUSE_PASSWORD') }}"}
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
