"""Sandboxes go away after signals, kills and a lost connection, and only ciguard's own do."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from ciguard.model.sandbox import Sandbox
from tests.gate.projects import chain, duck_sandboxes, on_postgres, wait_for

WAITING = "select pid from pg_stat_activity where wait_event = 'advisory'"
# Waits for as long as the test holds this lock.
SLOW = """{{ config(materialized='table') }}
select * from {{ ref('stg_orders') }}
where pg_advisory_xact_lock_shared(7)::text = ''
"""


@pytest.fixture
def stalled(make_repo, postgres):
    """Starts a `check` that is in the middle of a build."""
    repo = make_repo(chain(on_postgres(postgres)))
    repo.write("models/orders.sql", SLOW)
    holder, started = postgres.connect(), []
    holder.cursor().execute("select pg_advisory_lock(7)")

    def start():
        started.append(exits.enter_context(repo.start("check", "--format", "json")))
        wait_for(lambda: len(postgres.query(WAITING)) == len(started))
        return started[-1]

    with ExitStack() as exits:
        yield repo, start, holder
        holder.close()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drops_the_sandbox(stalled, postgres, number):
    process = stalled[1]()
    process.send_signal(number)
    run = process.finish(30)
    assert run.status == 130
    assert "Traceback" not in run.stderr
    assert postgres.schemas() == set()


def test_a_closed_terminal_drops_the_sandbox(stalled, postgres):
    repo = stalled[0]
    window, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "ciguard", "check"],
        cwd=repo.root,
        env={**repo.env, "TERM": "xterm"},
        stdout=terminal,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    os.close(terminal)
    with process:
        wait_for(lambda: postgres.query(WAITING))
        os.close(window)
        process.send_signal(signal.SIGHUP)
        assert process.wait(timeout=30) == 130
    assert postgres.schemas() == set()


def test_a_run_under_nohup_outlives_its_terminal():
    code = "from ciguard.model.signals import *; stop_on_signals(); signal.raise_signal(HANGUP)"
    run = subprocess.run(["nohup", sys.executable, "-c", code], capture_output=True, check=False)
    assert run.returncode == 0, run.stderr


def test_a_signal_stops_a_query_on_duckdb(make_repo):
    repo = make_repo(chain())
    endless = "select max(hash(i)) as total from range(1000000000000) as t (i)"
    repo.write("models/revenue.sql", "{{ config(materialized='table') }}\n" + endless)
    with repo.start("check", "--verbose") as process:
        wait_for(lambda: "START" in process.stderr)
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
        assert process.finish(30).status == 130
    assert duck_sandboxes(repo / "shop.duckdb") == []


def test_clean_drops_killed_and_abandoned_runs_and_nothing_else(stalled, postgres, tmp_path):
    repo, start, holder = stalled
    killed = start()
    of_killed = postgres.schemas()
    alive = start()
    of_alive = postgres.schemas() - of_killed
    assert of_killed and of_alive
    killed.send_signal(signal.SIGKILL)
    wait_for(lambda: len(postgres.query(WAITING)) == 1)

    def days_old(days):
        return Sandbox("abcdef", f"t{int(time.time() / 60) - days * 1440:07x}00000").schema("dev")

    look_alikes = {"ciguard_notes", f"{min(of_killed)}_backup"}
    personal = [Sandbox.kept("abcdef", name).schema("dev") for name in ("old", "used")]
    recent = days_old(6)
    for schema in (*look_alikes, recent, days_old(8), *personal):
        postgres.query(f"create schema {schema}")
    for schema, days in zip(personal, (9, 6), strict=True):
        postgres.query(f"create table {schema}.ciguard_used_{int(time.time() / 86400) - days} ()")
    repo.write("models/broken.sql", "{{")
    # With another folder for lock files, only the warehouse can tell which run is alive.
    run = repo.ciguard("clean", env={"TMPDIR": str(tmp_path)})
    assert run.status == 0, run
    spared = {*look_alikes, recent, personal[1]}
    assert postgres.schemas() == spared | of_alive
    holder.close()
    assert alive.finish(60).status == 0
    assert postgres.schemas() == spared


def test_a_lost_connection_is_not_the_changes_fault(stalled, postgres):
    repo, start, holder = stalled
    process = start()
    postgres.query("alter role builder nologin", "postgres")
    postgres.query(f"select pg_terminate_backend(pid) from ({WAITING}) as waiting", "postgres")
    run = process.finish(60)
    assert run.status == 2
    assert "connection to the warehouse was lost" in run.stdout
    assert "build-failed" not in run.stdout
    postgres.query("alter role builder login", "postgres")
    holder.close()
    assert postgres.schemas()
    assert repo.ciguard("check").status == 0
    assert postgres.schemas() == set()


def test_a_role_that_cannot_create_schemas_is_status_2(make_repo, postgres):
    run = make_repo(chain(on_postgres(postgres, "reporter"))).json("check", "--all")
    assert run.status == 2
    assert "denied" in run.json["error"]["message"]
