"""What `init` learns of a project without a connection."""

from dataclasses import dataclass

from ciguard.backend.entry import find_profile, installed_adapters, open_backend
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import Profile
from ciguard.model.progress import Progress
from ciguard.model.project import Project
from ciguard.workspace.workspace import Workspace


@dataclass(frozen=True)
class Survey:
    adapter: str
    production_target: str | None
    # The project is None where it does not parse, and `problem` then says why.
    project: Project | None
    problem: str | None = None


def survey(workspace: Workspace, progress: Progress) -> Survey:
    """Learn what can be learned without a connection, even of a project that does not parse."""
    profile = find_profile(workspace)
    production = profile.production_target(workspace.settings.defer)
    try:
        with open_backend(workspace, progress, offline=True) as backend:
            project = backend.head()
    except (CiguardError, ParseError) as error:
        adapter = _likely_adapter(workspace, profile)
        if adapter is None:
            raise
        return Survey(adapter, production, None, error.message)
    return Survey(project.adapter, production, project)


def _likely_adapter(workspace: Workspace, profile: Profile) -> str | None:
    """The adapter that the profile or the settings name, or else the only one installed."""
    if profile.adapter:
        return profile.adapter
    if workspace.settings.adapter:
        return workspace.settings.adapter
    installed = installed_adapters()
    if len(installed) == 1:
        return installed[0]
    return None
