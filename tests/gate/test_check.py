"""`ciguard check` as a user meets it."""

from tests.gate.projects import (
    SEMANTIC_LAYER,
    chain,
    documented,
    duck_sandboxes,
    on_postgres,
    properties,
    results,
    unchecked,
)

PIVOT = (
    "{% set ids = run_query('select id from ' ~ ref('orders') ~ ' order by 1') %}\n"
    "select 1 as one{% for row in ids or [] %}, 1 as id_{{ row[0] }}{% endfor %}\n"
)


def test_a_good_change_builds_what_it_affects_and_leaves_no_trace(make_repo):
    repo = make_repo(chain(directory="data/dbt"))
    repo.append("data/dbt/models/orders.sql", "where id > 0\n")
    before = repo.status()
    run = repo.json("check")
    assert run.status == 0, run
    assert run.names("build") == {"orders", "revenue"}
    assert run.names("parent") == {"raw_orders", "stg_orders"}
    assert set(results(run).values()) == {"pass"}
    assert "not_null_stg_orders_id" not in results(run)
    assert {node["path"] for node in run.json["nodes"]} >= {"data/dbt/models/orders.sql"}
    assert repo.status() == before
    assert not (repo / "data/dbt/target").exists()
    assert duck_sandboxes(repo / "data/dbt/shop.duckdb") == []


def test_a_broken_model_is_the_one_finding_at_its_own_line(make_repo):
    unit_test = {
        "name": "keeps_rows",
        "model": "stg_orders",
        "given": [{"input": "ref('raw_orders')", "rows": [{"id": 1}]}],
        "expect": {"rows": [{"id": 1}]},
    }
    repo = make_repo(chain({"models/unit.yml": properties(unit_tests=[unit_test])}))
    broken = "\n{{ config(tags=['a']) }}\n{# a\nnote #}\nselect\n    id,\n    amuont\n"
    repo.write("models/stg_orders.sql", broken + "from {{ ref('raw_orders') }}\n")
    run = repo.json("check")
    assert run.status == 1
    [finding] = [each for each in run.findings() if each["severity"] == "error"]
    assert (finding["rule"], finding["path"], finding["line"]) == (
        "build-failed",
        "models/stg_orders.sql",
        7,
    )
    assert "amuont" in finding["message"]
    assert results(run)["keeps_rows"] == results(run)["revenue"] == "skipped"
    assert unchecked(run, "columns")["revenue"] == "its ancestor stg_orders failed"
    assert duck_sandboxes(repo / "shop.duckdb") == []


def test_a_broken_ephemeral_model_is_blamed_even_without_children(make_repo, postgres):
    ephemeral = "{{ config(materialized='ephemeral') }}\nselect\n    id,\n    %s\n"
    ephemeral += "from {{ ref('raw_orders') }}\n"
    files = {
        "models/stg_orders.sql": ephemeral % "amount",
        "models/alone.sql": ephemeral % "amount",
    }
    repo = make_repo(chain({**files, **on_postgres(postgres)}))
    repo.write(dict.fromkeys(files, ephemeral % "nope"))
    repo.write("models/sound.sql", ephemeral % "amount")
    run = repo.json("check")
    places = sorted((each["path"], each["line"]) for each in run.findings("build-failed"))
    assert places == [("models/alone.sql", 4), ("models/stg_orders.sql", 4)], run
    assert "sound" not in unchecked(run, "columns")


def test_each_kind_of_failure_is_found_at_its_line(make_repo):
    boom = "{% if execute %}{{ exceptions.raise_compiler_error('boom') }}{% endif %}"
    hook = "{{ config(\n  materialized='table',\n  post_hook='update {{ this }} set nope = 1') }}\n"
    files = {
        "models/crlf.sql": ("\r\n\r\nselect\r\n  1 as id,\r\n  nope\r\n", 5),
        "models/hook.sql": (hook + "select\n  1 as id\n", 3),
        "models/macro.sql": ("select\n  1 as id\n  {{ boom() }}\n", 3),
        "models/python.py": ("\ndef model(dbt, session):\n    x = 1 / 0\n    return x\n", 3),
        "seeds/blank.csv": ("", None),
    }
    repo = make_repo(chain({"macros/boom.sql": f"{{% macro boom() %}}{boom}{{% endmacro %}}"}))
    repo.write({path: text for path, (text, _) in files.items()})
    found = {each["path"]: each for each in repo.json("check").findings("build-failed")}
    assert {path: each["line"] for path, each in found.items()} == {
        path: line for path, (_, line) in files.items()
    }
    assert found["models/python.py"]["message"].endswith(":\nZeroDivisionError: division by zero")
    assert found["seeds/blank.csv"]["message"].endswith("its file is empty.")


