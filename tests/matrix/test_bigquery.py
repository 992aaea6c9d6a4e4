"""What only BigQuery has: datasets, an API that writes, nested columns and a bill."""

import json
import re
import time
from contextlib import ExitStack

import pytest

from ciguard.model.sandbox import Sandbox
from tests.matrix import project
from tests.matrix.project import ORDERS, STG_ORDERS, YAML

GIB = 2**30
TABLE = "{{ config(materialized='table') }}\n"


@pytest.fixture(scope="module")
def built(open_stage):
    with ExitStack() as exits:
        stage = open_stage("bigquery-dbt111", exits).create(project.FILES)
        stage.dbt("build")
        yield stage


def node(run, name):
    return next(each for each in run.json["nodes"] if each["id"].endswith(f".{name}"))


def reasons(run, check):
    """Why this was not checked, by node."""
    entries = run.json["unchecked"]
    return {entry.get("node"): entry["reason"] for entry in entries if entry["check"] == check}


def test_sandboxes_are_labelled_expiring_datasets_and_each_node_has_its_bill(stage):
    # The rehearsal of its hook reads no rows, which is free.
    stage.server.sizes = {r"from \S+`stg_orders`(?![\s\S]*limit 0)": 2 * GIB}
    stage.repo.edit(ORDERS, "materialized", "database='production', materialized")
    stage.repo.append(ORDERS, "where id > 0\n")

    run = stage.json("check")

    assert run.status == 0, run
    assert node(run, "orders")["bytes_billed"] == 2 * GIB
    assert node(run, "orders")["cost"] == pytest.approx(6.25 * 2 / 1024, abs=0.005)
    assert stage.server.created_datasets
    for dataset in stage.server.created_datasets:
        sandbox = Sandbox.of_schema(dataset["datasetReference"]["datasetId"])
        assert dataset["datasetReference"]["projectId"] == "staging"
        assert dataset["labels"] == {"ciguard": sandbox.id}
        assert dataset["location"] == "EU"
        [entry] = dataset["access"]
        assert (entry["role"], entry.keys()) == ("OWNER", {"role", "userByEmail"})
        assert int(dataset["defaultTableExpirationMs"]) == 24 * 3600 * 1000


def test_without_a_location_in_the_profile_sandboxes_go_where_the_data_is(stage):
    stage.repo.write("profiles.yml", stage.repo.read("profiles.yml").replace('"EU"', "null"))
    landing = {"datasetReference": {"datasetId": "landing"}, "location": "asia-east1"}
    stage.server.api("staging/datasets", landing)
    stage.repo.write("models/new.sql", "select 1 as id\n")

    stage.json("check")

    stage.server.api("staging/datasets/landing", method="DELETE")
    assert {each["location"] for each in stage.server.created_datasets} == {"asia-east1"}


def test_the_guard_lets_the_script_of_insert_overwrite_through(stage):
    partitions = "partition_by={'field': 'day', 'data_type': 'date'}"
    config = f"materialized='incremental', incremental_strategy='insert_overwrite', {partitions}"
    stage.repo.write(
        "models/daily.sql", f"{{{{ config({config}) }}}}\nselect current_date as day\n"
    )

    run = stage.json("check")

    assert run.findings("unsafe-write") == [], run
    assert any("declare dbt_partitions_for_replacement" in sql for sql in stage.server.queries)


def test_the_default_budget_refuses_a_statement_before_it_runs(stage):
    stage.server.sizes = {
        r"from \S+`stg_orders`": 60 * GIB,
        r"from \S+`orders`\s+\)?\s*;": 50 * GIB,
    }
    stage.repo.append(ORDERS, "where id > 0\n")

    run = stage.json("check")

    (finding,) = run.findings("over-budget")
    assert (run.status, finding["node"]) == (1, "model.shop.order_log"), run
    assert (
        "would bill 50.0 GiB, with 40.0 GiB left of the budget of 100.0 GiB" in finding["message"]
    )
    assert "orders 60.0 GiB" in finding["message"]
    assert "defer" in finding["fix"]
    assert sum(stage.server.bills.values()) <= 100 * GIB


