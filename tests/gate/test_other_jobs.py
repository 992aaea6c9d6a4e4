"""What breaks production although this target's `dbt build` passes, and what only seems to."""

import json

from tests.support.repo import tiny_project

QUIET = (
    "format: false\nrules: {model-undocumented: off, model-untested: off, column-unlisted: off,"
    " column-undescribed: off, lint: off}\n"
)
PROJECT = """\
name: shop
profile: shop
models:
  shop:
    scratch: {+enabled: "{{ (target.schema != 'analytics') | as_bool }}"}
    hourly: {+tags: [hourly]}
"""
SELECTORS = """\
selectors:
  - {name: everything, definition: "fqn:*", description: Not only the hourly ones}
  - {name: hourly, definition: "tag:hourly"}
  - {name: never, definition: "tag:never"}
  - {name: edited, definition: "state:modified"}
"""
SEMANTIC = """\
models:
  - name: days
    time_spine: {standard_granularity_column: date_day}
    columns: [{name: date_day, granularity: day}]
semantic_models:
  - name: rides
    model: ref('rides')
    defaults: {agg_time_dimension: ridden_on}
    entities: [{name: order, type: primary}]
    dimensions: [{name: ridden_on, type: time, type_params: {time_granularity: day}}]
    measures:
      - {name: trips, agg: sum, expr: 1}
      - {name: tips, agg: sum, expr: long_gone}
      - {name: takings, agg: sum, expr: fare * 2}
"""
RIDES = {
    "models/days.sql": "select date '2024-01-01' as date_day",
    "models/rides.sql": """select 1 as "order", date '2024-01-01' as ridden_on, 5 as fare""",
}
SOURCES = """\
sources:
  - name: raw
    schema: "raw_{{ target.name }}"
    config: {freshness: {warn_after: {count: 1, period: day}}}
    tables:
      - {name: orders, identifier: Order, quoting: {identifier: true}, loaded_at_field: synced_at}
      - {name: parcels, loaded_at_field: synced_at}
      - {name: absent, loaded_at_field: synced_at}
      - {name: scans, identifier: parcels, loaded_at_query: "select max(synced_at) from {{ this }}"}
"""


def project(files):
    return tiny_project({"ciguard.yml": QUIET, "models/orders.sql": "select 1 as id", **files})


def places(run):
    return sorted((each["rule"], each["path"], each["line"]) for each in run.findings())


def listed(run, check):
    return [each["reason"] for each in run.json["unchecked"] if each["check"] == check]


def test_a_ref_that_production_disables_and_an_emptied_selector_are_found(make_repo):
    files = {"models/scratch/rates.sql": "select 1 as id", "models/hourly/stock.sql": "select 1 a"}
    repo = make_repo(project({"dbt_project.yml": PROJECT, "selectors.yml": SELECTORS, **files}))
    repo.write("models/orders.sql", "select id from {{ ref('rates') }}")
    repo.edit("dbt_project.yml", "[hourly]", "[every_hour]")
    expected = {("parse-error", "models/orders.sql", 1), ("selector-emptied", "selectors.yml", 3)}

    for command in ("check", "test"):
        run = repo.json(command)
        assert set(places(run)) == expected, run
    assert "does not parse for the target `prod`" in run.findings("parse-error")[0]["message"]
    assert "chose stock, and now" in run.findings("selector-emptied")[0]["message"]

    # Production's target need not render, and keeps its schema all the same.
    unset = "path: \"{{ env_var('NOT_SET') }}\", schema: analytics"
    repo.edit("profiles.yml", "path: shop.duckdb, schema: analytics", unset)
    assert set(places(repo.json("verify"))) >= expected

    # What main has too is listed, and an edit of the selectors alone is looked at.
    repo.commit()
    repo.git("branch", "--force", "main")
    repo.edit("selectors.yml", "fqn:*", "fqn:gone")
    assert places(repo.json("check")) == [("selector-emptied", "selectors.yml", 2)]
    repo.write("models/scratch/more.sql", "select 1 as id")
    run = repo.json("verify")
    assert not run.findings("parse-error")
    assert "the project does not parse for prod, nor does main" in listed(run, "target")