def test_a_model_and_its_unit_test_find_functions_and_metrics(make_repo, postgres):
    function = {
        "name": "twice",
        "arguments": [{"name": "x", "data_type": "integer"}],
        "returns": {"data_type": "integer"},
    }
    unit_test = {"name": "doubles", "model": "four", "given": [], "expect": {"rows": [{"n": 4}]}}
    repo = make_repo(chain({**SEMANTIC_LAYER, **on_postgres(postgres)}))
    repo.write(
        {
            "functions/twice.sql": "select x * 2\n",
            "models/label.sql": "select '{{ metric('spent').name }}' as label\n",
            "models/four.sql": "select {{ function('twice') }}(2) as n\n",
            "models/four.yml": properties(functions=[function], unit_tests=[unit_test]),
        }
    )
    outcome = results(repo.json("check"))
    assert outcome["doubles"] == outcome["label"] == "pass"


def test_tests_fail_warn_and_ignore_the_users_dbt_defaults(make_repo):
    warns = documented("stg_orders", "id", "amount")
    warns["columns"][1]["data_tests"] = [{"unique": {"config": {"severity": "warn"}}}]
    selectors = "selectors: [{name: none, default: true, definition: 'tag:nothing'}]\n"
    repo = make_repo(
        chain({"models/stg_orders.yml": properties(warns), "selectors.yml": selectors})
    )
    repo.append("seeds/raw_orders.csv", "3,20\n")
    repo.edit("models/orders.sql", "*", "nullif(id, 1) as id, amount")
    dodges = {
        "DBT_EXCLUDE_RESOURCE_TYPES": "test",
        "DBT_ENGINE_EMPTY": "true",
        "DBT_WARN_ERROR": "true",
        "DBT_DEFER": "true",
    }
    run = repo.json("check", env=dodges)
    assert run.status == 1
    found = {each["severity"]: each for each in run.findings("test-failed")}
    assert found["warning"]["node"] == "model.shop.stg_orders"
    assert found["error"]["node"] == "model.shop.orders"
    assert found["error"]["test"].startswith("test.shop.not_null_orders_id")
    assert "id is null in 1 row" in found["error"]["message"]
    assert results(run)["orders"] == "pass"


def test_drift_reaches_children_through_star_and_old_debt_does_not_count(make_repo):
    repo = make_repo(
        chain({"models/revenue.yml": properties(documented("revenue", "total", "old"))})
    )
    repo.edit("models/stg_orders.sql", "    id,", "    id,\n    1 as quantity,")
    repo.write(
        "models/stg_orders.yml", properties(documented("stg_orders", "id", "quantity", "amount"))
    )
    run = repo.json("check")
    errors = [
        (f["rule"], f["node"], f["column"]) for f in run.findings() if f["severity"] == "error"
    ]
    assert errors == [("column-unlisted", "model.shop.orders", "quantity")]
    assert run.json["debt"] == 1


def test_a_pivot_gets_the_bases_rows_for_the_bases_columns(make_repo):
    entry = properties(documented("pivot", "one", "id_1", "id_2"))
    repo = make_repo(chain({"models/pivot.sql": PIVOT, "models/pivot.yml": entry}))
    repo.edit("seeds/raw_orders.csv", "2,20", "3,20")
    run = repo.json("check")
    assert [each["column"] for each in run.findings("column-stale")] == ["id_2"]
    assert [each["column"] for each in run.findings("column-unlisted")] == [None]


