"""Runs dbt or ciguard with the real Redshift or Snowflake adapter and no warehouse.

    python recording_driver.py ADAPTER LOG PROGRAM [ARGUMENTS...]

The adapter's macros and connection manager are the real ones. In the driver's place is a cursor
that writes each statement to LOG. With TABLES set, those tables exist in every schema.
With OWN set, the adapter itself sends that statement whenever it lists a schema.
With STEADY set, two builds of the head agree, so that a difference from the base stands.
A statement with `id > 41` fails in the way that FAILURE names. With `slow`, it first waits to be
cancelled.
"""

import json
import os
import pkgutil
import sys
import threading
from importlib import import_module

from tests.matrix.made_up_counts import counts, is_counting, is_of_two_builds

ENTRY_POINTS = {"ciguard": "ciguard.cli:main", "dbt": "dbt.cli.main:cli"}
SESSION = 77
CANCELLED = threading.Event()


class Cursor:
    rowcount = 0
    sqlstate = sfqid = None

    def __init__(self, log):
        self.log = log

    def execute(self, sql, bindings=None):
        with open(self.log, "a") as log:  # noqa: PTH123
            log.write(json.dumps(sql) + "\n")
        if f"terminate_backend({SESSION})" in sql or f"cancel_all_queries({SESSION})" in sql:
            CANCELLED.set()
        if "id > 41" in sql and os.environ["FAILURE"] == "slow":
            CANCELLED.wait(60)
            raise failure("lost")
        if "id > 41" in sql:
            raise failure(os.environ["FAILURE"])
        if "should_warn" in sql:
            names, self.rows = ("failures", "should_warn", "should_error"), [(0, False, False)]
        elif is_counting(sql):
            agree = "STEADY" in os.environ and is_of_two_builds(sql)
            names, self.rows = counts(sql, name, changed=0 if agree else 1)
        elif "pg_backend_pid" in sql:
            names, self.rows = ("pid",), [(SESSION,)]
        elif "query_tag" in sql:
            names, self.rows = ("key", "value"), [("QUERY_TAG", "")]
        else:
            names, self.rows = ("id", "amount"), []
        self.description = [(column, TYPE_CODE) for column in names]

    def fetchall(self):
        return self.rows

    def fetchone(self):
        return next(iter(self.rows), None)


class Handle:
    session_id = SESSION
    warehouse, database, schema = "W", "DB", "STAGING"

    def __init__(self, log):
        self.cursor = lambda: Cursor(log)
        self.close = self.rollback = self.commit = lambda: None


def failure(kind):
    """As the driver words it."""
    if name == "redshift":
        from redshift_connector import InterfaceError, ProgrammingError

        return {
            "lost": InterfaceError("BrokenPipe: server socket closed."),
            "denied": ProgrammingError({"C": "42501", "M": "must be owner of relation orders"}),
            "sql": ProgrammingError({"C": "42703", "M": 'column "id" does not exist'}),
        }[kind]
    from snowflake.connector.errors import DatabaseError, ProgrammingError

    return {
        "lost": DatabaseError("Connection is closed", errno=250002),
        "denied": ProgrammingError("SQL access control error:\nInsufficient privileges to operate"),
        "sql": ProgrammingError("SQL compilation error:\ninvalid identifier 'ID'"),
    }[kind]


def refuse_sockets(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise AssertionError(f"Nothing may connect, but there was a {event}: {arguments}")


def replace_driver(adapter, log):
    def open_connection(_, connection):
        connection.handle, connection.state = Handle(log), "open"
        return connection

    def relations(self, schema):
        path = {"database": schema.database, "schema": schema.schema}
        fold = str.upper if adapter.type() == "snowflake" else str
        path = {part: fold(name) for part, name in path.items()}
        names = os.environ.get("TABLES", "").split()
        if own_statement := os.environ.get("OWN"):
            self.execute(own_statement)
        return [self.Relation.create(**path, identifier=fold(n), type="table") for n in names]

    def columns(self, relation):
        names = ["id", "amount"]
        if "history" in relation.identifier.lower():
            names += ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to"]
        elif "log" in relation.identifier.lower():
            names = ["id"]
        elif "__dbt_tmp" in relation.identifier and "TABLES" in os.environ:
            names.append("added")
        fold = str.upper if adapter.type() == "snowflake" else str
        return [self.Column(fold(name), "integer") for name in names]

    adapter.ConnectionManager.open = classmethod(open_connection)
    adapter.list_relations_without_caching = relations
    adapter.get_columns_in_relation = columns
    adapter.list_schemas = lambda self, database: []


if __name__ == "__main__":
    name, log, *sys.argv = sys.argv[1:]
    TYPE_CODE = {"redshift": 23, "snowflake": 0}[name]
    sys.addaudithook(refuse_sockets)
    replace_driver(import_module(f"dbt.adapters.{name}").Plugin.adapter, log)
    sys.exit(pkgutil.resolve_name(ENTRY_POINTS[sys.argv[0]])())
