"""The one state of a run on the warehouse. Building, comparing and rehearsing are steps over it.

`RunState.may_be_spared` says why a node is spared, and `placement.py` where a parent is read.
"""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from ciguard.backend.protocol import Connection, Form, Side
from ciguard.backend.schemas import Schemas
from ciguard.deploy.in_place import InPlace, hooks_of
from ciguard.diff.pair import Pair
from ciguard.model.diff import DiffCost
from ciguard.model.errors import UnreadableError
from ciguard.model.facts import Facts, Likeness
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import (
    ancestors_first,
    blockers,
    in_order,
    inlined_parents,
    walk,
    with_descendants,
)
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Relation
from ciguard.model.run import Run
from ciguard.model.sandbox import NamedSandbox
from ciguard.model.settings import Options, Settings, compares_data, may_spare
from ciguard.model.wording import TIB
from ciguard.run.ledger import Ledger
from ciguard.run.production import Production, find_production
from ciguard.selection.analysis import Analyzer

# A node that only passes its parents' rows on has the first of these that any parent has.
_LEAST_ALIKE_FIRST: tuple[Likeness, ...] = ("different", "unknown", "close", "exact")


@dataclass
class Stage:
    """A side that builds in an area of its own. Nothing there counts as the change's result."""

    side: Side
    form: Form = "real"
    # What it has built, and what it could not build, by the side's own ids.
    copies: dict[str, Relation] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    # The copies that no later run may reuse.
    pinned: set[str] = field(default_factory=set)

    def build(self, ids: Collection[str], form: Form | None = None) -> Run:
        self.side.clear(ids)
        run = self.side.build(ids, form or self.form)
        self.pinned.update(ids if run.has_cascaded else run.pinned)
        for node_id in ids:
            if run.passed(node_id):
                self.copies[node_id] = self.side.sandbox_place(node_id)
            else:
                self.failed.add(node_id)
        return run