def test_what_cannot_be_estimated_is_capped_and_said_to_be_so(stage):
    stage.server.hidden_sizes = {"'cheap'": GIB, "'dear'": 20 * GIB}
    stage.repo.write("ciguard.yml", "budget: 10 GiB\n")
    for name in ("cheap", "dear"):
        sql = f"{{{{ config(materialized='table') }}}}\nselect '{name}' as kind\n"
        stage.repo.write(f"models/{name}.sql", sql)

    run = stage.json("check")

    assert [each["node"] for each in run.findings("over-budget")] == ["model.shop.dear"], run
    costs = [each["node"] for each in run.json["unchecked"] if each["check"] == "cost"]
    assert costs == ["model.shop.cheap"]
    assert sum(stage.server.bills.values()) == GIB


@pytest.mark.parametrize("reason", ["invalidQuery", "bytesBilledLimitExceeded"])
def test_what_a_failed_script_billed_counts(stage, reason):
    stage.server.hidden_sizes = {"'script'": 1}
    stage.server.late_failures = {"'script'": (60 * GIB, reason)}
    for number in range(3):
        sql = "{{ config(materialized='table') }}\nselect 'script' as kind\n"
        stage.repo.write(f"models/script_{number}.sql", sql)

    run = stage.json("check")

    assert run.status == 1, run
    assert stage.server.caps == [100 * GIB, 40 * GIB, 40 * GIB]
    assert sum(built.get("bytes_billed") or 0 for built in run.json["nodes"]) == 60 * GIB


def test_a_job_past_the_timeout_is_cancelled_and_one_that_waited_for_it_is_not(stage):
    stage.server.hidden_sizes = {"'endless'": 1, "'quick'": 1}
    stage.server.late_failures = {"'endless'": (2 * GIB, "stopped")}
    stage.repo.write("ciguard.yml", "timeout: 5 seconds\n")
    kinds = {"endless": "endless", "endless_too": "endless", "quick": "quick"}
    for name, kind in kinds.items():
        sql = f"{{{{ config(materialized='table') }}}}\nselect '{kind}' as kind\n"
        stage.repo.write(f"models/{name}.sql", sql)

    run = stage.json("check", "--threads", "3")

    failures = run.findings("build-failed")
    assert (run.status, len(failures)) == (1, 2), run
    assert all("timeout" in failure["message"] for failure in failures)
    assert len(stage.server.cancelled) == 2
    assert node(run, "endless")["bytes_billed"] == 2 * GIB
    assert node(run, "quick")["result"] == "pass"


def test_a_materialized_view_does_not_refresh_itself(stage):
    config = "materialized='materialized_view'"
    stage.repo.write("models/totals.sql", f"{{{{ config({config}) }}}}\nselect 1 as id\n")

    run = stage.json("check")

    assert run.findings("unsafe-write") == [], run
    (sql,) = [sql for sql in stage.server.queries if "create materialized view" in sql]
    assert "enable_refresh=False" in sql


def test_nested_columns_are_compared_by_their_dotted_names(stage):
    nested = "[struct('a' as sku, struct(1 as cents) as price)] as items"
    stage.repo.edit(ORDERS, "    amount\n", f"    amount,\n    {nested}\n")
    stage.repo.append(YAML, "      - {name: items.SKU, description: The article.}\n")
    stage.repo.append(YAML, "      - {name: items.colour, description: Gone.}\n")

    run = stage.json("check")

    assert [each["column"] for each in run.findings("column-stale")] == ["items.colour"], run
    assert [each["column"] for each in run.findings("column-unlisted")] == ["items.price"]


def test_calls_to_the_api_are_guarded_like_sql(stage):
    log = "api.Relation.create('production', 'audit', 'log', type='table')"
    drop = f"{{% if execute %}}{{% do adapter.drop_relation({log}) %}}{{% endif %}}"
    stage.repo.write("models/in_body.sql", f"{drop}\nselect 1 as id\n")
    stage.repo.write(
        "models/in_hook.sql", f'{{{{ config(post_hook="{drop}") }}}}\nselect 1 as id\n'
    )

    run = stage.json("check")

    (finding,) = run.findings("unsafe-write")
    assert finding["node"] == "model.shop.in_body"
    assert "drops production.audit.log" in finding["message"]
    assert node(run, "in_hook")["result"] == "pass"


