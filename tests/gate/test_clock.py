"""Models read the run's instant, and all else reads the clock."""

import pytest

from tests.gate.data_changes import FROM_RAW, project, table
from tests.gate.projects import on_postgres, results

STARTED = "cast('{{ run_started_at }}' as timestamptz)"
SNAPSHOT = f"""
{{% snapshot history %}}
{{{{ config(target_schema='snapshots', unique_key='id', strategy='check', check_cols='all') }}}}
select id {FROM_RAW}
{{% endsnapshot %}}
"""
NOW = "select now() as seen_at"
PINNED = {
    "stored": table(NOW),
    "viewed": "select current_timestamp as seen_at",
    "inlining": table("select * from {{ ref('inlined') }}"),
    "printed": "select cast('{{ printed_time() }}' as timestamptz) as seen_at",
    "asking": (
        "{% set seen_at = run_query('select now()::text')[0][0] if execute %}"
        "select cast('{{ seen_at }}' as timestamptz) as seen_at"
    ),
    "stamped": "select dbt_valid_from::timestamptz as seen_at from {{ ref('history') }}",
}
OTHERS = {
    "inlined": "{{ config(materialized='ephemeral') }}" + NOW,
    "hooked": (
        "{{ config(materialized='table', post_hook='update {{ this }} set seen_at = now()') }}"
        + NOW
    ),
}
FILES = {
    "snapshots/history.sql": SNAPSHOT,
    "macros/printed_time.sql": (
        "{% macro printed_time() %}{{ modules.datetime.datetime.now(modules.pytz.utc) }}"
        "{% endmacro %}"
    ),
}


def failing_unless(name, comparison):
    return f"select * from {{{{ ref('{name}') }}}} where (seen_at {comparison}) is not true"


@pytest.mark.parametrize("adapter", ["duckdb", "postgres"])
def test_models_read_the_instant_and_tests_and_hooks_the_clock(make_repo, request, adapter):
    profile = on_postgres(request.getfixturevalue("postgres")) if adapter == "postgres" else {}
    repo = make_repo(project({}, files=profile))
    tests = {f"{name}_is_pinned": failing_unless(name, f"= {STARTED}") for name in PINNED}
    tests |= {f"{name}_is_live": failing_unless(name, f"> {STARTED}") for name in OTHERS}
    tests["own_clock_is_live"] = failing_unless("stored", "< now()")
    broken = {
        "broken": "select\n  1 as id,\n  now() - no_such as age,\n  now() as seen_at",
        "broken_part": "{{ config(materialized='ephemeral') }}\nselect\n  now() - no_such as age",
        "broken_whole": "select *,\n  now() as seen_at from {{ ref('broken_part') }}",
    }
    repo.write({f"models/{name}.sql": sql for name, sql in (PINNED | OTHERS | broken).items()})
    repo.write({f"tests/{name}.sql": sql for name, sql in tests.items()} | FILES)

    run = repo.json("check")

    assert {name: results(run)[name] for name in tests} == dict.fromkeys(tests, "pass")
    failures = [each for each in run.json["findings"] if each["rule"] == "build-failed"]
    assert {(each["path"], each["line"]) for each in failures} == {
        ("models/broken.sql", 3),
        ("models/broken_part.sql", 3),
    }
    assert "now() as seen_at" in repo.ciguard("compile", "stored").stdout
