"""The driver's class or code decides what is an outage, never the words of the SQL or the data."""

import duckdb
import psycopg2
import pytest
from dbt.exceptions import DbtRuntimeError

from ciguard.warehouses.duckdb.gateway import duckdb_outage
from ciguard.warehouses.outages import any_outage, exhausted_resource, outage_error
from ciguard.warehouses.postgres.gateway import postgres_outage
from ciguard.warehouses.snowflake.gateway import snowflake_outage
from tests.gate.projects import on_postgres, unchecked
from tests.support import tiny_project

ALARMING = [
    "Connection Error",
    "connection refused",
    "database has been invalidated",
    "No space left on device",
    "attached in read-only mode",
    "permission denied for table orders",
    "Insufficient privileges",
    "PERMISSION_DENIED: no",
    "390114 (08001): expired",
]


def error_of(send, *arguments):
    """As dbt passes it on."""
    with pytest.raises(DbtRuntimeError) as caught:
        try:
            send(*arguments)
        except Exception as error:
            raise DbtRuntimeError(str(error)) from error
    return caught.value


def test_duckdb(tmp_path):
    file = str(tmp_path / "shop.duckdb")
    duckdb.connect(file).close()
    connection = duckdb.connect(file, read_only=True)
    for words in ALARMING:
        for sql in (
            "select typo = '{}'",
            "select '{}'::int",
            "select error('{}')",
            "from '{}.csv'",
        ):
            assert duckdb_outage(error_of(connection.execute, sql.format(words))) is None
    assert duckdb_outage(error_of(connection.execute, "create schema new")) == "denied"
    connection.close()
    assert duckdb_outage(error_of(connection.execute, "select 1")) == "lost"
    full = duckdb.IOException('IO Error: Could not write file "a.wal": No space left on device')
    assert duckdb_outage(full) == "lost"


@pytest.mark.parametrize(
    "kind", [duckdb.IOException, duckdb.TransactionException, duckdb.FatalException]
)
def test_a_full_disk_is_named_as_one(kind):
    full = kind('Could not write file "a.wal": No space left on device')
    error = outage_error(duckdb_outage(full), "dev", "cause", exhausted_resource(full))
    assert error.message == "The warehouse ran out of disk space: cause"


def test_what_a_statement_ran_out_of_is_named():
    connection = duckdb.connect(config={"memory_limit": "2MB", "temp_directory": ""})
    too_large = error_of(connection.execute, "select list(n) from range(9999999) as numbers (n)")
    assert exhausted_resource(too_large) == "memory"
    assert exhausted_resource(error_of(connection.execute, "select error('Out of Memory')")) is None
    from_bigquery = Exception("400 Resources exceeded during query execution")
    from_bigquery.errors = [{"reason": "resourcesExceeded"}]
    for error, resource in [
        (duckdb.IOException('IO Error: Cannot write "a": No space left on device'), "disk space"),
        (Exception({"C": "XX000", "M": "Disk Full"}), "disk space"),
        (Exception({"C": "53300", "M": "too many connections"}), None),
        (Exception("000123 (53200): Processing aborted"), "memory"),
        (Exception("java.lang.OutOfMemoryError: Java heap space"), "memory"),
        (from_bigquery, "memory or disk space"),
    ]:
        assert exhausted_resource(error) == resource


def test_a_comparison_that_runs_out_of_space_is_listed_and_the_others_go_on(make_repo, postgres):
    sql = "{{{{ config(materialized='table') }}}}\nselect a * 1000 + b as id, md5(b::text) as x\n"
    sql += "from generate_series(1, {}) as a, generate_series(1, 999) as b\n"
    files = {"models/large.sql": sql.format(40), "models/small.sql": sql.format(1)}
    repo = make_repo(tiny_project(on_postgres(postgres) | files))
    [(database,)] = postgres.query("select current_database()")
    for setting in ("temp_file_limit = 0", "work_mem = '1MB'"):
        postgres.query(f'alter database "{database}" set {setting}', "postgres")
    for path in files:
        repo.append(path, "where b > 1\n")
    run = repo.json("check")
    assert run.status != 2, run
    [(name, reason)] = unchecked(run, "data").items()
    assert (name, "ran out of temporary space" in reason) == ("large", True), run


def test_postgres(postgres):
    send = postgres.connect().cursor().execute
    for words in ALARMING:
        for sql in ('select "{}"', "select '{}'::int", "do $$ begin raise '{}'; end $$"):
            assert postgres_outage(error_of(send, sql.format(words))) is None
    missing_file = "do $$ begin raise undefined_file; end $$"
    assert postgres_outage(error_of(send, missing_file)) is None
    assert postgres_outage(error_of(send, "select * from pg_authid")) == "denied"
    assert (
        postgres_outage(error_of(send, "select pg_terminate_backend(pg_backend_pid())")) == "lost"
    )
    assert postgres_outage(error_of(send, "select 1")) == "lost"
    assert postgres_outage(psycopg2.ProgrammingError("can't execute an empty query")) is None


@pytest.mark.parametrize(
    ("message", "outage"),
    [
        ("000606 (57P03): No active warehouse selected in the current session.", "no-compute"),
        ("090073 (22000): Warehouse 'W' cannot be resumed", "no-compute"),
        ("390114 (08001): Authentication token has expired.", "lost"),
        ("250002: Connection is closed", "lost"),
        ("003001 (42501): SQL access control error:", "denied"),
        ("002003 (42S02): Object 'A' does not exist or not authorized.", None),
        ("000630 (57014): Statement reached its statement or warehouse timeout", None),
        ("[INSUFFICIENT_PERMISSIONS] Insufficient privileges:", "denied"),
        ("PERMISSION_DENIED: User does not have USE SCHEMA on Schema 'a.b'.", "denied"),
        ("[RequestId=1a ErrorClass=PERMISSION_DENIED] User does not have SELECT", "denied"),
        ("Error during request to server: timed out", "lost"),
        ("org.apache.hive.service.cli.HiveSQLException: Invalid SessionHandle: [1a]", "lost"),
    ],
)
def test_snowflake_and_databricks(message, outage):
    outage_of = snowflake_outage if message[0].isdigit() else any_outage
    assert outage_of(Exception(message)) == outage


@pytest.mark.parametrize(
    "message",
    [
        "100038 (22018): Numeric value '{}' is not recognized",
        "-20002 (P0001): {}",
        "[CAST_INVALID_INPUT] The value '{}' cannot be cast. SQLSTATE: 22018",
        "[USER_RAISED_EXCEPTION] {} SQLSTATE: P0001",
        "java.lang.RuntimeException: {}",
        "syntax error near\n{}",
    ],
)
def test_quoted_words_are_no_outage_elsewhere(message):
    for outage_of in (any_outage, snowflake_outage):
        assert {outage_of(Exception(message.format(words))) for words in ALARMING} == {None}
