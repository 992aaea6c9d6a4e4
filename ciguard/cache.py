"""Results kept between runs. An entry is used only for the very inputs that gave it."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ciguard import package_files
from ciguard.engine.profile import find_profile
from ciguard.errors import CiguardError
from ciguard.files import write_atomically
from ciguard.workspace import Workspace

_ENTRIES_KEPT = 4
_NEVER_INPUT = frozenset({".git", ".ciguard", "__pycache__"})
# Only beside a dbt_project.yml: `models/logs` holds models.
_WRITTEN_BY_DBT = frozenset({"target", "logs", "dbt_packages"})


class Entry:
    def __init__(self, workspace: Workspace, kind: str, *inputs: object) -> None:
        """The project's set-up and the environment are inputs of every entry."""
        self._key = _sha256(repr((_set_up(workspace), inputs)).encode())
        self._file = workspace.cache_dir / kind / self._key[:32]

    def read(self) -> bytes | None:
        with suppress(OSError, ValueError, TypeError):
            header, _, content = self._file.read_bytes().partition(b"\n")
            variables, seal = json.loads(header)
            if seal == self._seal(variables, content):
                return content
        return None

    def write(self, content: bytes, variables: Iterable[str]) -> None:
        """`variables` names those of the environment that the content depends on."""
        names = sorted(variables)
        header = json.dumps([names, self._seal(names, content)]).encode()
        # A cache that cannot be written, or that another run is pruning, only costs time.
        with suppress(CiguardError, OSError):
            write_atomically(self._file, header + b"\n" + content)
            entries = sorted(self._file.parent.glob("[!.]*"), key=lambda each: each.stat().st_mtime)
            for old in entries[:-_ENTRIES_KEPT]:
                old.unlink()

    def _seal(self, variables: list[str], content: bytes) -> str:
        values = [(name, os.environ.get(name)) for name in variables]
        return _sha256(repr((self._key, values)).encode(), content)


def file_states(*places: Path) -> list[tuple[str, int, int, int]]:
    """What changes with any edit to these files, or to those in these folders."""
    states = []
    for path in sorted(path for place in places for path in _files(str(place))):
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 - thousands of Path objects take too long.
            states.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return states


def _files(place: str) -> Iterator[str]:
    if not os.path.isdir(place):  # noqa: PTH112
        yield place
    for folder, subfolders, names in os.walk(place):
        written = _WRITTEN_BY_DBT if package_files.PROJECT_FILE in names else frozenset()
        subfolders[:] = set(subfolders) - _NEVER_INPUT - written
        yield from (f"{folder}/{name}" for name in names)


def _set_up(workspace: Workspace) -> object:
    """All that bears on a parse and is not in the repository."""
    project_dir, root = workspace.project_dir, workspace.repository.root
    local = package_files.local_packages(project_dir)
    outside = [folder for folder in local if not folder.is_relative_to(root)]
    return (
        project_dir,
        _installed(),
        file_states(Path(__file__).parent, package_files.install_dir(project_dir), *outside),
        package_files.declared(project_dir),
        package_files.locked(project_dir),
        workspace.repository.checked_out_submodules(),
        find_profile(workspace),
        workspace.settings.adapter,
        workspace.options.vars,
        sorted(item for item in os.environ.items() if item[0].startswith("DBT_")),
    )


def _installed() -> list[str]:
    """Every distribution with its version, from the names of their folders."""
    found = {each.name for entry in sys.path for each in Path(entry).glob("*.*-info")}
    return [sys.version, *sorted(found)]


def _sha256(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