@dataclass
class RunState:
    """Every id is the head's, unless its name says otherwise."""

    change: Change
    settings: Settings
    options: Options
    progress: Progress
    connection: Connection
    # The change's own build.
    head: Side
    # For all the other builds. It is dropped after the run.
    scratch: Schemas
    # For the base and the second builds. It is `scratch`, unless their tables are to stay.
    for_comparing: Schemas
    # Of the kept sandbox, if the head is built there.
    ledger: Ledger | None = None
    changed_paths: Set[str] = frozenset()
    facts: Facts = field(default_factory=Facts)
    # The sandbox that stays, if there is one.
    kept: Schemas | None = None

    def __post_init__(self) -> None:
        self.nodes = self.change.head.nodes
        self.plan = self.change.plan
        self.allowance = Allowance(self.connection, self.settings, self.options.expect_same)
        self.compares = bool(self.change.base) and compares_data(self.settings, self.options)
        # What the head has built in this run, and the parents that it reads in production.
        self.built_now: set[str] = set()
        self.deferred: set[str] = set()
        # A table that an earlier run has kept is built anew for a comparison. These say which
        # were, and where they and the parents that they read are.
        self.refreshed: set[str] = set()
        self.fresh_places: dict[str, Relation] = {}
        # An earlier run has kept these on both sides, from inputs of one age, and they are reused.
        self.paired: set[str] = set()
        # Whether each second build has passed, and the nodes that differ from their second build.
        self.built_again: dict[str, bool] = {}
        self.varying: set[str] = set()
        # What was compared of each node, for a look at its rows.
        self.pairs: dict[str, Pair] = {}
        # These are compared last, if the limit leaves room. Until then they count as different.
        self.put_off: set[str] = set()
        # So does a node whose receipt does not say how it compared.
        self._recorded = frozenset(self.facts.results)

    def start_over(self) -> None:
        """Forget all that the run has learned and built, but for the number of its builds."""
        builds = self.allowance.builds
        for known in vars(self.facts).values():
            known.clear()
        for name, member in vars(RunState).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)
        self.scratch.drop()
        self.head = self.connection.head(self.kept)
        self.__post_init__()
        self.allowance.builds = builds

    # What is affected.

    @cached_property
    def affected(self) -> Mapping[str, Node]:
        """The nodes whose rows the change may alter, parents first."""
        ids = set(self.plan.left_out)
        for planned in self.plan.nodes.values():
            if (planned.changed or planned.via) and planned.id not in self.plan.unaffected:
                ids.add(planned.id)
        nodes = map(self.nodes.__getitem__, in_order(self.change.head, ids))
        return {node.id: node for node in nodes if not node.is_test}

    @property
    def altered(self) -> Set[str]:
        """The affected nodes that were not spared, so that production's copy will not do."""
        return self.affected.keys() - self.facts.spared

    def is_changed(self, node_id: str) -> bool:
        """Whether the node's own inputs differ, so that it is not merely below a change."""
        return node_id in self.plan.nodes and self.plan.nodes[node_id].changed

    def has_changed_text(self, node: Node) -> bool:
        """Whether the node is changed, or an ephemeral model that is a part of its SQL."""
        parts = (node, *inlined_parents(self.change.head, node))
        return any(self.is_changed(part.id) for part in parts)

    def old(self, node_id: str) -> Node:
        """The base's version of a node that is not new."""
        assert self.change.base
        return self.change.base.nodes[self.plan.base_ids[node_id]]

    @cached_property
    def in_place(self) -> InPlace:
        return InPlace(self.change, self.facts)

    # Where a node is.

    def head_copy(self, node_id: str) -> Relation | None:
        """Where the head reads a node, unless it has not needed it yet, or could not build it."""
        if self.is_broken(node_id):
            return None
        return self.head.place(node_id) or self.fresh_places.get(node_id)

    @cached_property
    def production(self) -> Production | None:
        """Finding it takes a parse, so it is asked for only when a parent has no place."""
        try:
            return find_production(self.connection)
        except UnreadableError as error:
            self.facts.notices.append(f"Unchanged parents were built, because {error}.")
            return None

    def with_hooks(self, side: Side) -> Side:
        """Have a side's next run begin with `on-run-start`, unless the head has run that."""
        if not self.head.has_run_hooks:
            side.add_hooks(with_end=False)
        return side

    # How the base is set up.

    @cached_property
    def base(self) -> Stage:
        """The base on the warehouse, with the base's ids. The first use may take a parse."""
        own_files, own_hooks = self.base_has_own_files, self.plan.prepares_differently
        schemas = self.for_comparing
        if self.kept and isinstance(self.kept.sandbox, NamedSandbox):
            schemas = self.kept
        side = self.connection.base(schemas, self.head, own_files, own_hooks)
        if self._hooks_use_what_hooks_made():
            # Otherwise both sides would fill one table, and read the rows of whichever ran last.
            side.add_hooks(with_end=False)
        # A view would find the head's files and functions once the comparison reads it.
        is_isolated = own_files or own_hooks or self._reconfigures_hooks()
        return Stage(side, "stored" if is_isolated else "real")

    @cached_property
    def base_has_own_files(self) -> bool:
        """If not, it reads the head's, since its copy lacks the data files that git ignores."""
        return self.reads_any(self.changed_paths)

    def reads_any(self, paths: Set[str]) -> bool:
        """Whether either side's code reads one of these files. dbt finds a seed's file itself."""
        for project in filter(None, (self.change.head, self.change.base)):
            named = [node.files for node in project.nodes.values() if node.kind != "seed"]
            named += [macro.files for macro in project.macros.values()]
            named += [package.files for package in project.packages.values()]
            named += project.var_files.values()
            if any(not paths.isdisjoint(files) for files in named):
                return True
        return False

    def _hooks_use_what_hooks_made(self) -> bool:
        names, project = self.head.made_by_hooks(), self.change.head
        if not names or self.settings.hooks == "all":
            return False
        analyzer = Analyzer(project)
        texts: list[str] = []
        for node in filter(hooks_of, self.affected.values()):
            macros = analyzer.analysis(node).around_query.named("macro")
            texts += map(str, hooks_of(node))
            texts += [project.macros[macro_id].code for macro_id in macros]
        return any(name.lower() in text.lower() for name in names for text in texts)

    def _reconfigures_hooks(self) -> bool:
        for project in filter(None, (self.change.head, self.change.base)):
            for node_id in project.nodes.keys() & self.plan.reconfigured:
                node = project.nodes[node_id]
                if hooks_of(node) or node.config.get("sql_header"):
                    return True
        return False

    # What a failure blocks.

    def is_broken(self, node_id: str) -> bool:
        return self.facts.results.get(node_id) in ("fail", "skipped")

    def blockers(self, without: Set[str] = frozenset()) -> Mapping[str, str]:
        """The root cause for each node that cannot run, if the results `without` are set aside."""
        results = self.facts.results
        counted = {node_id: results[node_id] for node_id in results.keys() - without}
        return blockers(self.change.head, counted)

    # How each node compared.

    def likeness(self, node_id: str) -> Likeness | None:
        """None means that the node is not settled: it is not yet known what its children need."""
        if node_id not in self.affected:
            return "exact"
        is_assumed_different = node_id in self.put_off or node_id in self._recorded
        return self.facts.likeness.get(node_id, "different" if is_assumed_different else None)

    def likeness_of_parents(self, node: Node) -> Likeness | None:
        """The least alike of a node's parents, once all of them are settled."""
        found = {"exact", *map(self.likeness, node.parents)}
        if None in found:
            return None
        return next(likeness for likeness in _LEAST_ALIKE_FIRST if likeness in found)

    def settle(self, node_id: str, likeness: Likeness) -> None:
        if likeness in ("close", "unknown"):
            self.spare_nothing_below(node_id)
        elif likeness == "exact" and node_id in self.unsparable:
            likeness = "close"
        self.facts.likeness[node_id] = likeness

    def settle_without_rows(self, node: Node) -> None:
        """Settle a node that has no rows to compare, or is left out, if its parents are settled."""
        is_left_out = node.id in self.plan.left_out
        if self.likeness(node.id) or (node.has_rows and not is_left_out):
            return
        if inherited := self.likeness_of_parents(node):
            may_differ_itself = is_left_out or self.is_changed(node.id)
            self.settle(node.id, "different" if may_differ_itself else inherited)

    def leave_out(self, node_id: str, gap: Gap, likeness: Likeness = "unknown") -> None:
        """Settle a node that gets no verdict on its data, and list why."""
        self.facts.unchecked.append(gap.at(node_id, "data"))
        self.settle(node_id, likeness)

    def is_shared(self, node_id: str) -> bool:
        """Whether the sides cannot differ in a node, so that the base reads the head's copy."""
        return self.likeness(node_id) == "exact" and not self._is_changed_view(node_id)

    def unshared_ancestry(self, ids: Collection[str]) -> list[str]:
        """These nodes, and the ancestors of which each side needs its own, parents first."""

        def unshared_parents(node_id: str) -> list[str]:
            return [parent for parent in self.nodes[node_id].parents if not self.is_shared(parent)]

        return ancestors_first(ids, unshared_parents)

    # Why a node is spared.

    def may_be_spared(self, node: Node) -> bool:
        """Whether nothing that is known so far asks for a run of the node or the test.

        If that still holds once all its parents are settled, `building.next_wave` spares it.
        """
        if node.is_test:
            # A test whose parents were all built runs with them, since that costs no other build.
            if self.facts.spared.isdisjoint(node.parents):
                return False
        elif node.id not in self.affected or node.id in self.unsparable:
            return False
        if self.is_changed(node.id) or self._inlines_a_change(node):
            return False
        return all(self.likeness(parent) in ("exact", None) for parent in node.parents)

    @cached_property
    def unsparable(self) -> set[str]:
        """The nodes that are built whatever their parents give, and that both sides build.

        Comparisons add to these, through `settle` and `spare_nothing_below`.
        """
        # The hooks of `on-run-end` must see the whole build, which sparing would split into waves.
        ends_with_hooks = self.settings.hooks == "all" and self.head.has_end_hooks()
        if ends_with_hooks or not may_spare(self.settings, self.options):
            return set(self.affected)
        causes = set(self.plan.reconfigured | self.plan.left_out)
        for node_id, likeness in self.facts.likeness.items():
            if likeness in ("close", "unknown"):
                causes.add(node_id)
        return with_descendants(self.change.head, causes & self.affected.keys())

    def spare_nothing_below(self, node_id: str) -> None:
        if node_id not in self.unsparable:
            self.unsparable.update(with_descendants(self.change.head, [node_id]))

    def _inlines_a_change(self, node: Node) -> bool:
        """Whether the text of a changed view or ephemeral model runs inside this node."""

        def inlined(node_id: str) -> tuple[str, ...]:
            parent = self.nodes[node_id]
            return parent.parents if node_id in self.affected and not parent.has_rows else ()

        return any(map(self._is_changed_view, walk(node.parents, inlined)))

    def _is_changed_view(self, node_id: str) -> bool:
        """An ephemeral model counts as one, since its readers run its text too."""
        is_text = self.nodes[node_id].materialized in ("view", "ephemeral")
        return is_text and node_id in self.affected and self.is_changed(node_id)


