"""A pinned query reads one instant, and is otherwise what the user wrote."""

from contextlib import closing
from datetime import datetime, timezone
from types import SimpleNamespace

import duckdb
import pytest
import sqlglot

from ciguard.backend.pinning import Pinning
from ciguard.model.traits import homes, traits_of
from ciguard.sql.clock import pin_clock

# In Tokyo it is the next day already.
INSTANT = datetime(2020, 2, 29, 20, 30, 40, 123456, timezone.utc)
IN_TOKYO = {
    "timestamp with time zone": "2020-03-01 05:30:40.123456+09",
    "timestamp without time zone": "2020-03-01 05:30:40.123456",
    "timestamp": "2020-03-01 05:30:40.123456",
    "time with time zone": "05:30:40.123456+09",
    "time without time zone": "05:30:40.123456",
    "time": "05:30:40.123456",
    "date": "2020-03-01",
}
ROWS = "(select 1 as id, date '2020-01-01' as day) as t"
QUERIES = [
    "select NOW(), Current_Date, 1 as id",
    "select now()::date, (current_timestamp), cast(localtimestamp as date)",
    f"select current_date - day, count(*) from {ROWS} group by current_date - day",
    f"select distinct on (id) now(), case when id = 2 then null else current_date end from {ROWS}",
    f"select extract(year from now()) y, day is distinct from current_date as d from {ROWS}",
    "select (select current_date), (select max(x) from (select now() as x) as s)",
    "with a as (select now(\n) -- now()\n, 'now()' as t) select * from a",
    f"select current_date, current_date - day as age from {ROWS} order by current_date",
    "select distinct current_date, row_number() over (order by now()) as place",
    "select current_date union all select current_date - 1 order by 1;",
]


@pytest.fixture(params=["duckdb", "postgres"])
def database(request):
    """The adapter's name, and a function that gives a query's columns and rows."""

    def running(cursor):
        def run(sql):
            cursor.execute(sql)
            return [(column[0], column[1]) for column in cursor.description], cursor.fetchall()

        cursor.execute("set timezone = 'Asia/Tokyo'")
        return request.param, run

    if request.param == "duckdb":
        with duckdb.connect() as connection:
            yield running(connection)
    else:
        server = request.getfixturevalue("running_postgres")
        with closing(server.connect("postgres", "postgres")) as connection:
            yield running(connection.cursor())


def test_each_function_keeps_its_type_and_the_sessions_time_zone(database):
    adapter, run = database
    type_of = "typeof" if adapter == "duckdb" else "pg_typeof"
    assert traits_of(adapter).clocks
    for spelling in traits_of(adapter).clocks:
        call = spelling.replace("(n)", "(3)")
        _, [(own_type,)] = run(f"select {type_of}({call})::text")
        sql = f"select {type_of}({call})::text, ({call})::text"
        expected = IN_TOKYO[own_type.lower()]
        if call != spelling:
            expected = expected.replace("123456", "123")
        assert run(pin_clock(sql, adapter, INSTANT))[1] == [(own_type, expected)], call


def test_columns_keep_their_names_and_the_query_its_lines(database):
    adapter, run = database
    for sql in QUERIES:
        pinned = pin_clock(sql, adapter, INSTANT)
        columns, rows = run(pinned)
        own_columns, own_rows = run(sql)
        assert columns == own_columns, sql
        assert rows != own_rows, sql
        assert rows == run(pinned)[1], sql
        assert pinned.count("\n") == sql.count("\n")


@pytest.mark.parametrize(
    "sql",
    [
        "select localtime, current_date from (select 'noon' as localtime, 7 as current_date)",
        "select * exclude (localtime) from (values (1, 2)) t(localtime, id)",
        "from (select 1 localtime) a join (select 1 localtime) b using (localtime)",
        "select localtime, count(*) from (select 'noon' as localtime) group by all",
        "select localtime, count(*) from (select 'noon' as localtime) group by localtime",
        "select * replace (year(now()) > 0 as id) from (select 1 as id)",
        "select {localtime: 1} as s, now: year(today()) > 0",
    ],
)
def test_on_duckdb_a_column_named_like_a_clock_is_a_column(sql):
    own, pinned = duckdb.sql(sql), duckdb.sql(pin_clock(sql, "duckdb", INSTANT))
    assert (pinned.columns, pinned.types) == (own.columns, own.types)
    assert pinned.fetchall() == own.fetchall()


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("duckdb", "select sysdate, getdate(), current_timestamp(), current_timestamp(3)"),
        ("duckdb", "select now() from"),
        ("postgres", "select current_date(), today(), t.current_date, 1 as localtime, mine.now()"),
        ("postgres", "select today from orders cross join current_date as today"),
        ("postgres", "create table t (at timestamptz default now())"),
        ("postgres", "create materialized view v as select now()"),
        ("redshift", "select now() as a, current_timestamp as b"),
        ("snowflake", "select sysdate as a, payload:current_date as b, now() as c"),
        ("snowflake", "select current_date - day from t group by current_date - day"),
        ("bigquery", "select current_date from (select 1 as current_date)"),
        ("spark", "select unix_timestamp(day) as a, getdate() as b"),
        ("trino", "select now() as a"),
    ],
)
def test_what_is_refused_or_no_clock_or_would_be_renamed_stays(adapter, sql):
    assert pin_clock(sql, adapter, INSTANT) == sql


@pytest.mark.parametrize("adapter", [name for name in homes() if traits_of(name).diff_dialect])
def test_every_warehouse_that_is_compared_is_pinned(adapter):
    assert traits_of(adapter).clocks
    for spelling in traits_of(adapter).clocks:
        call = spelling.replace("(n)", "(3)")
        if call.endswith("("):
            call += "'Asia/Tokyo')"
        sql = f"select {call} as a from t where b < (select {call})"
        pinned = pin_clock(sql, adapter, INSTANT)
        assert pinned.count("2020-02-29 20:30:40.123456") + pinned.count("1583008240123") == 2
        sqlglot.parse_one(pinned, adapter)


@pytest.mark.parametrize("adapter", ["bigquery", "spark", "databricks"])
def test_a_parents_column_hides_only_the_bare_word_of_its_name(adapter):
    kept = "select CURRENT_DATE as a, "
    sql = kept + "current_date() as b, current_timestamp as c from parent"
    pinned = pin_clock(sql, adapter, INSTANT, {"current_date"}.__contains__)
    assert pinned.startswith(kept)
    assert pinned.count("2020-02-29") == 2


@pytest.mark.parametrize(
    ("columns", "is_pinned"), [(["id"], True), (["Current_Date"], False), (None, False)]
)
def test_the_parents_of_an_inlined_model_are_asked_for_their_columns(columns, is_pinned):
    def column_names(node_id):
        assert node_id == "source"
        if columns is None:
            raise RuntimeError("It cannot be described.")
        return columns

    nodes = {
        "source": SimpleNamespace(parents=(), is_ephemeral=False),
        "inlined": SimpleNamespace(id="inlined", parents=("source",), is_ephemeral=True),
        "model": SimpleNamespace(id="model", parents=("inlined",), is_ephemeral=False),
    }
    pinning = Pinning(SimpleNamespace(adapter="spark", nodes=nodes), INSTANT, column_names)
    sql = "select current_date as a from inlined"
    assert (pinning.pin("model", sql) != sql) == is_pinned
