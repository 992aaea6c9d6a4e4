"""Sets a run up on the warehouse, and tidies up after it however it ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ciguard.backend.protocol import Backend
from ciguard.backend.schemas import Schemas
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.sandbox import NamedSandbox, Sandbox, owner_id
from ciguard.run import cleanup
from ciguard.run.ledger import Ledger, kept_sandbox, ledger_file
from ciguard.run.state import RunState
from ciguard.workspace.workspace import Workspace


@contextmanager
def open_run(
    backend: Backend,
    workspace: Workspace,
    progress: Progress,
    change: Change,
    facts: Facts,
    keep: bool,
    keeps_base: bool,
    named: NamedSandbox | None = None,
) -> Iterator[RunState]:
    """With `keep`, the head is built in the branch's own sandbox, which stays.

    With `keeps_base`, the data is always compared, and the base is built there too.
    Both sides are built in the `named` sandbox, unless another run is using that.
    """
    settings = workspace.settings
    if keeps_base:
        settings = replace(settings, diff=replace(settings.diff, enabled=True))
    owner = owner_id(workspace.repository.user())
    with backend.connect() as connection, ExitStack() as exits:
        warehouse = connection.warehouse
        progress.phase(f"Connecting to {change.head.target}")
        scratch = Schemas(warehouse, Sandbox.for_one_run(owner))
        kept = Schemas(warehouse, kept_sandbox(workspace, backend.profile)) if keep else None
        for schemas in filter(None, (kept, scratch)):
            exits.enter_context(cleanup.claim(warehouse, schemas.sandbox))
        if named and exits.enter_context(cleanup.reserve(warehouse, named)):
            kept = Schemas(warehouse, named)
        elif named:
            facts.notices.append(
                f"Another run is using {named.token}, so this one has kept and reused nothing."
            )
        cleanup.drop_leftovers(warehouse, owner)
        exits.enter_context(cleanup.tidy_afterwards(warehouse, scratch, kept, facts.notices))
        head = connection.head(kept or scratch)
        ledger = None
        if kept:
            file = None if named else ledger_file(workspace, kept.sandbox)
            ledger = Ledger(file, head.project, warehouse, head.sandbox_place)
        state = RunState(
            change,
            settings,
            workspace.options,
            progress,
            connection,
            head,
            scratch,
            for_comparing=kept if kept and keeps_base else scratch,
            ledger=ledger,
            kept=kept,
            changed_paths=workspace.changes.paths if change.base else frozenset(),
            facts=facts,
        )
        yield state
        facts.add(connection.bill())
        facts.diff_costs += state.allowance.costs()
        if kept and keep and (names := _schemas_of_head(state, kept.sandbox)):
            facts.notices.append(f"The results are kept for you in {', '.join(names)}.")


def _schemas_of_head(state: RunState, sandbox: Sandbox) -> list[str]:
    """The sandbox's other schemas have the base's tables and the second builds."""
    ids = [node.id for node in state.nodes.values() if node.has_rows or node.kind == "test"]
    heads = {state.head.sandbox_place(node_id).schema for node_id in ids}
    existing = cleanup.sandboxes(state.connection.warehouse).get(sandbox, [])
    return [schema for schema in existing if schema.lower() in heads]
