"""Changes that do not touch each other, so that one project and one run can hold them all.

A case has the files of the base and those that the change writes. `@` stands for the case's name,
which starts the name of each of its nodes.
"""

import os
from datetime import date, timedelta
from typing import NamedTuple

from tests.gate.projects import properties

EVENTS = "id,day,amount\n1,1,10\n2,2,20\n3,2,30\n"
CHILD = "models/@__child.sql"


class Case(NamedTuple):
    base: dict
    head: dict
    # What the gate says that production needs, if anything.
    needs: str | None = None


def incremental(columns="id, day, amount", later="day >", parent="events", where="true", **config):
    settings = "".join(f", {name}={value!r}" for name, value in config.items())
    sql = (
        f"{{{{ config(materialized='incremental'{settings}) }}}}\n"
        f"select {columns} from {{{{ ref('{parent}') }}}} where {where}\n"
        f"{{% if is_incremental() %}} and {later} (select max(day) from {{{{ this }}}})\n"
        "{% endif %}\n"
    )
    return {"models/@.sql": sql}


def model(sql, **config):
    settings = ", ".join(f"{name}={value!r}" for name, value in config.items())
    sql = sql.replace("EVENTS", "{{ ref('events') }}").replace("THIS", "{{ this }}")
    sql = sql.replace("[", "{% if is_incremental() %}").replace("]", "{% endif %}")
    return {"models/@.sql": f"{{{{ config({settings}) }}}}\n{sql}\n"}


def table(**config):
    return model("select id, day from EVENTS", materialized="table", **config)


def snapshot(columns, parent="events", **config):
    config = {"unique_key": "id", "strategy": "check", "check_cols": "all"} | config
    settings = ", ".join(f"{name}={value!r}" for name, value in config.items())
    sql = (
        f"{{% snapshot @ %}}\n{{{{ config({settings}) }}}}\n"
        f"select {columns} from {{{{ ref('{parent}') }}}}\n{{% endsnapshot %}}\n"
    )
    return {"snapshots/@.sql": sql}


def contract(*columns, **key):
    entry = {"name": "@", "config": {"contract": {"enforced": True}}}
    entry["columns"] = [{"name": name, "data_type": "integer"} for name in columns]
    entry["constraints"] = [{"type": "primary_key", "columns": ["id"], **key}]
    return {"models/@.yml": properties(entry)}


def mocking_this(*columns):
    old, new = dict.fromkeys(columns, 1), dict.fromkeys(columns, 2)
    given = [{"input": "ref('events')", "rows": [old, new]}, {"input": "this", "rows": [old]}]
    test = {"name": "@__unit", "model": "@", "given": given, "expect": {"rows": [new]}}
    test["overrides"] = {"macros": {"is_incremental": True}}
    return {"models/@__unit.yml": properties(unit_tests=[test])}


def amount_as(kind):
    return incremental(f"id, day, cast(amount as {kind}) as amount", **MERGE)


def seed(text):
    return {"seeds/@.csv": text}


def stored_view(columns, parent="events", **config):
    sql = f"select {columns} from {{{{ ref('{parent}') }}}}"
    return model(sql, materialized="materialized_view", **config)


def function(returns, body="select x / 3.0"):
    arguments = [{"name": "x", "data_type": "integer"}]
    entry = {"name": "@", "arguments": arguments, "returns": {"data_type": returns}}
    return {"functions/@.sql": body, "functions/@.yml": properties(functions=[entry])}


def child(columns, materialized="view"):
    config = f"{{{{ config(materialized='{materialized}') }}}}"
    return {CHILD: f"{config} select {columns} from {{{{ ref('@') }}}}"}


def parent(columns):
    return {"models/@__parent.sql": f"select {columns} from {{{{ ref('events') }}}}"}


def tested(column, test, name="@"):
    entry = {"name": name, "columns": [{"name": column, "data_tests": [test]}]}
    return {f"models/{name}.yml": properties(entry)}


def named(suffix, files):
    """The same files for a second node of the case."""
    renamed = {}
    for path, text in files.items():
        text = text.replace("snapshot @", f"snapshot @__{suffix}")
        renamed[path.replace("@", f"@__{suffix}")] = text
    return renamed


