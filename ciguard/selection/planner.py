"""From the two sides of a change to what must be built, tested and reviewed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cache
from types import MappingProxyType

from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import ancestors_first, in_order, reachable, with_ancestors
from ciguard.model.plan import Plan, PlannedNode
from ciguard.model.project import Node, Project
from ciguard.model.reasons import Because, Reason
from ciguard.model.report import Action, Removed
from ciguard.model.wording import count, listing
from ciguard.selection.analysis import Analyzer
from ciguard.selection.blind_spots import blind_spots
from ciguard.selection.differences import Differences
from ciguard.selection.fingerprints import Fingerprints, ResolvedInputs
from ciguard.selection.narrowing import left_out, named_nodes
from ciguard.selection.review import documentation_changes, reviews

# `warn_error_options` names the result of a test by this event.
_TEST_EVENT = "LogTestResult"


@dataclass(frozen=True)
class _Causes:
    """The reasons for which nodes enter a plan on their own account, by node id."""

    # The result of these nodes may differ, and so may that of all below them.
    changed: Mapping[str, list[Reason]]
    # These nodes are built, though their result is the same.
    alone: Mapping[str, list[Reason]] = field(default_factory=dict)
    # These nodes need only the linter and the rules.
    reviewed: Mapping[str, list[Reason]] = field(default_factory=dict)
    # These nodes of third parties have changed only in what `graph` shows them, and stay out.
    set_aside: Set[str] = frozenset()


def make_plan(
    head: Project,
    base: Project | None,
    *,
    renames: Mapping[str, str] = MappingProxyType({}),
    models: Iterable[str] = (),
    excluded: Set[str] = frozenset(),
    excluded_by_settings: Set[str] = frozenset(),
    with_graph_readers: bool = False,
    depth: int | None = None,
    without_base: Because = Because.NO_BASE,
) -> Plan:
    """Work out what the change from `base` to `head` affects. Without a base, everything is new.

    `renames` holds the files that git saw move, from the new path to the old.
    """
    named = named_nodes(head, models)
    inputs = ResolvedInputs(head)
    idle_readers = frozenset() if with_graph_readers else _idle_graph_readers(inputs.analyzer)
    if base:
        differences = Differences(inputs, base, renames)
        causes = _causes(differences, idle_readers)
    else:
        differences = None
        causes = _Causes({node_id: [without_base.reason()] for node_id in head.nodes})

    affected = reachable(causes.changed, head.children.__getitem__)
    wanted = _planned_nodes(head, causes, affected, named)
    exclusions = dict.fromkeys(excluded_by_settings - named, Why.EXCLUDED_BY_SETTINGS.gap())
    exclusions |= dict.fromkeys(excluded, Why.EXCLUDED.gap())
    dropped = left_out(head, wanted, named, exclusions, depth)
    planned = {}
    unchecked = []
    for node_id, planned_node in wanted.items():
        if node_id in dropped:
            check = "tests" if head.nodes[node_id].is_test else planned_node.action
            unchecked.append(dropped[node_id].at(node_id, check))
        else:
            planned[node_id] = planned_node
    unchecked.extend(_diverted_tests(head, planned))
    if behind_graph := reachable(causes.set_aside, head.children.__getitem__) - wanted.keys():
        packages = listing(head.nodes[node_id].package for node_id in behind_graph)
        models_left = count(len(behind_graph), "model")
        unchecked.append(Why.GRAPH_READERS.gap(count=models_left, names=packages))

    ancestry = ancestors_first(planned, lambda node_id: head.nodes[node_id].parents)
    plan = Plan(
        nodes=planned,
        edited=frozenset(head.nodes),
        unaffected=frozenset({*causes.alone, *named}.intersection(planned) - affected),
        named=frozenset(named),
        left_out=frozenset(dropped.keys() & affected),
        unplanned={node_id: wanted[node_id] for node_id in dropped if node_id in affected},
        querying=_LazySet(lambda: _querying(inputs.analyzer, ancestry)),
        fingerprints=Fingerprints(inputs, ancestry),
        ignoring_graph=idle_readers,
        exposures=_exposures_reading(head, affected),
        unchecked=tuple(unchecked),
    )
    if differences is None:
        return plan
    return _with_history(plan, differences, causes)


def _causes(differences: Differences, idle_readers: Set[str]) -> _Causes:
    alone = {}
    for node_id in differences.different:
        if why := documentation_changes(differences, differences.head.nodes[node_id]):
            alone[node_id] = why
    changed = differences.changes()
    set_aside = _changed_only_by_graph(differences.head, differences.base, changed, idle_readers)
    for node_id in set_aside:
        del changed[node_id]
    return _Causes(changed, alone, reviews(differences), set_aside)


def _idle_graph_readers(analyzer: Analyzer) -> frozenset[str]:
    """Give the nodes of packages that read `graph`, and on which no verdict depends.

    Any edit changes their input, even a comment. They are worth a build for that only if they lead
    to a node of the user's, or to a test that can fail the run.
    """
    project = analyzer.project
    theirs = [node for node in project.nodes.values() if node.package != project.name]
    readers = set(analyzer.reaching(theirs))
    if not readers:
        return frozenset()
    warnings_fail = _tests_fail_on_warnings(project)
    # A copy of such a package may lie in the repository, and so count as the user's.
    describing = {project.nodes[node_id].package for node_id in readers}
    deciding = []
    for node in project.nodes.values():
        if _bears_on_verdict(node, describing, warnings_fail):
            deciding.append(node.id)
    return frozenset(readers - with_ancestors(project, deciding))


def _changed_only_by_graph(
    head: Project, base: Project, changes: Mapping[str, list[Reason]], readers: Set[str]
) -> set[str]:
    """Give the readers in whose package nothing differs but what `graph` shows."""
    changed = set()
    for node_id, reasons in changes.items():
        if any(reason.because is not Because.GRAPH for reason in reasons):
            changed.add(head.nodes[node_id].package)
    for name, package in head.packages.items():
        if package != base.packages.get(name):
            changed.add(name)
    return {each for each in readers & changes.keys() if head.nodes[each].package not in changed}


def _bears_on_verdict(node: Node, describing: Set[str], warnings_fail: bool) -> bool:
    if not node.is_test:
        return node.owned and node.package not in describing
    return warnings_fail or str(node.config.get("severity", "error")).lower() != "warn"


def _tests_fail_on_warnings(project: Project) -> bool:
    """Whether the project's flags make an error of a test that warns."""
    flags = project.packages[project.name].settings.get("flags") or {}
    options = flags.get("warn_error_options") or {}
    errors = options.get("error") or options.get("include") or ()
    warnings = options.get("warn") or options.get("exclude") or ()
    is_error = errors in ("all", "*") or _TEST_EVENT in errors
    return bool(flags.get("warn_error")) or (is_error and _TEST_EVENT not in warnings)


