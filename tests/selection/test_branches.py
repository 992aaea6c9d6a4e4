"""Whether an edit lies in what only the later runs of a model use."""

from dataclasses import replace

import pytest

from ciguard.selection.branches import Seen, edits_incremental_branch, edits_target_branch
from tests.diff.sides import model, project

BRANCH = "select a from t {% if is_incremental() %} where a > 1 {% endif %}"
IN_MACRO = (
    "{% macro newer(column) %} and true "
    "{% if is_incremental() %} and {{ column }} > 1 {% endif %}{% endmacro %}"
)
CUTOFF = "{% macro cutoff() %} 1 {% endmacro %}"
EARLY_RETURN = (
    "{% macro newer() %}{% if not is_incremental() %}{{ return('') }}{% endif %}"
    "where a > 1{% endmacro %}"
)


def is_edited(code, old, new, macro="", language="sql", same=""):
    assert old in code + macro
    sides = []
    for text in (new, old):
        node = model("m", code.replace(old, text), language=language, materialized="incremental")
        macros = [macro.replace(old, text)] if macro else []
        sides.append(project(node, macros=macros))
    head, base = sides
    seen = Seen(same=set(same.split()))
    return edits_incremental_branch(head, base, head.nodes["m"], base.nodes["m"], seen)


@pytest.mark.parametrize(
    ("code", "macro", "old", "new", "expected"),
    [
        (BRANCH, "", "a > 1", "a > 2", True),
        (BRANCH, "", "select a", "select a, b", False),
        (BRANCH, "", " where a > 1 ", "\n  WHERE a>1 -- new rows\n", False),
        (BRANCH, "", "is_incremental()", "not is_incremental()", True),
        (BRANCH, "", "{% if is_incremental() %} where a > 1 {% endif %}", "", True),
        ("{% if is_incremental() %} x {% else %} first {% endif %}", "", "first", "y", False),
        ("{% if not is_incremental() %} x {% else %} later {% endif %}", "", "later", "y", True),
        ("select {{ 'x' if is_incremental() else 'y' }}", "", "'x'", "'z'", True),
        ("{% set on = is_incremental() %}{% if on %} a > 1 {% endif %}", "", "1", "2", True),
        ("{% if load_relation(this) %} a > 1 {% endif %}", "", "1", "2", True),
        ("{% set n = 3 %}{% if is_incremental() %}{{ n }}{% endif %}", "", "3", "4", True),
        ("{% set n = 3 %}{{ n }}{% if is_incremental() %} x {% endif %}", "", "3", "4", False),
        (
            "{% for n in [3] %}{% if is_incremental() %}{{ n }}{% endif %}{% endfor %}",
            "",
            "3",
            "4",
            True,
        ),
        ("select a from t {{ newer('a') }}", IN_MACRO, "> 1", "> 2", True),
        ("select a from t {{ newer('a') }}", IN_MACRO, "'a'", "'b'", True),
        ("select a from t {{ newer('a') }}", IN_MACRO, "and true", "and 1 = 1", False),
        ("select a from t {{ newer('a') }}", IN_MACRO, "select a", "select b", False),
        ("select a from t {{ newer() }}", EARLY_RETURN, "> 1", "> 2", True),
        ("{% if is_incremental() %}{{ cutoff() }}{% endif %}", CUTOFF, " 1 ", " 2 ", True),
        ("{{ cutoff() }}{% if is_incremental() %} x {% endif %}", CUTOFF, " 1 ", " 2 ", False),
    ],
)
def test_an_edit_counts_where_a_first_run_does_not_render_it(code, macro, old, new, expected):
    assert is_edited(code, old, new, macro) == expected


def test_a_cte_that_the_branch_reads_counts():
    code = (
        "with start as (select 1 as a), cutoff as (select max(a) from start), t as (select 2 as a) "
        "select a from t {% if is_incremental() %} where a > (select * from cutoff) {% endif %}"
    )
    assert is_edited(code, "max(a)", "min(a)")
    assert is_edited(code, "select 1", "select 0")
    assert not is_edited(code, "select 2", "select 3", same="a")


