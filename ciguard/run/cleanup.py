"""Claims a sandbox for a run, and drops the ones that nobody needs any more."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from ciguard.backend.schemas import Schemas
from ciguard.model.errors import CiguardError, LockedError
from ciguard.model.sandbox import RECORD_PREFIX, NamedSandbox, Sandbox
from ciguard.model.signals import interrupts
from ciguard.warehouses.protocol import Warehouse

ABANDONED_AFTER = 7 * 24 * 3600
_IS_LOCKED = (
    "could not be dropped, because another session is using it. "
    "Once that has ended, run `ciguard clean`."
)


@contextmanager
def claim(warehouse: Warehouse, sandbox: Sandbox) -> Iterator[None]:
    """Let the run write to a sandbox, and keep `clean` away from it meanwhile."""
    lock = sandbox.lock()
    try:
        lock.acquire()
    except Timeout:
        raise CiguardError(
            "Another `ciguard test` is using this branch's temporary schemas.",
            "Let it end, then try again.",
        ) from None
    try:
        warehouse.claim(sandbox)
        yield
    finally:
        lock.release()
        if not sandbox.is_kept:
            Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def reserve(warehouse: Warehouse, sandbox: NamedSandbox) -> Iterator[bool]:
    """Claim a sandbox that others may be using, and tell whether this run has it to itself."""
    with ExitStack() as held:
        try:
            held.enter_context(sandbox.lock())
            is_free = held.enter_context(warehouse.reserved(sandbox))
            is_free = is_free and not is_another_projects(warehouse, sandbox)
        except Timeout:
            is_free = False
        if not is_free:
            held.close()
        yield is_free


@contextmanager
def tidy_afterwards(
    warehouse: Warehouse, scratch: Schemas, kept: Schemas | None, notices: list[str]
) -> Iterator[None]:
    """Drop the run's own sandbox, and leave no view in the kept one that holds on to production.

    What the user is to be told of that is added to `notices`.
    """
    # A message for each thing that could not be dropped. They are shown even if the run fails.
    left_behind: list[str] = []

    def tidy(may_copy: bool) -> None:
        """Let the kept views that hold on to production read copies instead, and then drop."""
        try:
            if kept and may_copy:
                detach_views(warehouse, sandboxes(warehouse).get(kept.sandbox, []))
        finally:
            # A cancelled CI job sends a second signal, which must not cut this short.
            with interrupts.held():
                _drop_after_run(warehouse, scratch, kept, notices, left_behind)

    try:
        try:
            yield
        except Exception:
            # What stopped the run is the better message, and says how to remove what is left.
            with suppress(CiguardError):
                tidy(may_copy=True)
            raise
        except BaseException:
            # Copying can take long, and the user has asked for the run to end.
            try:
                tidy(may_copy=False)
            except CiguardError as error:
                left_behind.append(f"{error.message}\nRun `ciguard clean` to remove what is left.")
            raise
        tidy(may_copy=True)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(*left_behind) from None
    except CiguardError as error:
        error.fix = " ".join([error.fix, *left_behind])
        raise
    notices += left_behind


def _drop_after_run(
    warehouse: Warehouse,
    scratch: Schemas,
    kept: Schemas | None,
    notices: list[str],
    left_behind: list[str],
) -> None:
    """Drop the run's own sandbox, and each remaining view that holds on to production."""
    locked_schemas = []
    while scratch.made:
        try:
            scratch.drop()
        except LockedError:
            locked_schemas.append(scratch.made.pop())
    if locked_schemas:
        left_behind.append(f"{', '.join(locked_schemas)} {_IS_LOCKED}")
    kept_schemas = sandboxes(warehouse).get(kept.sandbox, []) if kept else []
    not_kept = set()
    for view in warehouse.binding_views([*kept_schemas, *locked_schemas]):
        try:
            warehouse.drop_view(view)
        except LockedError:
            name = f"{view.relation.schema}.{view.relation.identifier}"
            what = f"The view {name}, which holds on to the tables it reads,"
            left_behind.append(f"{what} {_IS_LOCKED}")
        else:
            if view.relation.schema in kept_schemas:
                not_kept.add(view.relation.identifier)
    if not_kept:
        notices.append(
            f"Not kept, because their rows could not be copied: {', '.join(sorted(not_kept))}, "
            "and the views on top of them."
        )


