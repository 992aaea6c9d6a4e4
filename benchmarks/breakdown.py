"""Runs ciguard with a clock on dbt's and sqlfluff's work, and writes the seconds to a file.

Usage: python breakdown.py SECONDS.json check [OPTION...]
"""

import json
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

seconds: Counter[str] = Counter()
# dbt's threads add to this, so it is a list and not a sum.
guard_seconds: list[float] = []


@contextmanager
def clock(name):
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - start


def timed(owner, attribute, name_of):
    """Put a clock on a method. `name_of` gives the clock's name from a call's arguments."""
    function = getattr(owner, attribute)

    def wrapper(*arguments, **keywords):
        with clock(name_of(*arguments)):
            return function(*arguments, **keywords)

    setattr(owner, attribute, wrapper)


def time_the_guard():
    """Count the processor time that a statement spends in the guard, and not in the warehouse."""
    from ciguard.guard.interception import Interception

    screen = Interception.send
    current = threading.local()

    def timed_screen(interception, sql, connection, send, is_bound):
        # The guard's own queries, and the adapter's inner methods, come through here again.
        if getattr(current, "is_screening", False):
            return screen(interception, sql, connection, send, is_bound)

        def untimed_send(text):
            start = time.thread_time()
            try:
                return send(text)
            finally:
                guard_seconds.append(start - time.thread_time())

        current.is_screening = True
        start = time.thread_time()
        try:
            return screen(interception, sql, connection, untimed_send, is_bound)
        finally:
            guard_seconds.append(time.thread_time() - start)
            current.is_screening = False

    Interception.send = timed_screen


def main():
    output = Path(sys.argv.pop(1))
    start = time.perf_counter()
    from ciguard.dbt.core.speedups import lasting_objects

    with clock("dbt import"), lasting_objects():
        from dbt.cli.main import dbtRunner
    from ciguard import cli
    from ciguard.backend.dbt_side import DbtSide
    from ciguard.lint.changed_files import ChangeLinter

    timed(dbtRunner, "invoke", lambda _, arguments: f"dbt {arguments[0]}")
    timed(ChangeLinter, "lint", lambda *_: "lint")
    timed(DbtSide, "run_jobs", lambda *_: "comparing")
    time_the_guard()
    with suppress(SystemExit):
        cli.main()
    seconds["ciguard's own"] = time.perf_counter() - start - sum(seconds.values())
    seconds["the guard, within these"] = sum(guard_seconds)
    output.write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