@pytest.mark.parametrize(
    ("cte", "branch", "macro", "expected"),
    [
        ("cutoff as(select 3)", "from cutoff", "", True),
        ("cutoff(day)AS NOT MATERIALIZED(select 3)", "from CUTOFF", "", True),
        ('"cut off" as /* ( */ (select 3)', 'from "cut off"', "", True),
        ("cutoff as (select ')', -- )\n 3)", "from t, cutoff", "", True),
        ("cutoff as (select {{ 3 }})", "from /* the */ cutoff", "", True),
        ("{% set n = 3 %} cutoff as (select {{ n }})", "from cutoff", "", True),
        ("cutoff as (select {% if var('a', 0) > 3 %} 1 {% endif %})", "from cutoff", "", True),
        ("cutoff as (select {{ f() }})", "from cutoff", "f() %} 3", True),
        ("cutoff as (select 3)", "{{ f('cutoff') }}", "f(name) %} from {{ name }}", True),
        ("cutoff as (select 3)", "{{ f() }}", "f() %} from cutoff", True),
        ("{{ f(3) }}", "from cutoff", "f(n) %} cutoff as (select {{ n }})", True),
        ("cut{{ 'off' }} as (select 3)", "from cutoff", "", True),
        ("other as (select 1)", "{{ f() }}", "f() %} 3 {{ 1 if is_incremental() }}", True),
        ("cutoff as (select 3)", "'{{ 1 }}--' from cutoff", "", True),
        ("cutoff as (select 1 -- 3\n)", "from cutoff", "", False),
        ("cutoff as (select 1), other as (select {{ 3 }})", "from cutoff", "", False),
        ("cutoff as (select 3)", "cutoff.day -- from cutoff\n", "", False),
        ("cutoff as (select 3)", "from {{ ref('cutoff') }}", "", False),
    ],
)
def test_a_cte_is_found_however_it_is_written_and_read(cte, branch, macro, expected):
    code = f"with {cte} select a from t {{% if is_incremental() %}} {branch} {{% endif %}}"
    macro = macro and f"{{% macro {macro} {{% endmacro %}}"
    assert is_edited(code, "3", "4", macro) == expected


QUOTED = "{% macro quoted(c) %}{% if target.type == 'x' %}`{{ c }}`{% endif %}{% endmacro %}"
SCHEMA = "{% macro schema() %}{{ target.schema }}{% endmacro %}"
FLAGGED = (
    "{% if target.name == 'prod' %}{% set on = true %}{% endif %}"
    "select a from t {% if on %} where a > 1 {% endif %}"
)
BY_TARGET = "select a from t {% if target.name == 'prod' %} where a > 1 {% endif %}"


@pytest.mark.parametrize(
    ("code", "macro", "old", "new", "expected"),
    [
        (BY_TARGET, "", "a > 1", "a > 2", True),
        (BY_TARGET, "", "select a", "select a, b", False),
        ("{{ rows() }}", "{% macro rows() %}" + BY_TARGET + "{% endmacro %}", "> 1", "> 2", True),
        ("{% set n = 5 if target.name == 'prod' else 1 %} select {{ n }}", "", "5", "6", True),
        ("select a from {{ target.schema }}.t", "", "{{ target.schema }}", "raw", False),
        (BY_TARGET.replace("name", "type"), "", "a > 1", "a > 2", False),
        ("{{ quoted('b') }}" + BY_TARGET, QUOTED, "'b'", "'c'", False),
        ("{{ quoted('b') }}" + BY_TARGET, QUOTED, "`", "'", False),
        ("{{ quoted('b') }}", QUOTED.replace("type", "name"), "'b'", "'c'", True),
        ("{% set s = target.schema %}{% if s == 'live' %} 1 {% endif %}", "", "1", "2", True),
        ("{% if schema() == 'live' %} 1 {% endif %}", SCHEMA, "1", "2", True),
        (FLAGGED, "", "a > 1", "a > 2", True),
        (FLAGGED, "", "select a", "select b", False),
        (
            "{% if x %} y {% elif target.name == 'dev' %} z {% else %} 1 {% endif %}",
            "",
            "1",
            "2",
            True,
        ),
        ("select {{ {'prod': 1}[target.name] }}", "", "1", "2", True),
        ("select 1 from {{ schema() }}.t", SCHEMA, "schema()", "schema(a=1)", False),
    ],
)
def test_an_edit_counts_where_it_depends_on_the_target(code, macro, old, new, expected):
    head, base = (
        project(
            model("m", code.replace(old, text)), macros=[macro.replace(old, text)] * bool(macro)
        )
        for text in (new, old)
    )
    assert edits_target_branch(head, base, head.nodes["m"], base.nodes["m"]) == expected


def test_a_var_whose_value_depends_on_the_target_counts():
    node = model("m", "select {{ var('days') }}")
    value = "{{ 30 if target.name == 'prod' else 3 }}"
    head, base = (project(node, variables={"days": value.replace("30", n)}) for n in ("30", "60"))
    assert edits_target_branch(head, base, node, node)
    assert not edits_target_branch(head, head, node, node)


