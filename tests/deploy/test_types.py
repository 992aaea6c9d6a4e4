"""`column-mistyped` compares families, and follows `enforce`. An old type may lose values."""

from dataclasses import replace

import pytest

from ciguard.model.project import Column
from ciguard.sql.column_types import holds_every_value
from tests.rules.sketch import change, found, project, verdict_on


def side(built, written):
    sketch = project({"models/a.sql": f"select cast(null as {built}) as n"})
    node = replace(sketch.nodes["a"], columns=(Column("N", data_type=written),))
    return replace(sketch, nodes={"a": node})


def mistyped(base, head, **settings):
    return found(verdict_on(change(base, head), **settings), "column-mistyped")


@pytest.mark.parametrize(
    ("built", "written", "is_found"),
    [
        ("bigint", "int8", False),
        ("varchar", "character varying(10)", False),
        ("varchar", "our_own_type", False),
        ("varchar", None, False),
        ("varchar", "double", True),
        ("date", "timestamp", True),
    ],
)
def test_only_another_family_is_found(built, written, is_found):
    assert mistyped(None, side(built, written)) == ["a.N"] * is_found


def test_an_old_mismatch_is_debt_and_an_edit_of_the_yaml_alone_is_not():
    assert mistyped(side("date", "int"), side("bigint", "text"), enforce="new") == ["a.N"]
    assert mistyped(side("int", "text"), side("bigint", "text"), enforce="new") == []
    assert mistyped(side("int", "text"), side("bigint", "text")) == ["a.N"]
    assert mistyped(side("int", "int"), side("int", "text"), enforce="new") == ["a.N"]


@pytest.mark.parametrize(
    ("adapter", "wide", "narrow"),
    [
        ("snowflake", "number(10,2)", "number(8,0)"),
        ("snowflake", "number(38,0)", "number(1,0)"),
        ("snowflake", "number", "number(37,0)"),
        ("snowflake", "float", "number(10,0)"),
        ("snowflake", "character varying(16777216)", "character varying(5)"),
        ("duckdb", "decimal(12,4)", "decimal(10,2)"),
        ("duckdb", "bigint", "uinteger"),
        ("duckdb", "decimal(18,3)", "integer"),
        ("duckdb", "bigint[]", "integer[]"),
        ("postgres", "numeric", "numeric(10,2)"),
        ("postgres", "integer", "numeric(9,0)"),
        ("postgres", "text", "character varying(10)"),
        ("postgres", "double precision", "real"),
        ("postgres", "timestamp without time zone", "timestamp(0) without time zone"),
        ("bigquery", "bignumeric", "numeric"),
        ("bigquery", "datetime", "date"),
    ],
)
def test_the_wider_type_holds_the_narrower_and_not_the_reverse(adapter, wide, narrow):
    assert holds_every_value(wide, narrow, adapter)
    assert not holds_every_value(narrow, wide, adapter)


@pytest.mark.parametrize(
    ("adapter", "one", "other"),
    [
        ("snowflake", "number(38,0)", "number(10,2)"),
        ("snowflake", "number(10,2)", "number(10,4)"),
        ("snowflake", "timestamp_ntz", "timestamp_tz"),
        ("duckdb", "decimal(10,2)", "double"),
        ("duckdb", "varchar", "integer"),
    ],
)
def test_neither_type_holds_the_other(adapter, one, other):
    assert not holds_every_value(one, other, adapter)
    assert not holds_every_value(other, one, adapter)