WIDER = "id, day, amount, 1 as extra"
TEXT = "id, day, 'x' || amount as amount"
UNIQUE = tested("id", "unique")
MERGE = {"unique_key": "id", "later": "day >="}
APPEND = {"on_schema_change": "append_new_columns"}
SYNC = {"on_schema_change": "sync_all_columns"}
FAIL = {"on_schema_change": "fail"}
BELOW = {"parent": "@__parent"}
RELATED = {"relationships": {"arguments": {"to": "ref('@')", "field": "id"}}}
KEEPS = {"materialized": "incremental"}
INDEXED = {"indexes": [{"columns": ["id"], "unique": True}]}
TOTALS = (
    "select sign(day) as period, count(*) as visits, max(day) as day from EVENTS "
    "[where day >= (select max(day) from THIS)] group by 1"
)
STAMPED = "id, amount, cast(now() as timestamp) as staged_at"
TIMED = "id, amount, timestamp '2020-01-01' + day * interval '1 day' as changed_at"
NUMBERED = "select id, day, row_number() over (order by id) as n from EVENTS [where day >= 2]"
SOURCED = "id, day, '{{ ref(\"@__parent\") }}' as staged_at"
EMPTIED = "{% if is_incremental() %} delete from {{ this }} {% endif %}"
ARCHIVED = [
    "create table if not exists {{ this.schema }}.@__log as select * from {{ this }} limit 0",
    "insert into {{ this.schema }}.@__log select * from {{ this }}",
]
FOR_EVER = "cast('9999-12-31' as timestamp)"
REFRESH, MIGRATION = "full_refresh", "migration"

