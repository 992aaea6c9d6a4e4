"""What model names, --exclude and --depth keep out of a plan, and what --except names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import PurePosixPath

from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import Edges, reachable
from ciguard.model.plan import Change, PlannedNode
from ciguard.model.project import Node, Project

_NAMEABLE = ("model", "seed", "snapshot", "function")
_WITH_RELATIVES = re.compile(
    r"(?:(?P<up>\d{0,4})\+)?(?P<name>.*?)(?:\+(?P<down>\d{0,4}))?", re.DOTALL
)


def named_nodes(project: Project, names: Iterable[str]) -> set[str]:
    """Give the ids for names as people type them: `orders+`, `orders.v2`, an id or a path."""
    names = list(names)
    if not names:
        return set()
    enabled = _by_name(project.nodes.values(), project.directory)
    found = set()
    for name in names:
        parts = _WITH_RELATIVES.fullmatch(name)
        assert parts
        spelling = parts["name"].replace("\\", "/").removeprefix("./")
        if spelling not in enabled:
            spelling = spelling.casefold()
        if spelling not in enabled:
            raise _unknown(project, parts["name"])
        ids = enabled[spelling]
        found |= _relatives(ids, parts["up"], lambda each: project.nodes[each].parents)
        found |= _relatives(ids, parts["down"], project.children.__getitem__)
    return {node_id for node_id in found if project.nodes[node_id].kind in _NAMEABLE}


def _relatives(ids: set[str], steps: str | None, edges: Edges) -> set[str]:
    """`steps` is None without a `+`, and empty for one without a number."""
    if steps == "":
        return reachable(ids, edges)
    found, level = set(ids), ids
    for _ in range(int(steps or 0)):
        level = {relative for node_id in level for relative in edges(node_id)} - found
        found |= level
    return found


def with_exceptions(
    change: Change, selectors: Iterable[str], select: Callable[[list[str]], set[str]]
) -> Change:
    """Put into the plan what `--except` names. `select` gives the ids for dbt's selectors."""
    nodes: set[str] = set()
    columns: dict[str, set[str]] = defaultdict(set)
    for selector in selectors:
        try:
            nodes |= _named_on_either_side(change, selector) or select([selector])
        except CiguardError as no_selector:
            model, _, column = selector.rpartition(".")
            ids = _named_on_either_side(change, model)
            if not ids:
                raise CiguardError(
                    no_selector.message,
                    "Give --except a model, `model.column`, or a selector that `dbt ls --select` "
                    "takes, such as orders+ or tag:finance.",
                ) from None
            for node_id in ids:
                columns[node_id].add(column.lower())
    plan = replace(change.plan, excepted=frozenset(nodes), excepted_columns=dict(columns))
    return replace(change, plan=plan)


def _named_on_either_side(change: Change, name: str) -> set[str]:
    """The base's name counts only for a model that the change removes, disables or renames."""
    with suppress(CiguardError):
        return named_nodes(change.head, [name])
    with suppress(CiguardError):
        if change.base:
            old_ids = named_nodes(change.base, [name])
            return {change.plan.head_ids.get(old_id, old_id) for old_id in old_ids}
    return set()


def _by_name(nodes: Iterable[Node], directory: str) -> dict[str, set[str]]:
    ids: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if node.kind in _NAMEABLE:
            for spelling in _spellings(node, directory):
                ids[spelling].add(node.id)
                ids[spelling.casefold()].add(node.id)
    return ids


def _spellings(node: Node, directory: str) -> list[str]:
    """List the ways to name a node on the command line. `directory` is the project's folder."""
    spellings = [node.id]
    for name in (node.short_name, node.declared_name):
        spellings += [name, f"{node.package}.{name}"]
    if node.path != node.yaml_path:
        file = PurePosixPath(node.path)
        spellings += [node.path, node.path.removeprefix(f"{directory}/"), file.name]
        if node.version:
            spellings.append(file.stem)
    return spellings


def _unknown(project: Project, name: str) -> CiguardError:
    if name.casefold() in _by_name(project.disabled.values(), project.directory):
        return CiguardError(
            f"The model {name} is disabled on the target {project.target}.",
            "Enable it, or choose another target with --target.",
        )
    known = [node.name for node in project.nodes.values() if node.kind in _NAMEABLE]
    fix = "Name a model, a seed or a snapshot."
    if nearest := get_close_matches(name, known, n=1):
        fix = f"Did you mean {nearest[0]}?"
    return CiguardError(f"The project has no model named {name}.", fix)


def left_out(
    project: Project,
    planned_nodes: Mapping[str, PlannedNode],
    named: Set[str],
    excluded: Mapping[str, Gap],
    depth: int | None,
) -> dict[str, Gap]:
    """Give the ids to drop, each with the reason. `planned_nodes` has parents before children."""
    dropped: dict[str, Gap] = {}
    distances: dict[str, int] = {}
    for planned in planned_nodes.values():
        node = project.nodes[planned.id]
        distances[node.id] = _distance(project, planned, distances)
        if node.id in excluded:
            dropped[node.id] = excluded[node.id]
        elif node.test:
            if why := _why_test_is_dropped(node, planned, named, dropped):
                dropped[node.id] = why
        elif named and node.id not in named:
            dropped[node.id] = Why.NOT_NAMED.gap()
        elif depth is not None and distances[node.id] > depth and node.id not in named:
            dropped[node.id] = Why.TOO_DEEP.gap(count=depth)
    return dropped


def _distance(project: Project, planned: PlannedNode, distances: Mapping[str, int]) -> int:
    """Count the models between the nearest change and this node. A source does not count."""
    if planned.changed:
        return 0
    through_parents = []
    for parent in planned.via:
        step = 0 if project.nodes[parent].kind == "source" else 1
        through_parents.append(distances.get(parent, 0) + step)
    return min(through_parents, default=0)


def _why_test_is_dropped(
    test: Node, planned: PlannedNode, named: Set[str], dropped: Mapping[str, Gap]
) -> Gap | None:
    """Give the reason to drop a test, if there is one.

    A test goes with the nodes that it tests, because running it would build them after all.
    """
    if named and named.isdisjoint(test.parents):
        return Why.NOT_NAMED.gap()
    if not named.isdisjoint(test.subjects):
        return None
    for subject in test.subjects:
        if subject in planned.via and subject in dropped:
            return dropped[subject]
    if planned.via and not planned.changed and all(parent in dropped for parent in planned.via):
        return dropped[planned.via[0]]
    return None
