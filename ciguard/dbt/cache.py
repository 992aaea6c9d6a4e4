"""Results kept between runs. An entry is used only for the very inputs that gave it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ciguard.dbt.core.env_file import dbt_environment
from ciguard.dbt.core.installation import installed_distributions
from ciguard.model.errors import CiguardError
from ciguard.model.profile import Profile
from ciguard.workspace import package_files
from ciguard.workspace.files import file_states, write_atomically
from ciguard.workspace.workspace import Workspace

_ENTRIES_KEPT = 4


class CachedResult:
    def __init__(self, workspace: Workspace, profile: Profile, kind: str, *inputs: object) -> None:
        """The project's set-up, the profile and the environment are inputs of every entry."""
        # An idle change need not wait for the cipher's import.
        from ciguard.dbt.sealing import Seal

        environment = dbt_environment(workspace.project_dir)
        key = ascii((_set_up(workspace, environment), profile, inputs))
        # Nobody can guess this key, which holds the times of hundreds of this machine's files.
        self._seal = Seal(key, environment, cost=2)
        # `read` sets this to the names of the variables that the content depends on.
        self.variables: list[str] = []
        self._file = workspace.cache_dir / kind / hashlib.sha256(key.encode()).hexdigest()[:32]

    def read(self) -> bytes | None:
        """Give the content, unless it is missing, damaged or made with other variables."""
        with suppress(OSError):
            if opened := self._seal.open(self._file.read_bytes()):
                content, self.variables = opened
                return content
        return None

    def write(self, content: bytes, variables: Iterable[str]) -> None:
        """Store the content, with the names of the environment variables that it depends on."""
        # A cache that cannot be written, or that another run is pruning, only costs time.
        with suppress(CiguardError, OSError):
            write_atomically(self._file, self._seal.close(content, set(variables)))
            entries = sorted(self._file.parent.glob("[!.]*"), key=lambda file: file.stat().st_mtime)
            for old in entries[:-_ENTRIES_KEPT]:
                old.unlink()


def _set_up(workspace: Workspace, environment: Mapping[str, str]) -> object:
    """Give all that bears on a parse and is not in the repository."""
    project_dir, options = workspace.project_dir, workspace.options
    install_dir = package_files.install_dir(project_dir)
    return (
        project_dir,
        installed_distributions(),
        file_states(Path(__file__).parents[1], install_dir, *_packages_outside_git(workspace)),
        package_files.declared(project_dir),
        package_files.locked(project_dir),
        workspace.repository.checked_out_submodules(),
        workspace.settings.adapter,
        (options.vars, options.threads),
        sorted(item for item in environment.items() if item[0].startswith("DBT_")),
    )


def _packages_outside_git(workspace: Workspace) -> Iterator[Path]:
    """Yield the linked packages that the base has no version of, and so reads as they are."""
    repository = workspace.repository
    local = package_files.local_packages(workspace.project_dir)
    for folder in local:
        if not folder.is_relative_to(repository.root) or repository.ignores(str(folder)):
            yield folder
    yield from sorted(set(workspace.linked_packages) - {folder.resolve() for folder in local})
