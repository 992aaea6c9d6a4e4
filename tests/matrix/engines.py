"""Tables to compare on ZetaSQL, which is BigQuery's own analyser, and on Spark 4. No dbt runs."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from ciguard.diff.pair import Table
from ciguard.model.facts import BuiltColumn
from tests.diff.databases import Database
from tests.matrix.environments import programs

SERVER = Path(__file__).with_name("engine_server.py")
ENVIRONMENTS = {"bigquery": "zetasql", "databricks": "spark-4"}


class Engine(Database):
    """It stores nothing, so each table is a query."""

    def __init__(self, adapter, process):
        super().__init__(adapter, None)
        self._process = process

    def run(self, sql):
        return self._ask(sql)["rows"]

    def table(self, name, select):
        described = self._ask(f"select * from ({select}) as described limit 0")["columns"]
        return Table(f"({select})", tuple(BuiltColumn(*column) for column in described))

    def _ask(self, sql):
        print(json.dumps(sql), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        assert "error" not in reply, f"{reply['error']}\n{sql}"
        return reply


@contextmanager
def engine(adapter, folder):
    with subprocess.Popen(
        [programs(ENVIRONMENTS[adapter]) / "python", "-P", SERVER, adapter],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"},
    ) as process:
        yield Engine(adapter, process)
