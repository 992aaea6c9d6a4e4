"""`ciguard test`: format, run the gate on what has not passed yet, and record what does."""

from collections.abc import Collection, Set
from contextlib import suppress
from dataclasses import replace

from ciguard.backend.entry import open_backend
from ciguard.columns.unnamed import without_values
from ciguard.commands import Output
from ciguard.commands.preparation import unused_production
from ciguard.commands.sql_files import format_nodes
from ciguard.gate import Gate, find_change
from ciguard.lint.changed_files import after_formatting, nodes_to_format
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Facts
from ciguard.model.graph import reachable
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.report import Report
from ciguard.model.wording import listing
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.recording import cut_off, earned
from ciguard.receipts.workspace_receipts import WorkspaceReceipts, receipts_for
from ciguard.rules.catalog import ALWAYS, RULES
from ciguard.rules.judge import judge
from ciguard.rules.scope import applies
from ciguard.run.building import build
from ciguard.run.end_hooks import parse_end_hooks
from ciguard.run.expressions import try_expressions
from ciguard.run.ledger import has_readers, kept_sandbox, ledger_file
from ciguard.run.rehearsal import rehearse, unrehearsed
from ciguard.run.retesting import run_old_tests
from ciguard.run.sharing import share
from ciguard.run.state import RunState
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
        # This comes first, since nothing earns a receipt while production does not parse.
        jobs = gate.look_at_jobs()
        gate.facts.add(jobs)
        due = _run_what_is_due(gate)
        production = unused_production(workspace, backend.profile)
        gate.facts.notices += defer_would_save(gate.change, due, gate.facts, production)
        formatted.paths += format_nodes(gate, formatted.unrendered).paths
        gate.facts.notices[:0] = formatted.notices
        linted = gate.lint()
        linted.lint = after_formatting(linted.lint, edited)
        linted.add(backend.parse_with_dbt_2())
        gate.facts.add(linted)
        linted.add(jobs)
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
    ids = {found.test or found.node for found in verified.findings if found.rule == "not-run"}
    names = [node.name for node in report.nodes if node.id in ids]
    if report.status != "pass" or not names:
        return report
    notice = f"No pass was recorded for {listing(names)}, which `ciguard verify` will refuse."
    return replace(report, notices=(*report.notices, notice))


def _run_what_is_due(gate: Gate) -> set[str]:
    """Replay the receipts that still hold, run the other nodes, and give those that were built."""
    workspace = gate.workspace
    receipts = receipts_for(workspace, gate.change, workspace.repository.root)
    coverage = receipts.coverage
    due = coverage.due
    to_build = due & coverage.needs.built
    gate.replay(receipts, due)
    ledger = ledger_file(workspace, kept_sandbox(workspace, gate.backend.profile))
    # A right may have to be taken back, even if nothing is to be built.
    is_shared = workspace.settings.readers or has_readers(ledger)
    if due or is_shared or gate.has_more_to_try():
        # Empty tables must not replace the ones that the analyst queries.
        with gate.on_warehouse(keep=not workspace.options.empty) as state:
            _build(gate, state, receipts, to_build)
            _describe(gate, state, receipts, to_build, due - to_build)
            try:
                try_expressions(state)
                parse_end_hooks(state)
                rehearse(state, to_build)
                run_old_tests(state)
            finally:
                _record(gate, receipts, due)
            share(state)
    else:
        receipts.update([])
    gate.expect_same()
    return to_build


def _build(gate: Gate, state: RunState, receipts: WorkspaceReceipts, ids: Set[str]) -> None:
    """Build the nodes. After an interrupt or an outage, what had passed still earns its receipt."""
    try:
        build(state, ids, passed_before=set(filter(receipts.coverage.unfinished, ids)))
    except (KeyboardInterrupt, CiguardError):
        if any(gate.facts.results.get(node_id) == "pass" for node_id in ids):
            gate.progress.say("Recording what has passed.")
            # What stopped the build is the better message.
            with suppress(CiguardError):
                _describe(gate, state, receipts, ids, unbuilt=set())
                _record(gate, receipts, ids)
        raise


def _describe(
    gate: Gate, state: RunState, receipts: WorkspaceReceipts, built: Set[str], unbuilt: Set[str]
) -> None:
    """Learn the columns and the lineage. If that is stopped, record the builds as unfinished."""
    try:
        # A later `verify` may ask for any lineage, whatever the YAML and the settings say by then.
        gate.describe(state, built, unbuilt, whole_lineage=True)
    except (KeyboardInterrupt, CiguardError):
        _record(gate, receipts, built, finished=False)
        raise


def _record(
    gate: Gate, receipts: WorkspaceReceipts, ran: Collection[str], finished: bool = True
) -> None:
    """Write the receipts that the nodes which ran have earned."""
    notices = gate.facts.notices
    if gate.workspace.options.empty:
        notices.append("Nothing was recorded, because --empty reads no data.")
        return
    new = _earned(gate, receipts, ran)
    if not finished:
        new = [cut_off(receipt) for receipt in new]
    receipts.update(new)
    if new and not receipts.is_local:
        notices.append(f"What passed is recorded in {receipts.folder}. Commit that folder too.")


def _earned(gate: Gate, receipts: WorkspaceReceipts, ran: Collection[str]) -> list[Receipt]:
    """Return the receipts of the nodes that ran and need no further run."""
    refused = set(unrehearsed(gate.change, ran, gate.facts))
    settings = gate.workspace.settings
    facts = without_values(gate.change, gate.facts, settings)
    for finding in judge(gate.change, facts, settings).findings:
        # Other errors need no new run: `verify` finds them again, or finds them mended.
        if finding.severity != "error" or finding.rule not in ALWAYS:
            continue
        if finding.rule == "incremental-break" and finding.node:
            # An earlier receipt may hold for the node itself, and know nothing of a new reader.
            refused |= reachable([finding.node], gate.change.head.children.__getitem__)
        elif culprit := finding.test or finding.node:
            refused.add(culprit)
        else:
            return []  # A hook of the project has failed, which bears on every node.
    branch = gate.workspace.repository.branch()
    return earned(receipts.coverage.needs, gate.facts, set(ran), refused, branch)
