"""sqlfluff with the user's rules, and dbt's own rendering of the Jinja.

Linting has two halves. `render_nodes` needs dbt and is quick. `find_violations` is slow, and needs
only the first half's result, which can be pickled: it may run in another process.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from ciguard.facts import LintViolation
from ciguard.findings import Unchecked
from ciguard.lint.templating import RenderFor, render_nodes
from ciguard.lint.violations import find_violations
from ciguard.project import Node

# sqlfluff's log is for its own developers. What matters comes back as findings.
logging.getLogger("sqlfluff").addHandler(logging.NullHandler())


def lint_nodes(
    nodes: Sequence[Node],
    render_for: RenderFor,
    root: Path,
    project_dir: Path,
    adapter: str,
    base_text: Callable[[Node], str | None],
) -> tuple[list[LintViolation], list[Unchecked]]:
    """Lint the SQL files of these nodes. Nodes without one of the user's own are passed over."""
    sources, unchecked = render_nodes(nodes, render_for, root, project_dir, adapter)
    violations: list[LintViolation] = []
    for source in sources:
        found, skipped = find_violations(source, base_text(source.node))
        violations += found
        unchecked += skipped
    return violations, unchecked
