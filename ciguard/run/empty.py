"""What a build without rows, as `--empty` asks for, cannot tell."""

from collections.abc import Collection, Set

from ciguard.model.errors import CiguardError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.graph import reachable
from ciguard.model.plan import Change
from ciguard.model.project import Project


def without_data_tests(project: Project, ids: Collection[str]) -> Facts:
    """The data tests among these nodes, as skipped."""
    if project.dbt_version < (1, 8):
        raise CiguardError("--empty needs dbt 1.8 or later.", "Leave it out, or upgrade dbt.")
    facts = Facts()
    for node_id in ids:
        if project.nodes[node_id].kind == "test":
            facts.results[node_id] = "skipped"
            facts.unchecked.append(Why.TEST_WITHOUT_ROWS.gap(node_id))
    return facts


def shaped_by_rows(change: Change, built: Collection[str]) -> Set[str]:
    """The models that take their SQL from rows which they did not get, and all below them."""
    head = change.head
    starved = []
    for node_id in change.plan.querying:
        if node_id in built or head.nodes[node_id].is_ephemeral:
            starved.append(node_id)
    return reachable(starved, head.children.__getitem__)


def excuse_failures(ids: Set[str], facts: Facts) -> None:
    """Without its rows a pivot lacks columns, so what fails here may well build with them."""
    for failure in list(facts.failures):
        node_id = failure.test or failure.node or ""
        if node_id in ids and failure.rule in ("build-failed", "test-failed"):
            facts.failures.remove(failure)
            facts.results[node_id] = "skipped"
            gap = Why.FAILS_WITHOUT_ROWS.gap(error=failure.message)
            facts.unchecked.append(gap.at(node_id, "tests" if failure.test else "build"))