@pytest.mark.parametrize(
    ("reason", "words"), [("accessDenied", "denied access"), ("quotaExceeded", "quota")]
)
def test_a_refusal_by_bigquery_is_not_the_fault_of_the_change(stage, reason, words):
    stage.server.errors = {"id > 41": reason}
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    run = stage.json("check")

    assert (run.status, run.findings()) == (2, []), run
    assert words in run.json["error"]["message"]


@pytest.mark.parametrize(("project_id", "status"), [("stagign", 1), ("staging", 2)])
def test_a_project_that_may_not_exist_is_the_fault_of_the_change(stage, project_id, status):
    table = f"{project_id}:raw.t"
    stage.server.errors = {"id > 41": "accessDenied"}
    stage.server.messages = {
        "accessDenied": f"Access Denied: Table {table}: User does not have permission to query "
        f"table {table}, or perhaps it does not exist."
    }
    stage.repo.append(STG_ORDERS, f"cross join `{project_id}`.raw.t\nwhere id > 41\n")

    run = stage.json("check")

    assert run.status == status, run
    lines = [failure["line"] for failure in run.findings("build-failed")]
    assert lines == ([5] if status == 1 else []), run
    assert table in run.output


def test_a_source_in_a_mistyped_project_fails_its_reader_at_the_line(stage):
    denial = (
        "Access Denied: Table stagign:raw.t: Permission bigquery.tables.get denied on table "
        "stagign:raw.t (or it may not exist)."
    )
    error = {"reason": "accessDenied", "message": denial}
    stage.server.answers = {"/stagign/": (403, {"error": {"message": denial, "errors": [error]}})}
    stage.server.errors = {"stagign": "accessDenied"}
    stage.server.messages = {"accessDenied": denial}
    source = "sources: [{name: raw, database: stagign, tables: [{name: t, columns: [{name: id}]}]}]"
    stage.repo.write("models/sources.yml", source)
    stage.repo.write("models/reader.sql", "select id\nfrom {{ source('raw', 't') }}\n")

    run = stage.json("check")

    failures = [(failure["path"], failure["line"]) for failure in run.findings("build-failed")]
    assert (run.status, failures) == (1, [("models/reader.sql", 2)]), run


@pytest.mark.parametrize(
    ("granted", "words"), [([], "cannot write"), (["bigquery.tables.delete"], "can write")]
)
def test_doctor_asks_whether_the_account_can_write_to_production(stage, granted, words):
    stage.repo.edit("profiles.yml", '"dataset": "prod"', '"dataset": "audit"')
    stage.server.answers = {":testIamPermissions": (200, {"permissions": granted})}

    run = stage.ciguard("doctor")

    assert f"The account {words} to production.audit.log" in run.output, run


def test_the_words_of_an_outage_in_a_query_s_error_are_no_outage(stage):
    stage.server.errors = {"id > 41": "invalidQuery"}
    stage.server.messages = {"invalidQuery": "Access Denied: connection reset, quota exceeded"}
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    run = stage.json("check")

    assert (run.status, len(run.findings("build-failed"))) == (1, 1), run


def test_a_lost_connection_is_an_error_and_clean_drops_only_what_ciguard_made(stage):
    server = stage.server
    server.fails_at = "id > 41"
    stage.repo.append(ORDERS, "where id > 41\n")

    run = stage.json("check")

    assert (run.status, run.findings()) == (2, []), run
    assert "connection to the warehouse was lost" in run.json["error"]["message"]
    left = stage.sandboxes()
    assert left

    server.reset()
    own = Sandbox.of_schema(min(left).split(".")[1])
    colleague = Sandbox.for_one_run("abcdef")
    abandoned = Sandbox("abcdef", f"t{int(time.time() // 60) - 8 * 24 * 60:07x}00000")
    spared = {own.schema("unlabelled"): {}, colleague.schema("x"): {"ciguard": colleague.id}}
    for name, labels in {**spared, abandoned.schema("x"): {"ciguard": abandoned.id}}.items():
        server.api("staging/datasets", {"datasetReference": {"datasetId": name}, "labels": labels})

    assert stage.ciguard("clean").status == 0

    assert stage.sandboxes() == {f"staging.{name}" for name in spared}
    for name in spared:
        server.api(f"staging/datasets/{name}", method="DELETE")


