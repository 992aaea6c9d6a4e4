"""`ciguard diff`: what the change does to the data, with example rows and the SQL to see all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.diff.examples import differences_sql, example_rows
from ciguard.gate import Gate, find_change
from ciguard.model.diff import Diff
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.progress import Progress
from ciguard.model.report import Deploy, Report
from ciguard.model.wording import listing
from ciguard.reports import example_rows as side_by_side
from ciguard.reports import terminal
from ciguard.reports.data_summary import breakdown, where_clause
from ciguard.reports.escaping import for_log
from ciguard.rules.catalog import ALWAYS
from ciguard.run.building import build
from ciguard.run.explaining import explain
from ciguard.run.state import RunState
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress, rows: int, by: Sequence[str]) -> Output:
    with open_backend(workspace, progress) as backend:
        change = find_change(backend, workspace)
        if change.base is None:
            raise CiguardError(
                f"There is nothing to compare with: {backend.caveats().base_problem}",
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
                gate.describe(state, to_build, explains=False)
                details = _details(state, explain(state, by, shows_rows=rows > 0), rows)
        if same := sorted(nodes[node_id].name for node_id in plan.named & plan.unaffected):
            gate.facts.notices.append(f"The change does not affect the rows of {listing(same)}.")
        report = _about_data(gate.report("diff"), set(to_build))
    return Output("\n".join([terminal.render(report), *details]), report)


def _details(state: RunState, unveiled: Mapping[str, Diff], rows: int) -> list[str]:
    """Some rows of each node that differs, and after all those the queries that list them all."""
    diffs = {}
    for node_id, diff in state.facts.diffs.items():
        if diff.status == "differs" and node_id in state.pairs:
            diffs[node_id] = unveiled.get(node_id, diff)
    jobs = {}
    if rows:
        for node_id, diff in diffs.items():
            jobs[node_id] = partial(example_rows, state.pairs[node_id], diff, limit=rows)
    with state.allowance.spending():
        examples = state.head.run_jobs(jobs)
    tables, queries = [], []
    for node_id, diff in diffs.items():
        name = state.nodes[node_id].name
        sql = differences_sql(state.pairs[node_id], diff)
        queries.append(for_log(f"-- The rows of {name} that differ\n{sql};\n"))
        found = examples.get(node_id)
        if isinstance(found, RenderError):
            tables.append(f"No example rows of {name} could be read: {found}\n")
        elif found:
            title = ": ".join(filter(None, [name, where_clause(diff)]))
            heading = for_log("\n  ".join([title, *breakdown(diff)]))
            tables.append(f"{heading}\n{side_by_side.render(found)}\n")
    return [*tables, *queries]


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
