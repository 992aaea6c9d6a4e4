"""A name whose text stays the same comes to mean something else."""

from dataclasses import replace

import pytest

from ciguard.selection.planner import make_plan
from ciguard.selection.receipt_keys import receipt_keys
from tests.selection.harness import parse
from tests.support import tiny_project

SOURCE = "version: 2\nsources: [{name: raw, schema: %s, tables: [{name: rows}]}]\n"
MACRO = "{%% macro %s() %%}%s{%% endmacro %%}"
UNIT_TEST = """\
version: 2
unit_tests:
  - name: mocks_people
    model: by_package
    given: [{input: ref('people'), rows: [{id: 1}]}]
    expect: {rows: [{id: 1}]}
"""
METRIC = """\
version: 2
semantic_models:
  - name: PACKAGE_rows
    model: ref('metricflow_time_spine')
    defaults: {agg_time_dimension: date_day}
    entities: [{name: PACKAGE_day, type: primary, expr: date_day}]
    dimensions: [{name: date_day, type: time, type_params: {time_granularity: day}}]
    measures: [{name: PACKAGE_days, agg: count, expr: date_day}]
metrics: [{name: days, label: PACKAGE, type: simple, type_params: {measure: PACKAGE_days}}]
"""
CRM = "dbt_packages/crm"
WITHOUT_SHADOWS = {
    "packages.yml": "packages: [{package: acme/crm, version: 1.0.0}]\n",
    f"{CRM}/dbt_project.yml": "name: crm\nconfig-version: 2\nmodels: {crm: {+schema: crm}}\n",
    f"{CRM}/models/people.sql": "select 1 as id",
    f"{CRM}/models/in_package.sql": "select * from {{ ref('people') }}",
    f"{CRM}/models/sources.yml": SOURCE % "crm",
    f"{CRM}/macros/all.sql": "{% macro tax() %}{{ adapter.dispatch('tax', 'crm')() }}{% endmacro %}"
    + MACRO % ("default__tax", 1),
    "models/by_name.sql": "select * from {{ ref('people') }}",
    "models/below.sql": "select * from {{ ref('by_name') }}",
    "models/by_package.sql": "select * from {{ ref('crm', 'people') }}",
    "models/at_run_time.sql": "-- {{ ref('crm', 'people') }}\n"
    "select * from {% if execute %}{{ ref('people') }}{% endif %}",
    "models/by_source.sql": "select * from {{ source('raw', 'rows') }}",
    "models/by_macro.sql": "select {{ crm.tax() }} as tax",
    "models/unit.yml": UNIT_TEST,
}
SHADOWS = {
    "models/people.sql": "select 2 as id",
    "models/sources.yml": SOURCE % "shop",
    "macros/tax.sql": MACRO % ("default__tax", 2),
}
READERS = {"by_name", "below", "in_package", "at_run_time", "mocks_people"}


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    def parse_with(files):
        root = tmp_path_factory.mktemp("resolution")
        for path, text in tiny_project({**WITHOUT_SHADOWS, **files}).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        return parse(root)

    return parse_with


@pytest.fixture(scope="module")
def plain(parsed):
    return parsed({})


@pytest.fixture(scope="module")
def shadowed(parsed):
    return parsed(SHADOWS)


def assert_selects(expected, one, other):
    """In both directions, and no receipt of one side holds on the other."""
    common = one.nodes.keys() & other.nodes.keys()
    for head, base in ((one, other), (other, one)):
        built = common.intersection(make_plan(head, base).to_build)
        assert {head.nodes[node_id].short_name for node_id in built} == expected
        new, old = receipt_keys(head, built), receipt_keys(base, built)
        assert [node_id for node_id in built if new[node_id] == old[node_id]] == []


def test_a_model_a_source_and_a_macro_that_shadow_a_packages_come_and_go(plain, shadowed):
    assert_selects({*READERS, "by_source", "by_macro"}, plain, shadowed)
    reasons = make_plan(plain, shadowed).nodes["model.shop.by_name"].reasons
    assert [reason.text for reason in reasons] == [
        "now reads people",
        "no longer reads shop.people",
    ]


@pytest.mark.parametrize(
    "disabling",
    [
        {"models/people.sql": "{{ config(enabled=false) }} select 2 as id"},
        {"models/people.yml": "version: 2\nmodels: [{name: people, config: {enabled: false}}]"},
    ],
    ids=["code", "yaml"],
)
def test_a_model_that_shadows_a_packages_is_disabled_and_enabled(parsed, shadowed, disabling):
    assert_selects(READERS, parsed({**SHADOWS, **disabling}), shadowed)


def test_a_ref_in_on_run_start_bears_on_every_node(plain, shadowed):
    def with_hook(project):
        hook = {"on-run-start": ["select * from {{ ref('people') }}"]}
        root = replace(project.packages["shop"], settings=hook)
        return replace(project, packages={**project.packages, "shop": root})

    everything = {node.name for node in plain.nodes.values() if node.kind != "source"}
    assert_selects(everything, with_hook(plain), with_hook(shadowed))


def test_a_model_that_reads_a_metric_follows_its_definition(parsed):
    files = {
        "models/metricflow_time_spine.sql": "select current_date as date_day",
        "models/by_metric.sql": "select '{{ metric('days').label }}' as label",
    }
    own = parsed({**files, "models/metrics.yml": METRIC.replace("PACKAGE", "shop")})
    packaged = parsed({**files, f"{CRM}/models/metrics.yml": METRIC.replace("PACKAGE", "crm")})
    assert_selects({"by_metric"}, own, packaged)
