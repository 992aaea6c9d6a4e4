"""`ciguard check`: the gate."""

from collections.abc import Collection

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.commands.preparation import unused_production
from ciguard.model.progress import Progress
from ciguard.shortcuts.idle import idle_report
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    # A sandbox that is kept must lose the tables of an edit that was undone.
    if workspace.options.keep is None and (report := idle_report("check", workspace)):
        return Output(report=report)

    # An idle change is answered in less time than these modules take to import.
    from ciguard.commands.keeping import Keeper, with_sandbox
    from ciguard.gate import Gate, find_change
    from ciguard.rules.inspection import nodes_to_inspect
    from ciguard.run.building import build
    from ciguard.run.end_hooks import parse_end_hooks
    from ciguard.run.expressions import try_expressions
    from ciguard.run.ledger import named_sandbox
    from ciguard.run.rehearsal import rehearse
    from ciguard.run.retesting import run_old_tests
    from ciguard.selection.parents import defer_would_save

    name = workspace.options.keep
    named = None if name is None else named_sandbox(workspace, name)
    sandbox = None
    with open_backend(workspace, progress) as backend:
        change = find_change(backend, workspace)
        gate = Gate(workspace, progress, backend, change)
        about_jobs = gate.look_at_jobs()
        to_build, to_inspect = change.plan.to_build, nodes_to_inspect(change, workspace.settings)
        has_work = to_build or to_inspect or named
        if has_work or gate.has_more_to_try():
            with gate.on_warehouse(named=named) as state:
                keeper = Keeper(state, named) if named and state.kept else None
                while True:
                    built: Collection[str] = to_build
                    if keeper:
                        built = keeper.build()
                    else:
                        build(state, built)
                    gate.facts.add(gate.lint(state))
                    gate.describe(state, to_build, to_inspect, whole_lineage=bool(keeper))
                    try_expressions(state)
                    parse_end_hooks(state)
                    rehearse(state, built)
                    run_old_tests(state)
                    if not (keeper and keeper.suspects_reused_tables()):
                        break
                    progress.phase("Building afresh, to confirm a failure")
                    state.start_over()
                sandbox = keeper.keep() if keeper else None
        else:
            gate.facts.add(gate.lint(locate_parents=False))
        # What is added only now is neither kept, nor lost where a run starts over.
        gate.facts.add(about_jobs)
        gate.facts.add(backend.parse_with_dbt_2())
        gate.expect_same()
        production = unused_production(workspace, backend.profile)
        gate.facts.notices += defer_would_save(change, to_build, gate.facts, production)
        report = gate.report("check")
    return Output(report=with_sandbox(report, sandbox) if sandbox else report)
