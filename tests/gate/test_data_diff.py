"""`check` says what a change does to the data, and builds nothing below what is identical."""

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
from tests.gate.projects import duck_sandboxes, on_postgres, properties, results, unchecked
from tests.support import Repo

PLAIN = f"select id, amount {FROM_RAW}"
INCREMENTAL = (
    "{{ config(materialized='incremental') }}\n" + PLAIN + "\n{% if is_incremental() %} "
    "where id > (select max(id) from {{ this }}) {% endif %}"
)
IN_PRODUCTION = PLAIN + " {% if target.name == 'prod' %} where id > 1 {% endif %}"
NUMBERED = f"select id, row_number() over (order by id) as place {FROM_RAW}"
UNSTEADY = (
    "{{{{ config(meta={{'ciguard': {{'diff': {{'key': ['id']}}}}}}) }}}} select range as id, "
    "{0} as amount, case when range < 5 then {0} + random() end as other from range(40)"
)
STAMPS = "'{{ run_started_at }}' as started, '{{ invocation_id }}' as run, '{{ this }}' as place"
MODELS = {
    "filtered": (table(PLAIN), table(f"select id, amount * 2 as amount {FROM_RAW} where id > 2")),
    "filtered_max": table("select max(id) as id from {{ ref('filtered') }}"),
    "below_max": copy_of("filtered_max"),
    "same": refactored(table(PLAIN)),
    "same_child": copy_of("same"),
    "same_grandchild": copy_of("same_child"),
    "needed": copy_of("same"),
    "joined": table("select id from {{ ref('needed') }} join {{ ref('filtered') }} using (id)"),
    "same_view": refactored(PLAIN),
    "view_reader": copy_of("same_view"),
    "below_reader": copy_of("view_reader"),
    "inlined": (
        "{{ config(materialized='ephemeral') }}" + PLAIN,
        "{{ config(materialized='ephemeral') }}" + PLAIN + " where id > 1",
    ),
    "inlining": copy_of("inlined"),
    "once_inlined": ("{{ config(materialized='ephemeral') }}" + PLAIN, table(PLAIN)),
    "once_inlining": copy_of("once_inlined"),
    "unreadable": (
        f"select status {FROM_RAW}",
        f"select (status || 'x')::int as status {FROM_RAW}",
    ),
    "reconfigured": (PLAIN, table(PLAIN)),
    "below_reconfigured": copy_of("reconfigured"),
    "far_below_reconfigured": copy_of("below_reconfigured"),
    "clocked": refactored(table(f"select id, now() as loaded_at {FROM_RAW}")),
    "below_clock": copy_of("clocked"),
    "by_chance": refactored(table(f"select id, amount * random() as amount {FROM_RAW}")),
    "below_chance": copy_of("by_chance"),
    "stamped": refactored(table(f"select id, {STAMPS} {FROM_RAW}")),
    "ignoring": (table(PLAIN), table(f"select id, amount + 1 as amount {FROM_RAW}")),
    "below_ignoring": copy_of("ignoring"),
    "opted_out": refactored(table(PLAIN)),
    "below_opted_out": copy_of("opted_out"),
    "renaming": (table(PLAIN), table(f"select id, amount as price {FROM_RAW}")),
    "numbered": (table(NUMBERED), table(NUMBERED.replace("by id", "by -id"))),
    "emptied": (table(PLAIN), table(f"{PLAIN} where id < 0")),
    "never_filled": (table(f"{PLAIN} where id < 0"), table(f"{PLAIN} where id < -1")),
    "appending": (INCREMENTAL, INCREMENTAL.replace("id >", "id - 1 >")),
    "by_target": (IN_PRODUCTION, IN_PRODUCTION.replace("> 1", "> 2")),
    "row_filtered": refactored("{{ config(row_access_policy='own_rows on (id)') }}" + PLAIN),
    "masked": table(PLAIN),
    "reading_masked": refactored("select id from {{ ref('masked') }}"),
    "mended": (table(f"select no_such_column {FROM_RAW}"), table(PLAIN)),
    "added": ("", PLAIN),
}
ENTRIES = (
    with_test("filtered"),
    with_test("same_child"),
    with_test("ignoring", config={"meta": {"ciguard": {"diff": {"ignore": ["amount"]}}}}),
    {"name": "opted_out", "config": {"meta": {"ciguard": {"diff": False}}}},
    {"name": "masked", "columns": [{"name": "amount", "column_mask": {"function": "stars"}}]},
)


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def checked(request, tmp_path_factory):
    files = {}
    if request.param == "postgres":
        postgres = request.getfixturevalue("running_postgres")
        postgres.reset()
        files = on_postgres(postgres)
    root = tmp_path_factory.mktemp("data") / "repo"
    repo = Repo.create(root, project(MODELS, *ENTRIES, files=files))
    edit(repo, MODELS)
    return repo.json("check")


