"""`ciguard lint` and `ciguard format`: work on the changed SQL, outside any build."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.gate import Gate, find_change
from ciguard.lint.changed_files import (
    ChangeLinter,
    Formatted,
    after_formatting,
    nodes_to_format,
    nodes_to_lint,
)
from ciguard.lint.sqlfmt import uses_sqlfmt
from ciguard.model.errors import CiguardError
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.report import Report
from ciguard.reports.assembly import lint_report
from ciguard.run.reader import open_reader
from ciguard.shortcuts.idle import idle_report
from ciguard.workspace.workspace import Workspace


def lint(workspace: Workspace, progress: Progress) -> Output:
    if report := idle_report("lint", workspace):
        return Output(report=report)
    with _open_gate(workspace, progress) as gate:
        gate.facts.add(gate.lint())
        return Output(report=_report("lint", gate))


def format_sql(workspace: Workspace, progress: Progress) -> Output:
    if report := idle_report("format", workspace):
        return Output(report=report)
    with _open_gate(workspace, progress) as gate:
        nodes = nodes_to_format(gate.workspace, gate.change)
        gate.facts.notices += format_nodes(gate, nodes).notices
        if uses_sqlfmt(workspace.repository.root, workspace.project_dir):
            gate.facts.notices.append("Nothing was formatted, because the project uses sqlfmt.")
        gate.facts.add(gate.lint())
        gate.facts.lint = after_formatting(gate.facts.lint, nodes)
        return Output(report=_as_advice(_report("format", gate)))


def _as_advice(report: Report) -> Report:
    """Turn the errors that are left into warnings, which do not stop `make format test`."""
    if report.status == "pass":
        return report
    notice = (
        "Some findings must be mended by hand. `ciguard lint` and `ciguard check` fail on them."
    )
    warnings = tuple(replace(finding, severity="warning") for finding in report.findings)
    return replace(report, findings=warnings, notices=(*report.notices, notice))


@contextmanager
def _open_gate(workspace: Workspace, progress: Progress) -> Iterator[Gate]:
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
            planned, nodes = change.plan.nodes, change.head.nodes
            without_tests = {each: planned[each] for each in planned if not nodes[each].is_test}
            change = replace(change, plan=replace(change.plan, nodes=without_tests))
        yield Gate(workspace, progress, backend, change)


def format_nodes(gate: Gate, nodes: Sequence[Node]) -> Formatted:
    if not nodes:
        return Formatted()
    gate.progress.phase("Formatting")
    linter = ChangeLinter(gate.workspace, gate.progress, gate.backend, gate.change)
    with open_reader(gate.backend, gate.workspace, linter.querying(nodes)) as reader:
        return linter.format(nodes, reader.renderer)


def _report(command: str, gate: Gate) -> Report:
    workspace, change = gate.workspace, gate.change
    linted = nodes_to_lint(workspace, change)
    return lint_report(command, workspace, change, gate.facts, gate.backend.caveats(), linted)
