"""What people call a node, given dbt's unique id."""

import re
from collections import defaultdict

from ciguard.model.report import Report


class Names:
    """Names the nodes of one report, also those that it only mentions."""

    def __init__(self, report: Report) -> None:
        self._known = {removed.id: removed.name for removed in report.removed}
        self._known |= {node.id: node.name for node in report.nodes}
        mentioned = {waiver.node for waiver in report.waivers}
        mentioned |= {finding.node for finding in report.findings if finding.node}
        mentioned |= {gap.node for gap in report.unchecked if gap.node}
        # These are the packages in which each name occurs.
        self._packages: dict[str, set[str]] = defaultdict(set)
        for node_id in mentioned.union(self._known):
            package, name = _package_and_name(node_id)
            self._packages[name].add(package)

    def __call__(self, node_id: str, column: str | None = None) -> str:
        name = self._known.get(node_id) or self._from_id(node_id)
        return f"{name}.{column}" if column else name

    def _from_id(self, node_id: str) -> str:
        """Take the name from the id, with its package if another package has that name too."""
        package, name = _package_and_name(node_id)
        return f"{package}.{name}" if self._packages[name] - {package} else name


def name_in(node_id: str) -> str:
    return _package_and_name(node_id)[1]


def _package_and_name(node_id: str) -> tuple[str, str]:
    # A generic test's id ends in a hash.
    match = re.fullmatch(r"\w+\.(\w+)\.(.*?)(?:\.[0-9a-f]{10})?", node_id, re.DOTALL)
    return (match[1], match[2]) if match else ("", node_id)
