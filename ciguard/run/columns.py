"""Reads the columns and the SQL of nodes that exist."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from contextlib import suppress

from ciguard.backend.protocol import Side
from ciguard.model.errors import RenderError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.report import Result
from ciguard.model.run import Run
from ciguard.run import blame


def read_columns(
    side: Side, ids: Collection[str], unbuilt: Mapping[str, Gap], results: Mapping[str, Result]
) -> Facts:
    """`unbuilt` says why a node has no columns to read."""
    learned = Facts()
    results = ChainMap(learned.results, dict(results))
    with side.one_connection():
        for node_id in ids:
            if gap := unbuilt.get(node_id) or _read(side, node_id, results, learned):
                learned.unchecked.append(gap)
    return learned


def read_parents_columns(side: Side, ids: Collection[str], known: Facts) -> Facts:
    """For the lineage of these nodes. A parent that cannot be read stays unknown."""
    nodes = side.project.nodes
    parents: set[str] = set()
    for node_id in known.compiled.keys() & ids:
        parents.update(nodes[node_id].parents)
    learned = Facts()
    with side.one_connection():
        for parent in parents - known.columns.keys():
            with suppress(RenderError):
                if nodes[parent].kind != "function" and (columns := side.columns(parent)):
                    learned.columns[parent] = columns
    return learned


def _read(side: Side, node_id: str, results: Mapping[str, Result], learned: Facts) -> Gap | None:
    """Why its columns could not be read, if they could not."""
    node = side.project.nodes[node_id]
    if node.kind == "function":
        return None
    try:
        columns = side.columns(node_id)
        if node.kind != "seed":
            learned.compiled[node_id] = side.compile(node_id)
    except RenderError as error:
        # dbt only compiles an ephemeral model: without a child, nothing else runs its SQL.
        has_run = any(results.get(child) == "pass" for child in side.project.children[node_id])
        if node.is_ephemeral and not has_run:
            learned.results[node_id] = "fail"
            failure = blame.build_failure(side, node, str(error), error.statement, Run())
            learned.failures.append(failure)
        return Why.COLUMNS_UNREADABLE.gap(node_id, error=error)
    if not columns:
        return Why.NO_RELATION.gap(node_id)
    learned.columns[node_id] = columns
    return None