def is_another_projects(warehouse: Warehouse, sandbox: NamedSandbox) -> bool:
    """Whether a project with the same name and checksum has its record there."""
    names = warehouse.relations(warehouse.database, sandbox.record_schema)
    return any(name.startswith(RECORD_PREFIX) and name != sandbox.record_table for name in names)


def detach_views(warehouse: Warehouse, schemas: list[str]) -> None:
    for view in warehouse.binding_views(schemas):
        # A view whose rows cannot be copied is dropped at the end of the run.
        with suppress(CiguardError):
            warehouse.detach(view)


def sandboxes(warehouse: Warehouse) -> dict[Sandbox, list[str]]:
    """Return every sandbox in the warehouse, whoever owns it, with its schemas."""
    found = defaultdict(list)
    for schema in sorted(warehouse.schemas()):
        if sandbox := Sandbox.of_schema(schema):
            found[sandbox].append(schema)
    return found


def drop_leftovers(warehouse: Warehouse, owner: str) -> None:
    """Drop what killed runs left. A failure to do so does not fail this run."""
    for sandbox, schemas in sandboxes(warehouse).items():
        with suppress(CiguardError):
            if isinstance(sandbox, NamedSandbox):
                _free_production(warehouse, sandbox, schemas)
            elif sandbox.owner == owner and not sandbox.is_kept:
                _drop_unless_in_use(warehouse, sandbox, schemas)


def _free_production(warehouse: Warehouse, sandbox: Sandbox, schemas: list[str]) -> None:
    """Drop the views that a killed run had no time to detach."""
    views = warehouse.binding_views(schemas)
    if not views:
        return
    with suppress(Timeout), sandbox.lock():
        if not warehouse.in_use(sandbox):
            for view in views:
                warehouse.drop_view(view)


def clean(
    warehouse: Warehouse, owner: str, named: NamedSandbox | None = None
) -> Iterator[tuple[list[str], str | None]]:
    """Drop the named sandbox, or all that may go. Yield their schemas, and why any stay.

    A lock on one of the owner's raises LockedError, once all the others have had their turn.
    """
    locked = None
    for sandbox, schemas in sandboxes(warehouse).items():
        if named and sandbox != named:
            continue
        if named and is_another_projects(warehouse, named):
            yield schemas, "it is another project's, which has the same checksum"
            continue
        is_own = sandbox.owner == owner or sandbox == named
        if not is_own and not _abandoned(warehouse, sandbox, schemas):
            whose = "somebody else's"
            if isinstance(sandbox, NamedSandbox):
                whose = f"that of `--keep {sandbox.token}`"
                with suppress(CiguardError):
                    _free_production(warehouse, sandbox, schemas)
            yield schemas, f"it is {whose}, and was used in the last 7 days"
            continue
        try:
            dropped = _drop_unless_in_use(warehouse, sandbox, schemas)
        except CiguardError as error:
            if is_own:
                if not isinstance(error, LockedError):
                    raise
                locked = error
            yield schemas, error.message
        else:
            yield schemas, None if dropped else "a run is using it"
    if locked:
        raise locked


def _abandoned(warehouse: Warehouse, sandbox: Sandbox, schemas: list[str]) -> bool:
    """Whether a sandbox is known to have lain unused for too long."""
    used = sandbox.created or 0.0
    if not used:
        with suppress(CiguardError):
            used = max((warehouse.last_used(schema) or 0 for schema in schemas), default=0)
    return bool(used) and time.time() - used > ABANDONED_AFTER


def _drop_unless_in_use(warehouse: Warehouse, sandbox: Sandbox, schemas: list[str]) -> bool:
    """Drop a sandbox's schemas if no run is using it, and say whether they were dropped."""
    with suppress(Timeout), sandbox.lock():
        if not warehouse.in_use(sandbox):
            for schema in schemas:
                warehouse.drop_schema(schema)
            return True
    return False