def _planned_nodes(
    head: Project, causes: _Causes, affected: Set[str], named: Set[str]
) -> dict[str, PlannedNode]:
    """Plan every node that needs work, parents first, before any option narrows the plan."""
    built = {*affected, *causes.alone, *named}
    tests: set[str] = set()
    for node_id in built:
        tests.update(child for child in head.children[node_id] if head.nodes[child].is_test)
    planned = {}
    for node_id in in_order(head, built | tests | causes.reviewed.keys()):
        node = head.nodes[node_id]
        if node_id not in built and node_id not in tests:
            planned[node_id] = PlannedNode(node_id, "review", tuple(causes.reviewed[node_id]))
            continue
        reasons = [*causes.changed.get(node_id, ()), *causes.alone.get(node_id, ())]
        changed = bool(reasons)
        # A test runs for any parent that is built, and another node for a parent that may differ.
        triggers = built if node.is_test else affected
        via = tuple(parent for parent in node.parents if parent in triggers)
        if via:
            reasons.append(_reason_from_parents(head, node, via))
        if not reasons:
            reasons.append(Because.NAMED.reason())
        # A source has nothing to build, but the change passes through it.
        action: Action = "review" if node.kind == "source" else "build"
        planned[node_id] = PlannedNode(node_id, action, tuple(reasons), via, changed=changed)
    return planned


