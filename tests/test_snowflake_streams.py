from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from dbt.exceptions import DbtRuntimeError

from ciguard.guard.guard import Guard
from ciguard.guard.interception import Screening
from ciguard.guard.overlay_state import Overlay
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.warehouses.snowflake.enforcer import SnowflakeEnforcer

SANDBOX = Sandbox.kept("abcdef", "streams")
BOX = SANDBOX.schema("box")


@pytest.fixture
def account():
    """A connection to an account with two streams, behind the guard."""
    guard = Guard("snowflake", "db", set(), run_all_hooks=False)
    guard.sandboxes.add(SANDBOX)
    cursor = MagicMock(description=[("name",), ("database_name",), ("schema_name",)])
    cursor.fetchall.return_value = [("CHANGES", "RAW", "SHOP"), ("OWN", "DB", BOX.upper())]
    connection = SimpleNamespace(name="model.shop.t", handle=SimpleNamespace(cursor=lambda: cursor))
    running = SimpleNamespace(type="snowflake", connection=connection, guard=guard)
    overlay = Overlay({}, Relation("db", "ci", ""), lambda schema: [])
    screening = Screening(SnowflakeEnforcer(running), overlay, connection.name)
    return SimpleNamespace(send=lambda sql: screening.send(sql, str), cursor=cursor)


@pytest.mark.parametrize("stream", ["raw.shop.changes", '"SHOP"."CHANGES"', "changes"])
@pytest.mark.parametrize(
    "write", ["create table {}.t as", "create view {}.t as", "insert into {}.t"]
)
def test_a_write_that_reads_a_stream_is_refused(account, write, stream):
    with pytest.raises(DbtRuntimeError, match="consumes the stream"):
        account.send(f"{write.format(BOX)} select * from {stream}")


def test_other_statements_are_sent_and_the_account_is_asked_once(account):
    for sql in (
        "select * from raw.shop.changes",
        f"create table {BOX}.t as select * from raw.other.changes",
        f"create table {BOX}.t as select * from db.{BOX}.own",
    ):
        assert account.send(sql) == sql
    account.cursor.execute.assert_called_once()


DYNAMIC = f"create or replace dynamic table {BOX}.d target_lag = downstream as select * from raw.t"


@pytest.mark.parametrize(
    "sql",
    [
        DYNAMIC,
        f"begin {DYNAMIC}; end",
        f"select 1; begin if (true) then {DYNAMIC}; end if; end",
        f"execute immediate $${DYNAMIC}$$",
        f"execute immediate ('{DYNAMIC}')",
        f"create stream {BOX}.s on view {BOX}.v",
        f"ALTER VIEW {BOX}.v SET CHANGE_TRACKING = TRUE",
        f"create secure view {BOX}.v change_tracking = true as select * from raw.t",
    ],
)
def test_change_tracking_does_not_reach_the_tables_outside(account, sql):
    with pytest.raises(DbtRuntimeError, match="could alter or refresh what it reads"):
        account.send(sql)


@pytest.mark.parametrize(
    "sql",
    [
        f"create stream {BOX}.s on table {BOX}.t",
        f"alter table {BOX}.t set change_tracking = true",
        f"create view {BOX}.v as select * from raw.t where change_tracking = true",
        f"create view {BOX}.v comment = 'Its change_tracking = true' as select 1",
        f"select '{DYNAMIC}' -- {DYNAMIC}",
    ],
)
def test_change_tracking_that_stays_inside_or_is_only_named_is_sent(account, sql):
    assert account.send(sql) == sql


def test_nothing_is_written_while_the_streams_are_unknown(account):
    account.cursor.execute.side_effect = RuntimeError("no answer")
    with pytest.raises(RuntimeError, match="no answer"):
        account.send(f"create table {BOX}.t as select * from raw.shop.orders")
