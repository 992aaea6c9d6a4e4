"""`ciguard cache`: parses the project, so that later runs on other branches start warm."""

from ciguard.backend.dbt_backend import open_backend
from ciguard.commands import Output
from ciguard.model.progress import Progress
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    with open_backend(workspace, progress, offline=True) as backend:
        # A partial parse is not kept, so an old cache would fall ever further behind the branch.
        backend.parser.renews_cache = True
        backend.head()
        if not backend.parser.has_cached_parse():
            return Output(
                "The project is parsed, but no cache is kept: a setting outside its models reads "
                f"the clock, or {workspace.cache_dir} cannot be written."
            )
        profile, production = backend.parser.profile, workspace.settings.defer
        if production and production in profile.outputs and not profile.stand_in:
            backend.parses.head_places(production)
    return Output(f"The project is parsed. Its cache is in {workspace.cache_dir}.")
