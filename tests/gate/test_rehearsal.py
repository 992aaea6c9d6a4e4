"""A changed incremental model or snapshot also runs over the base's table."""

from datetime import date, timedelta

import pytest

from tests.gate.projects import chain, on_postgres, results, unchecked


def model(columns="id, amount", on_change="ignore", key="id"):
    return (
        f"{{{{ config(materialized='incremental', on_schema_change='{on_change}') }}}}\n"
        f"select {columns} from {{{{ ref('raw_orders') }}}}\n"
        "{% if is_incremental() %}\n"
        f"where {key} >= (select max(id) from {{{{ this }}}})\n"
        "{% endif %}\n"
    )


def snapshot(name, columns):
    return (
        f"{{% snapshot {name} %}}\n"
        "{{ config(target_schema='history', unique_key='id', "
        "strategy='check', check_cols='all') }}\n"
        f"select {columns} from {{{{ ref('raw_orders') }}}}\n{{% endsnapshot %}}\n"
    )


TEXT = "id, 'x' || amount as amount"
# The base, the head, and the severity of the finding.
CASES = {
    "typo": (model(), model(key="idd"), "error"),
    "added_fail": (model(on_change="fail"), model("id, amount, 1 as n", "fail"), "error"),
    "removed": (model(), model("id"), "error"),
    "retyped": (model(), model(TEXT), "error"),
    "added_ignored": (model(), model("id, amount, 1 as n"), "warning"),
    "rounded": (model(), model("id, amount / 3.0 as amount"), "warning"),
    "hidden_ref": (None, model(key="(select 1 from {{ ref('orders') }})"), "error"),
    "appended": (model(), model("id, amount, 1 as n", "append_new_columns"), None),
    "harmless": (model(), model("id, amount + 1 as amount"), None),
    "new_with_typo": (None, model(key="idd"), "error"),
}


@pytest.mark.parametrize("warehouse", ["duckdb", "postgres"])
def test_each_kind_of_break_is_found(make_repo, request, warehouse):
    files = {f"models/{name}.sql": case[0] for name, case in CASES.items() if case[0]}
    files |= {f"snapshots/{name}.sql": snapshot(name, "id, amount") for name in ("kept", "broken")}
    if warehouse == "postgres":
        files |= on_postgres(request.getfixturevalue("postgres"))
    repo = make_repo(chain(files))
    repo.write({f"models/{name}.sql": case[1] for name, case in CASES.items()})
    repo.write("snapshots/kept.sql", snapshot("kept", "id, amount, 1 as n"))
    repo.write("snapshots/broken.sql", snapshot("broken", TEXT))
    run = repo.json("check")
    found = {each["node"].rpartition(".")[2]: each for each in run.findings("incremental-break")}
    expected = {name: case[2] for name, case in CASES.items() if case[2]}
    assert {name: each["severity"] for name, each in found.items()} == {
        **expected,
        "broken": "error",
    }
    assert set(results(run).values()) == {"pass"}
    assert found["typo"]["line"] == 4
    assert "full refresh is no cure" in found["typo"]["fix"]
    assert "-- depends_on: {{ ref('orders') }}" in found["hidden_ref"]["fix"]
    assert "needs a full refresh" in found["removed"]["message"]


def test_an_unchanged_model_is_rehearsed_when_its_parents_columns_change(make_repo):
    files = {"models/star.sql": model("*", "fail"), "models/branch.sql": model("id", key="old")}
    repo = make_repo(chain({**files, "seeds/raw_orders.csv": "id,amount,old\n1,10,1\n"}))
    repo.write("seeds/raw_orders.csv", "id,amount,new\n1,10,1\n")
    found = repo.json("check").findings("incremental-break")
    assert {each["node"] for each in found} == {"model.shop.star", "model.shop.branch"}


def test_a_microbatch_model_gets_a_bounded_window(make_repo, postgres):
    days = "\n".join(f"{n},{date.today() - timedelta(days=n)}" for n in (1, 400))
    repo = make_repo(chain({**on_postgres(postgres), "seeds/days.csv": f"id,day\n{days}\n"}))
    repo.write(
        {
            "models/stg_days.sql": "{{ config(event_time='day') }} table {{ ref('days') }}",
            "models/daily.sql": "{{ config(materialized='incremental', unique_key='id', "
            "incremental_strategy='microbatch', event_time='day', batch_size='day', "
            "begin='2000-01-01') }}\nselect * from {{ ref('stg_days') }}\n",
            "tests/recent.sql": "select from {{ ref('daily') }} having sum(id) is distinct from 1",
        }
    )
    run = repo.json("check")
    assert set(results(run).values()) == {"pass"}, run
    assert run.findings("incremental-break") == []
    assert "last 3 batches" in unchecked(run, "batches")["daily"]
