"""What dbt and the warehouse say, made fit for a report."""

import duckdb
import psycopg2
import pytest

from ciguard.dbt.core.subqueries import name_subqueries
from ciguard.jinja.error_lines import failing_line, line_in_template, source_line
from ciguard.model.run import FailedStatement
from ciguard.model.sandbox import Sandbox
from ciguard.redaction.explainer import reads_only_fixtures
from ciguard.redaction.messages import (
    LEFT_OUT,
    outage_message,
    safe_message,
    tidy,
    without_quoted_data,
)
from ciguard.redaction.source_text import SourceText


def said(message, code="select email from people", adapter="other", sent=None):
    """What a report says when the warehouse fails `code`, or the SQL that was `sent` for it."""
    source = SourceText(code, reads_rows=sent is not None)
    statement = FailedStatement(sent or code, ValueError(message))
    safe = safe_message(f"Database Error in model a\n  {message}", source, adapter, statement)
    return safe.removeprefix("ValueError: ").removesuffix(f"\n{LEFT_OUT}")


@pytest.mark.parametrize(
    ("adapter", "message", "expected"),
    [
        ("bigquery", "Bad int64 value: ada l", "Bad int64 value: …"),
        ("bigquery", "Unrecognized name: emial; Did you mean mail? at [1:8]", None),
        (
            "bigquery",
            "403 Access Denied: Table stagign:raw.t: User does not have permission to query "
            "table stagign:raw.t, or perhaps it does not exist.",
            None,
        ),
        (
            "snowflake",
            "Numeric value 'it's 4' is not recognized",
            "Numeric value … is not recognized",
        ),
        ("snowflake", "SQL compilation error:\ninvalid identifier 'EMAIL'", None),
        ("duckdb", "Binder Error: No '+(VARCHAR, INTEGER_LITERAL)'", None),
        ("other", "Binder Error: ada", "Binder Error: …"),
        ("other", "Kein Datum: 1815-12-10", "…"),
        ("other", 'column "ada" does not exist', "column … does not exist"),
        ("other", 'column "email" does not exist', None),
        (
            "duckdb",
            "Binder Error: JSON path error near 'ada'",
            "Binder Error: JSON path error near …",
        ),
        ("duckdb", "Binder Error: '+(ENUM('ada'))'\nLINE 1: x", "Binder Error: '+(ENUM(…))'"),
    ],
)
def test_only_what_is_known_to_be_safe_is_said(adapter, message, expected):
    assert said(message, adapter=adapter) == (expected or message)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select o.typo from o", 'does not have a column named "typo"'),
        ("select id, count(*) from o", 'column "id" must appear in the GROUP BY clause'),
        ("select id from o union select id, id from o", "the same number of result columns"),
        ("select * exclude (typo) from o", 'Column "typo" in EXCLUDE list not found'),
        ("select id from o where sum(id) > 1", "WHERE clause cannot contain aggregates"),
        ("select id > 'a'::text from o", "Cannot compare values of type INTEGER and type VARCHAR"),
    ],
)
def test_an_everyday_mistake_below_a_pivot_is_still_explained(query, expected):
    with pytest.raises(duckdb.Error) as caught:
        duckdb.connect().execute(f"with o as (select 1 as id, 2 as lovelace) {query}")
    statement = FailedStatement(query, caught.value)
    source = SourceText(query, reads_rows=False, meets_pivot=True)
    safe = safe_message(str(caught.value), source, "duckdb", statement)
    assert expected in safe
    assert "lovelace" not in safe


def test_a_literal_of_the_sql_stays_unless_it_is_part_of_a_value():
    error = "invalid input syntax for type integer: "
    assert said(f'{error}"12x"', "select '12x'") == f'{error}"12x"'
    assert said(f'{error}"a 12x b"', "select '12x'") == f"{error}…"


