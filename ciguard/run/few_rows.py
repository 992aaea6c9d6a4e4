"""Allows for a run that reads only some rows: none with --empty, a sample, or a few batches."""

import re
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from functools import partial

from ciguard.diff.pair import Query
from ciguard.jinja.text import blanked
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable, sampled_inputs, with_ancestors
from ciguard.model.project import Node, Project
from ciguard.model.wording import listing
from ciguard.run.results import failures_by_node, skip
from ciguard.run.state import RunState
from ciguard.selection.analysis import Analyzer

# Fewer rows cannot make duplicates.
_UNIQUENESS = re.compile(r"(?:^|_)unique(?:_combination_of_columns)?$")
_NOT_NULL = ("not_null", "expect_column_values_to_not_be_null")
# Each of these judges every row by itself.
_ROW_BY_ROW = re.compile(
    r"not_null|(?:not_)?accepted_(?:values|range)|not_empty_string|expression_is_true"
    r"|relationships(?:_where)?|expect_column_(?:pair_)?value(?:s|_lengths)_(?!.*"
    r"(?:creasing|stdevs|consistent))\w+"
)
# With one of these, a row that is missing can leave a null in a row that is there.
_FILLS_WITH_NULL = re.compile(
    r"\b(?:left|right|full|outer)\s+(?:join|apply)\b|\bover\b|\bnullif\b|\bpivot\b|\bfilter\s*\("
    r"|\b(?:sum|avg|min|max)\s*\(\s*(?:case|iff?)\b|(?:,|\bselect|[-+*/=(])\s*\(\s*select\b"
)
_AGGREGATES = re.compile(r"\b(?:count\w*|sum|avg|min|max|median|\w+_agg|listagg)\s*\(")
# With one of these, a row that is missing can let another row through.
_EXCLUDES = re.compile(r"\bnot\s+(?:exists|in\s*\(\s*select)\b|\b(?:except|minus|anti|limit)\b")


def skip_data_tests(state: RunState, ids: Collection[str]) -> None:
    if state.change.head.dbt_version < (1, 8):
        raise CiguardError("--empty needs dbt 1.8 or later.", "Leave it out, or upgrade dbt.")
    for node_id in in_order(state.change.head, ids):
        if state.nodes[node_id].kind == "test":
            skip(state.facts, state.nodes[node_id], Why.TEST_WITHOUT_ROWS.gap())


def shaped_by_rows(state: RunState, built: Collection[str]) -> Set[str]:
    """Under --empty, the models that take their SQL from rows, and all below them."""
    if not state.options.empty:
        return frozenset()
    ran = {*built, *state.facts.parents}
    starved = []
    for node_id in state.plan.querying:
        if node_id in ran or state.nodes[node_id].is_ephemeral:
            starved.append(node_id)
    return reachable(starved, state.change.head.children.__getitem__)


def excuse_failures_without_rows(state: RunState, built: Collection[str]) -> None:
    """Without its rows a pivot lacks columns, so what fails here may well build with them."""
    facts, starved = state.facts, shaped_by_rows(state, built)
    for node_id, failure in failures_by_node(facts):
        if node_id in starved:
            facts.failures.remove(failure)
            skip(facts, state.nodes[node_id], Why.FAILS_WITHOUT_ROWS.gap(error=failure.message))


