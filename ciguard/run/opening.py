"""Sets a Builder up on the warehouse, and tidies up after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ciguard.backend.protocol import Backend
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.sandbox import owner_id
from ciguard.run.builder import Builder
from ciguard.run.ledger import Ledger, kept_sandbox, ledger_file
from ciguard.run.sandboxes import open_sandboxes
from ciguard.workspace.workspace import Workspace


@contextmanager
def open_builder(
    backend: Backend,
    workspace: Workspace,
    progress: Progress,
    change: Change,
    keep: bool,
    keeps_base: bool = False,
) -> Iterator[tuple[Builder, Facts]]:
    """With `keep`, the head is built in the branch's own sandbox, which stays.

    With `keeps_base`, the data is always compared, and the base is built there too.

    The facts are filled in once the block has ended: the bill, and what the clean-up has to say.
    """
    closing = Facts()
    settings = workspace.settings
    if keeps_base:
        settings = replace(settings, diff=replace(settings.diff, enabled=True))
    kept = kept_sandbox(workspace, backend.profile) if keep else None
    owner = owner_id(workspace.repository.user())
    with backend.connect() as connection:
        warehouse = connection.warehouse
        progress.phase(f"Connecting to {change.head.target}")
        with open_sandboxes(warehouse, owner, kept) as sandboxes:
            head = connection.head(sandboxes.kept or sandboxes.scratch)
            ledger = None
            if kept:
                file = ledger_file(workspace, kept)
                ledger = Ledger(file, head.project, warehouse, head.sandbox_place)
            builder = Builder(
                change,
                settings,
                progress,
                connection,
                head,
                sandboxes.scratch,
                ledger,
                workspace.options,
                changed_paths=lambda: workspace.changes.paths,
                kept_for_base=sandboxes.kept if keeps_base else None,
            )
            yield builder, closing
            closing.add(connection.bill())
            closing.diff_costs += builder.allowance.costs()
        closing.notices += sandboxes.notices
