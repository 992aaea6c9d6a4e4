import duckdb
import pytest

from ciguard.sql.type_families import type_family, types_disagree


@pytest.mark.parametrize(
    ("adapter", "family", "types"),
    [
        ("postgres", "integer", "int8; bigint; INT; pg_catalog.int4; bigserial; int not null"),
        ("postgres", "decimal", "numeric; numeric(38,0); Decimal (10, 2); money"),
        ("postgres", "float", "double  precision; float8; real"),
        ("postgres", "text", 'character varying(256); bpchar; "char"'),
        ("postgres", "time", "time(3) with time zone; timetz"),
        ("postgres", "timestamp", "timestamp(6) without time zone; timestamptz"),
        ("postgres", "array", "integer[]; mood[]; int array; text[3][3]"),
        ("postgres", "other", "uuid; interval day to second; bit varying(3); int4range"),
        ("postgres", None, "mood; date.mine; ; {{ dbt.type_int() }}; integr"),
        ("snowflake", "integer", "NUMBER(38,0); number; numeric(10); int"),
        ("snowflake", "decimal", "NUMBER(38, 2); decfloat"),
        ("snowflake", "json", "VARIANT; OBJECT"),
        ("snowflake", "struct", "OBJECT(a NUMBER)"),
        ("snowflake", "timestamp", "TIMESTAMP_NTZ(9); datetime"),
        ("oracle", "decimal", "number; number(*,2)"),
        ("bigquery", "decimal", "NUMERIC; bignumeric(40, 0)"),
        ("bigquery", "array", "ARRAY<STRUCT<a INT64>>"),
        ("bigquery", "struct", "RECORD; struct<a array<int64>>"),
        ("redshift", "json", "super"),
        ("sqlserver", "boolean", "bit"),
        ("sqlserver", "text", "nvarchar(max)"),
        ("clickhouse", "text", "LowCardinality(Nullable(String)); FixedString(2)"),
        ("clickhouse", "integer", "Nullable(UInt8)"),
        ("databricks", "integer", "long; byte"),
        ("trino", "struct", "row(a integer)"),
    ],
)
def test_families(adapter, family, types):
    for text in types.split(";"):
        assert type_family(adapter, text) == family, text


def test_each_of_duckdbs_names_for_a_type_agrees_with_what_it_builds():
    database = duckdb.connect()
    names = [name for (name,) in database.sql("select type_name from duckdb_types()").fetchall()]
    names += ["struct(a int[])", "struct(a int)[]", "map(int, int)"]
    compared = 0
    for name in set(names):
        try:
            [(built,)] = database.sql(f"select typeof(null::{name})").fetchall()
        except duckdb.Error:
            continue
        if type_family("duckdb", name):
            assert type_family("duckdb", name) == type_family("duckdb", built), name
            compared += 1
    assert compared > 60


@pytest.mark.parametrize(
    ("adapter", "written", "built", "disagree"),
    [
        ("postgres", "int8", "integer", False),
        ("postgres", "numeric", "integer", True),
        ("postgres", "mood", "integer", False),
        ("snowflake", "number", "NUMBER(10,2)", False),
        ("snowflake", "integer", "NUMBER(10,2)", True),
        ("snowflake", "number(10,2)", "NUMBER(38,0)", True),
        ("snowflake", "number", "FLOAT", True),
    ],
)
def test_only_a_sure_difference_counts(adapter, written, built, disagree):
    assert types_disagree(adapter, written, built) == disagree
