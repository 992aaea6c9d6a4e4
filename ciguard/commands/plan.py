"""`ciguard plan`: what would be built, and why."""

from collections.abc import Collection, Set

from ciguard.backend.entry import open_backend
from ciguard.backend.protocol import Backend
from ciguard.commands import Output
from ciguard.commands.preparation import unused_production
from ciguard.deploy.relations import Relations
from ciguard.gate import find_change
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.reports.assembly import plan_report, with_plans_verdict
from ciguard.selection.parents import defer_would_save, needed_parents, read_from_production
from ciguard.shortcuts.idle import idle_report
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    if report := idle_report("plan", workspace):
        return Output(report=report)
    with open_backend(workspace, progress, offline=True) as backend:
        change = find_change(backend, workspace)
        facts = _parents(backend, workspace, change)
        facts.add(backend.parse_with_dbt_2())
        if Relations(change).leave_anything():
            facts.production_places.update(backend.production_names())
        report = plan_report("plan", workspace, change, facts, backend.caveats())
        return Output(report=with_plans_verdict(report, change, facts, workspace.settings))


def _parents(backend: Backend, workspace: Workspace, change: Change) -> Facts:
    """The ancestors that a run would build, as far as that is known without a connection."""
    target, targets = workspace.settings.defer, backend.profile.outputs
    if workspace.options.state:
        return _parents_beside(backend.production_names().keys(), change)
    # Without any profile, the plan is for a machine that has one.
    if target and (target in targets or not targets):
        return _parents_beside(change.head.nodes.keys(), change)
    due = change.plan.to_build
    facts = Facts(parents=needed_parents(change.head, due, None))
    if target and facts.parents:
        facts.notices.append(
            f"Unchanged parents would be built, because the profile has no target `{target}`."
        )
    production = unused_production(workspace, backend.profile)
    facts.notices += defer_would_save(change, due, facts, production)
    return facts


def _parents_beside(in_production: Set[str], change: Change) -> Facts:
    """Production's copy will not do for an affected node, or for one that a unit test is about."""
    must_be_built = set(change.plan.left_out)
    for node in (change.head.nodes[node_id] for node_id in change.plan.to_build):
        if node.kind == "unit_test":
            must_be_built.update(node.parents)
    deferred: set[str] = set()

    def defer(ids: Collection[str]) -> set[str]:
        found = {node_id for node_id in ids if node_id in in_production} - must_be_built
        deferred.update(found)
        return found

    parents = needed_parents(change.head, change.plan.to_build, defer)
    return Facts(parents=parents, notices=read_from_production(deferred))
