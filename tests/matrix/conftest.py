from contextlib import ExitStack

import pytest

from tests.matrix import project, stages
from tests.matrix.bigquery import emulator
from tests.support.postgres import postgres_server

VERSIONS = ("1.6", "1.8", "1.10", "1.11", "1.12")
# By the name that `-k` selects: the kind of stage, and its environment.
STAGES = {
    **{f"duckdb-dbt{v.replace('.', '')}": (stages.DuckDB, f"dbt-{v}") for v in VERSIONS},
    **{f"postgres-dbt{v.replace('.', '')}": (stages.Postgres, f"dbt-{v}") for v in VERSIONS},
    "bigquery-dbt16": (stages.BigQuery, "bigquery-1.6"),
    "bigquery-dbt111": (stages.BigQuery, "bigquery"),
    "spark-dbt111": (stages.Spark, "spark"),
}


@pytest.fixture(scope="module")
def open_stage(tmp_path_factory):
    """Makes a stage with a warehouse of its own, which lasts as long as `exits`."""

    def make(name, exits):
        kind, environment = STAGES[name]
        server = None
        if kind is stages.Postgres:
            server = exits.enter_context(postgres_server())
            server.reset()
        elif kind is stages.BigQuery:
            server = exits.enter_context(emulator())
        return kind(environment, tmp_path_factory.mktemp(name), server)

    return make


@pytest.fixture(scope="module", params=STAGES)
def built(request, open_stage):
    with ExitStack() as exits:
        stage = open_stage(request.param, exits).create(project.FILES)
        stage.dbt("build")
        yield stage


@pytest.fixture
def stage(built):
    """The project with production built. No test may change the warehouse or leave a sandbox."""
    built.reset()
    before = built.contents()
    assert any("orders" in str(tables) for tables in before.values())
    yield built
    assert built.contents() == before
