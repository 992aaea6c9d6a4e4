"""A failed test says which side the change touched, and how to see its rows."""

import re

import duckdb

from tests.support.repo import tiny_project

SCHEMA = """\
models:
  - name: orders
    columns:
      - name: id
        tests: [{unique: {config: {where: id > 0}}}]
      - name: customer_id
        tests: [{relationships: {to: "ref('customers')", field: id}}]
"""
FILES = {
    "ciguard.yml": "rules: {lint: 'off'}\nenforce: new\ndiff: false\n",
    "models/customers.sql": "select unnest([1, 2]) as id",
    "models/orders.sql": "select 7 as id, 2 as customer_id",
    "models/known.sql": "{{ config(materialized='ephemeral') }} from {{ ref('customers') }}",
    "models/schema.yml": SCHEMA,
    "tests/two_customers.sql": "select count(*) from {{ ref('known') }} having count(*) < 2",
}


def test_the_command_in_the_fix_prints_sql_that_lists_the_failing_rows(make_repo):
    repo = make_repo(tiny_project(FILES))
    repo.edit("models/customers.sql", "1, 2", "1")
    assert "outside your temporary schemas" in repo.ciguard("compile", "unique_orders_id").stdout
    failed = repo.json("test").findings("test-failed")
    assert any("a customer_id that customers lacks" in finding["message"] for finding in failed)

    names = [re.search(r"`ciguard compile (\S+)`", finding["fix"])[1] for finding in failed]
    queries = repo.ciguard("compile", *names, "unique_orders_id").stdout.split("\n;\n")
    with duckdb.connect(repo / "shop.duckdb") as database:
        assert [database.sql(query).fetchall() for query in queries] == [[(2,)], [(1,)], []]
    assert "Did you mean unique_orders_id?" in repo.ciguard("compile", "unique_order_id").output
