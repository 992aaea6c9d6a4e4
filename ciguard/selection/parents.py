"""The unchanged ancestors that must be built before a plan's own nodes can run."""

from collections.abc import Callable, Collection, Iterable, Set

from ciguard.model.facts import Facts
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.project import Project
from ciguard.selection.refs import required_ids


def needed_parents(
    project: Project,
    ids: Iterable[str],
    available: Callable[[Collection[str]], Set[str]] | None,
) -> dict[str, str]:
    """Give what else to build so that `ids` can run, parents first, each with a reader's name.

    `available` is asked, a level at a time, which nodes can be read from elsewhere. Sources and
    ephemeral models have nothing to build: they are looked through, and never asked or returned.
    """
    level = sorted(ids)
    seen = set(level)
    readers: dict[str, str] = {}
    while level:
        wanted = relations_read(project, level, seen)
        found = available(list(wanted)) if available and wanted else ()
        level = [node_id for node_id in wanted if node_id not in found]
        readers |= {node_id: wanted[node_id] for node_id in level}
    return {node_id: readers[node_id] for node_id in in_order(project, readers)}


def sources_read(project: Project, ids: Iterable[str]) -> list[str]:
    """List the sources that these nodes read, through ephemeral models too, and no node builds."""
    seen: set[str] = set()
    relations_read(project, ids, seen)
    read = [project.nodes[node_id] for node_id in sorted(seen)]
    return [node.id for node in read if node.kind == "source" and not node.parents]


def relations_read(project: Project, ids: Iterable[str], seen: set[str]) -> dict[str, str]:
    """Give the relations not yet seen that these nodes read, each with the name of one reader.

    The order in which they are found decides which reader is named on the next level.
    """
    readers = [project.nodes[node_id] for node_id in ids]
    wanted = {}
    for reader in sorted(readers, key=lambda node: node.is_test):
        pending = list(required_ids(reader))
        while pending:
            node = project.nodes[pending.pop()]
            if node.id in seen:
                continue
            seen.add(node.id)
            if node.kind == "source" or node.is_ephemeral:
                pending.extend(node.parents)
            else:
                wanted[node.id] = reader.name
    return wanted


def defer_would_save(
    change: Change, due: Collection[str], facts: Facts, production: str | None
) -> list[str]:
    """Give a notice if the unchanged parents that are built outnumber the affected models.

    `due` is what the run set out to build. `production` is a target that `defer` could name, but
    does not.
    """
    affected = len(change.plan.left_out.intersection(facts.parents))
    unchanged = len(facts.parents) - affected
    for node in (change.head.nodes[node_id] for node_id in due):
        if not (node.is_test or node.is_ephemeral or node.id in facts.spared):
            affected += 1
    if production is None or unchanged <= max(affected, 1):
        return []
    return [
        f"{unchanged} of the {unchanged + affected} builds are of unchanged ancestors. "
        f"With `defer: {production}` in ciguard.yml, they are read from that target instead."
    ]


def read_from_production(parents: Collection[str]) -> list[str]:
    """Give a notice for a plan that has production, but no connection to look at it."""
    if not parents:
        return []
    count = (
        "1 unchanged parent is" if len(parents) == 1 else f"{len(parents)} unchanged parents are"
    )
    return [f"{count} read from production. One that it lacks, or has out of date, is built."]
