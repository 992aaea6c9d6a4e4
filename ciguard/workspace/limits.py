"""Refuses files that would take dbt minutes or its whole stack, before dbt sees them."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from ciguard.jinja.parsing import MAX_CODE_CHARACTERS, check_code
from ciguard.model.errors import CiguardError
from ciguard.workspace import package_files
from ciguard.yaml.tree import MAX_CHARACTERS, MAX_DEPTH, Loader

MAX_YAML_VALUES = 5_000_000
_PROJECT_FILES = (package_files.PROJECT_FILE, *package_files.DECLARATION_FILES, "selectors.yml")


def check_files(root: Path, project_dir: Path, paths: Iterable[str]) -> None:
    """Raise CiguardError if dbt would read one of these files, and it is beyond a limit."""
    projects = package_files.with_local_packages(project_dir)
    folders = tuple(f"{folder.as_posix()}/" for folder in package_files.resource_dirs(projects))
    settings_files = set()
    for project in projects:
        for name in _PROJECT_FILES:
            settings_files.add(project / name)
    for path in paths:
        file = root / path
        is_read = file.as_posix().startswith(folders) or file in settings_files
        if not is_read:
            continue
        suffix = file.suffix.lower()
        if suffix in (".yml", ".yaml") and file.is_file():
            _check_size(file, path, MAX_CHARACTERS)
            _check_yaml(file.read_bytes(), path)
        elif suffix in (".sql", ".py", ".md") and file.is_file():
            _check_size(file, path, MAX_CODE_CHARACTERS)
            check_code(file.read_text(encoding="utf-8", errors="replace"), path)


def _check_size(file: Path, path: str, limit: int) -> None:
    size = file.stat().st_size
    if size > limit:
        raise CiguardError(
            f"{path} has {size:,} bytes, and the limit is {limit:,}.",
            "Split it, or move its data to a seed.",
        )


def _check_yaml(content: bytes, path: str) -> None:
    """Refuse YAML that is too deep, or has too many values once every alias is written out."""
    # Each open collection has its anchor here, and the number of values before it.
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = 0
    too_deep = CiguardError(f"{path} nests more than {MAX_DEPTH} deep.", "Flatten it.")
    try:
        for event in yaml.parse(content, Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = values - before
            if isinstance(event, yaml.AliasEvent):
                values += sizes.get(event.anchor, 1)
            else:
                values += 1
            if len(opened) > MAX_DEPTH:
                raise too_deep
            if values > MAX_YAML_VALUES:
                raise CiguardError(
                    f"{path} has more than {MAX_YAML_VALUES:,} values once its aliases are "
                    "written out.",
                    "Use fewer aliases inside aliases.",
                )
    except yaml.YAMLError as error:
        # libyaml reads ahead, and can meet its own limit first. dbt reports any other error.
        if "maximum nesting depth" in str(error):
            raise too_deep from None