def test_a_history_that_moves_only_in_production_is_found(make_repo):
    snapshot = (
        "{% snapshot plans %}{{ config(unique_key='id', strategy='check', check_cols='all', "
        "target_schema='history' if target.name == 'prod' else target.schema) }} select 1 as id "
        "{% endsnapshot %}"
    )
    naming = (
        "{% macro generate_schema_name(name, node) %}"
        "{{ 'live' if target.name == 'prod' else target.schema }}{% endmacro %}"
    )
    files = {
        "snapshots/plans.sql": snapshot,
        "macros/naming.sql": naming,
        "models/log.sql": "{{ config(materialized='incremental') }} select 1 as id",
    }
    repo = make_repo(project(files))

    def messages():
        return [each["message"] for each in repo.json("verify").findings("relation-moved")]

    repo.edit("snapshots/plans.sql", "'history'", "'archive'")
    (message,) = messages()
    assert "plans moves from `history.plans` to `archive.plans`. It needs a migration" in message

    repo.write("snapshots/plans.sql", snapshot)
    repo.edit("macros/naming.sql", "'live'", "'marts'")
    # CI often lacks the variables of production's target.
    unset = "path: \"{{ env_var('NOT_SET') }}\", schema: analytics"
    repo.edit("profiles.yml", "path: shop.duckdb, schema: analytics", unset)
    (message,) = messages()
    assert "log moves from `live.log` to `marts.log`. It starts afresh" in message

    repo.write("ciguard.yml", "rules: {relation-moved: off}\n")
    assert messages() == []


def test_a_variable_that_only_production_needs_is_listed(make_repo):
    repo = make_repo(project({"dbt_project.yml": PROJECT}))
    code = "select {{ env_var('RATE') if target.name == 'prod' else 1 }} as id"
    repo.write("models/orders.sql", code)

    run = repo.json("verify")

    assert not run.findings("parse-error")
    assert any("it needs the variable RATE" in reason for reason in listed(run, "target"))

    repo.delete("profiles.yml")
    repo.append("ciguard.yml", "adapter: duckdb\n")
    assert any("no profile here" in reason for reason in listed(repo.json("verify"), "target"))


def test_an_edited_semantic_model_and_end_hook_are_tried_though_nothing_is_built(make_repo):
    repo = make_repo(project({**RIDES, "models/semantic.yml": SEMANTIC}))
    repo.edit("models/semantic.yml", "fare * 2", "fair * 2")
    repo.append(
        "dbt_project.yml",
        "on-run-end:\n"
        '  - "{% for name in schemas %}create view {{ name }}.v as select 1;{% endfor %}"\n'
        '  - "insert into log values {% for each in results %}(1){% endfor %}"\n'
        '  - "analyse tabel x y"\n'
        '  - "{{ no_such_macro() }}"\n',
    )

    for command in ("check", "test"):
        run = repo.json(command)
        assert places(run) == [
            ("build-failed", "dbt_project.yml", 8),
            ("build-failed", "dbt_project.yml", 9),
            ("expression-failed", "models/semantic.yml", 14),
        ], run
        (old,) = listed(run, "expressions")
        assert "fails on main too" in old and "long_gone" in old

    run = repo.json("verify")
    assert "the semantic model rides needs a warehouse" in listed(run, "expressions")[0]
    assert listed(run, "hook")

    # A measure's column that is renamed is one error.
    repo.git("checkout", "--", "dbt_project.yml", "models")
    repo.edit("models/rides.sql", "as fare", "as price")
    errors = [each for each in repo.json("check").findings() if each["severity"] == "error"]
    assert [each["rule"] for each in errors] == ["column-removed"]


def test_a_receipt_vouches_only_for_the_semantic_model_that_was_tried(make_repo):
    semantic = SEMANTIC.replace("long_gone", "1")
    repo = make_repo(project({**RIDES, "models/semantic.yml": semantic}))
    repo.edit("models/rides.sql", "5 as fare", "'5' as fare")
    repo.edit("models/semantic.yml", "fare * 2", "length(fare)")
    assert not places(repo.json("test"))
    assert not listed(repo.json("verify"), "expressions")

    repo.write("models/semantic.yml", semantic)

    assert listed(repo.json("verify"), "expressions")
    (failure,) = repo.json("test").findings("expression-failed")
    assert failure["path"] == "models/semantic.yml"


