"""The nodes of packages that describe the project by reading `graph`.

Any edit changes their input, even a comment. They are worth a build for that only if the verdict
depends on them.
"""

from collections.abc import Mapping, Set

from ciguard.model.graph import with_ancestors
from ciguard.model.project import Node, Project
from ciguard.model.reasons import Because, Reason
from ciguard.selection.analysis import Analyzer

# `warn_error_options` names the result of a test by this event.
_TEST_EVENT = "LogTestResult"


def idle_graph_readers(analyzer: Analyzer) -> frozenset[str]:
    """Give the readers that lead to no node of the user's, and to no test that can fail the run."""
    project = analyzer.project
    readers = set()
    for node in project.nodes.values():
        if node.package != project.name and analyzer.skimmed(node).taken_from("graph"):
            readers.add(node.id)
    if not readers:
        return frozenset()
    warnings_fail = _tests_fail_on_warnings(project)
    # A copy of such a package may lie in the repository, and so count as the user's.
    describing = {project.nodes[node_id].package for node_id in readers}
    deciding = []
    for node in project.nodes.values():
        if _bears_on_verdict(node, describing, warnings_fail):
            deciding.append(node.id)
    return frozenset(readers - with_ancestors(project, deciding))


def changed_only_by_graph(
    head: Project, base: Project, changes: Mapping[str, list[Reason]], readers: Set[str]
) -> set[str]:
    """Give the readers in whose package nothing differs but what `graph` shows."""
    changed = set()
    for node_id, reasons in changes.items():
        if any(reason.because is not Because.GRAPH for reason in reasons):
            changed.add(head.nodes[node_id].package)
    for name, package in head.packages.items():
        if package != base.packages.get(name):
            changed.add(name)
    return {each for each in readers & changes.keys() if head.nodes[each].package not in changed}


def _bears_on_verdict(node: Node, describing: Set[str], warnings_fail: bool) -> bool:
    if not node.is_test:
        return node.owned and node.package not in describing
    return warnings_fail or str(node.config.get("severity", "error")).lower() != "warn"


def _tests_fail_on_warnings(project: Project) -> bool:
    """Whether the project's flags make an error of a test that warns."""
    flags = project.packages[project.name].settings.get("flags") or {}
    options = flags.get("warn_error_options") or {}
    errors = options.get("error") or options.get("include") or ()
    warnings = options.get("warn") or options.get("exclude") or ()
    is_error = errors in ("all", "*") or _TEST_EVENT in errors
    return bool(flags.get("warn_error")) or (is_error and _TEST_EVENT not in warnings)
