"""The macros and vars that some code depends on, directly or not, and what they read in turn.

"Machinery" is the macros with which dbt or a third-party package builds nodes, such as their
materializations. It looks at everything, so less of what it reads is believed.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, NamedTuple

from ciguard.jinja.definitions import CALL
from ciguard.jinja.parsing import check_code, without_comments
from ciguard.jinja.reads import ANY, Reads, reads_of, reads_of_value
from ciguard.model.project import Macro, Project

# The uses of these names of dbt's context still matter once macros and vars have been followed.
_TELLING_NAMES = frozenset(
    {"model", "config", "graph", "env_var", "run_query", "statement", "adapter"}
    | {"render", "modules", "run_started_at", "invocation_id"}
)
_TELLING_WORDS = frozenset({"description", "raw_code", "raw_sql", "checksum"})
# These methods of the adapter run macros of other names.
_ADAPTER_METHODS = {
    "expand_target_column_types": ("get_columns_in_relation", "alter_column_type"),
    "get_missing_columns": ("get_columns_in_relation",),
    "valid_snapshot_target": ("get_columns_in_relation",),
}
_VAR_CALL = re.compile(r"""\bvar\(\s*["'](\w+)""")
_DISPATCH_CALL = re.compile(r"""dispatch\(\s*["'](\w+)["'](?:\s*,\s*(?:\w+\s*=\s*)?["'](\w+))?""")


class Item(NamedTuple):
    """One input of a node, such as a macro, a var or a key of its config."""

    kind: str
    # This is a macro's id, a var's name, or whatever tells the inputs of another kind apart.
    name: str = ""


class Route(NamedTuple):
    """How code comes to depend on an item."""

    # This macro or var names the item. It is None where the code names the item itself.
    reader: Item | None = None
    # The name is computed, so only a guess led to the item.
    computed: bool = False


@dataclass
class Dependencies:
    """The macros and vars that some code depends on, and what all of them read together."""

    # dbt's own macros are followed but not listed.
    routes: dict[Item, Route] = field(default_factory=dict)
    reads: Reads = field(default_factory=Reads)

    def add(self, other: "Dependencies") -> None:
        """Merge in other dependencies. An item that is here already keeps its route."""
        self.routes = other.routes | self.routes
        self.reads.add(other.reads)

    @classmethod
    def merged(cls, *parts: "Dependencies") -> "Dependencies":
        found = cls()
        for part in parts:
            found.add(part)
        return found

    def taken_from(self, name: str) -> set[str]:
        """Give the keys that are read from a name of dbt's context, such as `tags` of `model`."""
        return {key for owner, key in self.reads.uses if owner == name}

    @property
    def runs_queries(self) -> bool:
        """Whether the code sends queries of its own while it is rendered."""
        if self.taken_from("run_query") or self.taken_from("statement"):
            return True
        return "execute" in self.taken_from("adapter")

    def named(self, kind: str) -> list[str]:
        """List the ids of the macros, or the names of the vars."""
        return [item.name for item in self.routes if item.kind == kind]


class PackageContext:
    """The macros and vars in dbt's Jinja context for the nodes of one package.

    dbt resolves both by the node's package alone, whichever macro names them.
    """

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
            for macro_name in _matching(self.builtin, key):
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


# Links are the items that some code names itself, each with whether its name is computed.
_Links = dict[Item, bool]


class Walker:
    """Follows names as one package sees them. Each macro is read once, and walked from once."""

    def __init__(self, project: Project, package: str) -> None:
        self.context = PackageContext(project, package)
        self._project = project
        self._closure = cache(self._walk_from)
        self._expansion = cache(self._expand)

    def follow(
        self, reads: Reads, macros: Iterable[Macro] = (), machinery: bool = False
    ) -> Dependencies:
        """Find the dependencies of code that has these reads, and for which dbt calls `macros`."""
        links = {Item("macro", macro.id): False for macro in macros}
        links |= self._links(reads)
        found = Dependencies(reads=self._telling_reads(reads))
        for item, computed in links.items():
            if self._is_listed(item):
                found.routes[item] = Route(None, computed)
        # The sure links come first, so that an item gets a guessed route only if it has no other.
        for item in sorted(links, key=links.__getitem__):
            closure = self._closure(item, machinery)
            if links[item]:
                guessed = dict.fromkeys(closure.routes, Route(None, computed=True))
                closure = Dependencies(guessed, closure.reads)
            found.add(closure)
        return found

    def _walk_from(self, start: Item, through_machinery: bool) -> Dependencies:
        """Find all that a macro or var leads to, breadth first so that routes are the shortest."""
        found = Dependencies()
        pending = deque([(start, through_machinery)])
        seen = set(pending)
        while pending:
            reader, through_machinery = pending.popleft()
            reads, links, is_machinery = self._expansion(reader, through_machinery)
            found.reads.add(reads)
            for item, computed in links.items():
                if (item, is_machinery) in seen:
                    continue
                seen.add((item, is_machinery))
                pending.append((item, is_machinery))
                if self._is_listed(item):
                    found.routes.setdefault(item, Route(reader, computed))
        return found

    def _expand(self, item: Item, through_machinery: bool) -> tuple[Reads, _Links, bool]:
        """Give what one macro or var reads and names itself, and whether it is machinery."""
        if item.kind == "var":
            reads = reads_of_value(self.context.vars[item.name])
            return self._telling_reads(reads), self._links(reads), False
        macro = self._project.macros[item.name]
        origin = self._project.packages[macro.package].origin
        if origin == "dbt":
            return Reads(), self._links(_skim_builtin(macro.name, macro.code), macro), True
        check_code(macro.code, f"The macro {macro.name}")
        reads = reads_of(macro.code)
        is_materialization = macro.name.startswith("materialization_")
        is_machinery = origin == "third-party" and (through_machinery or is_materialization)
        # In a generic test, a macro can call those of its own package by their bare names.
        siblings = self.context.packages[macro.package]
        called = sorted(siblings[name].id for name, _ in reads.uses if name in siblings)
        links = {Item("macro", macro_id): False for macro_id in called}
        links |= self._links(reads, macro if is_machinery else None)
        telling = self._telling_reads(reads, is_machinery)
        # dbt may hand the node as an argument to a macro that overrides one of its own.
        if macro.dispatched_name in self.context.builtin:
            telling.uses.update(("model", word) for word in reads.words & {"meta", "tags"})
        return telling, links, is_machinery

    def _is_listed(self, item: Item) -> bool:
        """Say whether the item can differ between sides, which dbt's own macros cannot."""
        if item.kind == "var":
            return True
        return self._project.macros[item.name].package in self.context.packages

    def _links(self, reads: Reads, machinery: Macro | None = None) -> _Links:
        """Give the items that these reads name. `machinery` is the reader, if it is machinery."""
        found = []
        for name, key in reads.uses:
            if machinery and (name, key) == ("context", ANY):
                continue
            for macro in self.context.macros_for(name, key):
                found.append((Item("macro", macro.id), ANY in key and macro.name != name))
            if name != "var":
                continue
            for var in _matching(self.context.vars, key):
                # A package that wraps every build computes the names of its own settings only.
                if not machinery or key != ANY or self._mentions(machinery.package, var):
                    found.append((Item("var", var), ANY in key))
        for name, namespace in reads.dispatches:
            for macro in self.context.dispatched(name, namespace):
                found.append((Item("macro", macro.id), ANY in name))
        links: _Links = {}
        for item, computed in sorted(found):
            links.setdefault(item, computed)
        return links

    def _mentions(self, package: str, var: str) -> bool:
        """Say whether any macro of the package has the var's name in its text."""
        word = re.compile(rf"\b{re.escape(var)}\b")
        return any(word.search(macro.code) for macro in self.context.packages[package].values())

    def _telling_reads(self, reads: Reads, is_machinery: bool = False) -> Reads:
        """Give what matters of these reads once their macros and vars have been followed."""
        uses = {use for use in reads.uses if use[0] in _TELLING_NAMES}
        for macro_name, handed_name in reads.handed:
            if not self.context.is_builtin(macro_name):
                uses.add((handed_name, ANY))
        if is_machinery:
            # Machinery looks at everything. To believe it would let any change select all nodes.
            uses = {(name, key) for name, key in uses if name != "graph" and key != ANY}
            return Reads(uses, refs=set(reads.refs))
        words = reads.words & _TELLING_WORDS
        branches = reads.branches_on_target
        return Reads(uses, refs=set(reads.refs), words=words, branches_on_target=branches)


@cache
def _skim_builtin(own_name: str, code: str) -> Reads:
    """Skim one of dbt's own macros for calls. They are too many to parse, and never differ."""
    code = without_comments(code)
    uses = {("adapter", name) for name in CALL.findall(code) if name != own_name}
    uses.update(("var", name) for name in _VAR_CALL.findall(code))
    dispatches = {(name, namespace or None) for name, namespace in _DISPATCH_CALL.findall(code)}
    return Reads(uses, dispatches)


def _matching(names: Mapping[str, Any], pattern: str) -> list[str]:
    if ANY in pattern:
        return [name for name in names if fnmatchcase(str(name), pattern)]
    return [pattern] if pattern in names else []


def _named(macros: Mapping[str, Macro], pattern: str) -> list[Macro]:
    return [macros[name] for name in _matching(macros, pattern)]
