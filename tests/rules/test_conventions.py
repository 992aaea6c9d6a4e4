import re
from dataclasses import replace

import pytest

from ciguard.commands.reference import list_rules
from ciguard.model.errors import CiguardError
from ciguard.model.project import Node, TestDetails
from ciguard.model.settings import Options
from ciguard.rules.built_in.written_tables import written_tables
from ciguard.rules.catalog import RULES
from ciguard.rules.manual import renewed
from ciguard.rules.scope import in_project, matches
from tests.rules.sketch import change, found, project, verdict, verdict_on
from tests.support import ROOT

FILES = {
    "models/staging/stg_a.sql": "select 1 as id",
    "models/staging/b.sql": "select id from @mart",
    "models/marts/mart.sql": "select id from @stg_a",
    "models/schema.yml": """
        models:
          - name: stg_a
            config: {meta: {owner: ann}}
            columns: [{name: id, tests: [unique, not_null]}]
          - name: b
            meta: {owner: ""}
            columns: [{name: id, tests: [unique]}]
    """,
    "models/marts/mart.yml": """
        models:
          - name: mart
            tests: [{dbt_utils.unique_combination_of_columns: {combination_of_columns: [id]}}]
    """,
}


@pytest.mark.parametrize(
    ("rule", "setting", "nodes"),
    [
        ("model-name", {"pattern": "^stg_", "include": ["models/staging"]}, ["b"]),
        ("model-name", {"pattern": {"models": "^m", "staging": "^b"}}, ["stg_a"]),
        ("model-name", {"pattern": {"models/staging": "^stg_", "marts": "^fct"}}, ["mart", "b"]),
        ("key-untested", "error", ["b"]),
        ("required-meta", {"keys": ["owner"]}, ["mart", "b"]),
        ("required-meta", {"keys": ["owner"], "exclude": ["models/marts/"]}, ["b"]),
        ("layer-order", {"layers": ["models/staging", "models/marts"]}, ["b"]),
        ("layer-order", {"layers": ["marts", "staging"]}, ["mart"]),
        ("yaml-per-model", "warning", ["stg_a", "b"]),
    ],
)
def test_a_convention_is_off_until_it_is_named(rule, setting, nodes):
    assert found(verdict(None, FILES), rule) == []
    assert found(verdict(None, FILES, rules={rule: setting}), rule) == nodes


@pytest.mark.parametrize(
    ("rule", "setting", "labels"),
    [
        ("column-name", "error", ["a.Total"]),
        ("column-name", {"names": {"boolean": "^is_", "date": "_on$"}}, ["a.paid"]),
        ("column-name", {"types": {"^is_": "boolean", "_on$": ["date", "time"]}}, ["a.is_late"]),
        ("required-columns", {"columns": ["total", "id"]}, ["a.id"]),
        ("required-columns", {"columns": {"paid": "text", "total": "decimal"}}, ["a.paid"]),
        ("required-columns", {"columns": ["paid"], "kinds": ["seed"]}, ["s.paid"]),
        ("model-name", {"pattern": "^a", "kinds": ["model", "seed"]}, ["s"]),
        ("model-undocumented", {"kinds": ["model", "seed"]}, ["a", "s"]),
        ("required-meta", {"keys": ["owner"], "kinds": ["seed"]}, ["s"]),
    ],
)
def test_conventions_for_columns_and_for_other_kinds(rule, setting, labels):
    files = {
        "a.sql": "select true as paid, 1 as is_late, current_date as made_on, 1.5 as Total",
        "s.csv": "select 1 as id",
    }
    assert found(verdict(None, files, rules={rule: setting}), rule) == labels


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("select id,\nCASE when a then 1 end from t", 2),
        ("select sum(a)\n\nover (), 1 from t", 3),
        ("select '--', 'a\nb', case when a then 1 end from t", 2),
        ("select 1 from t group\nby 1", 1),
        ("select 'case', \"join\", use_case, over from t -- join\n/* case */", None),
        ("{% if (x) %}select {{ a | join(',') }}{% endif %}", None),
    ],
)
def test_logic_needs_a_unit_test(code, line):
    def lines(head):
        result = verdict_on(change(None, head), rules={"logic-untested": "error"})
        return [finding.line for finding in result.findings if finding.rule == "logic-untested"]

    head = project({"a.sql": code})
    assert lines(head) == ([line] if line else [])
    details = TestDetails(("a",), arguments={"given": [], "model": "a"})
    test = Node("t", "unit_test", "t", "shop", "t.yml", parents=("a",), test=details)
    assert lines(replace(head, nodes={**head.nodes, "t": test})) == []


@pytest.mark.parametrize(
    ("access", "config", "setting", "is_found"),
    [
        ("public", {"contract": {"enforced": False}}, "error", True),
        ("public", {"contract": {"enforced": True}}, "error", False),
        ("protected", {}, "error", False),
        ("protected", {}, {"access": ["protected"]}, True),
        ("protected", {"materialized": "ephemeral"}, {"access": ["protected"]}, False),
    ],
)
def test_a_contract_is_required_by_access(access, config, setting, is_found):
    head = project({"a.sql": "select 1 as id"})
    node = replace(head.nodes["a"], config=config, properties={"access": access})
    both = change(None, replace(head, nodes={"a": node}))
    result = verdict_on(both, rules={"required-contract": setting})
    assert bool(found(result, "required-contract")) == is_found


def test_the_settings_of_the_data_diff_are_no_waiver():
    entry = "models: [{name: a, meta: {ciguard: {diff: false}}}]"
    assert verdict(None, {"a.sql": "select 1", "a.yml": entry}).notices == []


