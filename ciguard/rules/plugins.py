"""Loads the rules of the plugins that ciguard.yml names, and says where one has crashed."""

import importlib
import re
import sys
import traceback
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from itertools import count
from pathlib import PurePath
from types import ModuleType

from ciguard.model.errors import CiguardError
from ciguard.model.settings import Plugin, PluginFile
from ciguard.rules.declaration import Rule, rules_in

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")
_DECLARES_A_RULE = re.compile(rb"^@(\w+\.)*rule\(", re.MULTILINE)
_NUMBERS = count()


def load_rules(plugins: Iterable[Plugin], built_in: Container[str]) -> dict[str, Rule]:
    """The plugins' rules, by name."""
    rules: dict[str, Rule] = {}
    for plugin in plugins:
        found: list[Rule] = []
        for module in _modules(plugin):
            found += rules_in(module)
        if not found:
            raise CiguardError(
                f"{plugin.named_at}: the plugin `{plugin.name}` has no rule.",
                'Put @rule("NAME") above a function, or take the plugin out of ciguard.yml.',
            )
        for rule in found:
            name, place = rule.name, rule.place
            if name in built_in:
                raise CiguardError(
                    f"{place}: the name {name} belongs to one of ciguard's own rules.",
                    "Give the rule another name.",
                )
            if name in rules and rules[name].place != place:
                raise CiguardError(
                    f"{place}: the name {name} is already used at {rules[name].place}.",
                    "Give one of the two rules another name.",
                )
            with _loading(place, rule.file):
                rule.check_signature()
            rules[name] = rule
    return rules


def _modules(plugin: Plugin) -> list[ModuleType]:
    if not plugin.files:
        with _loading(plugin.named_at, str(plugin.locations[0])):
            return [importlib.import_module(plugin.name)]
    importer = _PluginImporter(plugin)
    importer.install()
    modules = []
    for file, name in importer.names.items():
        # A test of the rules may need pytest, and is not loaded.
        if _DECLARES_A_RULE.search(file.source) or not _TEST_FILE.fullmatch(file.location.name):
            with _loading(f"{file.path}:1", file.path):
                modules.append(importlib.import_module(name))
    return modules


@contextmanager
def _loading(place: str, file: str) -> Iterator[None]:
    """Runs a plugin's code. `place` is blamed for an error that names no better one.

    The plugin's prints stay out of a report, and `__pycache__` out of the repository.
    """
    saved, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise CiguardError(
            f"{crash_site(error, file) or place}: the plugin does not load: {crash_cause(error)}.",
            "Mend it, or take it out of `plugins` in ciguard.yml.",
        ) from error
    finally:
        sys.dont_write_bytecode = saved


class _PluginImporter(MetaPathFinder, Loader):
    """Finds one plugin's files under a private name, and under those that they use for each other.

    It imports them from their text, which may be the index's. It is asked last, so a file such as
    `yaml.py` never hides an installed module.
    """

    def __init__(self, plugin: Plugin) -> None:
        [location] = plugin.locations
        is_folder = plugin.files[0].location != location
        folder = location if is_folder else location.parent
        self._package = f"ciguard_plugin_{next(_NUMBERS)}"
        # The key is the parts of a name below the folder. A folder without `__init__.py` has None.
        self._files: dict[tuple[str, ...], PluginFile | None] = {}
        self.names: dict[PluginFile, str] = {}
        for file in plugin.files:
            *folders, stem = file.location.relative_to(folder).with_suffix("").parts
            parts = [part.replace(".", "_") for part in folders]
            for depth in range(len(parts) + 1):
                self._files.setdefault(tuple(parts[:depth]), None)
            if stem != "__init__":
                parts.append(stem.replace(".", "_"))
            self._files[tuple(parts)] = file
            self.names[file] = ".".join([self._package, *parts])
        self._aliases: list[str] = []
        self._roots = (self._package, folder.name)

    def install(self) -> None:
        """Takes over from earlier plugins, since two may each have a `helpers.py`."""
        earlier = [finder for finder in sys.meta_path if isinstance(finder, _PluginImporter)]
        for importer in earlier:
            while importer._aliases:
                sys.modules.pop(importer._aliases.pop(), None)
        place = sys.meta_path.index(earlier[0]) if earlier else len(sys.meta_path)
        sys.meta_path.insert(place, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parts = self._parts(fullname)
        if parts is None:
            return None
        is_package = any(other[:-1] == parts for other in self._files if other)
        return ModuleSpec(fullname, self, is_package=is_package or not parts)

    def exec_module(self, module: ModuleType) -> None:
        parts = self._parts(module.__name__)
        assert parts is not None
        private_name = ".".join([self._package, *parts])
        if module.__name__ != private_name:
            # A file runs once, by whatever name it is imported.
            sys.modules[module.__name__] = importlib.import_module(private_name)
            self._aliases.append(module.__name__)
        elif file := self._files[parts]:
            module.__file__ = str(file.location)
            exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))

    def _parts(self, name: str) -> tuple[str, ...] | None:
        """Where in the folder a module is, if it is one of the plugin's."""
        parts = tuple(name.split("."))
        if parts[0] in self._roots and parts[1:] in self._files:
            return parts[1:]
        return parts if parts in self._files else None


def crash_site(error: BaseException, file: str) -> str | None:
    """The file and line of the team's own code that ran last, if any ran.

    `file` is the team's. So is any with a relative path, since only a plugin is compiled with one.
    """
    if isinstance(error, SyntaxError) and error.filename and _is_teams(error.filename, file):
        return f"{error.filename}:{error.lineno or 1}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _is_teams(frame.filename, file):
            return f"{frame.filename}:{frame.lineno}"
    return None


def crash_cause(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}".removesuffix(": ").removesuffix(".")


def _is_teams(filename: str, file: str) -> bool:
    if file and PurePath(filename).is_relative_to(file):
        return True
    return filename.endswith(".py") and not PurePath(filename).is_absolute()