def test_a_poll_that_gets_no_answer_ends_the_run(stage):
    stage.server.hangs_at = "id > 41"
    stage.repo.append(ORDERS, "where id > 41\n")
    impatient = (
        "from ciguard.warehouses.bigquery import gateway; gateway._ANSWER_SECONDS = 10; "
        "from ciguard.cli import main; main()"
    )

    run = stage.repo.run(stage.programs / "python", "-c", impatient, "check", "--format", "json")

    stage.server.reset()
    assert (run.status, run.findings()) == (2, []), run
    assert "connection to the warehouse was lost" in run.json["error"]["message"]
    assert stage.ciguard("clean").status == 0


# These match the head's build of `orders`, the base's, and what compares the two.
HEADS_BUILD = r"from \S+`stg_orders`\s+where id > 1"
BASES_BUILD = r"from \S+`stg_orders`\s+\);"
COMPARISON = r"(?s)from \S+`orders`.*from \S+`orders`"


def test_the_diff_is_billed_apart_and_never_puts_the_build_over_the_budget(stage):
    child = r"(?s)table \S+`order_log`.*from \S+`orders`"
    stage.server.sizes = {HEADS_BUILD: 40 * GIB, BASES_BUILD: 20 * GIB, COMPARISON: GIB}
    stage.server.sizes[child] = 55 * GIB
    stage.repo.write("ciguard.yml", "rehearse: false\n")
    stage.repo.append(ORDERS, "where id > 1\n")
    report = stage.folder / "report.md"

    run = stage.json("check", "--report", f"markdown={report}")

    assert (run.status, run.findings("over-budget")) == (0, []), run
    assert [diff["status"] for diff in run.json["diffs"]] == ["differs"]
    assert [node(run, name)["bytes_billed"] / GIB for name in ("orders", "order_log")] == [40, 55]
    cost = run.json["diff_cost"]
    assert 20 * GIB < cost["bytes_billed"] <= 25 * GIB
    assert cost["bytes_billed"] == sum(stage.server.bills.values()) - 95 * GIB
    assert cost["cost"] == pytest.approx(6.25 * cost["bytes_billed"] / GIB / 1024, abs=0.005)
    assert f"{cost['bytes_billed'] / GIB:.1f} GiB billed" in report.read_text()


@pytest.mark.parametrize(
    ("sizes", "hidden_sizes", "billed"),
    [
        ({BASES_BUILD: 26 * GIB}, {}, 0),
        ({BASES_BUILD: 20 * GIB, COMPARISON: 6 * GIB}, {}, 20 * GIB),
        ({}, {BASES_BUILD: 26 * GIB}, 0),
    ],
    ids=["the base", "the comparison", "without an estimate"],
)
def test_the_diff_stops_at_a_quarter_of_the_budget(stage, sizes, hidden_sizes, billed):
    stage.server.sizes, stage.server.hidden_sizes = sizes, hidden_sizes
    stage.repo.append(ORDERS, "where id > 1\n")

    run = stage.json("check")

    assert (run.status, run.findings("over-budget")) == (0, []), run
    assert "data diff's share of `budget`" in reasons(run, "data")["model.shop.orders"], run
    assert run.json["diff_cost"]["bytes_billed"] == sum(stage.server.bills.values()) == billed


@pytest.mark.parametrize(
    "sizes",
    [{r"`orders`\s+\);": 60 * GIB}, {r"where id > 1\s": 101 * GIB}],
    ids=["the old table", "the incremental run"],
)
def test_a_rehearsal_that_does_not_fit_the_budget_is_listed(stage, sizes):
    stage.server.sizes = sizes
    stage.repo.write("ciguard.yml", "diff: false\n")
    stage.repo.edit(project.ORDER_LOG, "id > 2", "id > 1")

    run = stage.json("check")

    assert (run.status, run.findings("over-budget")) == (0, []), run
    assert "budget" in reasons(run, "incremental")["model.shop.order_log"], run


