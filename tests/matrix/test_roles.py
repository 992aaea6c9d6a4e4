import re
from contextlib import ExitStack

from tests.matrix import project
from tests.support import ROOT


def test_the_documented_postgres_role_is_enough_and_cannot_write_to_production(open_stage):
    page = (ROOT / "docs/reference/warehouses.md").read_text(encoding="utf-8")
    grants = re.search(r"\*\*Postgres\*\*.*?```sql(.*?)```", page, re.DOTALL)[1]
    with ExitStack() as exits:
        stage = open_stage("postgres-dbt111", exits).create(project.FILES)
        stage.dbt("build")
        stage.server.query(
            grants.replace("...", "ciguard").replace("analytics", "shop"), "postgres"
        )
        stage.repo.edit(
            "profiles.yml", '"builder", "password": "builder"', '"ciguard", "password": "ciguard"'
        )
        stage.repo.write("ciguard.yml", "defer: prod\n")
        stage.repo.edit(project.ORDER_LOG, "id > 2", "id > 3")

        run = stage.json("check")

        assert (run.status, run.names("parent")) == (0, set()), run
        may_write = "select has_table_privilege('marts.orders', 'insert, update, delete, truncate')"
        assert stage.server.query(may_write, "ciguard") == [(False,)]
