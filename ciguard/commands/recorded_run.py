"""The run of `ciguard test`: it builds what has no receipt yet, and records what passes."""

from collections.abc import Collection, Set
from contextlib import suppress

from ciguard.columns.unnamed import without_values
from ciguard.deploy.weakening import untried_weakenings
from ciguard.gate import Gate
from ciguard.model.errors import CiguardError
from ciguard.model.graph import reachable
from ciguard.receipts.coverage import to_rehearse_again
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.recording import cut_off, earned
from ciguard.receipts.workspace_receipts import WorkspaceReceipts, receipts_for
from ciguard.rules.catalog import ALWAYS
from ciguard.rules.judge import judge
from ciguard.run.building import build
from ciguard.run.rehearsal import rehearse, unrehearsed
from ciguard.run.retesting import run_old_tests
from ciguard.run.state import RunState


def run_what_is_due(gate: Gate) -> set[str]:
    """Replay the receipts that still hold, run the other nodes, and give those that were built."""
    workspace = gate.workspace
    receipts = receipts_for(workspace, gate.change, workspace.repository.root)
    coverage = receipts.coverage
    due = coverage.due | to_rehearse_again(coverage)
    to_build = due & coverage.needs.built
    gate.replay(receipts, due)
    if due or untried_weakenings(gate.change, gate.facts, workspace.settings):
        # Empty tables must not replace the ones that the analyst queries.
        with gate.on_warehouse(keep=not workspace.options.empty) as state:
            _build(gate, state, receipts, to_build)
            _describe(gate, state, receipts, to_build, due - to_build)
            try:
                rehearse(state, to_build)
                run_old_tests(state)
            finally:
                _record(gate, receipts, due)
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
        elif finding.test:
            refused.add(finding.test)
        elif finding.node:
            refused.add(finding.node)
        else:
            return []  # A hook of the project has failed, which bears on every node.
    branch = gate.workspace.repository.branch()
    return earned(receipts.coverage.needs, gate.facts, set(ran), refused, branch)