# One of production's next two runs fails.
FAILING = {
    "typo": Case(incremental(), incremental(later="dya >")),
    "key_removed": Case(incremental(**MERGE) | UNIQUE, incremental(later="day >=")),
    "filter_widened": Case(incremental() | UNIQUE, incremental(later="day >=")),
    "duplicates_below": Case(
        incremental() | child("id") | tested("id", "unique", "@__child"),
        incremental(later="day >="),
    ),
    "added_refused": Case(incremental(**FAIL), incremental(WIDER, **FAIL), REFRESH),
    "added_protected": Case(
        incremental(full_refresh=False, **FAIL),
        incremental(WIDER, full_refresh=False, **FAIL),
        MIGRATION,
    ),
    "added_and_read": Case(
        incremental() | child("id"), incremental(WIDER) | child("extra"), REFRESH
    ),
    "added_and_required": Case(
        incremental(**APPEND), incremental(WIDER, **APPEND) | tested("extra", "not_null"), REFRESH
    ),
    "removed": Case(incremental(), incremental("id, day"), REFRESH),
    "retyped": Case(incremental(**MERGE), incremental(TEXT, **MERGE), REFRESH),
    "parent_widened": Case(
        parent("id, day") | incremental("*", **BELOW, **FAIL), parent("id, day, amount"), REFRESH
    ),
    "old_rows_tested": Case(
        incremental("id, day, nullif(amount, 10) as amount"),
        incremental() | tested("amount", "not_null"),
        REFRESH,
    ),
    "test_added": Case(incremental(later="day >="), UNIQUE),
    "below_snapshot": Case(
        named("parent", snapshot("id, day")) | incremental("*", **BELOW, **FAIL),
        named("parent", snapshot("id, day, amount")),
        REFRESH,
    ),
    "snapshot_retyped": Case(snapshot("id, day, amount"), snapshot(TEXT), MIGRATION),
    "seed_widened": Case(seed("id\n1\n"), seed("id,name\n1,a\n"), REFRESH),
    "seed_retyped": Case(seed("id,code\n1,10\n"), seed("id,code\n1,A7\n"), REFRESH),
    "seed_over_view": Case(
        {"models/@.sql": "select 1 as id"}, {"models/@.sql": None} | seed("id\n1\n"), MIGRATION
    ),
    "unit_tested": Case(
        incremental("id, day", **APPEND),
        incremental(**APPEND) | mocking_this("id", "day", "amount"),
    ),
    "unit_tested_new": Case({}, incremental() | mocking_this("id", "day")),
    "unit_tested_refresh": Case(
        incremental("id, day"), incremental() | mocking_this("id", "day", "amount"), REFRESH
    ),
    "pg_dropped_under_view": Case(
        incremental(**SYNC) | child("*"), incremental("id, day", **SYNC), REFRESH
    ),
    "pg_widened_under_view": Case(
        amount_as("varchar(10)") | child("*"), amount_as("varchar(20)"), REFRESH
    ),
    "pg_widened_under_stored_view": Case(
        amount_as("varchar(10)") | child("count(amount) as id", "materialized_view"),
        amount_as("varchar(20)"),
        REFRESH,
    ),
    "pg_widened_under_former_view": Case(
        amount_as("varchar(10)") | child("*"),
        amount_as("varchar(20)") | child("*", "table"),
        REFRESH,
    ),
    "pg_view_between": Case(
        {
            "seeds/@__seed.csv": "id,day\n1,1\n",
            "models/@__parent.sql": "select id, day from {{ ref('@__seed') }}",
            **incremental("id, day", **BELOW),
        },
        {"seeds/@__seed.csv": "id,day,name\n1,1,a\n", **incremental("id + 1 as id, day", **BELOW)},
        REFRESH,
    ),
    "pg_view_widened": Case(
        stored_view("id") | child("id"), stored_view("id, day") | child("day"), REFRESH
    ),
    "pg_table_to_stored_view": Case(table() | child("id"), stored_view("id, day"), REFRESH),
    "archive_outgrown": Case(
        parent("id, day")
        | model("select * from {{ ref('@__parent') }}", materialized="table", post_hook=ARCHIVED),
        parent("id, day, amount"),
        MIGRATION,
    ),
    "pg_function_retyped": Case(function("numeric"), function("double precision"), MIGRATION),
    "pg_key_named": Case(table(), contract("id", "day", name="@_key")),
    "pg_index_named": Case(table(), table(post_hook="create index @_id on {{ this }} (id)")),
    "pg_refresh_refused": Case(
        incremental("id, day", **FAIL) | contract("id", "day", name="@_key"),
        incremental(**FAIL) | contract("id", "day", "amount", name="@_key"),
        MIGRATION,
    ),
    "pg_key_left_behind": Case(
        incremental("id, day", **FAIL) | contract("id", "day", name="@_key"),
        incremental("id, day", alias="@_new", **FAIL),
        MIGRATION,
    ),
}
# Both runs pass, and leave something other than a fresh build gives.
CORRUPTING = {
    "added_unread": Case(incremental(), incremental(WIDER), REFRESH),
    "redefined": Case(
        incremental() | UNIQUE, incremental("id, day, amount * 2 as amount"), REFRESH
    ),
    "parent_redefined": Case(
        parent("*") | incremental(**BELOW), parent("id, day, amount * 2 as amount"), REFRESH
    ),
    "keys_shifted": Case(
        incremental() | named("child", incremental(parent="@")) | tested("id", RELATED, "@__child"),
        incremental("id + 10 as id, day, amount"),
        REFRESH,
    ),
    "column_renamed": Case(
        incremental(**SYNC), incremental("id, day, amount as total", **SYNC), REFRESH
    ),
    "earlier_rows": Case(incremental(where="day > 1"), incremental(), REFRESH),
    "scale_widened": Case(amount_as("decimal(10, 2)"), amount_as("decimal(10, 4)"), REFRESH),
    "null_key": Case({}, incremental("nullif(id, 3) as id, day", **MERGE)),
    "window_totals": Case(
        model(TOTALS, materialized="table"), model(TOTALS, unique_key="period", **KEEPS)
    ),
    "key_appended": Case(
        incremental(**MERGE, **APPEND),
        incremental(WIDER, later="day >=", unique_key=["id", "extra"], **APPEND),
        REFRESH,
    ),
    # The base's second run alters the two rows that the change's doubles.
    "fault_replaced": Case(model(NUMBERED, unique_key="id", **KEEPS), model(NUMBERED, **KEEPS)),
    "appends_all": Case({}, model("select id from EVENTS", **KEEPS)),
    "snapshot_stamped": Case(
        parent("id, amount") | snapshot("*", **BELOW), parent(STAMPED) | snapshot("*", **BELOW)
    ),
    "snapshot_restamped": Case(
        {},
        named("parent", model(f"select {STAMPED} from EVENTS", unique_key="id", **KEEPS))
        | snapshot("*", **BELOW),
    ),
    "snapshot_valid_to": Case(
        snapshot("id, day"), snapshot("id, day", dbt_valid_to_current=FOR_EVER), MIGRATION
    ),
    "snapshot_valid_to_removed": Case(
        snapshot("id, day", dbt_valid_to_current=FOR_EVER), snapshot("id, day"), MIGRATION
    ),
    "pg_view_redefined": Case(stored_view("id"), stored_view("id + 1 as id"), REFRESH),
    "pg_view_repointed": Case(
        parent("*") | stored_view("id"), stored_view("id + 1 as id", **BELOW), REFRESH
    ),
    "pg_view_parent_moved": Case(
        named("parent", table()) | stored_view("id", **BELOW),
        named("parent", model("select id + 1 as id from EVENTS", schema="moved")),
        REFRESH,
    ),
    "placeholder_repeated": Case(
        incremental(**MERGE),
        incremental(**MERGE, post_hook="insert into {{ this }} values (-1, 0, 0)"),
    ),
    "pg_seed_narrowed": Case(seed("id,name\n1,a\n"), seed("id\n1\n"), REFRESH),
    "pg_index_added": Case(incremental() | child("id"), incremental(**INDEXED), REFRESH),
    "pg_index_repeated": Case(
        incremental(), incremental(post_hook="create index on {{ this }} (id)")
    ),
    "duck_seed_reordered": Case(seed("a,b\n1,2\n"), seed("b,a\n2,1\n"), REFRESH),
}
SOUND = {
    "look_back": Case({}, incremental(later="day + 3 >", unique_key="id") | UNIQUE),
    "delete_insert": Case(
        incremental(),
        incremental(later="day >=", unique_key="day", incremental_strategy="delete+insert"),
    ),
    "pg_microbatch": Case(
        {},
        named(
            "parent",
            model(f"select id, date '{date.today()}' as day from EVENTS", event_time="day"),
        )
        | model(
            "select * from {{ ref('@__parent') }}",
            incremental_strategy="microbatch",
            event_time="day",
            unique_key="id",
            batch_size="day",
            begin=str(date.today() - timedelta(days=2)),
            **KEEPS,
        ),
    ),
    "daily_append": Case(
        {},
        model(
            "select current_date as day, id from EVENTS "
            "[where current_date > (select max(day) from THIS)]",
            **KEEPS,
        ),
    ),
    "satellite": Case(
        {},
        model(
            "select id, md5(cast(amount as text)) as hashdiff, now() as staged_at from EVENTS e "
            "[where not exists (select 1 from THIS t "
            "where t.id = e.id and t.hashdiff = md5(cast(e.amount as text)))]",
            **KEEPS,
        ),
    ),
    "snapshot_unchecked_stamp": Case(
        parent("id, amount") | snapshot("*", check_cols=["amount"], **BELOW), parent(STAMPED)
    ),
    "snapshot_stamped_before": Case(
        named("top", model(f"select {STAMPED} from EVENTS", materialized="table"))
        | {"models/@__parent.sql": "select * from {{ ref('@__top') }}"}
        | snapshot("*", **BELOW),
        snapshot("id, amount + 0 as amount, staged_at", **BELOW),
    ),
    "snapshot_stamped_once": Case(
        {}, named("parent", incremental(f"day, {STAMPED}")) | snapshot("*", **BELOW)
    ),
    "snapshot_by_time": Case(
        snapshot(TIMED),
        snapshot(TIMED, strategy="timestamp", updated_at="changed_at", check_cols=None),
    ),
    "snapshot_invalidating": Case(
        snapshot("id, day"), snapshot("id, day", hard_deletes="invalidate")
    ),
    # Its rows name their parent's relation, as those of dbt_utils' `union_relations` do.
    "names_its_parent": Case(
        parent("id, day") | incremental(SOURCED, **BELOW), parent("id, day, amount")
    ),
    "refactored": Case(incremental() | UNIQUE, incremental("id, day, amount + 0 as amount")),
    "key_added": Case(incremental() | UNIQUE, incremental(**MERGE)),
    "appended": Case(
        incremental(**APPEND) | child("id"), incremental(WIDER, **APPEND) | child("extra")
    ),
    "synced": Case(incremental(**SYNC), incremental("id, day", **SYNC)),
    "later_rows": Case(incremental(where="day < 2"), incremental()),
    "always_refreshed": Case(incremental(), incremental("id, day", full_refresh=True)),
    "was_a_view": Case({"models/@.sql": "select 'a' as name"}, incremental()),
    "was_a_table": Case(table(), incremental("id, day", **MERGE)),
    "renamed": Case(incremental(), incremental("id, day", alias="@_new")),
    "new": Case({}, incremental() | UNIQUE),
    "new_snapshot": Case({}, snapshot("id, day", dbt_valid_to_current=FOR_EVER)),
    "snapshot_widened": Case(snapshot("id, day, amount"), snapshot(WIDER)),
    "seed_longer": Case(seed("id\n1\n"), seed("id\n1\n2\n")),
    "reordered": Case(incremental(), incremental("amount, day, id")),
    "narrowed": Case(amount_as("bigint"), amount_as("smallint")),
    "deletes_first": Case({}, model("select id from EVENTS", **KEEPS, pre_hook=EMPTIED)),
    "key_unnamed": Case(table(), contract("id", "day")),
    "hooked": Case(table(), table(post_hook="update {{ this }} set day = day + 1")),
    "unit_test_added": Case(incremental(), mocking_this("id", "day")),
    "commented": Case(incremental(), incremental(post_hook="comment on table {{ this }} is 'A'")),
    "indexed_once": Case(
        incremental(), incremental(post_hook="create index if not exists @_id on {{ this }} (id)")
    ),
    "snapshot_checks_more": Case(
        snapshot("id, day, amount", check_cols=["day"]), snapshot("id, day, amount")
    ),
    "seed_over_table": Case(table(), {"models/@.sql": None} | seed("id,day\n1,1\n")),
    "archive_added": Case(table(), table(post_hook=ARCHIVED[0])),
    "pg_table_indexed": Case(table(), table(**INDEXED)),
    "pg_index_kept": Case(incremental(**INDEXED), incremental(**INDEXED, **MERGE)),
    "pg_appended_under_stored_view": Case(
        incremental(**APPEND) | child("id", "materialized_view"), incremental(WIDER, **APPEND)
    ),
    "pg_view_dropped_with_parent": Case(
        parent("*") | stored_view("id", **BELOW) | child("id"),
        stored_view("id, day", **BELOW) | child("day"),
    ),
    "pg_function_redefined": Case(function("numeric"), function("numeric", "select x / 4.0")),
    "pg_indexed_view_dropped_with_parent": Case(
        parent("*") | stored_view("id", **BELOW),
        stored_view("id, day", **BELOW, post_hook="create index @_id on {{ this }} (id)"),
    ),
    "pg_view_stored_with_parent": Case(
        parent("*")
        | model("select id from {{ ref('@__parent') }}", materialized="view")
        | child("id"),
        stored_view("id", **BELOW),
    ),
    "old_rows_deleted": Case(
        incremental(), incremental(post_hook="delete from {{ this }} where day < 2")
    ),
}
# The base goes wrong in the same way, so the change is not to blame.
OLD_FAULTS = {
    "old_duplicates": Case(
        incremental(later="day >=") | UNIQUE,
        incremental("id, day, amount + 0 as amount", later="day >="),
    ),
}
# These sound rewrites are tried on each way to find new rows.
for _name, _config in {
    "append": {},
    "merge": {"incremental_strategy": "merge", **MERGE},
    "compound": {"unique_key": ["id", "day"], "later": "day >="},
    "window": {"unique_key": "day", "later": "day + 1 >="},
}.items():
    for _edit, _arguments in {
        "filtered": {"where": "id > 0"},
        "widened": {"columns": WIDER, **APPEND},
        "stamped": {"columns": "id, day, amount, now() as staged_at", **SYNC},
        "protected": {"full_refresh": False},
    }.items():
        SOUND[f"{_name}_{_edit}"] = Case(
            incremental(**_config), incremental(**_config | _arguments)
        )
