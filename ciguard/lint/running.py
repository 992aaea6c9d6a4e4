"""Lints files, in two halves.

`render_nodes` needs dbt and is quick. `find_violations` is slow, and needs only the first half's
result, so many files are spread over the cores.
"""

import logging
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from ciguard.lint import RenderFor
from ciguard.lint.templating import render_nodes
from ciguard.lint.violations import find_violations
from ciguard.model.facts import LintViolation
from ciguard.model.gaps import Gap
from ciguard.model.project import Node

_FILES_WORTH_A_PROCESS = 20

# sqlfluff's log is for its own developers. What matters comes back as findings.
logging.getLogger("sqlfluff").addHandler(logging.NullHandler())


def lint_nodes(
    nodes: Sequence[Node],
    render_for: RenderFor,
    root: Path,
    project_dir: Path,
    adapter: str,
    base_text: Callable[[Node], str | None],
) -> tuple[list[LintViolation], list[Gap]]:
    """Lint the SQL files of these nodes. Nodes without one of the user's own are passed over."""
    sql_files, unchecked = render_nodes(nodes, render_for, root, project_dir, adapter)
    violations: list[LintViolation] = []
    base_texts = [base_text(sql_file.node) for sql_file in sql_files]
    with _workers(len(sql_files)) as map_files:
        for found, skipped in map_files(find_violations, sql_files, base_texts):
            violations += found
            unchecked += skipped
    return violations, unchecked


@contextmanager
def _workers(files: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` that uses several processes if there are files enough to repay their start."""
    count = min(os.cpu_count() or 1, files // _FILES_WORTH_A_PROCESS)
    if count < 2:
        yield map
        return
    # The workers are not forked, since the warehouse's driver has threads. They ignore Ctrl-C,
    # which is this process's to handle.
    ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(count, get_context("spawn"), signal.signal, ignore_interrupts)
    try:
        yield partial(pool.map, chunksize=4)
    finally:
        pool.shutdown(cancel_futures=True)