def test_a_source_whose_name_depends_on_the_target_counts():
    node, source = model("m", "select a from @s"), model("s", "", kind="source")
    schema = "{{ 'live' if target.name == 'prod' else 'copy' }}"
    head, base = (
        project(node, replace(source, entry={"schema": schema.replace("live", name)}))
        for name in ("live", "old")
    )
    assert edits_target_branch(head, base, node, node)
    assert not edits_target_branch(head, head, node, node)


def test_a_column_that_only_the_branch_reads_counts():
    code = (
        "with s as (select id, f(x, 1) as day, cast(y + 2 as date) as other from t), "
        "u as (select id, day + 3 as seen from s) "
        "select id from u {% if is_incremental() %} where u.seen > 0 {% endif %}"
    )
    assert is_edited(code, "+ 3", "+ 4")
    assert is_edited(code, "x, 1", "z, 1")
    assert not is_edited(code, "+ 2", "+ 4")
    assert not is_edited(code, "+ 3", "+ 4", same="id seen")


@pytest.mark.parametrize("edits", [edits_incremental_branch, edits_target_branch])
def test_a_parents_column_that_only_the_branch_reads_counts(edits):
    code = "select id from @p {% if is_incremental() or target.name == 'x' %} where a {% endif %}"
    node = model("m", code, materialized="incremental")
    head, base = (
        project(node, model("p", f"select id, x > {n} as a", materialized="ephemeral"))
        for n in (1, 2)
    )
    assert edits(head, base, node, node)
    assert edits(head, head, node, node, Seen(differing={"a"}))
    assert not edits(head, head, node, node, Seen(differing={"b"}))
    assert not edits(head, head, node, node, Seen(same={"a"}, differing={"a"}))


def test_the_target_branch_of_a_new_ephemeral_parent_counts():
    node, old = model("m", "select a from @p"), model("m", "select a from t")
    head = project(node, model("p", BY_TARGET, materialized="ephemeral"))
    assert edits_target_branch(head, project(old), node, old)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("from (select f() over () from A) ?", "from (select f() over () from A ?)", True),
        ("a from A ? union select a from B", "a from A union select a from B ?", True),
        ("from (select a from A ?), (from B)", "from (select a from A), (from B ?)", True),
        ("f() over () from A ?", "from (select f() over () from (from A) ?)", False),
        ("from (select a from A) ?", "from (select a from A ?)", False),
        ("a from A ?", "a, f() over () from A ?", False),
    ],
)
def test_a_branch_that_is_moved_past_what_combines_rows_counts(before, after, expected):
    def template(sql):
        sql = sql.replace("A", "{{ ref('a') }}").replace("B", "{{ ref('b') }}")
        return "select " + sql.replace("?", "{% if is_incremental() %} where a > 1 {% endif %}")

    assert is_edited(template(before), template(before), template(after)) == expected


def test_a_var_that_the_branch_reads_counts():
    code = "{% if is_incremental() %}{{ var('days') }}{% endif %}"
    node = model("m", code, materialized="incremental")
    head, base = (project(node, variables={"days": days}) for days in (3, 7))
    assert edits_incremental_branch(head, base, node, node)
    assert not edits_incremental_branch(head, head, node, node)


def test_a_python_models_branch_counts():
    code = "def model(dbt, s):\n  df = f(1)\n  if dbt.is_incremental:\n    df = g(2)\n  return df"
    assert is_edited(code, "g(2)", "g(3)", language="python")
    assert not is_edited(code, "f(1)", "f(3)", language="python")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"unique_key": "a"}, {"unique_key": "b"}, True),
        ({"unique_key": "a"}, {"unique_key": ["a"]}, False),
        ({}, {"incremental_strategy": "append"}, True),
        ({}, {"merge_update_columns": ["a"]}, True),
        ({}, {"incremental_predicates": ["a > 1"]}, True),
        ({}, {"tags": ["daily"]}, False),
        ({}, {"post-hook": [{"sql": "{% if is_incremental() %} delete {% endif %}"}]}, True),
        ({"unique_key": "a"}, {"materialized": "table"}, False),
        (
            {"kind": "snapshot", "check_cols": ["a"]},
            {"kind": "snapshot", "check_cols": "all"},
            True,
        ),
    ],
)
def test_config_that_only_later_runs_use_counts(before, after, expected):
    old, new = (
        model("m", "select a from t", **{"materialized": "incremental", **config})
        for config in (before, after)
    )
    assert edits_incremental_branch(project(new), project(old), new, old) == expected
