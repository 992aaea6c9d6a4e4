"""Macros and vars as a node sees them. dbt resolves both by the node's package alone."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

from ciguard.jinja.definitions import CALL
from ciguard.jinja.parsing import without_comments
from ciguard.jinja.reads import ANY, Reads
from ciguard.model.project import Macro, Project

# These methods of the adapter run macros of other names.
_ADAPTER_METHODS = {
    "expand_target_column_types": ("get_columns_in_relation", "alter_column_type"),
    "get_missing_columns": ("get_columns_in_relation",),
    "valid_snapshot_target": ("get_columns_in_relation",),
}
_VAR_CALL = re.compile(r"""\bvar\(\s*["'](\w+)""")
_DISPATCH_CALL = re.compile(r"""dispatch\(\s*["'](\w+)["'](?:\s*,\s*(?:\w+\s*=\s*)?["'](\w+))?""")


class MacroTable:
    """A project's macros by name: dbt's own in `builtin`, and the others in `packages`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.packages: dict[str, dict[str, Macro]] = {name: {} for name in project.packages}
        for macro in project.macros.values():
            self.packages[macro.package][macro.name] = macro
        self.builtin: dict[str, Macro] = {}
        # The package that dbt searches first is merged last, so that its macros win.
        for name, package in reversed(list(project.packages.items())):
            if package.origin == "dbt":
                self.builtin |= self.packages.pop(name)

    def origin(self, macro: Macro) -> str:
        return self.project.packages[macro.package].origin

    def builtin_reads(self, macro: Macro) -> Reads:
        """Skim one of dbt's own macros for calls. They are too many to parse, and never differ."""
        code = without_comments(macro.code)
        reads = Reads()
        for name in _called_names(code):
            if name != macro.name:
                reads.uses.add(("adapter", name))
        for name in _VAR_CALL.findall(code):
            reads.uses.add(("var", name))
        for name, namespace in _DISPATCH_CALL.findall(code):
            reads.dispatches.add((name, namespace or None))
        return reads


class PackageContext:
    """The macros and vars in dbt's Jinja context for the nodes of one package."""

    def __init__(self, table: MacroTable, package: str) -> None:
        self.table = table
        self._project = table.project
        self._package = package
        self._macros = table.builtin | table.packages[table.project.name] | table.packages[package]

    @cached_property
    def vars(self) -> dict[str, Any]:
        """The value of each var. The root project overrides the package, and `--vars` both."""
        merged: dict[str, Any] = {}
        for name in dict.fromkeys((self._package, self._project.name)):
            declared = self._project.packages[name].vars
            merged.update(declared)
            for_this_package = declared.get(self._package)
            if isinstance(for_this_package, dict):
                merged.update(for_this_package)
        merged.update(self._project.cli_vars)
        return merged

    def vars_named(self, pattern: str) -> list[str]:
        return _matching(self.vars, pattern)

    def is_builtin(self, name: str) -> bool:
        """Say whether the name means one of dbt's own macros, which nothing overrides."""
        return name in self._macros and self._macros[name] is self.table.builtin.get(name)

    def macros_for(self, name: str, key: str) -> Iterator[Macro]:
        """Yield the macros that `name`, or the `key` taken from it, can be."""
        if name in self._macros:
            yield self._macros[name]
        if name in self.table.packages:
            yield from _named(self.table.packages[name], key)
        elif name == "dbt":
            # dbt puts the root project's overrides in its own namespace too.
            for macro_name in _matching(self.table.builtin, key):
                yield self.table.builtin[macro_name]
                yield self._macros[macro_name]
        elif name == "adapter":
            for macro_name in _ADAPTER_METHODS.get(key, (key,)):
                if macro_name in self.table.builtin:
                    yield self._macros[macro_name]
        elif name == "context":
            yield from self.anywhere(key)

    def anywhere(self, pattern: str) -> Iterator[Macro]:
        """Yield the matching macros of every package. `ANY` alone leaves out dbt's own."""
        if pattern != ANY:
            yield from _named(self.table.builtin, pattern)
        for macros in self.table.packages.values():
            yield from _named(macros, pattern)

    def dispatched(self, name: str, namespace: str | None) -> Iterator[Macro]:
        """Yield the macro that `adapter.dispatch` picks, or all that a computed argument allows."""
        full_names = [f"{prefix}__{name}" for prefix in self._project.dispatch_prefixes]
        if ANY in name or (namespace and ANY in namespace):
            for full_name in full_names:
                yield from self.anywhere(full_name)
            return
        for macros in self._search_order(namespace):
            for full_name in full_names:
                if full_name in macros:
                    yield macros[full_name]
                    return

    def _search_order(self, namespace: str | None) -> list[dict[str, Macro]]:
        """List the sets of macros in which `adapter.dispatch` looks, in its order."""
        project = self._project
        if namespace is None or namespace not in {*project.dispatch_order, *project.packages}:
            return [self._macros]
        packages = project.dispatch_order.get(namespace)
        if not packages:
            packages = (project.name, namespace)
        order = []
        for package in packages:
            if package == "dbt":
                order.append(self.table.builtin)
            else:
                order.append(self.table.packages.get(package, {}))
        return order

    def materializations(self, pattern: str) -> Iterator[Macro]:
        """Yield every materialization of that name for this adapter, except dbt's fallbacks.

        All of them count, because the one that wins varies.
        """
        prefixes = self._project.dispatch_prefixes
        names = [f"materialization_{pattern}_{prefix}" for prefix in prefixes]
        builtin = []
        for name in names:
            builtin.extend(_named(self.table.builtin, name))
        if ANY in pattern:
            yield from builtin
        else:
            yield from builtin[:1]
        for macros in self.table.packages.values():
            for name in names:
                yield from _named(macros, name)


@cache
def _called_names(code: str) -> frozenset[str]:
    """Both sides, and each walk over them, ask about the same macros."""
    return frozenset(CALL.findall(code))


def _matching(names: Mapping[str, Any], pattern: str) -> list[str]:
    if ANY in pattern:
        return [name for name in names if fnmatchcase(str(name), pattern)]
    if pattern in names:
        return [pattern]
    return []


def _named(macros: Mapping[str, Macro], pattern: str) -> list[Macro]:
    return [macros[name] for name in _matching(macros, pattern)]