def test_the_base_reads_its_own_data_files(make_repo):
    source = {"name": "files", "tables": [{"name": "r", "meta": {"external_location": "r.csv"}}]}
    entries = [documented(name, "id", "rate") for name in ("by_source", "by_path")]
    files = {
        "r.csv": "id,rate\n1,2\n",
        "models/by_source.sql": "select * from {{ source('files', 'r') }}\n",
        "models/by_path.sql": "select * from 'r.csv'\n",
        "models/files.yml": properties(*entries, sources=[source]),
    }
    repo = make_repo(chain(files))
    repo.write("r.csv", "id,price\n1,2\n")
    run = repo.json("check")
    assert [each["column"] for each in run.findings("column-stale")] == ["rate", "rate"]
    assert duck_sandboxes(repo / "shop.duckdb") == []


def test_a_model_is_never_selected_by_the_name_of_a_folder(make_repo):
    repo = make_repo(chain({"models/revenue/other.sql": "select nope\n"}))
    repo.append("models/revenue.sql", "where id > 0\n")
    run = repo.json("check")
    assert run.status == 0, run
    assert "other" not in results(run)


def test_a_change_that_repairs_main_can_pass(make_repo):
    repo = make_repo(chain({"models/orders.sql": "select * from {{ ref('gone') }}\n"}))
    repo.edit("models/orders.sql", "gone", "stg_orders")
    run = repo.json("check")
    assert run.status == 0, run
    assert run.names("build") == {"raw_orders", "stg_orders", "orders", "revenue"}


def test_a_database_file_that_git_tracks_stays_as_it_is(make_repo):
    repo = make_repo(chain({".gitignore": "target/\nlogs/\n.user.yml\n"}))
    repo.append("models/revenue.sql", "where id > 0\n")
    before = repo.status()
    assert repo.ciguard("check").status == 0
    assert repo.status() == before
    duck_sandboxes(repo / "shop.duckdb")
    repo.commit()
    assert repo.ciguard("check").status == 0
    assert repo.status() == ""


def test_empty_reads_no_data_and_says_so(make_repo, postgres):
    postgres.query("create view public.trap as select 1 / (random() * 0)::int as id")
    source = {"name": "public", "tables": [{"name": "trap"}]}
    log = "{{ config(materialized='incremental') }} select id from {{ source('public', 'trap') }}\n"
    files = {
        "models/sources.yml": properties(documented("log", "id"), sources=[source]),
        "models/log.sql": log,
        "models/pivot.sql": PIVOT.replace("orders", "raw_orders"),
        "models/first.sql": "select id_1 from {{ ref('pivot') }}, {{ ref('orders') }}\n",
        "models/joined.sql": "{{ config(post_hook=\"select from {{ ref('orders') }} o\") }}\n"
        "select o.id from {{ ref('orders') }} as o\n"
        "join {{ ref('stg_orders') }} on o.id = stg_orders.id\n",
    }
    repo = make_repo(chain({**files, **on_postgres(postgres)}))
    repo.append("models/log.sql", "where id > 0\n")
    repo.edit("models/orders.sql", "*", "null::int as id, amount, 1 as extra")
    run = repo.json("check", "--empty")
    assert [each["rule"] for each in run.findings() if each["severity"] == "error"] == [
        "column-unlisted"
    ]
    assert results(run)["not_null_orders_id"] == "skipped"
    assert len(unchecked(run, "tests")) == 3
    assert results(run)["joined"] == "pass"
    assert "depends on rows" in unchecked(run, "build")["first"]
    assert unchecked(run, "incremental") == {}


def test_no_value_of_a_row_reaches_the_report(make_repo):
    repo = make_repo(chain({"seeds/people.csv": "email\nada@example.com\n"}))
    repo.write(
        "models/numbers.sql",
        "{{ config(materialized='table') }}\nselect email::int as n from {{ ref('people') }}\n",
    )
    run = repo.json("check")
    assert "Could not convert" in run.findings("build-failed")[0]["message"]
    assert "ada@example.com" not in run.output
