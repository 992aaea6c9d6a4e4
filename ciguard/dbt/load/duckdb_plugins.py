"""The project's own dbt-duckdb plugins. They set up every connection, and so bear on every node."""

import importlib.util
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from ciguard.canonical.code import canonical_body
from ciguard.dbt.load.data_files import DataFiles
from ciguard.dbt.load.package_layout import Layout
from ciguard.dbt.load.python_files import PythonFiles
from ciguard.model.digest import digest
from ciguard.model.project import FileHash
from ciguard.workspace.package_files import PROJECT_FILE

_BUILT_IN = "dbt.adapters.duckdb.plugins"
# dbt-duckdb takes whatever a module calls `Plugin`, be it defined, assigned or imported there.
_BINDS_PLUGIN = re.compile(
    rb"\bclass\s+Plugin\b|\bPlugin\s*=|\bimport\s+(?:\([^)]*|[\w ,]*)\bPlugin\b"
)
_TEST_MODULE = re.compile(r"(?:^|/)(?:test_\w*|\w*_test|conftest)\.py$")
_PLUGIN_CLASS = re.compile(rb"\bclass\s+Plugin\b")


def plugin_files(credentials: Any, layout: Layout, data: DataFiles) -> dict[str, FileHash]:
    """Hash the plugins' modules, and the files that those import or open."""
    if credentials.type != "duckdb":
        return {}
    python = PythonFiles(data)
    folders = [_in_repository(path, layout) for path in credentials.module_paths or ()]
    # The profile's folders are left out here, so that the paths are the same without a profile.
    paths = python.reached(_written_plugins(python, layout, data), ())
    for plugin in credentials.plugins or ():
        if "." in plugin.module or not importlib.util.find_spec(f"{_BUILT_IN}.{plugin.module}"):
            paths |= python.reached(python.of_module(plugin.module, folders), folders)
    return {path: _hash(path, data) for path in sorted(paths)}


def _in_repository(module_path: str, layout: Layout) -> str:
    """Give the repository's folder for one of the profile's `module_paths`.

    dbt runs in the project's folder. An absolute path matches no folder, and so any will do.
    """
    folder = posixpath.normpath(posixpath.join(layout.directory, module_path.replace("\\", "/")))
    return "" if folder == "." else folder


def _written_plugins(python: PythonFiles, layout: Layout, data: DataFiles) -> Iterator[str]:
    """Yield each module whose code makes it a plugin, and the `__init__.py` files above it.

    The profile is not asked, since receipts must hold on a target that lists other plugins, and
    where there is no profile.
    """
    other_projects = _other_projects(layout, data)
    for path in python.modules:
        if path.startswith(other_projects) or not _is_plugin(path, python, data):
            continue
        yield path
        for folder in PurePosixPath(path).parents:
            package = f"{folder}/__init__.py"
            if package in python.modules:
                yield package


def _other_projects(layout: Layout, data: DataFiles) -> tuple[str, ...]:
    """Give the folders of the repository's unrelated dbt projects, each with a final slash."""
    folders = []
    for path in data.paths:
        if not path.endswith(PROJECT_FILE):
            continue
        folder = posixpath.dirname(path)
        holds_the_project = not folder or layout.directory.startswith(f"{folder}/")
        if not holds_the_project and folder not in layout.own_folders:
            folders.append(f"{folder}/")
    return tuple(folders)


def _is_plugin(path: str, python: PythonFiles, data: DataFiles) -> bool:
    # A plugin's own tests import it too, so only a class counts in those.
    sign = _PLUGIN_CLASS if _TEST_MODULE.search(path) else _BINDS_PLUGIN
    if not sign.search((data.root / path).read_bytes()):
        return False
    for used in python.reached([path], ()):
        if b"dbt.adapters.duckdb" in (data.root / used).read_bytes():
            return True
    return False


def _hash(path: str, data: DataFiles) -> FileHash:
    """Hash a file. A module counts by its syntax tree, so a comment in it builds nothing."""
    if path.endswith(".py"):
        with suppress(SyntaxError, UnicodeDecodeError):
            code = importlib.util.decode_source((data.root / path).read_bytes())
            content = digest(canonical_body(code, "python", "duckdb", "closed"))
            return FileHash(content, content)
    return data.hash(path)