def test_a_cost_that_is_not_the_bill_is_said_to_be_so(stage):
    server = stage.server
    server.accuracy, server.hides_bills = "UPPER_BOUND", True
    server.statistics = {"reservation_id": "admin:EU.analytics", "edition": "ENTERPRISE"}
    server.sizes = {"'cheap'": GIB, "'dear'": 200 * GIB}
    for name in ("cheap", "dear"):
        stage.repo.write(f"models/{name}.sql", f"{TABLE}select '{name}' as kind\n")

    run = stage.json("check")

    (finding,) = run.findings("over-budget")
    assert "would bill up to 200.0 GiB (an upper bound)" in finding["message"]
    notices = " ".join(run.json["notices"])
    assert "that cost is an upper bound" in notices and "ran in a reservation" in notices


def unfiltered(sql):
    if re.search(r"from \S+`daily`(?!\s+where `?day|\s*\) where false)", sql):
        return "invalidQuery", "Cannot query over table 'daily' without a filter over 'day'"
    return None


def test_a_table_that_requires_a_partition_filter_is_compared_and_still_requires_it(stage):
    config = "partition_by={'field': 'day', 'data_type': 'date'}, require_partition_filter=true"
    daily = f"{{{{ config(materialized='table', {config}) }}}}\n"
    daily += "select date '2020-01-01' as day, 1 as total\n"
    stage.repo.write("models/daily.sql", daily)
    base = stage.repo.commit()
    stage.repo.edit("models/daily.sql", "1 as total", "2 as total")
    stage.repo.write("models/careless.sql", f"{TABLE}select day from {{{{ ref('daily') }}}}\n")
    stage.server.refusal = unfiltered

    run = stage.json("check", "--base", base)

    assert [failure["node"] for failure in run.findings("build-failed")] == ["model.shop.careless"]
    assert [diff["status"] for diff in run.json["diffs"]] == ["differs"], run
    assert any("require_partition_filter=True" in sql for sql in stage.server.queries)


def test_a_table_that_requires_a_partition_filter_is_rehearsed_and_its_rows_are_shown(stage):
    config = "partition_by={'field': 'day', 'data_type': 'date'}, require_partition_filter=true"
    daily = f"{{{{ config(materialized='incremental', unique_key='day', {config}) }}}}\n"
    stage.repo.write("models/daily.sql", f"{daily}select date '2020-01-01' as day, 1 as total\n")
    base = stage.repo.commit()
    stage.repo.edit("models/daily.sql", "1 as total", "2 as total")
    stage.server.refusal = unfiltered

    run = stage.json("check", "--base", base)
    shown = stage.ciguard("diff", "--base", base, "--rows", "1", "daily")
    stage.clean()

    assert (run.findings("build-failed"), reasons(run, "incremental")) == ([], {}), run
    assert [diff["status"] for diff in run.json["diffs"]] == ["differs"], run
    assert any("merge into" in sql for sql in stage.server.queries)
    assert stage.server.refused == []
    assert shown.status == 0 and "2020-01-01" in shown.output, shown


def test_views_that_stand_in_for_a_long_chain_of_tables_do_not_nest_too_deep(stage):
    depths = {}

    def too_deep(sql):
        made = re.search(r"create or replace (view|table) (\S+`step_\d+`)", sql)
        if made is None:
            return None
        parents = re.findall(r"from (\S+`step_\d+`)", sql)
        above = max((depths[parent] for parent in parents), default=0)
        depths[made[2]] = above + 1 if made[1] == "view" else 0
        return ("resourcesExceeded", "Too many levels of nested views") if above > 15 else None

    stage.server.refusal = too_deep
    stage.repo.write("models/step_0.sql", f"{TABLE}select 1 as id\n")
    for step in range(1, 19):
        sql = f"{TABLE}select id from {{{{ ref('step_{step - 1}') }}}}\n"
        stage.repo.write(f"models/step_{step}.sql", sql)

    run = stage.ciguard("docs")

    assert run.status == 0, run
    assert (len(depths), list(depths.values()).count(0)) == (19, 1)