class Allowance:
    """What the base's builds, the comparisons and the reruns of tests may take in one run."""

    def __init__(self, connection: Connection, settings: Settings, lifts_limit: bool) -> None:
        self.builds = 0
        self._connection = connection
        self._price_per_tib = settings.price_per_tib
        self._limit = math.inf if lifts_limit else settings.diff.limit
        self._timeout = settings.diff.timeout or math.inf
        self._out_of_time = Why.DIFF_TIMEOUT.gap(count=f"{self._timeout:g}")
        self._seconds = 0.0
        self._compared = 0

    @property
    def is_untouched(self) -> bool:
        return not self._seconds

    def has_room(self, count: int) -> bool:
        return self._compared + count <= self._limit

    def admit(self, reserved: int = 0) -> Gap | None:
        """Count a node against the limit, or say why there is no room beside those `reserved`."""
        if refusal := self.out_of_time():
            return refusal
        if not self.has_room(reserved + 1):
            return Why.DIFF_LIMIT.gap(count=self._limit)
        self._compared += 1
        return None

    def out_of_time(self) -> Gap | None:
        return self._out_of_time if self._seconds >= self._timeout else None

    @contextmanager
    def spending(self, at_least: float = 0) -> Iterator[None]:
        """Hold the block's statements to the bytes and the seconds that are left."""
        started = time.monotonic()
        seconds_left = max(self._timeout - self._seconds, at_least)
        try:
            with self._connection.rationed(seconds_left, self._out_of_time.reason):
                yield
        finally:
            self._seconds += time.monotonic() - started

    def costs(self) -> list[DiffCost]:
        """What all of it has cost, unless nothing was done."""
        billed = self._connection.rationed_bytes()
        if self.is_untouched and not billed:
            return []
        cost = None if billed is None else billed / TIB * self._price_per_tib
        return [DiffCost(self.builds, self._seconds, billed, cost)]
