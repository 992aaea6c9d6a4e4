"""Reads what a dbt project's files say about its packages, without starting dbt.

A file that is malformed reads as empty here: dbt reports it, with its line, when it parses.
"""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ciguard.yaml.loading import UnreadableYaml, load_yaml, render_setting

PROJECT_FILE = "dbt_project.yml"
LOCK_FILE = "package-lock.yml"
DECLARATION_FILES = ("packages.yml", "dependencies.yml")
_USUAL_FOLDERS = ("models", "macros", "seeds", "snapshots", "tests", "analyses", "functions")

Declaration = dict[str, Any]
# A run asks about the same few files dozens of times.
_load = lru_cache(load_yaml)


def read_mapping(path: Path) -> Mapping[str, Any]:
    try:
        content = _load(path.read_bytes())
    except (OSError, UnreadableYaml):
        return {}
    return content if isinstance(content, dict) else {}


def rendered_value(value: object) -> str:
    """Give a value with its Jinja rendered, or as it is written if that fails."""
    text = str(value)
    if "{{" not in text and "{%" not in text:
        return text
    from jinja2 import TemplateError

    try:
        # An unset variable must not render as nothing, which would name the project's own folder.
        return render_setting(text, {}, unset=None)
    except TemplateError:
        return text


def project_name(project_dir: Path) -> str | None:
    name = read_mapping(project_dir / PROJECT_FILE).get("name")
    return rendered_value(name) if name else None


def install_dir(project_dir: Path) -> Path:
    path = read_mapping(project_dir / PROJECT_FILE).get("packages-install-path") or "dbt_packages"
    return _join(project_dir, path)


def resource_dirs(projects: Iterable[Path]) -> list[Path]:
    """Give the folders where dbt may look for these projects' files. If Jinja decides, any may."""
    folders = []
    for project_dir in projects:
        paths = [*_USUAL_FOLDERS, *set_paths(project_dir)]
        if not read_mapping(project_dir / PROJECT_FILE) or any("{" in path for path in paths):
            paths.append(".")
        folders += [_join(project_dir, path) for path in dict.fromkeys(paths)]
    return folders


def set_paths(project_dir: Path) -> list[str]:
    """Give the values of `model-paths` and its like, as they are written."""
    paths: list[str] = []
    for key, value in read_mapping(project_dir / PROJECT_FILE).items():
        if str(key).endswith("-paths"):
            paths += map(str, value if isinstance(value, list) else [value])
    return paths


def locked(project_dir: Path) -> list[Declaration]:
    """Give the packages that the project's lock file lists."""
    return _entries(project_dir, [LOCK_FILE])


def declared(project_dir: Path) -> list[Declaration]:
    """Give the packages that the project asks for, itself or through its `local:` packages."""
    entries: list[Declaration] = []
    pending = [project_dir]
    while pending:
        for entry in _entries(pending.pop(0), DECLARATION_FILES):
            if entry in entries:
                continue
            entries.append(entry)
            if "local" in entry:
                pending.append(local_path(project_dir, entry))
    return entries


def local_path(project_dir: Path, entry: Declaration) -> Path:
    """Give the folder of a `local:` package.

    dbt takes every such path from the root project, even that of a package's package.
    """
    return _join(project_dir, entry["local"])


def local_packages(project_dir: Path) -> list[Path]:
    return [local_path(project_dir, entry) for entry in declared(project_dir) if "local" in entry]


def with_local_packages(project_dir: Path) -> list[Path]:
    """Give the folders of all the code that is the user's own."""
    return [project_dir, *local_packages(project_dir)]


def _entries(folder: Path, file_names: Iterable[str]) -> list[Declaration]:
    entries = []
    for name in file_names:
        listed = read_mapping(folder / name).get("packages")
        if isinstance(listed, list):
            entries += [entry for entry in listed if isinstance(entry, dict)]
    return entries


def _join(project_dir: Path, path: object) -> Path:
    return Path(os.path.normpath(project_dir / Path(rendered_value(path)).expanduser()))
