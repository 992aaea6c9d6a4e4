import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciguard.dialects import column_key
from ciguard.engine.statements import Refusal, judge_sql

ADAPTERS = ["duckdb", "postgres", "redshift", "bigquery", "snowflake", "spark"]
CASE = re.compile(r"^(allow|doubt|refuse) ?(.*?): (.*(?:\n    .*)*)", re.MULTILINE)


def inside(database, schema):
    return database in (None, "db") and schema == "box"


def cases(name):
    return CASE.findall(Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8"))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("adapter", [*ADAPTERS, "trino", "one-that-nobody-knows"])
def test_verdicts(adapter, newline):
    wrong = []
    for verdict, what, sql in cases("common") + (cases(adapter) if adapter in ADAPTERS else []):
        refusal = judge_sql(sql.replace("\n", newline), adapter, inside, set())
        right = {
            "allow": refusal is None,
            "doubt": refusal and not refusal.certain,
            "refuse": refusal == Refusal(what),
        }
        if not right[verdict]:
            wrong.append((sql, refusal))
    assert wrong == []


def test_a_temporary_table_is_known_to_its_own_connection_only():
    connection = set()
    assert judge_sql("create temp table t (a int)", "postgres", inside, connection) is None
    assert judge_sql("delete from t", "postgres", inside, connection) is None
    assert judge_sql("delete from t", "postgres", inside, set()) == Refusal("deletes from t")


def test_refused_text_makes_no_temporary_table():
    connection = set()
    assert judge_sql("create temp table t (a int); call f()", "postgres", inside, connection)
    assert judge_sql("drop table t", "postgres", inside, connection) == Refusal("drops t")


def test_a_large_seed_is_judged_quickly():
    sql = "insert into box.t values " + ",".join(["(%s,%s,%s,%s,'text')"] * 10_000)
    start = time.process_time()
    assert judge_sql(sql, "postgres", inside, set()) is None
    assert time.process_time() - start < 2


VOCABULARY = sorted({word for name in ADAPTERS for *_, sql in cases(name) for word in sql.split()})


@given(st.sampled_from(ADAPTERS), st.lists(st.sampled_from(VOCABULARY) | st.text(max_size=3)))
def test_no_text_hides_an_earlier_write_or_crashes_the_guard(adapter, words):
    text = " ".join(words)
    judge_sql(text, adapter, inside, set())
    assert judge_sql(f"drop table a.b; {text}", adapter, inside, set()) == Refusal("drops a.b")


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