def _reason_from_parents(head: Project, node: Node, via: tuple[str, ...]) -> Reason:
    names = listing(head.nodes[parent].name for parent in via)
    if node.is_test:
        return Because.TESTS.reason(names=names)
    if node.kind == "source":
        return Because.READS.reason(names=names)
    return Because.DOWNSTREAM.reason(names=names)


def _diverted_tests(head: Project, planned: Mapping[str, PlannedNode]) -> Iterator[Gap]:
    """Yield the nodes whose tests dbt runs on a namesake in the root project.

    A generic test finds its model by `ref`, which looks in the root project first.
    """
    for node_id, tests in head.diverted_tests.items():
        node = head.nodes[node_id]
        if node.owned and (node_id in planned or any(test.id in planned for test in tests)):
            yield Why.TESTS_DIVERTED.gap(node_id, name=f"{head.name}.{node.short_name}")


def _exposures_reading(project: Project, node_ids: Set[str]) -> tuple[str, ...]:
    return tuple(each.id for each in project.exposures if not node_ids.isdisjoint(each.parents))


def _with_history(plan: Plan, differences: Differences, causes: _Causes) -> Plan:
    """Add to the plan what only a base can tell."""
    head, base = differences.head, differences.base
    changed = [head.nodes[node_id] for node_id in plan.nodes if node_id in causes.changed]
    different = [head.nodes[node_id] for node_id in differences.different]
    edited = [node for node in different if differences.is_edited(node, differences.old(node))]

    def querying() -> Iterator[str]:
        yield from plan.querying
        old_ids = [old.id for old in map(differences.old, changed) if old]
        for old_id in _querying(differences.base_analyzer, old_ids):
            yield differences.renames.new_ids.get(old_id, old_id)

    removed = tuple(_removed(differences))
    removed_ids = {node.id for node in removed}
    exposed = {*plan.exposures, *_exposures_reading(base, removed_ids)}
    return replace(
        plan,
        base_ids=differences.renames.base_ids,
        edited=frozenset(node.id for node in edited),
        requeried=frozenset(node.id for node in changed if differences.has_other_query(node)),
        reconfigured=frozenset(node.id for node in changed if differences.is_reconfigured(node)),
        querying=_LazySet(querying),
        prepares_differently=bool(differences.shared_changes),
        removed=removed,
        exposures=tuple(exposure.id for exposure in head.exposures if exposure.id in exposed),
        unchecked=(*plan.unchecked, *blind_spots(differences, changed)),
    )


def _removed(differences: Differences) -> Iterator[Removed]:
    """Yield the base's nodes, other than tests, that the change deletes or renames."""
    head, base = differences.head, differences.base
    for node_id in sorted(base.nodes.keys() - head.nodes.keys() - head.disabled.keys()):
        old = base.nodes[node_id]
        if not old.is_test:
            new_id = differences.renames.new_ids.get(node_id)
            yield Removed(node_id, differences.old_name(old), old.path, new_id)


def _querying(analyzer: Analyzer, ids: Iterable[str]) -> Iterator[str]:
    """Yield the models that run queries, so that rows may decide their columns."""
    for node_id in ids:
        node = analyzer.project.nodes[node_id]
        if node.kind != "model":
            continue
        if node.language == "python" or analyzer.analysis(node).body.runs_queries:
            yield node_id


class _LazySet(Set[str]):
    """Finds its ids only once it is asked. That parses Jinja, and few runs ask."""

    def __init__(self, find: Callable[[], Iterable[str]]) -> None:
        self._ids = cache(lambda: frozenset(find()))

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._ids()

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids())

    def __len__(self) -> int:
        return len(self._ids())

    @classmethod
    def _from_iterable(cls, ids: Iterable[str]) -> frozenset[str]:
        return frozenset(ids)
