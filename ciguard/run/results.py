"""Turns what dbt did into facts."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ciguard.backend.protocol import Side
from ciguard.guard.statements import judge_sql
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node, Project
from ciguard.model.report import Result
from ciguard.model.run import Run
from ciguard.model.sandbox import Sandbox
from ciguard.redaction.messages import tidy
from ciguard.run import blame


class _Block(NamedTuple):
    """What keeps the children of a node from running."""

    why: Why
    # The node at the root of it, and what that is to the children.
    name: str
    kinship: str = "parent"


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
            gap = Why.PACKAGE_WRITES.gap(package=package, what=what)
            facts.unchecked.append(gap.at(node_id, "tests" if node.is_test else "build"))
        elif outcome.result == "fail" or outcome.status == "warn":
            facts.failures.append(blame.node_failure(side, node, run))
        elif outcome.result == "pass":
            facts.unchecked += side.left_undone(node_id)
        elif node.is_empty:
            facts.unchecked.append(Why.EMPTY_FILE.gap(node_id))
    facts.unchecked += _skipped_statements(side.project, run)
    return facts


def why_not_built(
    project: Project, ids: Collection[str], results: Mapping[str, Result]
) -> dict[str, Gap]:
    """For each of these nodes, parents first, that did not pass: the root cause."""
    blocks: dict[str, _Block] = {}
    gaps = {}
    for node_id in ids:
        node, result = project.nodes[node_id], results.get(node_id)
        if result in ("pass", "spared"):
            if any(results.get(test.id) == "fail" for test in project.tests_of(node_id)):
                blocks[node_id] = _Block(Why.TEST_ABOVE_FAILED, node.name)
        elif result == "fail":
            gaps[node_id] = Why.FAILED.gap(node_id)
            blocks[node_id] = _Block(Why.ABOVE_FAILED, node.name)
        elif block := _block_above(project, node, blocks):
            gaps[node_id] = block.why.gap(node_id, state=block.kinship, name=block.name)
            blocks[node_id] = block._replace(kinship="ancestor")
        else:
            gaps[node_id] = Why.NOT_BUILT.gap(node_id)
            blocks[node_id] = _Block(Why.ABOVE_NOT_BUILT, node.name)
    return gaps


def _block_above(project: Project, node: Node, blocks: Mapping[str, _Block]) -> _Block | None:
    """A source may stand between the node and the parent that blocks it."""
    for parent in node.parents:
        for above in (parent, *project.nodes[parent].parents):
            if above in blocks:
                return blocks[above]
    return None


def _skipped_statements(project: Project, run: Run) -> Iterator[Gap]:
    """A connection that is no node's runs the hooks of the project."""
    for noted in dict.fromkeys(run.incidents.unchecked):
        details = {name: tidy(text) for name, text in noted.details}
        if noted.node in project.nodes:
            yield noted.why.gap(noted.node, **details)
        elif noted.why is Why.HOOK_SKIPPED:
            yield Why.START_HOOK_SKIPPED.gap(None, **details)
        else:
            yield noted.why.gap(None, **details)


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
