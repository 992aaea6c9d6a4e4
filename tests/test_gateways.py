"""The gateways of the warehouses whose adapters only the matrix installs, over a stand-in."""

from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from dbt.adapters.factory import FACTORY
from dbt.exceptions import DbtRuntimeError

from ciguard.model.sandbox import Sandbox
from ciguard.warehouses.gateway import open_warehouse

SANDBOX = Sandbox.kept("abcdef", "gateways")


def adapter_of(kind):
    class Manager:
        sent, handles = [], []
        connection = SimpleNamespace(name="model.shop.t", state="init", handle=None)

        @classmethod
        def open(cls, connection):
            connection.state, connection.handle = "open", MagicMock()
            connection.handle.cursor().fetchall.return_value = [(7,)]
            cls.handles.append(connection.handle)
            return connection

        @classmethod
        def close(cls, connection):
            connection.handle.close()

        def add_query(self, sql):
            self.sent.append(sql)

        def execute(self, sql):
            self.add_query(sql)

        def get_thread_connection(self):
            return self.connection

        cancel_open = release = None

    credentials = SimpleNamespace(database="db", schema="ci", reuse_connections=None)
    return SimpleNamespace(
        type=lambda: kind,
        connections=Manager(),
        config=SimpleNamespace(credentials=credentials),
        cleanup_connections=lambda: None,
    )


@pytest.fixture
def opened(monkeypatch):
    with ExitStack() as stack:

        def open_gateway(kind):
            adapter = adapter_of(kind)
            monkeypatch.setitem(FACTORY.adapters, kind, adapter)
            workspace = SimpleNamespace(settings=SimpleNamespace(hooks="sandbox", timeout=None))
            gateway, _ = stack.enter_context(open_warehouse(adapter, workspace, set()))
            gateway.guard.sandboxes.add(SANDBOX)
            manager = adapter.connections
            manager.open(manager.connection)
            return gateway, manager, stack.close

        yield open_gateway


@pytest.mark.parametrize("kind", ["snowflake", "redshift", "databricks", "trino"])
@pytest.mark.parametrize("method", ["execute", "add_query"])
def test_the_guard_stands_for_as_long_as_the_gateway_is_open(opened, kind, method):
    _, manager, close = opened(kind)
    inside, outside = f"drop table {SANDBOX.schema('box')}.t", "drop table prod.t"
    getattr(manager, method)(inside)
    with pytest.raises(DbtRuntimeError, match=r"refused a statement that drops prod\.t"):
        getattr(manager, method)(outside)
    assert manager.sent == [inside]
    close()
    getattr(manager, method)(outside)
    assert manager.sent == [inside, outside]


@pytest.mark.parametrize(("sql", "logins"), [("select 1", 1), ("set x = 1", 2)])
def test_a_snowflake_session_is_handed_on_unless_it_was_altered(opened, sql, logins):
    _, manager, close = opened("snowflake")
    manager.execute(sql)
    manager.close(manager.connection)
    manager.open(manager.connection)
    manager.close(manager.connection)
    close()
    assert [handle.close.call_count for handle in manager.handles] == [1] * logins


def test_redshift_cancels_through_a_second_connection(opened):
    gateway, manager, _ = opened("redshift")
    gateway.cancel(manager.connection)
    first, second = manager.handles
    second.cursor().execute.assert_called_with("select pg_terminate_backend(7)")
    assert second.close.called and not first.close.called