def test_what_a_template_put_into_the_sql_is_left_out():
    error = 'Binder Error: Referenced column "{}" not found!\nCandidate bindings: "mail"\nLINE 1: x'
    cut = said(error.format("lovel"), "select {{ x }}", "duckdb", sent="select Lovelace")
    assert cut == 'Binder Error: Referenced column "…" not found!\nCandidate bindings: "mail"'


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("with a as (select 1 as n) select n + 1 from a", True),
        ("with a as (select 1 as n) select n from raw.a", False),
        ("select (select max(n) from a)", False),
        ("select * from read_csv('a.csv')", False),
        ("select lookup(1)", False),
        ("", False),
    ],
)
def test_a_unit_tests_rows_show_only_if_they_come_from_its_fixtures(sql, expected):
    assert reads_only_fixtures(sql, "duckdb") == expected


def test_a_denial_is_whole_unless_a_function_worded_it(postgres):
    def denial(sql):
        with pytest.raises(psycopg2.errors.InsufficientPrivilege) as caught:
            postgres.query(sql)
        return outage_message(caught.value, "postgres")

    assert denial("table pg_authid") == "permission denied for table pg_authid"
    assert "Ada" not in denial("do $$ begin raise '%', 'Ada' using errcode = '42501'; end $$")


def test_a_quotation_that_lint_has_cut_is_left_out():
    source = SourceText("select {{ x }}", reads_rows=True)
    assert without_quoted_data("Unparsable: \"a' ada...", source) == "Unparsable: …"
    assert without_quoted_data("Move 'select'.", source) == "Move 'select'."


def test_a_message_names_the_schema_and_not_the_sandbox():
    schema = Sandbox.for_one_run("abcdef").schema("dev")
    message = f"Database Error in model a (a.sql)\n  relation {schema}.b is gone\n  LINE 1: x\n  ^"
    assert tidy(message) == "relation dev.b is gone"


def test_a_line_of_the_statement_is_found_in_the_template():
    template = (
        "select\n{% for n in [1, 2] %}\n  nope_{{ n }},\n{% endfor %}\n  id\nfrom {{ ref('a') }}"
    )
    statement = "create table t as (\nselect\n\n  nope_1,\n\n  nope_2,\n\n  id\nfrom s.a\n)"
    for message in ("LINE 4:   nope_1,", "Unrecognized name: nope_1 at [4:3]"):
        assert source_line(statement, failing_line(message, statement), template) == 3


def test_schemas_stay_apart_and_fit_postgres():
    sandbox = Sandbox.for_one_run("abcdef")
    originals = [("a" * 80, ""), ("a" * 81, ""), ("x", ""), ("X", ""), ("x", "archive"), ("é", "")]
    names = {sandbox.schema(*original) for original in originals}
    assert len(names) == len(originals)
    assert all(len(name.encode()) <= 63 for name in names)
    assert {Sandbox.of_schema(name.upper()) for name in names} == {sandbox}
    assert {Sandbox.of_schema(f"{name}2") for name in names} == {None}


def test_an_entry_that_dbt_refuses_is_found_by_its_name():
    message = "Invalid models config given in a.yml @ models: {'name': 'b', 'description': None}"
    assert line_in_template(message, "models:\n- name: b_1\n- name: b\n", is_yaml=True) == 3


@pytest.mark.parametrize("dbts_alias", ["", " _dbt_limit_subq_t"])
@pytest.mark.parametrize(
    ("rest", "alias"),
    [
        (" as o", ""),
        (" -- where\n o", ""),
        (' "O"', ""),
        ("", ' "t"'),
        (", u", ' "t"'),
        (")", ' "t"'),
        (" /* o */\nLEFT join u", ' "t"'),
    ],
)
def test_an_emptied_table_goes_by_its_alias_or_its_name(dbts_alias, rest, alias):
    emptied = '(select * from "d"."s"."t" where false limit 0)'
    named = name_subqueries(f"from {emptied}{dbts_alias}{rest}", "duckdb")
    assert named == f"from {emptied}{alias}{rest}"
