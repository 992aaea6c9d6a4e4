"""A data test that fails on the base too, with no new failing row, does not block the change."""

from datetime import date, timedelta

import pytest

from tests.gate.data_changes import (
    FROM_RAW,
    QUIET,
    copy_of,
    edit,
    project,
    refactored,
    table,
    with_test,
)
from tests.gate.projects import on_postgres, properties, results, unchecked


def rows(*pairs):
    values = ", ".join(f"({key}, {amount})" for key, amount in pairs)
    return table(
        f"select id, amount::integer as amount from (values {values}) as given (id, amount)"
    )


def renaming(sql):
    return sql.replace("select id,", "select id as number,")


NULL = "null"
MODELS = {
    "same_duplicate": (rows((1, 5), (1, 6)), rows((1, 5), (1, 7))),
    "below_old": copy_of("same_duplicate"),
    "fewer_duplicates": (rows((1, 5), (1, 6), (1, 7)), rows((1, 5), (1, 6))),
    "more_duplicates": (rows((1, 5), (1, 6)), rows((1, 5), (1, 6), (1, 7))),
    "below_new": copy_of("more_duplicates"),
    "same_null": (rows((1, NULL), (2, 6)), rows((1, NULL), (2, 7))),
    "other_null": (rows((1, NULL), (2, 6)), rows((1, 5), (2, NULL))),
    "renamed_null": (rows((1, NULL), (2, 6)), renaming(rows((1, NULL), (2, 6)))),
    "renamed_other_null": (rows((1, NULL), (2, 6)), renaming(rows((1, 6), (2, NULL)))),
    "newly_broken": (rows((1, 5), (2, 6)), rows((1, 5), (1, 6))),
    "same_negative": (rows((1, -5), (2, 6)), rows((1, -5), (2, 7))),
    "twice_negative": (rows((1, -5)), rows((1, -5), (1, -5))),
    "stamped_negative": refactored(table(f"select id, -amount as amount, now() {FROM_RAW}")),
    "ignoring": (rows((1, 5)), rows((1, NULL))),
    "below_ignoring": copy_of("ignoring"),
    "other_expression": (rows((1, -5), (2, 6)), rows((1, 5), (2, -6))),
    "other_orphan": (rows((1, 99), (2, 6)), rows((1, 5), (2, 99))),
    "same_orphan": (rows((1, 99), (2, 6)), rows((1, 99), (2, 7))),
    "other_unlisted": (rows((1, 6), (2, 5)), rows((1, 5), (2, 6))),
    "unlisted_without_key": (rows((1, 6), (9, 5)), rows((2, 6), (9, 5))),
    "more_combinations": (rows((1, 5), (1, 5)), rows((1, 5), (1, 5), (1, 5))),
    "same_combinations": (rows((1, 5), (1, 5), (2, 6)), rows((1, 5), (1, 5))),
    "stored_null": (rows((1, NULL), (2, NULL)), rows((1, NULL), (2, 6))),
    "over_threshold": (rows((1, NULL), (2, 6)), rows((1, NULL), (2, NULL))),
    "inlined": tuple(
        "{{ config(materialized='ephemeral') }}" + f"select id - {least} as amount {FROM_RAW}"
        for least in (3, 9)
    ),
}
KEYED = {"meta": {"ciguard": {"diff": {"key": "id"}}}}
IS_POSITIVE = {"arguments": {"expression": "> 0"}}
ORPHANS = {"relationships": {"arguments": {"to": "ref('raw')", "field": "id"}}}
ACCEPTED = {"accepted_values": {"arguments": {"values": [5]}, "config": {"where": "id < 9"}}}
PAIR = {"arguments": {"combination_of_columns": ["id", "amount"]}}
COMBINATION = {"dbt_utils.unique_combination_of_columns": PAIR}
ENTRIES = [
    *map(with_test, ("same_duplicate", "fewer_duplicates", "more_duplicates", "newly_broken")),
    with_test("same_null", "not_null", "amount"),
    with_test("other_null", "not_null", "amount"),
    with_test("renamed_null", "not_null", "amount"),
    with_test("renamed_other_null", "not_null", "amount"),
    {"name": "ignoring", "config": {"meta": {"ciguard": {"diff": {"ignore": ["amount"]}}}}},
    with_test("below_ignoring", "not_null", "amount"),
    with_test("other_expression", {"dbt_utils.expression_is_true": IS_POSITIVE}, "amount"),
    with_test("other_orphan", ORPHANS, "amount", config=KEYED),
    with_test("same_orphan", ORPHANS, "amount", config=KEYED),
    with_test("other_unlisted", ACCEPTED, "amount", config=KEYED),
    with_test("unlisted_without_key", ACCEPTED, "amount"),
    {"name": "more_combinations", "data_tests": [COMBINATION]},
    {"name": "same_combinations", "data_tests": [COMBINATION]},
    with_test("stored_null", {"not_null": {"config": {"store_failures": True}}}, "amount"),
    with_test("over_threshold", {"not_null": {"config": {"error_if": ">1"}}}, "amount"),
]
SINGULAR = {
    f"tests/{name}_is_positive.sql": f"select * from {{{{ ref('{name}') }}}} where amount < 0"
    for name in ("same_negative", "twice_negative", "stamped_negative")
}
SINGULAR["tests/inlined_is_positive.sql"] = (
    "select 1 as found from {{ ref('inlined') }} where amount < 0 having count(*) > 0"
)
# These give rows of the same shape as the tests of dbt_utils do.
GENERIC = """{% test expression_is_true(model, column_name, expression) %}
select 1 from {{ model }} where not({{ column_name }} {{ expression }})
{% endtest %}
{% test unique_combination_of_columns(model, combination_of_columns) %}
select {{ combination_of_columns | join(', ') }} from {{ model }} group by 1, 2 having count(*) > 1
{% endtest %}"""


