"""Turns what dbt did into facts."""

from collections.abc import Collection, Iterator, Mapping

from ciguard.backend.protocol import Side
from ciguard.guard.statements import judge_sql
from ciguard.model.errors import DeniedError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import blockers, with_ancestors
from ciguard.model.project import Node, Project
from ciguard.model.report import Finding, Result
from ciguard.model.run import Run
from ciguard.model.sandbox import Sandbox
from ciguard.model.traits import traits_of
from ciguard.redaction.messages import tidy
from ciguard.run import blame
from ciguard.run.state import RunState


def record(facts: Facts, side: Side, run: Run) -> list[Finding]:
    """Note the results, and give the findings, which the caller may yet excuse."""
    failures = []
    if run.hook_error:
        failures.append(blame.hook_failure(side, run))
    for node_id, outcome in run.outcomes.items():
        node = side.project.nodes[node_id]
        facts.results[node_id] = outcome.result
        facts.seconds[node_id] = outcome.seconds
        if outcome.result == "fail" and (package := _package_to_blame(side.project, node, run)):
            what = tidy(run.incidents.refused[node_id].what)
            skip(facts, node, Why.PACKAGE_WRITES.gap(package=package, what=what))
        elif outcome.result == "fail" or outcome.status == "warn":
            failures.append(blame.node_failure(side, node, run))
        elif outcome.result == "pass":
            facts.unchecked += side.left_undone(node_id)
        elif node.is_empty:
            facts.unchecked.append(Why.EMPTY_FILE.gap(node_id))
    facts.unchecked += _skipped_statements(side.project, run)
    return failures


def skip(facts: Facts, node: Node, gap: Gap) -> None:
    """List a node or a test whose result, if it has one, says nothing of the change."""
    facts.results[node.id] = "skipped"
    facts.unchecked.append(gap.at(node.id, "tests" if node.is_test else "build"))


def failures_by_node(facts: Facts) -> Iterator[tuple[str, Finding]]:
    """The findings of what did not build or pass. The caller may remove them as it goes."""
    for failure in list(facts.failures):
        if failure.rule in ("build-failed", "test-failed"):
            yield failure.test or failure.node or "", failure


def stop_at_unseen_source(state: RunState, run: Run) -> None:
    """A source that the change has not touched cannot have been misspelled by it."""
    project = state.head.project
    for node_id, failed in run.incidents.failed.items():
        name = traits_of(project.adapter).unseen_name(failed.error)
        if not name or state.facts.results.get(node_id) != "fail":
            continue
        for source in map(project.nodes.__getitem__, with_ancestors(project, [node_id])):
            if source.kind != "source" or source.parents or state.is_changed(source.id):
                continue
            place = state.head.relation(source.id)
            path = f"{place.database}.{place.schema}.{place.identifier}" if place else ""
            if f"{path}.".lower().startswith(f"{name}.".lower()):
                raise DeniedError(
                    f"The source {source.name} does not exist at {path}, or the role of the "
                    f"target `{project.target}` may not read it.",
                    "Grant that role `select` on it, and `usage` on its schema and its database. "
                    "If the table is gone, correct the source.",
                )


def why_not_built(
    project: Project, ids: Collection[str], results: Mapping[str, Result]
) -> dict[str, Gap]:
    """The root cause for each of these nodes that did not pass."""
    blocked = blockers(project, results)
    gaps = {}
    for node_id in ids:
        if results.get(node_id) in ("pass", "spared"):
            continue
        if results.get(node_id) == "fail":
            gaps[node_id] = Why.FAILED.gap(node_id)
        elif node_id not in blocked:
            gaps[node_id] = Why.NOT_BUILT.gap(node_id)
        else:
            root = project.nodes[blocked[node_id]]
            why = Why.ABOVE_FAILED if results[root.id] == "fail" else Why.ABOVE_NOT_BUILT
            if root.main_subject and root.is_test:
                why, root = Why.TEST_ABOVE_FAILED, project.nodes[root.main_subject]
            kinship = "parent" if root.id in project.nodes[node_id].parents else "ancestor"
            gaps[node_id] = why.gap(node_id, state=kinship, name=root.name)
    return gaps


def _skipped_statements(project: Project, run: Run) -> Iterator[Gap]:
    """A connection that is no node's runs the hooks of the project."""
    for noted in dict.fromkeys(run.incidents.unchecked):
        details = {name: tidy(text) for name, text in noted.details}
        node_id = noted.node if noted.node in project.nodes else None
        is_start_hook = node_id is None and noted.why is Why.HOOK_SKIPPED
        why = Why.START_HOOK_SKIPPED if is_start_hook else noted.why
        yield why.gap(node_id, **details)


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
