"""The way in to dbt. Others import only this, `protocol.py` and the `Schemas` that a side takes.

What is here besides `open_backend` reads the user's set-up and no project, so it is quick.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ciguard.backend.dbt_2_parse import dbt_2_version
from ciguard.dbt.cache import CachedResult
from ciguard.dbt.core.installation import (
    installed_adapters,
    installed_version,
    require_adapter,
    started_dbt,
    supported_dbt,
)
from ciguard.dbt.core.profiles_yml import find_profile, require_usable
from ciguard.model.progress import Progress
from ciguard.workspace.workspace import Workspace

if TYPE_CHECKING:
    from ciguard.backend.protocol import Backend

__all__ = [
    "CachedResult",
    "dbt_2_version",
    "find_profile",
    "installed_adapters",
    "installed_version",
    "open_backend",
    "require_adapter",
    "require_usable",
    "started_dbt",
    "supported_dbt",
]


def open_backend(
    workspace: Workspace, progress: Progress, offline: bool = False
) -> "AbstractContextManager[Backend]":
    # A shortcut answers in less time than this takes to import.
    from ciguard.backend.dbt_backend import open_dbt

    return open_dbt(workspace, progress, offline)
