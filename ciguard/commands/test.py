"""`ciguard test`: format, run the gate on what has not passed yet, and record what does."""

from dataclasses import replace

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.commands.preparation import unused_production
from ciguard.commands.recorded_run import run_what_is_due
from ciguard.commands.sql_files import format_nodes
from ciguard.gate import Gate, find_change
from ciguard.lint.changed_files import after_formatting, nodes_to_format
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.report import Report
from ciguard.model.wording import listing
from ciguard.receipts.workspace_receipts import receipts_for
from ciguard.rules.catalog import RULES
from ciguard.rules.scope import applies
from ciguard.selection.parents import defer_would_save
from ciguard.shortcuts.report_cache import ReportCache
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    cache = ReportCache(workspace)
    with open_backend(workspace, progress) as backend:
        gate = Gate(workspace, progress, backend, find_change(backend, workspace))
        edited = _nodes_to_tidy(workspace, gate.change)
        formatted = format_nodes(gate, edited)
        if formatted.paths:
            # Errors must point at the lines as they are now.
            backend.head(afresh=True)
            cache = ReportCache(workspace)
            gate = Gate(workspace, progress, backend, find_change(backend, workspace))
        due = run_what_is_due(gate)
        production = unused_production(workspace, backend.profile)
        gate.facts.notices += defer_would_save(gate.change, due, gate.facts, production)
        formatted.paths += format_nodes(gate, formatted.unrendered).paths
        gate.facts.notices[:0] = formatted.notices
        linted = gate.lint()
        linted.lint = after_formatting(linted.lint, edited)
        gate.facts.add(linted)
        verified = _verify(gate, linted)
        variables = backend.variables(gate.change.head, gate.change.base)
        report = gate.report("test")
    if variables is not None:
        cache.remember(verified, variables)
    if not workspace.options.empty:
        report = _with_unrecorded(report, verified)
    return Output(report=report)


def _nodes_to_tidy(workspace: Workspace, change: Change) -> list[Node]:
    """Choose the files to format. Nobody has asked for it by name here, so it is done sparingly."""
    settings, options = workspace.settings, workspace.options
    # --all knows no base, so every line would count as touched.
    if not settings.format or (options.all and not options.models):
        return []
    nodes = nodes_to_format(workspace, change)
    return [node for node in nodes if applies(RULES["lint"], settings, change.head, node.path)]


def _verify(gate: Gate, linted: Facts) -> Report:
    """Return the report that `ciguard verify` would give now."""
    receipts = receipts_for(gate.workspace, gate.change, gate.backend.head_files().root)
    verifying = replace(gate, facts=Facts())
    verifying.replay(receipts)
    verifying.require(receipts)
    verifying.facts.add(linted)
    return verifying.report("verify")


def _with_unrecorded(report: Report, verified: Report) -> Report:
    """Add a notice that names the nodes which earned no receipt.

    A run can pass although a node was skipped, and the refusal of the next commit would then be a
    surprise.
    """
    ids = set()
    for finding in verified.findings:
        if finding.rule == "not-run":
            ids.add(finding.test or finding.node)
    names = [node.name for node in report.nodes if node.id in ids]
    if report.status != "pass" or not names:
        return report
    notice = f"No receipt was earned by {listing(names)}, which `ciguard verify` will refuse."
    return replace(report, notices=(*report.notices, notice))