def test_what_changed_is_compared_and_then_the_children_of_what_differs(checked):
    assert checked.status == 0, checked
    assert statuses(checked) == {
        "filtered": "differs",
        "filtered_max": "identical",
        "joined": "differs",
        "same": "identical",
        "same_view": "identical",
        "view_reader": "identical",
        "inlining": "differs",
        "once_inlined": "identical",
        "once_inlining": "identical",
        "reconfigured": "identical",
        "below_reconfigured": "identical",
        "far_below_reconfigured": "identical",
        "clocked": "identical",
        "by_chance": "identical",
        "below_chance": "identical",
        "stamped": "identical",
        "ignoring": "identical",
        "below_ignoring": "differs",
        "renaming": "reshaped",
        "numbered": "differs",
        "emptied": "differs",
        "added": "new",
    }
    filtered = diffs(checked)["filtered"]
    assert filtered["key"] == ["id"]
    assert filtered["rows"] == {"base": 12, "head": 10, "added": 0, "removed": 2, "changed": 10}
    amount = {"name": "amount", "changed": 10, "nulls": {"base": 0, "head": 0}}
    sums = {"sum_change": 0.92, "largest_change": None, "why_no_sum": None}
    assert filtered["columns"] == [{**amount, **sums}]
    assert [column["name"] for column in diffs(checked)["by_chance"]["ignored"]] == ["amount"]
    assert "`row_number`, so a tie" in diffs(checked)["numbered"]["hints"][-1]
    assert diffs(checked)["added"]["rows"]["head"] == 12
    assert "model.shop.emptied" in [finding["node"] for finding in checked.findings("data-jump")]


def test_what_cannot_be_called_identical_is_listed(checked):
    reasons = unchecked(checked, "data")
    expected = {
        "opted_out": "diff: false",
        "below_opted_out": "a parent's data was not compared",
        "never_filled": "rows",
        "appending": "incremental runs",
        "by_target": "only dev is compared",
        "row_filtered": "a mask or a row filter on row_filtered",
        "reading_masked": "a mask or a row filter on masked",
        "mended": "main's build of mended failed",
        "unreadable": "the comparison failed",
    }
    assert "failed" not in reasons["never_filled"]
    assert "paidx" not in checked.output
    assert "\n" not in reasons["unreadable"]
    assert reasons.keys() == expected.keys()
    for name, words in expected.items():
        assert words in reasons[name], name


def test_only_what_follows_an_exactly_identical_result_is_spared(checked):
    assert spared(checked) == {
        "below_max",
        "same_child",
        "unique_same_child_id",
        "same_grandchild",
        "below_reader",
        "below_clock",
    }
    # A child that differs needs it, so it is built as any unchanged parent is.
    assert checked.names("parent") == {"raw", "needed", "masked"}


SMALL = {name: MODELS[name] for name in ("same", "same_child", "filtered", "filtered_max")}


@pytest.fixture
def small(make_repo):
    repo = make_repo(project(SMALL))
    edit(repo, SMALL)
    return repo


def test_without_the_diff_all_is_built_and_nothing_compared(small):
    run = small.json("check", "--no-diff")
    assert (run.json["diffs"], run.json["unchecked"], run.json["diff_cost"]) == ([], [], None)
    assert set(results(run).values()) == {"pass"}
    assert "rules out" in small.ciguard("check", "--no-diff", "--expect-same").output


def test_the_limit_leaves_the_rest_built_and_listed_unless_all_must_be_the_same(small):
    small.write("ciguard.yml", QUIET + "diff: {limit: 2}\n")
    run = small.json("check")
    assert statuses(run) == {"same": "identical", "filtered": "differs"}
    assert "`diff.limit`" in unchecked(run, "data")["filtered_max"]
    assert (run.status, results(run)["filtered_max"]) == (0, "pass")
    assert run.json["diff_cost"]["builds"] == 3

    run = small.json("check", "--expect-same")
    assert statuses(run)["filtered_max"] == "identical"
    assert [finding["node"] for finding in run.findings("data-changed")] == ["model.shop.filtered"]
    assert run.status == 1


def test_a_column_in_another_letter_case_spares_nothing(make_repo):
    models = {
        "shouting": (table(PLAIN), table(f'select id as "ID", amount {FROM_RAW}')),
        "documents": table("select to_json(entry) as document from {{ ref('shouting') }} as entry"),
    }
    repo = make_repo(project(models))
    edit(repo, models)
    assert statuses(repo.json("check")) == {"shouting": "identical", "documents": "differs"}


def test_a_refactor_may_document_a_model_but_not_disable_one(make_repo):
    models = {"documented": PLAIN, "disabled": (PLAIN, "{{ config(enabled=false) }}" + PLAIN)}
    repo = make_repo(project(models))
    edit(repo, models)
    repo.write("models/models.yml", properties({"name": "documented", "columns": [{"name": "id"}]}))
    run = repo.json("check", "--expect-same")
    assert results(run)["documented"] == "pass"
    assert [finding["message"] for finding in run.findings("data-changed")] == [
        "disabled is disabled, and its data with it."
    ]