def test_a_convention_that_cannot_work_says_why():
    with pytest.raises(CiguardError, match="has no `layers`"):
        verdict(None, FILES, rules={"layer-order": "error"})


@pytest.mark.parametrize("rule", ["source-undocumented", "source-freshness"])
def test_a_source_is_judged_when_it_is_new_or_made_worse(rule):
    text = "sources:\n  - name: raw\n    tables:\n      - name: a\n      - name: b\n"
    bad = Node("b", "source", "raw.b", "shop", "s.yml")
    good = replace(bad, description="Rows.", has_freshness=True)

    def judged(before, after):
        base = project({"s.yml": text}, nodes={node.id: node for node in before})
        head = project({"s.yml": text}, nodes={node.id: node for node in after})
        result = verdict_on(change(base, head), rules={rule: "error"})
        return [(finding.rule, finding.line) for finding in result.findings]

    assert judged([], [bad]) == judged([good], [bad]) == [(rule, 5)]
    assert judged([bad], [replace(bad, tags=("x",))]) == judged([], [good]) == []


def test_a_second_hard_coded_table_is_new_beside_an_old_one():
    base = {"a.sql": "select 1 from raw.one"}
    edit = {"a.sql": "select 1 from raw.one\njoin raw.two on true"}
    result = verdict(base, edit, enforce="new", rules={"hard-coded-table": "error"})
    [finding] = result.findings
    assert (finding.path, finding.line) == ("a.sql", 2) and "raw.two" in finding.message


@pytest.mark.parametrize(
    ("code", "tables"),
    [
        ("select extract(year from d), a is distinct from b from {{ ref('a') }}", {}),
        ("select * from {{ source('raw', 'a') }} a, unnest(a.x), generate_series(1, 2)", {}),
        ("with a as (select 1) select * from a -- from raw.b\n/* join raw.c */", {}),
        ("select 'from raw.b' from information_schema.tables, pg_class", {}),
        ("{{ config(alias='x') }}\n{{ dbt_utils.union_relations([ref('a')]) }}", {}),
        ("select a from {{ ref('a') }} where true\n{{ dbt_utils.group_by(1) }}", {}),
        (
            "select {%for c in x%}c{%if not loop.last%},{%endif%}{%endfor%} from t",
            {"t": 1},
        ),
        ('{# raw.a #}\nselect a.id\nfrom "raw"."a" a', {"raw.a": 3}),
        ("select orders.id\nfrom {{ ref('orders') }}\njoin orders on true", {"orders": 3}),
        ("select 1 from {{ target.schema }}.orders", {"{{ target.schema }}.orders": 1}),
        ("select 1 from raw.{{ table }}, raw.events_{{ year }}", {}),
        (
            "select 1 from {%if a%}\nx.a {% elif b %}\nx.b {% else %}\n{{ ref('c') }} {% endif %}",
            {"x.a": 2, "x.b": 3},
        ),
        (
            "select 1 from {{ ref('a') }}\n{% if is_incremental() %}\n"
            "where d > (select max(d) from {{ this }} join ops.runs on true)\n{% endif %}",
            {"ops.runs": 3},
        ),
        ("select from where from", None),
    ],
)
def test_hard_coded_tables(code, tables):
    assert written_tables(code, "postgres", None) == tables


def test_hard_coded_tables_on_bigquery():
    code = "select 1 from {{ ref('a') }} o, o.items join `my-project.raw.b` on true"
    assert written_tables(code, "bigquery", None) == {"my-project.raw.b": 1}


def test_the_compiled_sql_stands_in_where_the_jinja_hides_the_structure():
    code = "{{ ctes('a') }}, b as (select 1 from raw.b) select * from a, b"
    compiled = "with a as (select 1 from db.dev.a), b as (select 1 from raw.b) select * from a, b"
    assert written_tables(code, "postgres", None) is None
    assert written_tables(code, "postgres", compiled) == {"raw.b": 1}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("models/staging", True),
        ("./models/staging/", True),
        ("models\\staging", True),
        ("models/staging/shop/stg_a.sql", True),
        ("models/**/stg_*.sql", True),
        ("stg_*", True),
        ("models/*.sql", False),
        ("models/stag", False),
        ("dbt/models", False),
    ],
)
def test_paths_are_relative_to_the_dbt_project(pattern, expected):
    path = in_project(project({}, directory="dbt"), "dbt/models/staging/shop/stg_a.sql")
    assert matches(path, [pattern]) == expected


def test_the_rules_page_is_current():
    page = (ROOT / "docs/reference/rules.md").read_text("utf-8")
    assert renewed(page) == page
    outdated = page.replace("dbt cannot parse the project.", "An older text.")
    assert outdated.count("An older text.") == 2 and renewed(outdated) == page


def test_the_rules_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(f"\n{name} " in "\n" + list_rules(None, Options()).text for name in RULES)
    assert "layers: [" in list_rules("layer-order", Options()).text
    with pytest.raises(CiguardError) as error:
        list_rules("colum-stale", Options())
    assert "`column-stale`" in error.value.fix


def test_the_catalog_has_the_rules_of_every_module():
    written = set()
    for module in (ROOT / "ciguard/rules/built_in").glob("*.py"):
        code = module.read_text("utf-8")
        written.update(re.findall(r'^@built_in\(\s*"([\w-]+)"', code, re.MULTILINE))
    assert "model-name" in written
    assert written <= RULES.keys()