TAG_DENIED = (
    "Access Denied: BigQuery BigQuery: User has neither fine-grained reader nor masked get "
    'permission to get data protected by policy tag "pii : money" on column raw_orders.amount.'
)


def test_policy_tags_are_left_out_of_the_sandbox(stage):
    stage.repo.edit(ORDERS, "materialized", "persist_docs={'columns': true}, materialized")
    stage.repo.append(YAML, "        policy_tags: [projects/p/taxonomies/1/policyTags/2]\n")

    run = stage.json("check")

    updates = json.dumps(stage.server.updated_tables)
    assert "What was paid." in updates and "policyTags/2" not in updates, run
    assert reasons(run, "grants") == {"model.shop.orders": "its policy tags were left out"}


@pytest.mark.parametrize("origin", ["model", "source"])
def test_a_parent_with_a_protected_column_is_built_unless_its_source_is_protected(stage, origin):
    def protected(sql):
        tables = "stg_orders" if origin == "model" else "stg_orders|log"
        if re.search(rf"(?s)(\*|amount)\s+from `production`\S+`({tables})`", sql):
            return "accessDenied", TAG_DENIED
        return None

    stage.repo.write("ciguard.yml", "defer: prod\n")
    if origin == "source":
        source = "sources: [{name: audit, database: production, tables: [{name: log}]}]\n"
        stage.repo.write("models/sources.yml", source)
        stage.repo.append(STG_ORDERS, "where exists (select * from {{ source('audit', 'log') }})\n")
    base = stage.repo.commit()
    stage.repo.write("models/ids.sql", f"{TABLE}select id from {{{{ ref('stg_orders') }}}}\n")
    stage.server.refusal = protected

    run = stage.json("check", "--base", base)

    assert node(run, "ids")["result"] == "pass", run
    assert run.names("parent") == ({"stg_orders"} if origin == "model" else set())


def test_a_protected_column_that_a_model_needs_names_the_missing_role(stage):
    stage.server.errors = {"id > 41": "accessDenied"}
    stage.server.messages = {"accessDenied": TAG_DENIED}
    stage.repo.append(STG_ORDERS, "where id > 41\n")

    run = stage.json("check")

    assert run.status == 2, run
    assert "raw_orders.amount" in run.json["error"]["message"]
    assert "categoryFineGrainedReader" in run.json["error"]["fix"]


CATALOGS = """\
catalogs:
  - name: lake
    write_integrations:
      - name: biglake
        catalog_type: biglake_metastore
        table_format: iceberg
        file_format: parquet
        external_volume: gs://production-lake
"""


def test_a_model_in_a_catalog_is_built_and_compared_without_a_write_to_its_bucket(stage):
    model = "{{ config(materialized='table', catalog_name='lake') }}\nselect 1 as id\n"
    stage.repo.write({"catalogs.yml": CATALOGS, "models/iced.sql": model})
    base = stage.repo.commit()
    stage.repo.edit("catalogs.yml", "-lake", "-lake-2")
    volume = "'{{ adapter.get_catalog_integration('lake').external_volume if execute }}'"
    stage.repo.edit("models/iced.sql", "1 as id", f"1 as id, {volume} as volume")

    run = stage.json("check", "--base", base)

    assert node(run, "iced")["result"] == "pass", run
    assert [diff["status"] for diff in run.json["diffs"]] == ["reshaped"]
    assert reasons(run, "catalog").keys() == {None, "model.shop.iced"}
    assert any("gs://production-lake-2" in sql for sql in stage.server.queries)
    assert not any("storage_uri" in sql for sql in stage.server.queries)

    stage.repo.edit("models/iced.sql", "catalog_name='lake'", "catalog_name='lkae'")
    mistyped = stage.json("check", "--base", base)
    assert mistyped.status == 1 and "lkae" in mistyped.output, mistyped
