"""Lints files, in two halves.

`render_nodes` needs dbt and is quick. `_find_violations` is slow, and needs only the first half's
result, so many files are spread over the cores.
"""

import logging
import os
import signal
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

from sqlfluff.core import Linter

from ciguard.lint import RenderFor
from ciguard.lint.config import Styles
from ciguard.lint.diffing import lines_with_same_words, unchanged_lines
from ciguard.lint.formatting import confine, fixed_by_sqlfluff, is_formatting_rule
from ciguard.lint.templating import SqlFile, plain_text, render_nodes
from ciguard.model.facts import Facts, LintViolation
from ciguard.model.gaps import Why
from ciguard.model.project import Node

_FILES_WORTH_A_PROCESS = 20

# sqlfluff's log is for its own developers. What matters comes back as findings.
logging.getLogger("sqlfluff").addHandler(logging.NullHandler())


def lint_nodes(
    nodes: Sequence[Node],
    render_for: RenderFor,
    styles: Styles,
    base_text: Callable[[Node], str | None],
) -> Facts:
    """Lint the SQL files of these nodes. Nodes without one of the user's own are passed over."""
    sql_files, unchecked = render_nodes(nodes, render_for, styles)
    learned = Facts(unchecked=unchecked)
    for found in _spread(sql_files, [base_text(sql_file.node) for sql_file in sql_files]):
        learned.add(found)
    return learned


def _spread(sql_files: list[SqlFile], base_texts: list[str | None]) -> list[Facts]:
    """Lint in several processes, if there are files enough to repay their start."""
    count = min(os.cpu_count() or 1, len(sql_files) // _FILES_WORTH_A_PROCESS)
    if count < 2:
        return list(map(_find_violations, sql_files, base_texts))
    # The workers are not forked, since the warehouse's driver has threads. They ignore Ctrl-C,
    # which is this process's to handle.
    ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(count, get_context("spawn"), signal.signal, ignore_interrupts)
    try:
        return list(pool.map(_find_violations, sql_files, base_texts, chunksize=4))
    finally:
        pool.shutdown(cancel_futures=True)


def _find_violations(sql_file: SqlFile, base_text: str | None) -> Facts:
    """Lint one file. A violation is old if the base's text of the file has its line too."""
    settings = sql_file.settings
    try:
        linted = Linter.lint_rendered(sql_file.rendered, settings.rules)
    except RecursionError:
        return Facts(unchecked=[Why.TOO_NESTED.gap(sql_file.node.id)])
    errors = linted.get_violations(
        filter_warning=False, warn_unused_ignores=settings.config.get("warn_unused_ignores")
    )
    if not errors:
        return Facts()

    before, after = plain_text(base_text or ""), sql_file.rendered.source_str
    unchanged = unchanged_lines(before, after)
    # Formatting a file must not turn the findings that it cannot mend into new ones.
    at_most_reformatted = unchanged | lines_with_same_words(before, after)
    violations: list[LintViolation] = []
    for error in errors:
        code = error.rule_code()
        # A reformat can break a rule about spacing or letter case anew.
        is_cosmetic = is_formatting_rule(code) or code.startswith("CP")
        old_lines = unchanged if is_cosmetic else at_most_reformatted
        violation = LintViolation(
            node=sql_file.node.id,
            path=sql_file.node.path,
            line=max(error.line_no, 1),
            code=code,
            description=error.desc(),
            old=error.line_no in old_lines,
            configured=settings.configured,
            formattable=error.fixable and is_formatting_rule(code) and not settings.has_sqlfmt,
            warning=error.warning,
        )
        # A line in a Jinja loop may be found at fault in several of its turns.
        if violation not in violations:
            violations.append(violation)
    if unchanged and any(found.formattable and not found.old for found in violations):
        _, held_back = confine(after, fixed_by_sqlfluff(sql_file), unchanged)
        violations = _with_held_back(violations, held_back)
    return Facts(lint=violations)


def _with_held_back(violations: list[LintViolation], lines: Set[int]) -> list[LintViolation]:
    """Account for the touched lines that the formatter cannot mend without their neighbours.

    Such a line has old debt if it only follows the file's habit, and else is to be mended by hand.
    """
    habits = {violation.code for violation in violations if violation.old}
    accounted = []
    for violation in violations:
        if violation.formattable and not violation.old and violation.line in lines:
            is_habit = violation.code in habits
            violation = replace(violation, old=is_habit, formattable=is_habit)
        accounted.append(violation)
    return accounted