def test_except_lets_only_what_it_names_differ(make_repo):
    def pair(columns):
        return table(PLAIN), table(f"select {columns} {FROM_RAW}")

    models = {
        "whole": pair("id, amount + 1 as amount"),
        "below_whole": copy_of("whole"),
        "one_column": pair("id, amount + 1 as amount, 1 as extra"),
        "not_named": copy_of("one_column"),
        "two_columns": pair("id + 1 as id, amount + 1 as amount"),
        # Each column but the excepted one keeps its values, in other rows.
        "swapped": (
            table("select * from (values (1, 1, 0), (2, 2, 0)) as t (id, other, amount)"),
            table("select * from (values (1, 2, 5), (2, 1, 5)) as t (id, other, amount)"),
        ),
        # The rows that vary are set aside, and the edit of `other` lies in those.
        "unsteady": (table(UNSTEADY.format(1)), table(UNSTEADY.format(2))),
        "tagged": (PLAIN, "{{ config(tags='meant') }}" + PLAIN + " limit 1"),
        "gone": PLAIN,
        "row_filtered": tuple(
            "{{ config(row_access_policy='own_rows on (id)') }}" + sql
            for sql in pair("id, amount + 1 as amount")
        ),
    }
    repo = make_repo(project(models))
    edit(repo, models)
    (repo / "models/gone.sql").unlink()
    meant = ["whole+", "one_column.AMOUNT", "one_column.extra", "two_columns.amount"]
    meant += ["swapped.amount", "unsteady.amount", "tag:meant", "gone", "row_filtered.amount"]
    run = repo.json("check", "--expect-same", *(f"--except={each}" for each in meant))
    failed = {finding["node"].rpartition(".")[2] for finding in run.findings("data-changed")}
    assert failed == {"not_named", "two_columns", "swapped", "unsteady", "row_filtered"}
    origins = {diff["node"]: diff["origins"] for diff in run.json["diffs"]}
    assert origins["model.shop.below_whole"] == ["model.shop.whole"]
    assert "goes with --expect-same" in repo.ciguard("check", "--except", "whole").output


def test_the_timeout_stops_the_base_and_fails_nothing(make_repo):
    endless = "select sum(hash(a.range + b.range)) as id from range(1000000) a, range(1000000) b"
    models = {"slow": (table(endless), table("select 1 as id")), "child": copy_of("slow")}
    repo = make_repo(project(models, files={"ciguard.yml": QUIET + "diff: {timeout: 0.5 s}\n"}))
    edit(repo, models)
    run = repo.json("check")
    assert (run.status, results(run)) == (0, {"slow": "pass", "child": "pass"})
    assert "`diff.timeout`" in unchecked(run, "data")["slow"]
    assert [change["change"] for change in run.json["column_changes"]] == ["retyped"] * 2
    assert duck_sandboxes(repo / "shop.duckdb") == []


def test_the_base_uses_its_own_data_files_and_functions(make_repo):
    hook = "on-run-start: ['create macro if not exists fee(x) as x * 2']\n"
    models = {
        "from_file": "select * from read_csv('data/rates.csv')",
        "by_full_path": "select * from read_csv('{{ env_var('HERE') }}/data/rates.csv')",
        "calling": f"select id, fee(amount) as fee {FROM_RAW}",
    }
    repo = make_repo(project(models, files={"data/rates.csv": "id,rate\n1,5\n"}))
    repo.switch("main")
    repo.append("dbt_project.yml", hook)
    repo.commit()
    repo.branch("rates")
    repo.edit("data/rates.csv", "1,5", "1,6")
    repo.edit("dbt_project.yml", "x * 2", "x * 3")
    run = repo.json("check", env={"HERE": str(repo.root)})
    assert statuses(run) == {"raw": "identical", "from_file": "differs", "calling": "differs"}, run
    assert "absolute path" in unchecked(run, "data")["by_full_path"]


def test_a_plugin_that_the_base_cannot_have_stops_all_comparisons(make_repo):
    plugin = "from dbt.adapters.duckdb.plugins import BasePlugin\n"
    plugin += "class Plugin(BasePlugin):\n    rate = 1\n"
    repo = make_repo(project({"plain": PLAIN}, files={"lib/rates.py": plugin}))
    repo.edit("lib/rates.py", "rate = 1", "rate = 2")
    run = repo.json("check")
    assert run.json["diffs"] == []
    assert "edits a plugin" in unchecked(run, "data")["plain"]


def test_a_table_that_is_denied_to_the_base_alone_stops_nothing(make_repo, postgres):
    postgres.query("create schema app; create table app.old as select 1 as id")
    postgres.query("revoke all on app.old from builder")
    models = {"moved": (table("select id from app.old"), table("select 1 as id"))}
    repo = make_repo(project(models, files=on_postgres(postgres)))
    edit(repo, models)
    run = repo.json("check")
    assert run.status == 0, run
    assert "permission denied" in unchecked(run, "data")["moved"]
