"""The repository's files that some Python code runs or opens."""

import ast
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from ciguard.dbt.load.data_files import DataFiles
from ciguard.model.graph import reachable

_IMPORTERS = ("import_module", "__import__")
# With these, code can import modules that it does not name.
_SEARCHERS = ("iter_modules", "walk_packages")
_FILE_NAME = re.compile(r"[\w*./ -]*[\w*]\.[A-Za-z]\w*")


class PythonFiles:
    """Follows imports and file names through one tree.

    Paths are relative to the tree's root. `folders` are where Python looks for a module.
    """

    def __init__(self, data: DataFiles) -> None:
        self._data = data

    def of_module(self, name: str, folders: Sequence[str]) -> set[str]:
        """Give the files that `import name` runs. A computed part of the name is a `*`."""
        parts = name.split(".")
        if parts[0] in sys.stdlib_module_names:
            return set()
        homes = [folder for folder in folders if self._along(folder, parts[:1], whole=True)]
        # The environment may put any folder on the path, so a name that is in none of the known
        # ones is looked for everywhere.
        files = set()
        for folder in homes or sorted(self._homes.get(parts[0], ())):
            files |= self._along(folder, parts)
        return files

    def of_model(self, code: str) -> set[str]:
        """Give the files that a Python model runs or opens through its imports."""
        modules = set()
        for name in _imports(_parse(code)):
            # A model runs from a temporary file, so a relative import finds nothing.
            if not name.startswith("."):
                modules |= self.of_module(name, ())
        return self.reached(modules, ())

    def reached(self, modules: Iterable[str], folders: Sequence[str]) -> set[str]:
        """Give these modules and all that they import or open, directly or not."""
        return reachable(modules, lambda path: self._used_by(path, folders))

    def _used_by(self, path: str, folders: Sequence[str]) -> set[str]:
        if not path.endswith(".py"):
            return set()
        tree = _parse((self._data.root / path).read_bytes())
        folder = posixpath.dirname(path)
        found = set()
        for name in _imports(tree):
            dots = len(name) - len(name.lstrip("."))
            if dots:
                package = "/".join(path.split("/")[:-dots])
                found |= self._along(package, name[dots:].split("."))
            else:
                found |= self.of_module(name, [self._home(folder), *folders])
        for name in _file_names(tree):
            found |= self._files_named(name, folder)
        return found

    def _along(self, folder: str, parts: Sequence[str], whole: bool = False) -> set[str]:
        """Give the module at each part of a dotted name. With `whole`, add all below them."""
        globs = []
        for part in parts:
            folder = posixpath.join(folder, part)
            inside = "*.py" if whole else "__init__.py"
            globs += [f"{folder}.py", f"{folder}/{inside}"]
        return _matching(globs, self.modules)

    def _files_named(self, name: str, folder: str) -> set[str]:
        """Give the files that a name in a module of this folder can mean.

        Code builds a path from its own folder, or else from the project's.
        """
        project = self._data.directory
        globs = []
        if "*" not in name.partition("/")[0]:
            globs += [posixpath.join(folder, name), posixpath.join(project, name)]
        # Around the project, `*.sql` would be every model.
        if "*" not in name or (folder and not f"{project}/".startswith(f"{folder}/")):
            globs += [posixpath.join(folder, name), posixpath.join(folder, "*", name)]
        found = _matching(map(posixpath.normpath, globs), self._data.paths)
        return {path for path in found if (self._data.root / path).is_file()}

    def _home(self, folder: str) -> str:
        """Give the folder that holds the outermost package around this one."""
        while folder and f"{folder}/__init__.py" in self.modules:
            folder = posixpath.dirname(folder)
        return folder

    @cached_property
    def modules(self) -> frozenset[str]:
        named = [path for path in self._data.paths if path.endswith(".py")]
        return frozenset(path for path in named if (self._data.root / path).is_file())

    @cached_property
    def _homes(self) -> dict[str, set[str]]:
        """For each top-level name, the folders from which it can be imported."""
        homes = defaultdict(set)
        for path in self.modules:
            folder = path.removesuffix(".py")
            while folder:
                folder, name = posixpath.split(folder)
                if self._home(folder) == folder:
                    homes[name].add(folder)
        return homes


def _matching(globs: Iterable[str], paths: frozenset[str]) -> set[str]:
    """Give the paths that any of the globs matches. A bracket in a glob is no wildcard."""
    found = set()
    for glob in globs:
        if "*" in glob:
            pattern = glob.replace("[", "[[]")
            found |= {path for path in paths if fnmatchcase(path, pattern)}
        elif glob in paths:
            found.add(glob)
    return found


def _parse(code: str | bytes) -> ast.AST:
    """Give the code's syntax tree. Code that does not parse runs nothing, so its tree is empty."""
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _imports(tree: ast.AST) -> Iterator[str]:
    """Yield the dotted names that the code imports. A relative one starts with a dot."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level
            if node.module:
                package += f"{node.module}."
            for alias in node.names:
                yield package + alias.name
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called in _IMPORTERS and node.args:
                yield _pattern(node.args[0]) or "*"
            elif called in _SEARCHERS:
                yield ".*"


def _file_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp):
            name = _pattern(node)
            if _FILE_NAME.fullmatch(name):
                yield name.lstrip("/")


def _pattern(node: ast.expr) -> str:
    """Give a string as far as it is known, with a `*` for each part that is computed."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_pattern, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _pattern(node.left) + _pattern(node.right)
    return "*"
