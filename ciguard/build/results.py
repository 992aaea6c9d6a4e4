"""Turns what dbt did into facts."""

from collections.abc import Collection, Mapping

from ciguard.backend.protocol import Side
from ciguard.build import blame
from ciguard.guard.statements import judge_sql
from ciguard.model.facts import Facts
from ciguard.model.project import Node, Project
from ciguard.model.report import Result, Unchecked
from ciguard.model.run import Run
from ciguard.model.sandbox import Sandbox
from ciguard.redaction.messages import tidy


def facts_of(side: Side, run: Run) -> Facts:
    facts = Facts()
    if run.hook_error:
        facts.failures.append(blame.hook_failure(side, run.hook_error, run))
    for node_id, outcome in run.outcomes.items():
        node = side.project.nodes[node_id]
        facts.results[node_id] = outcome.result
        facts.seconds[node_id] = outcome.seconds
        if outcome.result == "fail" and (package := _package_to_blame(side.project, node, run)):
            facts.results[node_id] = "skipped"
            what = tidy(run.incidents.refused[node_id].what)
            reason = f"the package {package} sends a statement that {what}"
            facts.unchecked.append(Unchecked(node_id, "tests" if node.is_test else "build", reason))
        elif outcome.result == "fail" or outcome.status == "warn":
            facts.failures.append(blame.node_failure(side, node, run))
        elif outcome.result == "pass":
            facts.unchecked += side.left_undone(node_id)
        elif node.is_empty:
            facts.unchecked.append(Unchecked(node_id, "build", outcome.message))
    facts.unchecked += _skipped_statements(side.project, run)
    return facts


def why_not_built(
    project: Project, ids: Collection[str], results: Mapping[str, Result]
) -> dict[str, str]:
    """For each of these nodes, parents first, that did not pass: the root cause in words."""
    # What keeps the children of a node from running.
    blocks: dict[str, str] = {}
    reasons = {}
    for node_id in ids:
        node, result = project.nodes[node_id], results.get(node_id)
        if result in ("pass", "spared"):
            if any(results.get(test.id) == "fail" for test in project.tests_of(node_id)):
                blocks[node_id] = f"a test of its parent {node.name} failed"
        elif result == "fail":
            reasons[node_id] = "it did not build"
            blocks[node_id] = f"its parent {node.name} failed"
        elif block := _block_above(project, node, blocks):
            reasons[node_id] = block
            blocks[node_id] = block.replace("its parent ", "its ancestor ", 1)
        else:
            reasons[node_id] = "it was not built"
            blocks[node_id] = f"its parent {node.name} was not built"
    return reasons


def _block_above(project: Project, node: Node, blocks: Mapping[str, str]) -> str | None:
    """A source may stand between the node and the parent that blocks it."""
    for parent in node.parents:
        for above in (parent, *project.nodes[parent].parents):
            if above in blocks:
                return blocks[above]
    return None


def _skipped_statements(project: Project, run: Run) -> list[Unchecked]:
    unchecked = []
    for connection, what in dict.fromkeys(run.incidents.skipped_hooks):
        owner = connection if connection in project.nodes else None
        hook = "a hook" if owner else "an on-run-start hook"
        reason = f"a statement of {hook} was skipped, because it {tidy(what)}"
        unchecked.append(Unchecked(owner, "hook", reason))
    for connection, check, reason in dict.fromkeys(run.incidents.unchecked):
        owner = connection if connection in project.nodes else None
        unchecked.append(Unchecked(owner, check, tidy(reason)))
    return unchecked


def _package_to_blame(project: Project, node: Node, run: Run) -> str | None:
    """A third party's write is not the change's, unless it only passed on the node's header."""
    refused = run.incidents.refused.get(node.id)
    if refused is None or refused.rule != "unsafe-write":
        return None
    if not node.owned:
        return node.package
    header = str(node.config.get("sql_header") or "")
    return None if judge_sql(header, project.adapter, _is_sandbox, set()) else refused.package


def _is_sandbox(database: str | None, schema: str) -> bool:
    return Sandbox.of_schema(schema) is not None