def list_sample(state: RunState) -> None:
    """Note the inputs of which only a window was read, and name those with no rows in it."""
    length, facts = state.options.sample, state.facts
    if not length:
        return
    head, base = state.change.head, state.change.base
    inputs: set[str] = set()
    names: set[str] = set()
    for node_id, result in facts.results.items():
        if result not in ("pass", "fail"):
            continue
        inputs.update(sampled_inputs(head, head.nodes[node_id]))
        # The base's version may read an input that the head's no longer does.
        if base and state.compares and node_id in state.plan.base_ids:
            names.update(base.nodes[each].name for each in sampled_inputs(base, state.old(node_id)))
    names.update(head.nodes[node_id].name for node_id in inputs)
    if not names:
        facts.notices.append("--sample changed nothing, since no input has an `event_time`.")
        return
    facts.sampled.update(names)
    facts.unchecked.append(Why.OUTSIDE_SAMPLE.gap(count=length, names=listing(names)))
    jobs = {}
    for node_id in sorted(inputs):
        with suppress(RenderError):
            jobs[node_id] = partial(_has_rows, state.head.sampled(node_id))
    for node_id, has_rows in state.head.run_jobs(jobs).items():
        if has_rows is False:
            facts.unchecked.append(Why.EMPTY_SAMPLE.gap(name=state.nodes[node_id].name))


def _has_rows(table: str, query: Query) -> bool:
    return bool(query(f"select 1 as found from {table} limit 1"))


def window_may_explain(
    project: Project, test: Node, built_here: Set[str], is_sample: bool = False
) -> Gap | None:
    """Why a data test's failure may be due to the missing rows, or None if it cannot be.

    `built_here` has the nodes that are read in the sandbox.
    """
    if test.kind != "test" or test.test is None:
        return None

    def parents_here(node_id: str) -> Iterator[str]:
        for parent in map(project.nodes.__getitem__, project.nodes[node_id].parents):
            if parent.id in built_here or parent.is_ephemeral or parent.kind == "source":
                yield parent.id

    read = reachable(parents_here(test.id), parents_here)
    batched = {node_id for node_id in read if project.nodes[node_id].is_microbatch}
    sampling = set()
    if is_sample:
        sampling = {key for key in read if sampled_inputs(project, project.nodes[key])}
    short = reachable(batched | sampling, lambda key: read.intersection(project.children[key]))
    if not short:
        return None
    kind = (test.test.generic or "").rpartition(".")[2]
    if _UNIQUENESS.search(kind):
        return None
    subjects = set(test.subjects)
    # A relationship may lead from a model to itself.
    target = str(test.test.arguments.get("to", ""))
    names = {project.nodes[key].declared_name for key in subjects & short}
    looks_up_rows = bool(short.intersection(test.parents) - subjects) or any(
        re.search(rf"\b{re.escape(name)}\b", target) for name in names
    )
    if _ROW_BY_ROW.fullmatch(kind) and not looks_up_rows:
        on_the_way = short & with_ancestors(project, subjects)
        readers = [key for key in on_the_way if short.intersection(project.nodes[key].parents)]
        readers += on_the_way & sampling
        only_nulls = kind in _NOT_NULL
        if not any(_may_alter_rows(project, project.nodes[key], only_nulls) for key in readers):
            return None
    if sampling:
        inputs = {each for key in sampling for each in sampled_inputs(project, project.nodes[key])}
        names = {project.nodes[key].name for key in inputs}
        return Why.SAMPLE_MAY_EXPLAIN.gap(test.id, names=listing(names))
    models = [project.nodes[key].name for key in batched]
    return Why.BATCHES_MAY_EXPLAIN.gap(test.id, names=listing(models))


def _may_alter_rows(project: Project, node: Node, only_nulls: bool) -> bool:
    """Whether fewer rows in a parent can give a node rows that it would not have otherwise."""
    if node.language != "sql":
        return True
    texts = [node.code]
    for macro_id in Analyzer(project).analysis(node).body.named("macro"):
        texts.append(project.macros[macro_id].code)
    sql = "\n".join(blanked(text, project.adapter, "comment") for text in texts).lower()
    if _FILLS_WITH_NULL.search(sql) or _EXCLUDES.search(sql):
        return True
    # An aggregate of a group that exists is not null, but one of no rows at all is.
    is_grouped = re.search(r"\bgroup[\s_]+by\b", sql)
    return bool(_AGGREGATES.search(sql)) and not (only_nulls and is_grouped)
