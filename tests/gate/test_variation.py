"""What varies by itself is observed, and "identical" is said only of what was seen to be so."""

import pytest

from tests.gate.data_changes import (
    FROM_RAW,
    QUIET,
    copy_of,
    diffs,
    edit,
    project,
    refactored,
    spared,
    statuses,
    table,
    with_test,
)
from tests.gate.projects import duck, unchecked
from tests.support import Repo

STAMPED = f"select id, name || stamp() as label from (select id, status as name {FROM_RAW})"
AGE = f"select id, epoch(current_timestamp) / 86400 - amount as age {FROM_RAW}"
DRAWN = f"with drawn as (select id, uuid() as token {FROM_RAW}) select raw.id, token {FROM_RAW} raw"
JOINED = (
    f"select a.id, b.amount + random() as fee {FROM_RAW} a join {{{{ ref('raw') }}}} b on b.id = "
)
PIVOT = """\
{% set query = "select id from " ~ ref('raw') ~ " order by random()" %}
select 1 as one {% for id in (run_query(query).columns[0] if execute else []) %}
    , {{ id }} as c{{ id }} {% endfor %} from (select 1 as id)"""
SNAPSHOT = (
    "{% snapshot history %}{{ config(target_schema='s', unique_key='id', strategy='check', "
    f"check_cols='all') }}}} select id {FROM_RAW} where id > 0 {{% endsnapshot %}}"
)
MODELS = {
    "aging": refactored(table(AGE)),
    "below_aging": copy_of("aging"),
    "aged_otherwise": (table(AGE), table(AGE.replace("- amount", "- amount - 10"))),
    "loads": tuple(table(f"select 1 as id, date '2024-03-0{day}' as sysdate") for day in (4, 5)),
    "load_days": table("select sysdate as day from {{ ref('loads') }}"),
    "labelled": refactored(table(STAMPED)),
    "below_labelled": copy_of("labelled"),
    "far_below_labelled": table("select id from {{ ref('below_labelled') }}"),
    "relabelled": (table(STAMPED), table(STAMPED.replace("name ||", "upper(name) ||"))),
    "below_relabelled": copy_of("relabelled"),
    "shuffled": f"select id, random() as place {FROM_RAW}",
    "reading_chance": refactored(copy_of("shuffled")),
    "repeating": tuple(table(f"{DRAWN} join drawn on drawn.id = {to}") for to in ("raw.id", 1)),
    "dealt": tuple(table(f"select id, {score} as score {FROM_RAW}") for score in ("id", "13 - id")),
    "blurred": table("select id, score + random() as score from {{ ref('dealt') }}"),
    "rejoined": (table(JOINED + "a.id"), table(JOINED + "13 - a.id")),
    "by_score": table("select id from {{ ref('dealt') }} order by score"),
    "best": table("select * from {{ ref('by_score') }} limit 3"),
    "sampled": refactored(
        table("select * from (select range as id from range(200) using sample 99)")
    ),
    "pivoted": refactored(table(PIVOT)),
    "ranked": tuple(table(f"select id {FROM_RAW} order by id {way}") for way in ("desc", "asc")),
    "passing_on": copy_of("ranked"),
    "top": table("select * from {{ ref('passing_on') }} limit 3"),
    "first_rule": table("select channel from {{ ref('rules') }} limit 1"),
    "refunds": refactored(table(f"select * from (select id {FROM_RAW} where amount < 0)")),
    "events": table(f"select id {FROM_RAW} union all select id from {{{{ ref('refunds') }}}}"),
    "balance": tuple(table(f"select {cents} / 100 as total") for cents in (2500000025, 2500000027)),
    "tolerant": tuple(
        table(f"select {cents} / 100 as total") for cents in (2500000025, 2500000027)
    ),
}
FILES = {
    "seeds/rules.csv": "channel\nbrand\nother\n",
    "snapshots/history.sql": SNAPSHOT,
    "dbt_project.yml": "name: shop\nprofile: shop\n"
    "on-run-start: ['create or replace macro stamp() as cast(now() as varchar)']\n",
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    # As people write it, which YAML reads as text.
    tolerant = {
        "name": "tolerant",
        "config": {"meta": {"ciguard": {"diff": {"tolerance": "1e-9"}}}},
    }
    content = project(MODELS, tolerant, with_test("labelled"), files=FILES)
    repo = Repo.create(tmp_path_factory.mktemp("variation") / "repo", content)
    edit(repo, MODELS)
    repo.write("seeds/rules.csv", "channel\nother\nbrand\n")
    repo.edit("snapshots/history.sql", "id > 0", "id >= 1")
    return repo.json("check", "--expect-same")


def left_out(run, name):
    return [column["name"] for column in diffs(run)[name]["ignored"]]


def test_the_clock_is_compared_like_any_column(checked):
    for name in ("aging", "history"):
        assert (statuses(checked)[name], left_out(checked, name)) == ("identical", [])
    assert spared(checked) == {"below_aging"}
    for name in ("aged_otherwise", "loads", "load_days"):
        assert statuses(checked)[name] == "differs"


def test_an_unedited_column_that_varies_is_left_out_and_all_below_it_is_compared(checked):
    expected = {
        "labelled": ["label"],
        "below_labelled": ["label"],
        "far_below_labelled": [],
        "reading_chance": ["place"],
    }
    for name, columns in expected.items():
        assert (statuses(checked)[name], left_out(checked, name)) == ("identical", columns)


def test_what_varies_and_may_be_the_changes_doing_is_listed_and_fails(checked):
    reasons = unchecked(checked, "data")
    expected = {
        "relabelled": "differ in `label`",
        "below_relabelled": "as it reads relabelled",
        "repeating": "because of `uuid`",
        "blurred": "differ in `score`",
        "rejoined": "differ in `fee`",
        "sampled": "because of `sample`",
        "pivoted": "its columns only moved",
        "refunds": "no rows",
    }
    assert reasons.keys() == expected.keys()
    failed = {finding["node"] for finding in checked.findings("data-changed")}
    for name, words in expected.items():
        assert words in reasons[name]
        assert name not in statuses(checked)
        assert f"model.shop.{name}" in failed


def test_the_child_of_an_empty_model_is_compared(checked):
    assert statuses(checked)["events"] == "identical"


def test_another_order_of_rows_spares_nothing(checked):
    found = statuses(checked)
    assert [found[name] for name in ("rules", "ranked", "passing_on")] == ["identical"] * 3
    assert found["by_score"] == "identical"
    assert [found[name] for name in ("first_rule", "top", "best")] == ["differs"] * 3


def test_two_cents_in_millions_differ_unless_the_model_allows_for_them(checked):
    assert diffs(checked)["balance"]["columns"][0]["largest_change"] == 8e-10
    assert statuses(checked)["tolerant"] == "identical"


def test_a_source_that_is_being_loaded_gets_no_advice_to_refresh_and_hides_no_edit(make_repo):
    def loaded(name, amount):
        """Its hook stands in for the loader: a row arrives after each of its builds."""
        hook = f"insert into raw.{name} select max(id) + 1, 1 from raw.{name}"
        return (
            f"{{{{ config(materialized='incremental', unique_key='id', post_hook='{hook}') }}}}"
            f"select id, {amount} as amount from raw.{name}"
        )

    def total(rows):
        hook = "insert into raw.total select max(id) + 1, 1 from raw.total"
        query = f"select 1 as id, sum(amount) as amount from raw.total where {rows}"
        return f"{{{{ config(materialized='table', post_hook='{hook}') }}}} {query}"

    models = {
        "inert": (loaded("inert", "amount"), loaded("inert", "amount + 0")),
        "tenfold": (loaded("tenfold", "amount"), loaded("tenfold", "amount * 10")),
        "total": (total("id > 0"), total("id > 5")),
    }
    # This snapshot is not edited itself, but is built since it reads an edited view.
    history = (
        "{% snapshot history %}{{ config(unique_key='id', strategy='check', check_cols='all', "
        "post_hook='insert into raw.history select max(id) + 1, 1 from raw.history') }}"
        "select id, amount from raw.history, {{ ref('unit') }}{% endsnapshot %}"
    )
    view = "{{ config(materialized='view') }} select "
    models["unit"] = (view + "1 as n", view + "1 + 0 as n")
    files = {"ciguard.yml": QUIET + "hooks: all\n", "snapshots/history.sql": history}
    repo = make_repo(project(models, with_test("total"), files=files))
    for name in ("inert", "tenfold", "total", "history"):
        rows = "select range as id, 5 as amount from range(50)"
        duck(
            repo / "shop.duckdb",
            f"create schema if not exists raw; create table raw.{name} as {rows}",
        )
    edit(repo, models)
    run = repo.json("check")
    assert statuses(run) == {"tenfold": "differs", "unit": "identical"}, run
    assert diffs(run)["tenfold"]["rows"]["changed"] == 50
    assert "a source is being loaded" in unchecked(run, "data")["inert"]
    assert "differ in `amount`" in unchecked(run, "data")["total"]
    assert run.json["deploy"]["full_refresh"] == ["model.shop.tenfold"]
    assert run.json["deploy"]["migration"] == []


def test_the_limit_goes_to_what_is_edited_then_to_what_is_below_a_difference(make_repo):
    revenue = "select id, {} as amount from {{{{ ref('copy') }}}}"
    models = {
        "staged": (table(f"select id {FROM_RAW}"), f"select id {FROM_RAW}"),
        "copy": copy_of("staged"),
        "revenue": (table(revenue.format(100)), table(revenue.format(1))),
        "report": copy_of("revenue"),
        "added": ("", copy_of("revenue")),
        "viewed": refactored(f"select id {FROM_RAW}"),
        "reader": copy_of("viewed"),
        "priced": (table("select 1 as price"), table("select 2 as price")),
        "bill": copy_of("priced"),
        "summary": copy_of("bill"),
    }
    repo = make_repo(project(models, files={"ciguard.yml": QUIET + "diff: {limit: 6}\n"}))
    edit(repo, models)
    run = repo.json("check")
    assert statuses(run) == {
        "revenue": "differs",
        "report": "differs",
        "added": "new",
        "priced": "differs",
        "bill": "differs",
        "summary": "differs",
        "viewed": "identical",
    }
    for name in ("staged", "reader"):
        assert "`diff.limit`" in unchecked(run, "data")[name]


def test_a_view_that_was_kept_with_an_old_instant_is_built_again(make_repo):
    reader = "select *, {} as take from {{{{ ref('clock') }}}}"
    models = {"clock": "select now() as seen", "reader": (reader.format(1), reader.format(2))}
    repo = make_repo(project(models))
    edit(repo, models)
    assert repo.json("test").status == 0
    repo.write("models/reader.sql", reader.format(3))
    assert "clock" in repo.json("test").names("parent")
