"""The macros and vars that some code depends on, directly or not, and what they read in turn.

"Machinery" is the macros with which dbt or a third-party package builds nodes, such as their
materializations. It looks at everything, so less of what it reads is believed.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ciguard.jinja.namespaces import PackageContext
from ciguard.jinja.parsing import check_code
from ciguard.jinja.reads import ANY, Reads, reads_of, reads_of_value
from ciguard.model.project import Macro

# The uses of these names of dbt's context still matter once macros and vars have been followed.
_TELLING_NAMES = frozenset(
    {"model", "config", "graph", "env_var", "run_query", "statement", "adapter"}
    | {"render", "modules", "run_started_at", "invocation_id"}
)
_TELLING_WORDS = frozenset({"description", "raw_code", "raw_sql", "checksum"})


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


# A visit is an item, and whether machinery led to it.
_Visit = tuple[Item, bool]
# Links are the items that some code names itself, each with whether its name is computed.
_Links = dict[Item, bool]


class _Expansion(NamedTuple):
    """What one macro or var reads and names itself."""

    reads: Reads
    links: _Links
    is_machinery: bool


class Walker:
    """Follows names as one package sees them. Each macro is read once, and walked from once."""

    def __init__(self, context: PackageContext) -> None:
        self.context = context
        self._table = context.table
        self._macros = context.table.project.macros
        self._expansions: dict[_Visit, _Expansion] = {}
        self._closures: dict[_Visit, Dependencies] = {}

    def follow(
        self, reads: Reads, macros: Iterable[Macro] = (), machinery: bool = False
    ) -> Dependencies:
        """Find the dependencies of code that has these reads, and for which dbt calls `macros`."""
        links = {Item("macro", macro.id): False for macro in macros}
        links |= self._links(reads, machinery=None)
        found = Dependencies(reads=self._telling_reads(reads, is_machinery=False))
        for item, computed in links.items():
            if self._is_listed(item):
                found.routes[item] = Route(None, computed)
        # The sure links come first, so that an item gets a guessed route only if it has no other.
        for item in sorted(links, key=links.__getitem__):
            closure = self._closure((item, machinery))
            if links[item]:
                guessed = dict.fromkeys(closure.routes, Route(None, computed=True))
                closure = Dependencies(guessed, closure.reads)
            found.add(closure)
        return found

    def _closure(self, start: _Visit) -> Dependencies:
        """Find all that a macro or var leads to, breadth first so that routes are the shortest."""
        if start in self._closures:
            return self._closures[start]
        found = self._closures[start] = Dependencies()
        pending = deque([start])
        seen = {start}
        while pending:
            reader, through_machinery = pending.popleft()
            expansion = self._expansion(reader, through_machinery)
            found.reads.add(expansion.reads)
            for item, computed in expansion.links.items():
                visit = item, expansion.is_machinery
                if visit in seen:
                    continue
                seen.add(visit)
                pending.append(visit)
                if self._is_listed(item):
                    found.routes.setdefault(item, Route(reader, computed))
        return found

    def _expansion(self, item: Item, through_machinery: bool) -> _Expansion:
        visit = item, through_machinery
        if visit not in self._expansions:
            if item.kind == "macro":
                macro = self._macros[item.name]
                self._expansions[visit] = self._expand_macro(macro, through_machinery)
            else:
                self._expansions[visit] = self._expand_var(item.name)
        return self._expansions[visit]

    def _expand_var(self, name: str) -> _Expansion:
        reads = reads_of_value(self.context.vars[name])
        telling = self._telling_reads(reads, is_machinery=False)
        return _Expansion(telling, self._links(reads, machinery=None), is_machinery=False)

    def _expand_macro(self, macro: Macro, through_machinery: bool) -> _Expansion:
        origin = self._table.origin(macro)
        if origin == "dbt":
            links = self._links(self._table.builtin_reads(macro), machinery=macro)
            return _Expansion(Reads(), links, is_machinery=True)
        check_code(macro.code, f"The macro {macro.name}")
        reads = reads_of(macro.code)
        is_materialization = macro.name.startswith("materialization_")
        is_machinery = origin == "third-party" and (through_machinery or is_materialization)
        links = dict.fromkeys(self._siblings(reads, macro), False)
        links |= self._links(reads, machinery=macro if is_machinery else None)
        telling = self._telling_reads(reads, is_machinery)
        # dbt may hand the node as an argument to a macro that overrides one of its own.
        if macro.dispatched_name in self._table.builtin:
            for word in reads.words & {"meta", "tags"}:
                telling.uses.add(("model", word))
        return _Expansion(telling, links, is_machinery)

    def _siblings(self, reads: Reads, macro: Macro) -> list[Item]:
        """List the macros of its own package that a macro names. In a generic test, that works."""
        siblings = self._table.packages[macro.package]
        items = []
        for name, _ in reads.uses:
            if name in siblings:
                items.append(Item("macro", siblings[name].id))
        return sorted(items)

    def _is_listed(self, item: Item) -> bool:
        """Say whether the item can differ between sides, which dbt's own macros cannot."""
        if item.kind == "var":
            return True
        return self._table.origin(self._macros[item.name]) != "dbt"

    def _links(self, reads: Reads, machinery: Macro | None) -> _Links:
        """Give the items that these reads name. `machinery` is the reader, if it is machinery."""
        links: _Links = {}
        for item, computed in sorted(self._all_links(reads, machinery)):
            links.setdefault(item, computed)
        return links

    def _all_links(self, reads: Reads, machinery: Macro | None) -> Iterator[tuple[Item, bool]]:
        for name, key in reads.uses:
            if machinery and (name, key) == ("context", ANY):
                continue
            for macro in self.context.macros_for(name, key):
                yield Item("macro", macro.id), ANY in key and macro.name != name
            if name != "var":
                continue
            for var in self.context.vars_named(key):
                # A package that wraps every build computes the names of its own settings only.
                if machinery and key == ANY and not self._mentions(machinery.package, var):
                    continue
                yield Item("var", var), ANY in key
        for name, namespace in reads.dispatches:
            for macro in self.context.dispatched(name, namespace):
                yield Item("macro", macro.id), ANY in name

    def _mentions(self, package: str, var: str) -> bool:
        """Say whether any macro of the package has the var's name in its text."""
        word = re.compile(rf"\b{re.escape(var)}\b")
        return any(word.search(macro.code) for macro in self._table.packages[package].values())

    def _telling_reads(self, reads: Reads, is_machinery: bool) -> Reads:
        """Give what matters of these reads once their macros and vars have been followed."""
        uses = {use for use in reads.uses if use[0] in _TELLING_NAMES}
        for macro_name, handed_name in reads.handed:
            if not self.context.is_builtin(macro_name):
                uses.add((handed_name, ANY))
        if is_machinery:
            # Machinery looks at everything. To believe it would let any change select all nodes.
            uses = {(name, key) for name, key in uses if name != "graph" and key != ANY}
            return Reads(uses, refs=set(reads.refs))
        return Reads(
            uses,
            refs=set(reads.refs),
            words=reads.words & _TELLING_WORDS,
            branches_on_target=reads.branches_on_target,
        )
