"""Macros and vars as a node sees them. dbt resolves both by the node's package alone."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ciguard.jinja.reads import ANY
from ciguard.model.project import Macro, Project

# These methods of the adapter run macros of other names.
_ADAPTER_METHODS = {
    "expand_target_column_types": ("get_columns_in_relation", "alter_column_type"),
    "get_missing_columns": ("get_columns_in_relation",),
    "valid_snapshot_target": ("get_columns_in_relation",),
}


class PackageContext:
    """The macros and vars in dbt's Jinja context for the nodes of one package."""

    def __init__(self, project: Project, package: str) -> None:
        self.project = project
        self._package = package
        # Both hold macros by name. dbt's own are in `builtin`, and all others in `packages`.
        self.builtin: dict[str, Macro] = {}
        self.packages: dict[str, dict[str, Macro]] = {name: {} for name in project.packages}
        for macro in project.macros.values():
            self.packages[macro.package][macro.name] = macro
        # The package that dbt searches first is merged last, so that its macros win.
        for name in reversed(list(project.packages)):
            if project.packages[name].origin == "dbt":
                self.builtin |= self.packages.pop(name)
        self._macros = self.builtin | self.packages[project.name] | self.packages[package]

    @cached_property
    def vars(self) -> dict[str, Any]:
        """The value of each var. The root project overrides the package, and `--vars` both."""
        merged: dict[str, Any] = {}
        for name in dict.fromkeys((self._package, self.project.name)):
            declared = self.project.packages[name].vars
            merged.update(declared)
            for_this_package = declared.get(self._package)
            if isinstance(for_this_package, dict):
                merged.update(for_this_package)
        merged.update(self.project.cli_vars)
        return merged

    def is_builtin(self, name: str) -> bool:
        """Say whether the name means one of dbt's own macros, which nothing overrides."""
        return name in self._macros and self._macros[name] is self.builtin.get(name)

    def macros_for(self, name: str, key: str) -> Iterator[Macro]:
        """Yield the macros that `name`, or the `key` taken from it, can be."""
        if name in self._macros:
            yield self._macros[name]
        if name in self.packages:
            yield from _named(self.packages[name], key)
        elif name == "dbt":
            # dbt puts the root project's overrides in its own namespace too.
            for macro_name in matching(self.builtin, key):
                yield self.builtin[macro_name]
                yield self._macros[macro_name]
        elif name == "adapter":
            for macro_name in _ADAPTER_METHODS.get(key, (key,)):
                if macro_name in self.builtin:
                    yield self._macros[macro_name]
        elif name == "context":
            yield from self.anywhere(key)

    def anywhere(self, pattern: str) -> Iterator[Macro]:
        """Yield the matching macros of every package. `ANY` alone leaves out dbt's own."""
        if pattern != ANY:
            yield from _named(self.builtin, pattern)
        for macros in self.packages.values():
            yield from _named(macros, pattern)

    def dispatched(self, name: str, namespace: str | None) -> Iterator[Macro]:
        """Yield the macro that `adapter.dispatch` picks, or all that a computed argument allows."""
        full_names = [f"{prefix}__{name}" for prefix in self.project.dispatch_prefixes]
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
        project = self.project
        if namespace is None or namespace not in {*project.dispatch_order, *project.packages}:
            return [self._macros]
        by_package = self.packages | {"dbt": self.builtin}
        order = project.dispatch_order.get(namespace) or (project.name, namespace)
        return [by_package.get(package, {}) for package in order]

    def materializations(self, pattern: str) -> Iterator[Macro]:
        """Yield every materialization of that name for this adapter, except dbt's fallbacks.

        All of them count, because the one that wins varies.
        """
        prefixes = self.project.dispatch_prefixes
        names = [f"materialization_{pattern}_{prefix}" for prefix in prefixes]
        builtin = []
        for name in names:
            builtin.extend(_named(self.builtin, name))
        yield from builtin if ANY in pattern else builtin[:1]
        for macros in self.packages.values():
            for name in names:
                yield from _named(macros, name)


def matching(names: Mapping[str, Any], pattern: str) -> list[str]:
    if ANY in pattern:
        return [name for name in names if fnmatchcase(str(name), pattern)]
    return [pattern] if pattern in names else []


def _named(macros: Mapping[str, Macro], pattern: str) -> list[Macro]:
    return [macros[name] for name in matching(macros, pattern)]
