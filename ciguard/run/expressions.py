"""Tries the SQL in semantic models and in a source's freshness, which no `dbt build` runs."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ciguard.backend.protocol import Side
from ciguard.jinja.error_lines import line_naming
from ciguard.model.errors import DeniedError, RenderError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Expressions
from ciguard.model.report import Finding
from ciguard.run import blame
from ciguard.run.few_rows import shaped_by_rows
from ciguard.run.placement import kept_copy, place_for_head
from ciguard.run.stages import build_base_aside
from ciguard.run.state import RunState

_THIS = re.compile(r"\{\{-?\s*this\s*-?\}\}")
_OTHER_JINJA = re.compile(r"\{%|\{\{(?!-?\s*this\s*-?\}\})")
_TABLE = "select * from {{ this }}"
_FIX = (
    "Correct the name there, or keep the column. If a source's table is only in production, set "
    "`defer` in ciguard.yml."
)


def untried_expressions(change: Change, facts: Facts) -> list[Expressions]:
    """Those that the change adds or edits, or whose node it alters, and that no receipt records."""
    untried = []
    for found in change.head.expressions.values():
        is_wanted = found.path in change.head.yaml_files and found.node not in change.plan.left_out
        if not is_wanted or found.key in facts.sound_expressions.get(found.node, ()):
            continue
        planned = change.plan.nodes.get(found.node)
        if _is_edited(change, found) or (planned and (planned.changed or planned.via)):
            untried.append(found)
    return untried


def try_expressions(state: RunState) -> None:
    facts = state.facts
    for found in untried_expressions(state.change, facts):
        is_as_on_base = found.node in facts.spared and not _is_edited(state.change, found)
        try:
            if is_as_on_base or _runs(state, found):
                facts.sound_expressions.setdefault(found.node, set()).add(found.key)
        except (DeniedError, RenderError) as error:
            gap = Why.EXPRESSIONS_NOT_TRIED.gap(name=found.title, error=blame.clause(error))
            facts.unchecked.append(gap)


def _runs(state: RunState, found: Expressions) -> bool:
    """Report the new faults. Raises RenderError where it cannot be told whose fault one is."""
    if found.node not in state.nodes:
        raise RenderError("its model belongs to another project")
    if any(map(_OTHER_JINJA.search, found.queries)):
        raise RenderError("it has Jinja that only its own job renders")
    if found.node in shaped_by_rows(state, state.plan.to_build):
        raise RenderError("its model takes its columns from rows, which this run leaves out")
    side = _side_with(state, found.node)
    faults = _faults(side, found.node, found.queries)
    old = _old_faults(state, side, found, list(faults)) if faults else []
    text = side.project.yaml_files[found.path]
    for error in dict.fromkeys(faults[query] for query in faults if query not in old):
        message = f"The SQL in {found.title} does not run: {error}"
        node_id = found.node if found.node in state.plan.nodes else None
        finding = Finding("expression-failed", "error", message, _FIX, node_id, path=found.path)
        state.facts.failures.append(replace(finding, line=line_naming(error, text)))
    if old:
        raise RenderError(f"it fails on main too: {faults[old[0]]}")
    return not faults


def _side_with(state: RunState, node_id: str) -> Side:
    """A side that can read the node. A model that this run lacks is built as a view."""
    if state.is_broken(node_id):
        raise RenderError(f"{state.nodes[node_id].name} was not built")
    side = state.head.fork(state.scratch, "tried")
    if place := state.head.place(node_id) or kept_copy(state, node_id, set()):
        side.read_at(node_id, place)
        return side
    ids = list(place_for_head(state, side, [node_id]))
    if state.nodes[node_id].has_rows:
        ids.append(node_id)
    if not all(map(state.with_hooks(side).build(ids, "unenforced").passed, ids)):
        raise RenderError(f"{state.nodes[node_id].name} could not be built")
    return side


def _faults(side: Side, node_id: str, queries: Sequence[str]) -> dict[str, str]:
    """The error of each query that fails. None of them reads a row, and mostly one will do."""
    table = side.spelled(node_id)

    def error_of(query: str) -> str | None:
        try:
            side.query_columns(node_id, table.join(_THIS.split(query)))
        except RenderError as error:
            return str(error)
        return None

    together = " union all ".join(f"select 1 as one from (\n{query}\n) part" for query in queries)
    with side.one_connection():
        if not queries or not error_of(together):
            return {}
        return {query: error for query in queries if (error := error_of(query))}


def _old_faults(state: RunState, side: Side, found: Expressions, failed: list[str]) -> list[str]:
    """The failed queries that fail on the base too. All do, if both sides lack the table."""
    old = _on_base(state.change, found)
    base_id = old.node if old else state.plan.base_ids.get(found.node)
    shared = [query for query in failed if old and query in old.queries]
    lacks_table = _faults(side, found.node, [_TABLE])
    if base_id is None or not (shared or lacks_table):
        return []
    base, _ = build_base_aside(state, base_id)
    if lacks_table:
        return failed if _faults(base, base_id, [_TABLE]) else []
    return list(_faults(base, base_id, shared))


def _is_edited(change: Change, found: Expressions) -> bool:
    old = _on_base(change, found)
    return old is None or (old.node, old.queries) != (found.node, found.queries)


def _on_base(change: Change, found: Expressions) -> Expressions | None:
    return change.base.expressions.get(found.id) if change.base else None
