"""Finds the plugins that ciguard.yml names, and reads their code without running it."""

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.model.settings import Plugin, PluginFile
from ciguard.workspace.workspace import Workspace


def find_plugins(workspace: Workspace) -> tuple[Plugin, ...]:
    return tuple(_find(workspace, plugin) for plugin in workspace.settings.plugins)


def plugin_locations(workspace: Workspace) -> list[Path]:
    """List the files and folders that hold the team's own rules."""
    return list(chain.from_iterable(plugin.locations for plugin in workspace.settings.plugins))


def edited_plugin_files(workspace: Workspace) -> list[str]:
    """List the files of the team's own rules that the change adds, edits or deletes."""
    locations = plugin_locations(workspace)
    edited = []
    for path in sorted(workspace.changes.paths):
        file = workspace.repository.root / path
        is_inside = any(file.is_relative_to(location) for location in locations)
        if is_inside and "__pycache__" not in file.parts:
            edited.append(path)
    return edited


def _find(workspace: Workspace, plugin: Plugin) -> Plugin:
    name = plugin.name
    subject = f"{plugin.named_at}: the plugin `{name}`"
    location = (workspace.project_dir / name).resolve()
    if workspace.project_dir.is_relative_to(location):
        raise CiguardError(
            f"{subject} holds the whole dbt project, whose Python files are no rules.",
            "Keep the rules in a folder of their own, such as checks.",
        )
    is_staged = workspace.options.staged and _comes_from_git(workspace, location)
    sources = dict(_staged(workspace, location) if is_staged else _on_disk(location))
    files = []
    for file, source in sorted(sources.items()):
        path = Path(os.path.relpath(file, workspace.repository.root)).as_posix()
        files.append(PluginFile(path, file, source))
    if files:
        return replace(plugin, locations=(location,), files=tuple(files))
    if is_staged and any(_on_disk(location)):
        raise CiguardError(
            f"{subject} is not staged, so the commit would lack it.",
            "Run `git add` on it.",
        )
    if installed := _installed(name):
        return replace(plugin, locations=installed)
    raise CiguardError(
        f"{subject} is no Python file, no folder of them and no installed module.",
        "Give its path from the folder of dbt_project.yml, or install it beside ciguard.",
    )


def _comes_from_git(workspace: Workspace, location: Path) -> bool:
    """Tell whether the index holds a path, or ought to. Installed packages are read from disk."""
    repository = workspace.repository
    submodules = [repository.root / path for path in repository.submodules()]
    if any(map(location.is_relative_to, submodules)):
        return False
    return location.is_relative_to(repository.root) and not repository.ignores(str(location))


def _staged(workspace: Workspace, location: Path) -> Iterator[tuple[Path, bytes]]:
    repository = workspace.repository
    for path in repository.tracked(location.relative_to(repository.root).as_posix()):
        file = repository.root / path
        if file.is_relative_to(location) and _is_code(file, location):
            yield file, repository.read("", path) or b""


def _on_disk(location: Path) -> Iterator[tuple[Path, bytes]]:
    for file in (location, *location.rglob("*.py")):
        if file.is_file() and _is_code(file, location):
            yield file, file.read_bytes()


def _is_code(file: Path, location: Path) -> bool:
    """Tell whether a file is Python, and not an editor's or a virtual environment's."""
    is_hidden = any(part.startswith(".") for part in file.relative_to(location).parts)
    return file.suffix == ".py" and not is_hidden


def _installed(name: str) -> tuple[Path, ...]:
    """Give the file or the folders of the top package of a module, without importing it."""
    if not re.fullmatch(r"\w+(\.\w+)*", name) or name.endswith(".py"):
        return ()
    spec = importlib.util.find_spec(name.partition(".")[0])
    if spec is None:
        return ()
    places = list(spec.submodule_search_locations or [spec.origin or ""])
    return tuple(Path(place).resolve() for place in places if place)