def severities(run):
    found = run.findings("test-failed")
    return {finding["node"].rpartition(".")[2]: finding["severity"] for finding in found}


@pytest.mark.parametrize("database", ["duckdb", "postgres"])
def test_only_a_new_failing_row_is_an_error(make_repo, request, database):
    files = {
        **SINGULAR,
        "packages.yml": "packages: [{package: dbt-labs/dbt_utils, version: 1.0.0}]\n",
        "dbt_packages/dbt_utils/dbt_project.yml": "name: dbt_utils\nversion: '1.0'\n",
        "dbt_packages/dbt_utils/macros/generic.sql": GENERIC,
    }
    if database == "postgres":
        files |= on_postgres(request.getfixturevalue("postgres"))
        files["ciguard.yml"] = QUIET + "diff: false\n"
    repo = make_repo(project(MODELS, *ENTRIES, files=files))
    edit(repo, MODELS)
    run = repo.json("check")
    assert severities(run) == {
        "same_duplicate": "warning",
        "fewer_duplicates": "warning",
        "same_null": "warning",
        "same_negative": "warning",
        "stamped_negative": "warning",
        "inlined": "warning",
        "stored_null": "warning",
        "same_orphan": "warning",
        "same_combinations": "warning",
        # Only the diff can tell that the change has altered another column of the same row.
        "unlisted_without_key": "warning" if database == "duckdb" else "error",
        "other_orphan": "error",
        "other_unlisted": "error",
        "more_combinations": "error",
        "below_ignoring": "error",
        "other_expression": "error",
        "over_threshold": "error",
        "more_duplicates": "error",
        "other_null": "error",
        "renamed_null": "warning",
        "renamed_other_null": "error",
        "newly_broken": "error",
        "twice_negative": "error",
    }, run
    messages = {finding["node"]: finding["message"] for finding in run.findings("test-failed")}
    assert "as on main" in messages["model.shop.same_duplicate"]
    assert "may have got worse" in messages["model.shop.same_negative"]
    assert "may have got worse" in messages["model.shop.inlined"]
    listed = {gap["node"].split(".")[2] for gap in run.json["unchecked"]}
    assert "same_negative_is_positive" in listed
    assert ("stamped_negative_is_positive" in listed) == (database == "postgres")
    assert "new" in messages["model.shop.twice_negative"]
    assert "1 of the 2 rows at fault is new" in messages["model.shop.over_threshold"]
    assert (results(run)["below_old"], results(run)["below_new"]) == ("pass", "skipped")


def test_a_projects_own_test_is_not_taken_for_that_of_dbt_utils(make_repo):
    own = (
        "{% test expression_is_true(model, column_name, expression) %}select * from {{ model }} "
        "where ({{ column_name }} {{ expression }}) is not true{% endtest %}"
    )
    models = {"nulled": (rows((1, -5), (2, 6)), rows((1, -5), (2, NULL)))}
    entry = with_test("nulled", {"expression_is_true": IS_POSITIVE}, "amount")
    repo = make_repo(project(models, entry, files={"macros/own.sql": own}))
    edit(repo, models)
    assert severities(repo.json("check")) == {"nulled": "error"}


