"""`ciguard clean` and `ciguard cache`: look after what lasts from one run to the next."""

from pathlib import Path

from ciguard.backend.entry import find_profile, open_backend
from ciguard.commands import Output
from ciguard.model.errors import CiguardError, LockedError
from ciguard.model.progress import Progress
from ciguard.model.sandbox import owner_id
from ciguard.receipts.store import COMMITTED_FOLDER, Store
from ciguard.run import cleanup
from ciguard.run.ledger import named_sandbox
from ciguard.workspace.workspace import Workspace


def clean(workspace: Workspace, progress: Progress, name: str | None, receipts: bool) -> Output:
    """Drop the sandboxes that nobody needs, or the receipts that have merged."""
    if receipts and name is not None:
        raise CiguardError("--receipts drops no schema, so it takes no name.", "Give only one.")
    if receipts:
        return _remove_merged_receipts(workspace)
    named = None if name is None else named_sandbox(workspace, name)
    lines = []
    with (
        open_backend(workspace, progress) as backend,
        backend.connect(with_project=False) as connection,
    ):
        owner = owner_id(workspace.repository.user())
        try:
            for schemas, why_kept in cleanup.clean(connection.warehouse, owner, named):
                names = ", ".join(schemas)
                lines.append(f"Kept {names}: {why_kept}" if why_kept else f"Dropped {names}")
        except LockedError as error:
            return Output("\n".join([*lines, error.fix]), status=2)
    if named and not lines:
        return Output(f"This repository's project keeps nothing under the name {named.token}.")
    return Output("\n".join(lines) or "No temporary schemas to drop.")


def _remove_merged_receipts(workspace: Workspace) -> Output:
    find_profile(workspace)  # A target that does not exist is an error in every command.
    repository = workspace.repository
    store = Store(repository.root, Path(workspace.directory, COMMITTED_FOLDER))
    on_base = set(repository.files_in(workspace.base.commit, store.folder))
    merged = [path for path in store.paths() if path in on_base]
    store.delete(merged)
    if not merged:
        return Output("No recorded results to remove: none has been merged.")
    return Output("\n".join(f"Removed {path}" for path in merged))


def cache(workspace: Workspace, progress: Progress) -> Output:
    """Parse the project, so that later runs on other branches start warm."""
    with open_backend(workspace, progress, offline=True) as backend:
        is_kept = backend.renew_cache()
    if is_kept:
        return Output(f"The project is parsed. Its cache is in {workspace.cache_dir}.")
    return Output(
        "The project is parsed, but no cache is kept: a setting outside its models reads "
        f"the clock, or {workspace.cache_dir} cannot be written."
    )
