"""`ciguard diff`: what the change does to the data, with example rows and the SQL to see all."""

import os
import sys
from dataclasses import replace
from functools import partial

from ciguard.backend.entry import open_backend
from ciguard.columns.masking import sensitive_columns
from ciguard.commands import Output
from ciguard.diff.examples import differences_sql, example_rows
from ciguard.diff.pair import Pair
from ciguard.gate import Gate, find_change
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.progress import Progress
from ciguard.model.report import Deploy, Report
from ciguard.model.wording import listing
from ciguard.reports import example_rows as side_by_side
from ciguard.reports import terminal
from ciguard.reports.escaping import for_log
from ciguard.rules.catalog import ALWAYS
from ciguard.run.building import build
from ciguard.run.state import RunState
from ciguard.workspace.workspace import Workspace

_ROWS_ON_A_TERMINAL = 5


def default_rows() -> int:
    """Rows go only before a person's eyes, and never into a log."""
    if sys.stdout.isatty() and "CI" not in os.environ:
        return _ROWS_ON_A_TERMINAL
    return 0


def run(workspace: Workspace, progress: Progress, rows: int) -> Output:
    with open_backend(workspace, progress) as backend:
        change = find_change(backend, workspace)
        if change.base is None:
            raise CiguardError(
                f"There is no base to compare with: {backend.caveats().base_problem}",
                "Name a commit that dbt can parse, with --base.",
            )
        nodes, plan = change.head.nodes, change.plan
        # A failing test must not keep the analyst from the rows that explain it.
        to_build = [node_id for node_id in plan.to_build if not nodes[node_id].is_test]
        to_build = [node_id for node_id in to_build if node_id not in plan.unaffected]
        gate = Gate(workspace, progress, backend, change)
        details = []
        if to_build:
            with gate.on_warehouse(keep=True, keeps_base=True) as state:
                build(state, to_build)
                gate.describe(state, to_build)
                details = _details(state, rows)
        if same := sorted(nodes[node_id].name for node_id in plan.named & plan.unaffected):
            gate.facts.notices.append(f"The change does not affect the rows of {listing(same)}.")
        report = _about_data(gate.report("diff"), set(to_build))
    return Output("\n".join([*details, terminal.render(report)]), report)


def _details(state: RunState, rows: int) -> list[str]:
    """For each node whose rows differ: some of them, and the query that lists them all."""
    facts = state.facts
    pairs: dict[str, Pair] = {}
    for node_id, pair in state.pairs.items():
        if node_id in facts.diffs and facts.diffs[node_id].status == "differs":
            sensitive = sensitive_columns(state.change, facts, state.settings, node_id)
            pairs[node_id] = replace(pair, sensitive=sensitive)
    jobs = {}
    if rows:
        for node_id, pair in pairs.items():
            jobs[node_id] = partial(example_rows, pair, facts.diffs[node_id], limit=rows)
    with state.allowance.spending():
        examples = state.head.run_jobs(jobs)
    blocks = []
    for node_id, pair in pairs.items():
        name = state.nodes[node_id].name
        sql = differences_sql(pair, facts.diffs[node_id])
        blocks.append(for_log(f"-- The rows of {name} that differ\n{sql};\n"))
        found = examples.get(node_id)
        if isinstance(found, RenderError):
            blocks.append(f"No example rows of {name} could be read: {found}\n")
        elif found:
            blocks.append(f"{for_log(name)}\n{side_by_side.render(found)}\n")
    return blocks


def _about_data(report: Report, built: set[str]) -> Report:
    """Leave out what is the gate's business."""
    findings = [found for found in report.findings if found.rule in {*ALWAYS, "data-jump"}]
    return replace(
        report,
        nodes=tuple(node for node in report.nodes if node.id in built or node.action == "parent"),
        findings=tuple(findings),
        unchecked=tuple(gap for gap in report.unchecked if gap.check == "data"),
        deploy=Deploy(),
        waivers=(),
        debt=0,
    )
