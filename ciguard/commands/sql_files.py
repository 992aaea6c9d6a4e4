"""What `lint`, `format` and `test` share: work on the changed SQL, outside any build."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ciguard.backend.entry import open_backend
from ciguard.gate import Gate, find_change
from ciguard.lint.changed_files import ChangeLinter, Formatted, nodes_to_lint
from ciguard.model.errors import CiguardError
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.report import Report
from ciguard.reports.assembly import lint_report
from ciguard.run.reader import open_reader
from ciguard.workspace.workspace import Workspace


@contextmanager
def open_gate_for_linting(workspace: Workspace, progress: Progress) -> Iterator[Gate]:
    """Open a gate that works offline if the profile's credentials are missing.

    A model that is named on the command line counts whole, whether it has changed or not.
    """
    has_names = bool(workspace.options.models)
    if has_names:
        workspace = replace(workspace, options=replace(workspace.options, all=True))
    with ExitStack() as exits:
        try:
            backend = exits.enter_context(open_backend(workspace, progress))
            change = find_change(backend, workspace)
        except CiguardError:
            exits.close()
            backend = exits.enter_context(open_backend(workspace, progress, offline=True))
            change = find_change(backend, workspace)
        if has_names:
            change = _without_tests(change)
        yield Gate(workspace, progress, backend, change)


def format_nodes(gate: Gate, nodes: Sequence[Node]) -> Formatted:
    if not nodes:
        return Formatted()
    gate.progress.phase("Formatting")
    linter = ChangeLinter(gate.workspace, gate.progress, gate.backend, gate.change)
    with open_reader(gate.backend, gate.workspace, linter.querying(nodes)) as reader:
        return linter.format(nodes, reader.renderer)


def report_lint(command: str, gate: Gate) -> Report:
    workspace, change = gate.workspace, gate.change
    linted = nodes_to_lint(workspace, change)
    return lint_report(command, workspace, change, gate.facts, gate.backend.caveats(), linted)


def _without_tests(change: Change) -> Change:
    nodes = {}
    for node_id, planned in change.plan.nodes.items():
        if not change.head.nodes[node_id].is_test:
            nodes[node_id] = planned
    return replace(change, plan=replace(change.plan, nodes=nodes))
