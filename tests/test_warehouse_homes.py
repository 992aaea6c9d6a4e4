"""Each warehouse's folder: what it may import, and what is made of its driver's errors."""

import subprocess
import sys
from pkgutil import resolve_name

import duckdb
import pytest

from ciguard.model.run import FailedStatement
from ciguard.model.traits import Traits, homes, traits_of
from ciguard.redaction.messages import LEFT_OUT, safe_message
from ciguard.redaction.source_text import SourceText
from ciguard.run.remedies import likely_remedy
from tests.diff.sides import model

SQL = "select email from people group by 1"
COMPILER = "SQL compilation error: error line 1 at position 7\n"


def test_traits_import_only_the_model():
    script = (
        "import sys; before = set(sys.modules)\n"
        "from ciguard.model.traits import homes, traits_of\n"
        "for name in homes(): traits_of(name)\n"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    allowed = {"ciguard", "ciguard.warehouses", *(f"ciguard.warehouses.{n}" for n in homes())}
    others = {name for name in loaded if name.split(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("ciguard.model")} == allowed


@pytest.mark.parametrize("adapter", homes())
def test_what_the_traits_name_exists(adapter):
    traits = traits_of(adapter)
    names = [traits.diff_dialect, traits.clock_parser]
    # BigQuery's classes need its client, which only the matrix installs.
    if adapter != "bigquery":
        names += [traits.gateway, traits.warehouse]
    assert all(callable(resolve_name(name)) for name in names if name)


@pytest.mark.parametrize("adapter", ["", "gateway", "duckdb.gateway", "unheard_of"])
def test_an_unknown_adapter_has_the_defaults(adapter):
    assert traits_of(adapter) == Traits()


def snowflake(number, state, message):
    error = Exception(f"{number:06d} ({state}): {message}")
    error.sqlstate, error.raw_msg = state, message
    return "snowflake", error, str(error)


def redshift(state, message, **fields):
    return "redshift", Exception({"C": state, "M": message, **fields}), message


def databricks(message):
    return "databricks", Exception(message), message


def on_duckdb(sql):
    with pytest.raises(duckdb.Error) as caught:
        duckdb.execute(sql)
    return "duckdb", caught.value, str(caught.value)


def cause_and_fix(failure, sql=SQL):
    adapter, error, said = failure
    wrapped = type("DbtDatabaseError", (Exception,), {"__module__": "dbt"})(said)
    wrapped.__cause__ = error
    statement = FailedStatement(sql, wrapped)
    message = f"Database Error in model m\n  {said}"
    cause = safe_message(message, SourceText(sql, reads_rows=False), adapter, statement)
    return cause, likely_remedy(model("m", sql), message, True, adapter, statement)


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (snowflake(904, "42000", COMPILER + "invalid identifier 'P.MAIL'"), "Use a column"),
        (snowflake(979, "42601", COMPILER + "[P.ID] is not a valid group by expression"), "group"),
        (snowflake(1003, "42000", COMPILER + "syntax error line 1 unexpected ','."), "comma"),
        (snowflake(1789, "42601", COMPILER + "invalid number of result columns"), "union"),
        (snowflake(2003, "02000", COMPILER + "Schema 'A.B' does not exist"), "Check that name"),
        (redshift("42703", 'column "mail" does not exist in people'), "Use a column"),
        (redshift("42601", 'syntax error at or near "frm"', P="14"), "comma"),
        (databricks("[UNRESOLVED_COLUMN.WITH_SUGGESTION] No `mail`. SQLSTATE: 42703"), "Use a col"),
        (databricks(f"[PARSE_SYNTAX_ERROR] Syntax error at 'x'.\n== SQL ==\n{SQL}"), "comma"),
    ],
)
def test_an_error_about_the_text_keeps_its_cause_and_its_fix(failure, advice):
    cause, fix = cause_and_fix(failure)
    assert cause == failure[2]
    assert advice in fix


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (snowflake(100038, "22018", "Numeric value 'ada, ambiguous' is not recognized"), "Clean"),
        (snowflake(100038, "22018", "Numeric value 'SQL compilation error ada'"), "Clean"),
        (snowflake(1015, "22023", COMPILER + "needs to be constant, found 'ada'"), "compile"),
        (snowflake(904, "42000", "Uncaught exception: " + COMPILER + "'ada'"), "compile"),
        (redshift("22P02", 'invalid input syntax for integer: "ada group by"', P="8"), "Clean"),
        (redshift("42703", 'column "ada" does not exist', W="PL/pgSQL function"), "Use a column"),
        (databricks("[CAST_INVALID_INPUT] 'ada ambiguous'. SQLSTATE: 22018"), "Clean"),
        (databricks("[INVALID_FORMAT.MISMATCH_INPUT] 'ada'. SQLSTATE: 42601"), "compile"),
        (databricks("[UNRESOLVED_COLUMN] No `x`.\n'Project\n+- Filter (a = ada)"), "Use a column"),
        (on_duckdb("select 'ada, ambiguous'::int"), "Clean"),
    ],
)
def test_an_error_that_may_quote_a_row_keeps_its_fix_alone(failure, advice):
    cause, fix = cause_and_fix(failure)
    assert "ada" not in cause and cause.endswith(LEFT_OUT)
    assert advice in fix


@pytest.mark.parametrize("table", ["identifier($name)", "table($name)"])
def test_a_name_from_a_variable_may_be_a_row(table):
    failure = snowflake(2003, "42S02", COMPILER + "Object 'ADA' does not exist or not authorized.")
    cause, _ = cause_and_fix(failure, f"select * from {table}")
    assert "ADA" not in cause
