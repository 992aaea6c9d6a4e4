"""What dbt and the warehouse say, made fit for a report."""

import pytest

from ciguard.engine.empty import name_subqueries
from ciguard.engine.locating import failing_line, line_in_template, source_line
from ciguard.engine.messages import tidy, without_data
from ciguard.engine.sandbox import Sandbox
from ciguard.engine.secrets import Secrets


@pytest.mark.parametrize(
    "message",
    [
        'invalid input syntax for type integer: "ada@example.com"',
        "Conversion Error: Could not convert string 'ada@example.com' to INT32",
        "violates not-null constraint\nDETAIL:  Failing row contains (1, ada@example.com, null).",
        "duplicate key value violates\nDETAIL:  Key (email)=(ada@example.com) already exists.",
        "Bad int64 value: ada@example.com",
        "Numeric value 'ada@example.com' is not recognized",
        'Could not parse string "ada@example.com" according to format\nada@example.com\n^\n',
    ],
)
def test_values_of_rows_are_masked(message):
    assert "ada" not in without_data(message, "select email from people")


def test_names_and_literals_of_the_sql_stay():
    assert '"12x"' in without_data('invalid input syntax for type integer: "12x"', "select '12x'")
    assert '"other"' in without_data('column "other" does not exist', "select 1")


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


def test_secrets_come_from_the_profile_and_the_environment(monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_GIT", "from-the-environment")
    monkeypatch.setenv("PASS", "indirect-value")
    output = {
        "password": "{{ env_var('PASS') }}",
        "token": "dbt",
        "keyfile_json": {"private_key": "line-one\nline-two", "project_id": "acme"},
        "path": "md:db?motherduck_token=inline-value",
    }
    text = "from-the-environment indirect-value dbt line-two inline-value; dbtx acme"
    assert Secrets([output]).scrub(text) == "***** ***** ***** ***** *****; dbtx acme"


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
    assert name_subqueries(f"from {emptied}{dbts_alias}{rest}") == f"from {emptied}{alias}{rest}"
