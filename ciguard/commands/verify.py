"""`ciguard verify`: the gate from receipts, with no warehouse and no credentials."""

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.model.progress import Progress
from ciguard.shortcuts.idle import idle_report
from ciguard.shortcuts.report_cache import ReportCache
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    if report := idle_report("verify", workspace):
        return Output(report=report)
    cache = ReportCache(workspace)
    if report := cache.recall():
        return Output(report=report)

    # The shortcuts answer in less time than these modules take to import.
    from ciguard.gate import Gate, find_change
    from ciguard.receipts.workspace_receipts import receipts_for

    with open_backend(workspace, progress, offline=True) as backend:
        change = find_change(backend, workspace)
        receipts = receipts_for(workspace, change, backend.head_files().root)
        gate = Gate(workspace, progress, backend, change)
        gate.replay(receipts)
        gate.require(receipts)
        gate.facts.add(gate.look_at_jobs())
        # Lint is no part of a receipt, since a reformat needs no new run.
        gate.facts.add(gate.lint())
        gate.facts.add(backend.parse_with_dbt_2())
        report = gate.report("verify")
        variables = backend.variables(change.head, change.base)
    if variables is not None:
        cache.remember(report, variables)
    return Output(report=report)