# `tests/gate/test_rehearsal.py` has the like of these, or another case here does.
SELDOM = {
    *("typo", "removed", "added_refused", "added_and_read", "parent_widened", "filter_widened"),
    *("added_unread", "redefined", "retyped", "seed_retyped", "old_rows_tested", "keys_shifted"),
    *("pg_view_repointed", "pg_table_to_stored_view", "archive_outgrown", "placeholder_repeated"),
    "pg_view_parent_moved",
}


def for_database(kind):
    """A harmful case runs on one database, with as many sound ones.

    With CIGUARD_TEST_ALL_CASES, each case runs wherever it can.
    """
    own, other = ("pg_", "duck_") if kind == "postgres" else ("duck_", "pg_")
    runs_all = os.environ.get("CIGUARD_TEST_ALL_CASES")
    cases = {}
    for name, case in (FAILING | CORRUPTING | OLD_FAULTS).items():
        is_here = name.startswith(own) or (kind == "duckdb" and not name.startswith(other))
        if (is_here and name not in SELDOM) or (runs_all and not name.startswith(other)):
            cases[name] = case
    sound = [name for name in SOUND if not name.startswith(other)]
    if not runs_all:
        # DuckDB takes them from the top, and Postgres its own and then those from the bottom.
        if kind == "postgres":
            sound.reverse()
            sound.sort(key=lambda name: not name.startswith(own))
        sound = sound[: len(cases)]
    return cases | {name: SOUND[name] for name in sound}


def files(cases, side):
    """The files of all cases on one side. None stands for a file that the change deletes."""
    written = {}
    for name, case in cases.items():
        for path, text in getattr(case, side).items():
            written[path.replace("@", name)] = text and text.replace("@", name)
    return written
