"""The sandboxes of one run: claimed before it, and tidied up after it however it ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from ciguard.backend.schemas import Schemas
from ciguard.model.sandbox import Sandbox
from ciguard.run import cleanup
from ciguard.warehouses.protocol import Warehouse


@dataclass(frozen=True)
class Sandboxes:
    # The run's own sandbox, which is dropped after it.
    scratch: Schemas
    # The branch's sandbox, which `ciguard test` builds in and keeps.
    kept: Schemas | None
    # What was kept or left behind. It is filled in once the run has ended.
    notices: list[str] = field(default_factory=list)


@contextmanager
def open_sandboxes(warehouse: Warehouse, owner: str, kept: Sandbox | None) -> Iterator[Sandboxes]:
    scratch = Schemas(warehouse, Sandbox.for_one_run(owner))
    sandboxes = Sandboxes(scratch, Schemas(warehouse, kept) if kept else None)
    with ExitStack() as exits:
        if kept:
            exits.enter_context(cleanup.claim(warehouse, kept))
        exits.enter_context(cleanup.claim(warehouse, scratch.sandbox))
        cleanup.drop_leftovers(warehouse, owner)
        with cleanup.tidy_afterwards(warehouse, scratch, sandboxes.kept, sandboxes.notices):
            yield sandboxes
