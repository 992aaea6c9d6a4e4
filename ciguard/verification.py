"""The gate with receipts as its source of facts."""

from ciguard.changes.receipts.coverage import Needs
from ciguard.changes.receipts.not_run import called, finding_on, not_run, untested
from ciguard.changes.receipts.replay import replay
from ciguard.docs.tracing import lineage_scope
from ciguard.engine.engine import Engine
from ciguard.facts import Facts
from ciguard.findings import Finding, Report
from ciguard.plan import Change
from ciguard.records import Records
from ciguard.reporting import make_report
from ciguard.workspace import Workspace


def verify(engine: Engine, change: Change, linted: Facts) -> Report:
    """Lint is no part of a receipt, since a reformat needs no new run."""
    workspace = engine.workspace
    needs = Needs(change, lineage_scope(change, workspace.settings))
    records = Records(workspace, needs, engine.head.checkout.tree.root)
    facts = replay(records.coverage)
    facts.notices += records.notices()
    facts.failures += _missing_receipts(workspace, records)
    facts.lint += linted.lint
    facts.unchecked += linted.unchecked
    return make_report("verify", engine, change, facts)


def _missing_receipts(workspace: Workspace, records: Records) -> list[Finding]:
    coverage = records.coverage
    if not coverage.missing:
        return []
    base = "the base" if workspace.options.all else workspace.base.ref
    findings = not_run(coverage, records.recent(), base)
    if not workspace.options.staged:
        return findings
    on_disk = Records(workspace, coverage.needs, workspace.repository.root).coverage.held
    fix = f"Run `git add {records.folder}`."
    return [
        finding_on(node, f"{called(node)} has passed, but its receipt is not staged.", fix)
        if node.id in on_disk
        else finding
        for node, finding in zip(untested(coverage), findings, strict=True)
    ]
