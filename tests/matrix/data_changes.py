"""Models whose columns each change in a way that a comparison could get wrong.

A case has a column's name, and its SQL in the base and in the head.
"""

from tests.gate.data_changes import QUIET

# Each adapter's names for a double, for text, and for a decimal with some places.
TYPES = {
    "duckdb": ("double", "text", "decimal(38, {})"),
    "postgres": ("float8", "text", "decimal(38, {})"),
    "redshift": ("float8", "varchar", "decimal(38, {})"),
    "snowflake": ("double", "varchar", "decimal(38, {})"),
    "bigquery": ("float64", "string", "numeric"),
    "spark": ("double", "string", "decimal(38, {})"),
}
# How each adapter writes an array, and a struct with the field `x`.
NESTED = {
    "duckdb": ("[{}]", "struct_pack(x := {})"),
    "postgres": ("array[{}]", "array[{}]"),
    "bigquery": ("[{}]", "struct({} as x)"),
    "spark": ("array({})", "named_struct('x', {})"),
}
OWN_TYPES = {
    "snowflake": {
        "variant": ("parse_json('{\"a\": 1}')", "parse_json('{\"a\": 2}')"),
        "clock": ("cast('01:00:00.000001' as time)", "cast('01:00:00.000002' as time)"),
    },
    "bigquery": {
        "document": ("parse_json('[1]')", "parse_json('[2]')"),
        "raw_bytes": ("from_hex('ff')", "from_hex('fe')"),
    },
    "spark": {
        "mapping": ("map('a', 1)", "map('a', 2)"),
        "raw_bytes": ("unhex('ff')", "unhex('fe')"),
    },
}
MOMENTS = [f"cast('2024-01-01 00:00:00.00000{digit}' as timestamp)" for digit in (1, 2)]


def different(adapter):
    double, text, _ = TYPES[adapter]
    cases = {
        "letter_case": ("'a'", "'A'"),
        "blank": ("'a'", "'a '"),
        "emptied": ("''", f"cast(null as {text})"),
        "flag": ("true", "false"),
        "large": ("9007199254740993", "9007199254740992"),
        "small_step": (f"cast(1 as {double})", f"cast(1.00000001 as {double})"),
        "not_a_number": (f"cast('NaN' as {double})", f"cast('inf' as {double})"),
        "moment": tuple(MOMENTS),
        "no_number": ("7", "'seven'"),
    }
    if adapter in NESTED:
        array, struct = (form.format for form in NESTED[adapter])
        cases["split"] = array("'a, b'"), array("'a', 'b'")
        cases["inner_moment"] = struct(MOMENTS[0]), struct(MOMENTS[1])
        cases["inner_step"] = tuple(map(array, cases["small_step"]))
    return cases | OWN_TYPES.get(adapter, {})


def alike(adapter):
    double, _, decimal = TYPES[adapter]
    return {
        "noise": (f"cast('0.3' as {double})", f"cast('0.30000000000000004' as {double})"),
        "same_nan": (f"cast('NaN' as {double})",) * 2,
        "widened": ("7", f"cast(7 as {decimal.format(8)})"),
        "midnight": ("cast('2024-01-01' as date)", "cast('2024-01-01' as timestamp)"),
    }


def alike_inside(adapter):
    if adapter not in NESTED:
        return {}
    array, struct = (form.format for form in NESTED[adapter])
    return {"inner_noise": tuple(array(struct(value)) for value in alike(adapter)["noise"])}


def select(cases, is_head, rows=12):
    columns = "".join(f",\n    {sides[is_head]} as {name}" for name, sides in cases.items())
    numbers = " union all ".join(f"select {number} as id" for number in range(1, rows + 1))
    return f"select\n    id{columns}\nfrom ({numbers}) as numbers\n"


def changed(adapter):
    return {"amount": ("id * 10", "id * 20"), **different(adapter), **alike(adapter)}


def explained(adapter, is_head):
    """Half of the rows change. Every type is among the columns that might tell which."""
    cases = {name: (base, base) for name, (base, _) in different(adapter).items()}
    cases["method"] = ("case when id > 12 then 'coupon' else 'card' end",) * 2
    cases["status"] = "'open'", "case when id > 12 then 'paid' else 'open' end"
    cases["amount"] = "10", "case when id > 12 then 20 else 10 end"
    return select(cases, is_head, rows=24)


def files(adapter, is_head):
    same = alike(adapter) | alike_inside(adapter) | {"home": ("'{{ this.schema }}'",) * 2}
    models = {
        "by_key": select(changed(adapter), is_head, rows=11 if is_head else 12),
        "whole_rows": select(changed(adapter), is_head),
        "explained_by_key": explained(adapter, is_head),
        "explained_whole_rows": explained(adapter, is_head),
        "alike_by_key": select(same, is_head),
        "alike_whole_rows": select(same, is_head),
    }
    written = {
        "ciguard.yml": QUIET,
        "tests/few_rows.sql": "-- It fails on both sides.\n"
        "with found as (select * from {{ ref('alike_by_key') }})\n"
        "select id, noise from found where id > 10\n",
    }
    for name, sql in models.items():
        options = {"key": ["id"]} if "by_key" in name else {}
        if "explained" in name:
            options["by"] = ["method"]
        meta = f", meta={ {'ciguard': {'diff': options}} }" if options else ""
        written[f"models/{name}.sql"] = f"{{{{ config(materialized='table'{meta}) }}}}\n{sql}"
    return written
