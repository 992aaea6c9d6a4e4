"""A throw-away Postgres server on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.environment import missing_tool

INSTALL_GLOBS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
START_SECONDS = 60


@dataclass(frozen=True)
class Database:
    """The database `shop`, owned by `builder`. A role's password is its name."""

    port: int

    @property
    def env(self) -> dict[str, str]:
        return {"PGPORT": str(self.port)}

    def target(self, schema: str, user: str = "builder") -> dict:
        """An entry for a profile's `outputs`."""
        login = {"host": "127.0.0.1", "port": self.port, "user": user, "password": user}
        return {"type": "postgres", **login, "dbname": "shop", "schema": schema, "threads": 2}

    def connect(self, user: str = "builder", database: str = "shop"):
        import psycopg2

        connection = psycopg2.connect(
            host="127.0.0.1", port=self.port, user=user, password=user, dbname=database
        )
        connection.autocommit = True
        return connection

    def query(self, sql: str, user: str = "builder", database: str = "shop") -> list[tuple]:
        """Run any statement. The superuser is `postgres`."""
        with closing(self.connect(user, database)) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def schemas(self) -> set[str]:
        own = "nspname !~ '^pg_' and nspname not in ('information_schema', 'public')"
        return {name for (name,) in self.query(f"select nspname from pg_namespace where {own}")}

    def reset(self) -> None:
        def administer(sql):
            return self.query(sql, "postgres", "postgres")

        administer("drop database if exists shop with (force)")
        for (role,) in administer("select rolname from pg_roles where rolname !~ '^pg_|^postgres'"):
            administer(f'drop role "{role}"')
        for role in ("builder", "reporter"):
            administer(f"create role {role} login password '{role}'")
        administer("create database shop owner builder")


@contextmanager
def postgres_server():
    binaries = _binaries()
    # Postgres refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="ciguard-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text("postgres")
        Path(folder, "password").chmod(0o644)
        options = {"cwd": folder, "user": user, "env": {"LC_ALL": "C"}}
        initdb = [binaries / "initdb", "--pgdata=data", "--username=postgres", "--no-sync"]
        initdb += ["--auth=password", "--pwfile=password", "--encoding=UTF8"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        database = Database(_free_port())
        command = [binaries / "postgres", "-D", "data", "-F", "-k", "", "-h", "127.0.0.1"]
        # dbt logs in for each node, and SCRAM is slow by design.
        command += ["-c", "password_encryption=md5"]
        log = Path(folder, "log")
        with log.open("w") as stream:
            server = subprocess.Popen(
                [*command, "-p", str(database.port)], stderr=stream, **options
            )
        try:
            _wait_until_ready(server, log)
            yield database
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def _binaries() -> Path:
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else []
    folders += [each for glob in INSTALL_GLOBS for each in sorted(Path("/").glob(glob))[::-1]]
    for folder in folders:
        if (folder / "postgres").exists():
            return folder
    return missing_tool("Postgres is not installed (no initdb), so its tests cannot run.")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_until_ready(server: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while "ready to accept connections" not in log.read_text():
        assert server.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)
