"""Tells, without dbt, that a change cannot have touched the project.

A file is idle if nothing in a run can read it, and active otherwise.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from ciguard.backend.entry import find_profile, installed_version, require_usable
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import NoSuchTargetError
from ciguard.model.report import Report
from ciguard.workspace import package_files
from ciguard.workspace.files import DATA_SUFFIX
from ciguard.workspace.plugin_files import plugin_locations
from ciguard.workspace.workspace import Workspace

SETTINGS_FILES = frozenset(
    {
        ".sqlfluff",
        ".sqlfluffignore",
        "pyproject.toml",
        "setup.cfg",
        "tox.ini",
        "pep8.ini",
        ".gitattributes",
        ".gitmodules",
        "profiles.yml",
        "ciguard.yml",
        ".env",
    }
)
# dbt reads a path that leaves the project, and so does DuckDB. This finds how each begins.
_PATH_OUTWARDS = r"\.\.(/[^]\"' ,){*?$[]*)+"
_READABLE = ("sql", "yml", "yaml", "py")


def idle_report(command: str, workspace: Workspace) -> Report | None:
    """Return the verdict on a change to idle files alone, and None for any other change."""
    options = workspace.options
    if options.all or options.models or options.exclude:
        return None
    if any(active_paths(workspace, workspace.changes.paths)):
        return None
    if not workspace.changes.paths and command == "check":
        # This is most likely a first try, which should not hide that a real run could not start.
        installed_version()
        require_usable(find_profile(workspace))
    else:
        _require_target(workspace)
    return workspace.blank_report(command)


def _require_target(workspace: Workspace) -> None:
    """Raise if the profile lacks the chosen target, and ignore any other fault in it."""
    try:
        find_profile(workspace)
    except NoSuchTargetError:
        raise
    except (CiguardError, ParseError, OSError):
        # An idle change needs neither dbt nor a profile, and is not to blame for the project.
        return


def active_paths(workspace: Workspace, paths: Iterable[str]) -> Iterator[str]:
    """Yield the paths that are not provably idle."""
    surroundings = _Surroundings(workspace)
    return (path for path in paths if not surroundings.is_idle(path))


class _Surroundings:
    """What the project can read. Each part is worked out only when a path needs it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._repository = workspace.repository
        self._project_dir = workspace.project_dir
        declared = package_files.with_local_packages(self._project_dir)
        self._projects = list(dict.fromkeys([*declared, *workspace.linked_packages]))

    def is_idle(self, path: str) -> bool:
        file = self._repository.root / path
        if self._paths_depend_on_vars or _within(file, plugin_locations(self._workspace)):
            return False
        if _within(file, self._resources) or file.is_symlink() or _within(file, self._submodules):
            return False
        if file.suffix.lower() != ".md" and not self._is_unrelated(file):
            return False
        return not str(file).lower().startswith(self._reached_from_inside)

    def _is_unrelated(self, file: Path) -> bool:
        """Tell whether a file is outside every project, and is no setting, module or data."""
        # A folder that holds a project has changed if it is, or was, a link.
        around = any(project.is_relative_to(file) for project in self._projects)
        if around or _within(file, self._projects) or file.name.lower() in SETTINGS_FILES:
            return False
        if file.suffix == ".py" and self._has_python_models:
            return False
        return not self._has_duckdb_plugin and not DATA_SUFFIX.search(file.name)

    @cached_property
    def _paths_depend_on_vars(self) -> bool:
        """Tell whether a path in the settings uses `var` or `target`, so that only dbt knows it."""
        paths = [entry.get("local") for entry in package_files.declared(self._project_dir)]
        for project_dir in self._projects:
            paths += package_files.set_paths(project_dir)
        return re.search(r"\b(var\s*\(|target\.)", str(paths)) is not None

    @cached_property
    def _submodules(self) -> list[Path]:
        return [self._repository.root / path for path in self._repository.submodules()]

    @cached_property
    def _resources(self) -> list[Path]:
        """List the folders from which dbt reads nodes, macros and installed packages."""
        install_dir = package_files.install_dir(self._project_dir)
        return [install_dir, *package_files.resource_dirs(self._projects)]

    @cached_property
    def _has_duckdb_plugin(self) -> bool:
        """Tell whether either side has a dbt-duckdb plugin, which may import or open any file."""
        repository, workspace = self._repository, self._workspace
        if repository.search(r"dbt\.adapters\.duckdb", ["."], ("py",)):
            return True
        modules = [path for path in workspace.changes.paths if path.endswith(".py")]
        on_base = (repository.read(workspace.base.commit, path) or b"" for path in modules)
        return any(b"dbt.adapters.duckdb" in code for code in on_base)

    @cached_property
    def _has_python_models(self) -> bool:
        tree = self._repository.working_tree()
        modules = [tree.root / path for path in tree.paths if path.endswith(".py")]
        return any(_within(module, self._resources) for module in modules)

    @cached_property
    def _reached_from_inside(self) -> tuple[str, ...]:
        """Return the lower-case starts of the paths that the project's links and texts name."""
        repository, root = self._repository, self._repository.root
        inside = [project for project in self._projects if project.is_relative_to(root)]
        folders = [project.relative_to(root).as_posix() for project in inside]
        reached = {str((root / link).resolve()) for link in repository.links(folders)}
        for text in repository.search(_PATH_OUTWARDS, folders, _READABLE):
            reached.add(os.path.normpath(self._project_dir / text))
        # A path such as that of `local: ../` leads to a project, which is judged as one.
        reached -= set(map(str, self._projects))
        return tuple(path.lower() for path in reached)


def _within(file: Path, folders: list[Path]) -> bool:
    """Tell whether a file is in one of the folders, ignoring case as macOS and Windows do."""
    starts = tuple(folder.as_posix().lower().rstrip("/") + "/" for folder in folders)
    return f"{file.as_posix().lower()}/".startswith(starts)
