"""`ciguard cache`: parses the project, so that later runs on other branches start warm."""

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.model.progress import Progress
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    with open_backend(workspace, progress, offline=True) as backend:
        is_kept = backend.renew_cache()
    if is_kept:
        return Output(f"The project is parsed. Its cache is in {workspace.cache_dir}.")
    return Output(
        "The project is parsed, but no cache is kept: a setting outside its models reads "
        f"the clock, or {workspace.cache_dir} cannot be written."
    )
