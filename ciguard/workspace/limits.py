"""Refuses files that would take dbt minutes or its whole stack, before dbt sees them."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

from ciguard.jinja.parsing import MAX_CODE_CHARACTERS, check_code
from ciguard.model.errors import CiguardError
from ciguard.workspace import package_files
from ciguard.yaml.loading import TooMuchYaml, check_yaml
from ciguard.yaml.tree import MAX_CHARACTERS

_PROJECT_FILES = (package_files.PROJECT_FILE, *package_files.DECLARATION_FILES, "selectors.yml")


def check_files(root: Path, project_dir: Path, paths: Iterable[str]) -> None:
    """Raise CiguardError if dbt would read one of these files, and it is beyond a limit."""
    projects = package_files.with_local_packages(project_dir)
    folders = tuple(f"{folder.as_posix()}/" for folder in package_files.resource_dirs(projects))
    settings_files = {project / name for project, name in product(projects, _PROJECT_FILES)}
    for path in paths:
        file = root / path
        is_read = file.as_posix().startswith(folders) or file in settings_files
        if not is_read or not file.is_file():
            continue
        suffix = file.suffix.lower()
        if suffix in (".yml", ".yaml"):
            _check_size(file, path, MAX_CHARACTERS)
            try:
                check_yaml(file.read_bytes())
            except TooMuchYaml as error:
                raise CiguardError(f"{path} {error.problem}.", error.fix) from None
        elif suffix in (".sql", ".py", ".md"):
            _check_size(file, path, MAX_CODE_CHARACTERS)
            check_code(file.read_text(encoding="utf-8", errors="replace"), path)


def _check_size(file: Path, path: str, limit: int) -> None:
    size = file.stat().st_size
    if size > limit:
        raise CiguardError(
            f"{path} has {size:,} bytes, and the limit is {limit:,}.",
            "Split it, or move its data to a seed.",
        )
