"""The SQL that the overlay sends to warehouses that these tests cannot run."""

from types import SimpleNamespace

import pytest
import sqlglot
from dbt.adapters.base import BaseRelation

from ciguard.guard.enforcer import Enforcer
from ciguard.guard.guard import Guard
from ciguard.guard.overlay import adoption
from ciguard.guard.overlay.catalog import catalog_edits, unseen_listing
from ciguard.guard.overlay.rewriting import Rewriting
from ciguard.guard.overlay_state import Moved, Overlay
from ciguard.guard.statements.mentions import read_definition
from ciguard.guard.statements.pieces import pieces_of
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import spliced

SANDBOX = Sandbox.kept("abcdef").schema("ci")
PLACES = {
    "built": Relation("db", SANDBOX, "built"),
    "waiting": Relation("db", SANDBOX, "waiting"),
    "deferred": Relation("live", "prod", "deferred"),
}


class Running:
    """An adapter on whose warehouse only `built` is in the sandbox, and `manual` in `ci`."""

    def __init__(self, adapter, has_schema=True):
        self.type = adapter
        self.guard = Guard(adapter, "db", set(), False)
        self.has_schema = lambda name: has_schema
        is_quoted = adapter == "bigquery"
        quoting = dict.fromkeys(("database", "schema", "identifier"), is_quoted)
        config = SimpleNamespace(quoting=quoting, credentials=SimpleNamespace(database="db"))
        self.adapter = SimpleNamespace(config=config, quote=str)

    def relation(self, name):
        path = (name.database, name.schema, name.identifier or None)
        quoting = self.adapter.config.quoting
        return BaseRelation.create(*path, quote_policy=quoting, quote_character="`")

    def relations(self, schema):
        return {SANDBOX: ["built"], "ci": ["manual", "built", "waiting"]}[schema.schema]

    def table(self, sql):
        return SimpleNamespace(column_names=("table_catalog", "table_schema", "table_name"))


def overlay_on(running):
    nodes = {
        name: SimpleNamespace(id=name, kind="model", relation=Relation("db", "ci", name))
        for name in PLACES
    }
    overlay = Overlay(nodes, Relation("db", "ci", ""), running.relations)
    for node_id, place in PLACES.items():
        overlay.move(node_id, place)
    overlay.note(Moved(Relation(None, "ci", "halve"), Relation("db", SANDBOX, "halve"), True))
    return overlay


@pytest.fixture(autouse=True)
def _asked_by_the_project(monkeypatch):
    monkeypatch.setattr("ciguard.guard.overlay.catalog._is_users", lambda piece: True)


def rewriting(adapter, sql):
    running = Running(adapter)
    [piece] = pieces_of(sql, adapter)
    return Rewriting(overlay_on(running), Enforcer(running), piece, "asking")


@pytest.mark.parametrize(
    ("adapter", "sql", "expected"),
    [
        ("snowflake", "select ci.built.a from CI.Built", "select @.built.a from @.Built"),
        ("snowflake", "select * from db.ci.deferred", "select * from live.prod.deferred"),
        ("snowflake", "select * from identifier('ci.built')", "select * from @.built"),
        ("snowflake", "select halve(1), ci.halve(2)", "select @.halve(1), @.halve(2)"),
        ("snowflake", f"select * from {SANDBOX}.manual", "select * from ci.manual"),
        ("snowflake", "select * from ci.waiting, ci.manual, other.ci.built", None),
        ("snowflake", "select ci.built, 'ci.built' from orders ci -- ci.built", None),
        ("bigquery", "select * from `db.ci.built`", "select * from `db`.`@`.`built`"),
        ("bigquery", "select * from ci.built", "select * from `@`.built"),
    ],
)
def test_a_real_name_leads_to_where_the_run_has_the_object(adapter, sql, expected):
    assert rewriting(adapter, sql).text([]) == (expected or sql).replace("@", SANDBOX)


@pytest.mark.parametrize(("name", "exists"), [("CI.Manual", True), ('ci."Manual"', False)])
def test_a_hook_finds_an_existing_table_as_postgres_would(name, exists, monkeypatch):
    monkeypatch.setattr(adoption, "find_caller", lambda: SimpleNamespace(in_hook=True))
    hook = rewriting("postgres", f"create table if not exists {name} (a int)")
    hook.overlay.start_home = PLACES["built"]
    hook.enforcer.asks_database = True
    hook.enforcer.locate = lambda _, name: name if name == Relation(None, "ci", "manual") else None

    assert adoption.adopt(hook, read_definition(hook.piece.first)).is_needless is exists


def catalog_query(running, view):
    sql = f"select table_name from {view} where true"
    [piece] = pieces_of(sql, running.type)
    text = spliced(sql, catalog_edits(overlay_on(running), running, piece, "asking"))
    tables = sqlglot.parse_one(text, running.type).find_all(sqlglot.exp.Table)
    return text, {".".join(part.name for part in table.parts).lower() for table in tables}


def test_snowflake_shows_names_in_upper_case_and_reads_each_databases_own_catalog():
    text, views = catalog_query(Running("snowflake"), "db.information_schema.tables")
    assert views == {"db.information_schema.tables", "live.information_schema.tables"}
    assert "'DB' as table_catalog, 'CI' as table_schema, table_name from live." in text
    assert "lower(table_name) in ('built', 'deferred'))" in text


@pytest.mark.parametrize("exists", [True, False])
def test_bigquery_reads_each_datasets_own_catalog_and_none_that_is_missing(exists):
    _, views = catalog_query(Running("bigquery", exists), "`db`.ci.INFORMATION_SCHEMA.TABLES")
    datasets = {f"db.{SANDBOX}", "live.prod", *(["db.ci"] if exists else [])}
    assert views == {f"{dataset}.information_schema.tables" for dataset in datasets}


@pytest.mark.parametrize(
    ("adapter", "sql", "schema"),
    [
        ("snowflake", "show tables like 'a%' in schema db.ci", "ci"),
        ("bigquery", "select * from `db.ci.events_*`", "ci"),
        ("bigquery", "select * from `db.raw.events_*`", None),
    ],
)
def test_a_listing_with_no_overlay_is_noticed(adapter, sql, schema):
    [piece] = pieces_of(sql, adapter)
    assert unseen_listing(overlay_on(Running(adapter)), piece) == schema
