"""`ciguard check`: the gate."""

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.commands.preparation import unused_production
from ciguard.model.progress import Progress
from ciguard.model.report import Report
from ciguard.shortcuts.idle import idle_report
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    report = idle_report("check", workspace)
    if report is None:
        report = _check(workspace, progress)
    return Output(report=report)


def _check(workspace: Workspace, progress: Progress) -> Report:
    # An idle change is answered in less time than these modules take to import.
    from ciguard import gate as steps
    from ciguard.deploy.weakening import untried_weakenings
    from ciguard.rules.inspection import nodes_to_inspect
    from ciguard.selection.parents import defer_would_save

    with open_backend(workspace, progress) as backend:
        change = steps.find_change(backend, workspace)
        to_inspect = nodes_to_inspect(change, workspace.settings)
        task = steps.Task(change.plan.to_build, to_inspect=to_inspect, locate_parents=False)
        gate = steps.Gate(workspace, progress, backend, change, task)
        weakened = untried_weakenings(change, gate.facts, workspace.settings)
        if task.to_build or task.to_inspect or weakened:
            with gate.on_warehouse():
                gate.take(steps.build, steps.lint, *steps.DESCRIBING, steps.rehearse)
                gate.take(steps.run_weakened_tests)
        else:
            gate.take(steps.lint)
        gate.take(steps.expect_same)
        production = unused_production(workspace, backend.profile)
        gate.facts.notices += defer_would_save(change, task.to_build, gate.facts, production)
        return gate.report("check")
