"""The Gateway for Redshift, whose driver cannot cancel a statement."""

from collections.abc import Callable
from typing import Any

from ciguard.warehouses.postgres.gateway import SharedServerGateway


class RedshiftGateway(SharedServerGateway):
    def connect(self, connection: Any, open_connection: Callable[[Any], Any]) -> Any:
        connection.backend_pid = None
        opened = open_connection(connection)
        # Older adapters do not note the server's process, which `cancel` needs.
        if opened.backend_pid is None:
            cursor = opened.handle.cursor()
            cursor.execute("select pg_backend_pid()")
            for (pid,) in cursor.fetchall():
                opened.backend_pid = pid
        return opened

    def cancel(self, connection: Any) -> None:
        # The adapter's own way needs a lock that it holds for as long as a drop runs.
        with self.running.cursor_beside(connection) as cursor:
            cursor.execute(f"select pg_terminate_backend({connection.backend_pid})")
