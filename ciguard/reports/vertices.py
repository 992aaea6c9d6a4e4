"""The affected nodes as the pictures show them: each with its tests, findings and states."""

from dataclasses import dataclass, field
from functools import cached_property

from ciguard.model.diff import Diff
from ciguard.model.report import ColumnChange, Finding, NodeReport, Report, Unchecked
from ciguard.reports.grouping import grouped
from ciguard.reports.summary import is_test, own_tests


@dataclass(frozen=True)
class Badge:
    name: str
    label: str
    # The mark tells states apart without colour.
    mark: str


FAILED = Badge("failed", "Failed", "✕")
SKIPPED = Badge("skipped", "Skipped", "»")
ERRORS = Badge("errors", "Has errors", "!")
DIFFERS = Badge("differs", "Data differs", "≠")
RESHAPED = Badge("reshaped", "Columns changed", "±")
WARNINGS = Badge("warnings", "Has warnings", "△")
NOT_COMPARED = Badge("uncompared", "Not compared", "?")
NEW = Badge("new", "New", "+")
IDENTICAL = Badge("identical", "Identical", "=")
PASSED = Badge("passed", "Passed", "✓")
RECORDED = Badge("recorded", "Passed in a recorded run", "✓")
REUSED = Badge("reused", "Passed in an earlier push", "✓")
SPARED = Badge("spared", "Spared", "∅")
PLANNED = Badge("planned", "To build", "○")
REVIEWED = Badge("reviewed", "Reviewed", "≡")
# The change reaches it, but it is built only because a child needs it.
NEEDED = Badge("parent", "Needed ancestor", "↗")
PARENT = Badge("parent", "Unchanged ancestor", "↑")
# The most urgent state comes first.
NEEDS_A_LOOK = (FAILED, SKIPPED, ERRORS, DIFFERS, RESHAPED, WARNINGS, NOT_COMPARED)
_CALM = (NEW, IDENTICAL, PASSED, RECORDED, REUSED, SPARED, PLANNED, REVIEWED, NEEDED, PARENT)
STATES = (*NEEDS_A_LOOK, *_CALM)
DIFF_STATES = {"differs": DIFFERS, "reshaped": RESHAPED, "new": NEW, "identical": IDENTICAL}
_RESULTS = {
    "fail": FAILED,
    "skipped": SKIPPED,
    "spared": SPARED,
    "reused": REUSED,
    "recorded": RECORDED,
    "pass": PASSED,
}
# Up to this many nodes can be taken in at once.
SMALL_GRAPH = 24


@dataclass
class Vertex:
    node: NodeReport
    # This is the vertex's position in the list that `vertices` returns.
    index: int
    # The report is of a plan, so a node without a result has not been skipped.
    in_plan: bool
    diff: Diff | None
    column_changes: list[ColumnChange]
    unchecked: list[Unchecked]
    parents: list[int] = field(default_factory=list)
    tests: list[NodeReport] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def state(self) -> Badge:
        return self.states[0]

    @cached_property
    def states(self) -> list[Badge]:
        """List the states that apply, the most urgent first."""
        states = []
        severities = {finding.severity for finding in self.findings}
        if "error" in severities and self.node.result != "fail":
            states.append(ERRORS)
        if "warning" in severities:
            states.append(WARNINGS)
        if self.data_state:
            states.append(self.data_state)
        if not states or self.node.result in ("fail", "skipped", "spared"):
            states.append(self._outcome())
        return sorted(states, key=STATES.index)

    @property
    def failed_or_differs(self) -> bool:
        return any(state in (FAILED, ERRORS, DIFFERS, RESHAPED) for state in self.states)

    @property
    def data_state(self) -> Badge | None:
        if self.diff and self.node.result != "spared":
            return DIFF_STATES[self.diff.status]
        has_gap = any(unchecked.check == "data" for unchecked in self.unchecked)
        return NOT_COMPARED if has_gap and self.node.result not in ("fail", "skipped") else None

    def _outcome(self) -> Badge:
        result, action = self.node.result, self.node.action
        if result not in ("fail", "skipped"):
            if action == "review":
                return REVIEWED
            if action == "parent":
                return NEEDED if self.node.affected else PARENT
        if result is None:
            return PLANNED if self.in_plan else SKIPPED
        return _RESULTS[result]


def vertices(report: Report) -> list[Vertex]:
    """List the vertices, parents first. Most tests are shown only within their models."""
    models = {node.id for node in report.nodes if not is_test(node)}
    shown = models | {test.id for test in own_tests(report)}
    diffs = {diff.node: diff for diff in report.diffs}
    changes = grouped(report.column_changes, lambda change: change.node)
    gaps = grouped(report.unchecked, lambda gap: gap.node)
    by_id: dict[str, Vertex] = {}
    for node in report.nodes:
        if node.id in shown:
            facts = diffs.get(node.id), changes.get(node.id, []), gaps.get(node.id, [])
            by_id[node.id] = Vertex(node, len(by_id), report.command == "plan", *facts)
    for vertex in by_id.values():
        vertex.parents = [by_id[parent].index for parent in vertex.node.parents if parent in by_id]
    for test in filter(is_test, report.nodes):
        for parent in models.intersection(test.parents):
            by_id[parent].tests.append(test)
    for finding in report.findings:
        for node_id in by_id.keys() & {finding.node, finding.test}:
            by_id[node_id].findings.append(finding)
    return list(by_id.values())


def by_urgency(graph: list[Vertex]) -> list[Vertex]:
    """Sort the vertices: each failure with what it skipped, what needs a look, then the rest."""
    failures: dict[str | None, int] = {}
    for vertex in graph:
        for node in (vertex.node, *vertex.tests):
            if node.result == "fail" and vertex.state in (FAILED, ERRORS):
                failures.setdefault(node.id, vertex.index)
    failed = set(failures.values())

    def urgency(vertex: Vertex) -> tuple[int, int, int]:
        rank = STATES.index(vertex.state)
        if vertex.index in failed:
            return 0, vertex.index, 0
        if vertex.node.skipped_for in failures:
            return 0, failures[vertex.node.skipped_for], 1
        return min(rank, len(NEEDS_A_LOOK)), not vertex.node.changed, rank

    return sorted(graph, key=urgency)


def in_focus(graph: list[Vertex]) -> set[int]:
    """Return the indexes of what failed or differs, and of the paths to it from what changed.

    Without such nodes, it is what changed. Their readers are added if the picture stays small.
    """
    core = {vertex.index for vertex in graph if vertex.failed_or_differs}
    if not core:
        core = {vertex.index for vertex in graph if vertex.node.changed}
    upstream = set(core)
    for vertex in reversed(graph):
        if vertex.index in upstream:
            upstream.update(vertex.parents)
    focus = set(core)
    readers = set()
    for vertex in graph:
        if vertex.index in upstream and (vertex.node.changed or focus.intersection(vertex.parents)):
            focus.add(vertex.index)
        if core.intersection(vertex.parents):
            readers.add(vertex.index)
    return focus | readers if len(focus | readers) <= SMALL_GRAPH else focus
