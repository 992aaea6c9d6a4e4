"""Reads what a dbt project's files say about its packages, without starting dbt.

A file that is malformed reads as empty here: dbt reports it, with its line, when it parses.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ciguard.yaml.loading import UnreadableYaml, load_yaml, render_setting

PROJECT_FILE = "dbt_project.yml"
LOCK_FILE = "package-lock.yml"
DECLARATION_FILES = ("packages.yml", "dependencies.yml")
_USUAL_FOLDERS = ("models", "macros", "seeds", "snapshots", "tests", "analyses", "functions")

Declaration = dict[str, Any]


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        content = load_yaml(path.read_bytes())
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
    """Give the folders where dbt may look for the files of these projects."""
    folders = []
    for project_dir in projects:
        for path in _resource_paths(project_dir):
            folders.append(_join(project_dir, path))
    return folders


def _resource_paths(project_dir: Path) -> list[str]:
    """Give the usual paths and those that the project sets. If Jinja decides, any may be used."""
    settings = read_mapping(project_dir / PROJECT_FILE)
    paths = list(_USUAL_FOLDERS)
    for key, value in settings.items():
        if not str(key).endswith("-paths"):
            continue
        if isinstance(value, list):
            paths += map(str, value)
        else:
            paths.append(str(value))
    if not settings or any("{" in path for path in paths):
        paths.append(".")
    return list(dict.fromkeys(paths))


def locked(project_dir: Path) -> list[Declaration]:
    """Give the packages that the project's lock file lists."""
    return _entries(project_dir / LOCK_FILE)


def declared(project_dir: Path) -> list[Declaration]:
    """Give the packages that the project asks for, itself or through its `local:` packages."""
    entries: list[Declaration] = []
    pending = [project_dir]
    while pending:
        for entry in _declared_in(pending.pop(0)):
            if entry in entries:
                continue
            entries.append(entry)
            if "local" in entry:
                pending.append(local_path(project_dir, entry))
    return entries


def _declared_in(folder: Path) -> list[Declaration]:
    entries = []
    for name in DECLARATION_FILES:
        entries += _entries(folder / name)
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


def _entries(path: Path) -> list[Declaration]:
    entries = read_mapping(path).get("packages")
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict)]


def _join(project_dir: Path, path: object) -> Path:
    return Path(os.path.normpath(project_dir / Path(rendered_value(path)).expanduser()))