def test_postgres_tries_freshness_and_end_hooks_and_reads_a_quoted_source(make_repo, postgres):
    postgres.query(
        'create schema raw_prod; create table raw_prod."Order" as select 1 id, now() synced_at;'
        "create table raw_prod.parcels as select 1 as id, timestamp '2001-01-01' as synced_at"
    )
    outputs = {"ci": postgres.target("ci"), "prod": postgres.target("prod")}
    files = {
        "dbt_project.yml": "name: shop\nprofile: shop\nquoting: {identifier: false}\n",
        "profiles.yml": json.dumps({"shop": {"target": "ci", "outputs": outputs}}),
        "ciguard.yml": f"{QUIET}defer: prod\n",
        "models/sources.yml": SOURCES,
        "models/orders.sql": "select id from {{ source('raw', 'orders') }}",
    }
    repo = make_repo(project(files))
    repo.append("models/orders.sql", " where id > 0")
    edited = SOURCES.replace("synced_at", "synced_at::date")
    repo.write(
        "models/sources.yml",
        edited.replace("parcels, loaded_at_field: synced", "parcels, loaded_at_field: syncd"),
    )
    repo.append(
        "dbt_project.yml",
        "on-run-end:\n  - commit; drop table raw_prod.parcels; commit\n  - analyse tabel x y\n",
    )

    run = repo.json("check")

    assert places(run) == [
        ("build-failed", "dbt_project.yml", 6),
        ("expression-failed", "models/sources.yml", 7),
    ], run
    assert [diff["status"] for diff in run.json["diffs"]] == ["identical"]
    (old,) = listed(run, "expressions")
    assert "raw.absent" in old and "fails on main too" in old
    assert postgres.query("select id from raw_prod.parcels") == [(1,)]


def test_a_model_that_reads_a_sibling_without_ref_is_listed_with_what_follows(make_repo):
    ephemeral = "{{ config(materialized='ephemeral') }}"
    files = {
        "models/scores.sql": "select 1 as id, 5 as wins",
        "models/summary.sql": "select * from {{ ref('orders') }} join dev.scores using (id)",
        "models/report.sql": "select * from {{ ref('summary') }}",
        "models/report.yml": "models: [{name: report, columns: [{name: id, tests: [unique]}]}]",
        "tests/scored.sql": "from {{ ref('orders') }} join dev.scores using (id) where wins < 0",
        "models/hooked.sql": "{{ config(post_hook='from dev.scores') }} from {{ ref('orders') }}",
        "models/wins.sql": "select * from {{ ref('scores') }}",
        "models/unread.sql": ephemeral + "from {{ ref('orders') }} join dev.scores using (id)",
        "models/unread_wins.sql": ephemeral + "from {{ ref('scores') }}",
        "models/raw.yml": "sources: [{name: raw, tables: [{name: scores}]}]",
        "models/stg_scores.sql": "select * from {{ source('raw', 'scores') }}",
    }
    repo = make_repo(project(files))
    repo.write("models/orders.sql", "select 2 as id")

    for command in ("test", "verify"):
        run = repo.json(command)
        assert run.status == 0, run
        assert sorted(listed(run, "build"), reverse=True) == [
            *["it reads scores without `ref()`, and so does not find it here, on main either"] * 3,
            "it needs summary, which reads a model without `ref()`",
        ]
        assert len(listed(run, "tests")) == 2

    # It is the change's fault where the change took the `ref` away.
    repo.write("models/wins.sql", "select * from dev.scores")
    repo.write("models/unread_wins.sql", ephemeral + "from dev.scores")
    # A missing source is no sibling, though it has a model's name.
    repo.append("models/stg_scores.sql", " where wins > 0")
    failed = {each["node"] for each in repo.json("check").findings("build-failed")}
    assert failed == {"model.shop.wins", "model.shop.unread_wins", "model.shop.stg_scores"}
