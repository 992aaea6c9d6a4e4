import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciguard.guard.statements import Objection, judge_sql
from ciguard.guard.statements.commands import effects_of
from ciguard.model.dialects import column_key, sqlglot_dialect
from ciguard.sql.tokens import split

TABLES = {path.stem: [path.stem] for path in Path(__file__).parent.glob("*.txt")}
TABLES |= {"databricks": ["spark", "databricks"], "fabric": ["sqlserver"], "one-nobody-knows": []}
del TABLES["common"]
ADAPTERS = sorted(TABLES)
CASE = re.compile(r"^(allow|doubt|refuse) ?(.*?): (.*(?:\n    .*)*)", re.MULTILINE)


def inside(database, schema):
    return database in (None, "db") and schema == "box"


def cases(*tables):
    paths = [Path(__file__).with_name(f"{name}.txt") for name in tables]
    return [case for path in paths for case in CASE.findall(path.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_verdicts(adapter, newline):
    wrong = []
    for verdict, what, sql in cases("common", *TABLES[adapter]):
        objection = judge_sql(sql.replace("\n", newline), adapter, inside, set())
        right = {
            "allow": objection is None,
            "doubt": objection and not objection.certain,
            "refuse": objection == Objection(what),
        }
        if not right[verdict]:
            wrong.append((sql, objection))
    assert wrong == []


def with_each_token_replaced(sql, adapter, value):
    for statement in split(sql, sqlglot_dialect(adapter)):
        for position in range(len(statement.tokens)):
            span = statement.span(position, position)
            yield f"{sql[: span.start]} {value} {sql[span.stop :]}"


@pytest.mark.parametrize("adapter", [adapter for adapter in ADAPTERS if adapter != "fabric"])
def test_no_reason_quotes_a_value_wherever_it_stands(adapter):
    values = ["'the hunter2'", "90210"]
    if adapter in ("postgres", "duckdb"):
        values += ["E'the hunter2'", "$$the hunter2$$"]
    if adapter in ("bigquery", "spark", "databricks"):
        values += ['"the hunter2"', "r'the hunter2'"]
    reasons = set()
    for *_, sql in cases(adapter if TABLES[adapter] else "common"):
        changed = (
            text for value in values for text in with_each_token_replaced(sql, adapter, value)
        )
        for text in (sql, *changed):
            objection = judge_sql(text, adapter, inside, set())
            if objection and re.search("hunter2|90210", objection.what):
                reasons.add((objection.what, text))
    assert reasons == set()


def test_reads_settings_and_transactions_have_no_effects():
    statements = split("begin; set a = 1; select 1; commit; rollback; discard all", "postgres")
    assert [effect for statement in statements for effect in effects_of(statement)] == []


def test_a_view_is_remembered_when_the_text_that_drops_it_is_refused():
    views = set()
    assert judge_sql("create view box.v as table prod.t", "postgres", inside, set(), views) is None
    assert judge_sql("drop view box.v; call f()", "postgres", inside, set(), views)
    assert judge_sql("delete from box.v", "postgres", inside, set(), views).certain


def test_a_temporary_table_is_known_to_its_own_connection_only():
    connection = set()
    assert judge_sql("create temp table t (a int)", "postgres", inside, connection) is None
    assert judge_sql("delete from t", "postgres", inside, connection) is None
    assert judge_sql("delete from t", "postgres", inside, set()) == Objection("deletes from t")


def test_refused_text_makes_no_temporary_table():
    connection = set()
    assert judge_sql("create temp table t (a int); call f()", "postgres", inside, connection)
    assert judge_sql("drop table t", "postgres", inside, connection) == Objection("drops t")


@pytest.mark.parametrize("adapter", ["postgres", "sqlserver", "clickhouse"])
def test_a_large_seed_is_judged_quickly(adapter):
    sql = "insert into box.t values " + ",".join(["(%s,%s,%s,%s,'text')"] * 10_000)
    start = time.process_time()
    assert judge_sql(sql, adapter, inside, set()) is None
    assert time.process_time() - start < 2


VOCABULARY = sorted(
    {word for name in ADAPTERS for *_, sql in cases(*TABLES[name]) for word in sql.split()}
)


@given(st.sampled_from(ADAPTERS), st.lists(st.sampled_from(VOCABULARY) | st.text(max_size=3)))
def test_no_text_hides_an_earlier_write_or_crashes_the_guard(adapter, words):
    text = " ".join(words)
    judge_sql(text, adapter, inside, set())
    assert judge_sql(f"drop table a.b; {text}", adapter, inside, set()) == Objection("drops a.b")


@pytest.mark.parametrize(
    ("adapter", "documented", "quoted", "built", "same"),
    [
        ("snowflake", "order_id", False, "ORDER_ID", True),
        ("snowflake", "order_id", True, "ORDER_ID", False),
        ("postgres", "Order_Id", False, "order_id", True),
        ("postgres", "userName", False, "userName", False),
        ("postgres", '"userName"', False, "userName", True),
        ("bigquery", "order_id", True, "Order_ID", True),
    ],
)
def test_column_names_match_by_the_warehouses_rule(adapter, documented, quoted, built, same):
    assert (column_key(adapter, documented, quoted) == column_key(adapter, built, True)) is same