def test_the_receipt_of_an_old_failure_holds_for_its_base_alone(make_repo):
    models = {name: MODELS[name] for name in ("same_duplicate", "below_old")}
    vague = {"tests/vague.sql": "select 1 as found from {{ ref('below_old') }} where amount = 5"}
    repo = make_repo(project(models, with_test("same_duplicate"), files=vague))
    edit(repo, models)
    assert repo.json("test").status == 0
    repo.commit()
    verified = repo.json("verify")
    assert verified.status == 0
    old, vague = (finding["message"] for finding in verified.findings("test-failed"))
    assert ("as on main" in old, "may have got worse" in vague) == (True, True)
    assert list(unchecked(verified, "worsening")) == ["vague"]

    repo.switch("main")
    repo.write("models/same_duplicate.sql", rows((1, 5), (2, 6)))
    repo.commit("Mend the duplicate")
    repo.switch("change")
    repo.git("merge", "--strategy=ours", "--no-edit", "main")
    assert repo.json("verify").findings("not-run")
    assert severities(repo.json("test")) == {"same_duplicate": "error"}


def test_a_renamed_model_keeps_its_old_failures_unless_the_test_changes(make_repo):
    def entries(name, amounts):
        accepted = {"accepted_values": {"arguments": {"values": amounts}}}
        link = {"relationships": {"arguments": {"to": f"ref('{name}')", "field": "id"}}}
        return with_test(name), with_test("raw", link), with_test(f"{name}_too", accepted, "amount")

    def files(name, amounts):
        own, of_seed, other = entries(name, amounts)
        return {
            f"models/{name}.sql": rows((1, 5), (1, 6)),
            f"models/{name}_too.sql": rows((1, 5), (2, 6)),
            "models/models.yml": properties(own, other, seeds=[of_seed]),
            "tests/cheap.sql": f"select * from {{{{ ref('{name}') }}}} where amount > 5",
        }

    repo = make_repo(project({}, files=files("old", [5])))
    repo.git("rm", "models/old.sql", "models/old_too.sql")
    repo.write(files("new", [5, 7]))
    found = repo.json("test").findings("test-failed")
    assert sorted(
        (finding["test"].split(".")[2][:8], finding["severity"]) for finding in found
    ) == [
        ("accepted", "error"),
        ("cheap", "warning"),
        ("relation", "warning"),
        ("unique_n", "warning"),
    ]
    assert [gap["node"] for gap in repo.json("verify").findings("not-run")] == [
        "model.shop.new_too"
    ]


def test_a_new_failing_row_in_a_data_file_is_never_taken_for_the_bases(make_repo):
    rates = with_test("rates", meta={"external_location": "data/rates.csv"})
    sources = properties(sources=[{"name": "files", "tables": [rates]}])
    files = {"models/sources.yml": sources, "data/rates.csv": "id,rate\n1,5\n1,6\n2,7\n"}
    repo = make_repo(project({}, files=files))
    repo.append("data/rates.csv", "2,8\n")
    run = repo.json("check")
    assert severities(run) == {"rates": "error"}
    assert "is not known: the test's own query" in run.findings("test-failed")[0]["fix"]


def test_under_enforce_all_an_old_failure_stays_an_error(make_repo):
    models = {"same_duplicate": MODELS["same_duplicate"]}
    settings = {"ciguard.yml": QUIET + "enforce: all\n"}
    repo = make_repo(project(models, with_test("same_duplicate"), files=settings))
    edit(repo, models)
    assert severities(repo.json("check")) == {"same_duplicate": "error"}


def test_what_a_microbatch_window_may_explain_is_listed_and_blocks_nothing(make_repo):
    today = date.today()
    batched = (
        "{{ config(materialized='incremental', incremental_strategy='microbatch', "
        f"event_time='seen', batch_size='day', begin='{today - timedelta(7)}') }}}}\n"
        "select * from {{ ref('events') }}"
    )
    events = f"select 1 as id, timestamp '{today - timedelta(6)} 10:00:00' as seen"
    models = {
        "events": "{{ config(event_time='seen') }}" + events,
        "visits": batched,
        "refunds": ("select 1 as id", "select 1 as id, 2 as amount"),
        "below": table(
            "select id from {{ ref('refunds') }} left join {{ ref('visits') }} using (id)"
        ),
    }
    relationship = {"relationships": {"arguments": {"to": "ref('visits')", "field": "id"}}}
    repo = make_repo(project(models, with_test("refunds", relationship)))
    edit(repo, models)
    run = repo.json("test")
    assert (run.status, results(run)["below"]) == (0, "pass"), run
    assert len(unchecked(run, "batches")) == 2
    assert repo.json("verify").status == 0
