"""Says in which rows the nodes differ. It needs lineage, which tells what is sensitive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ciguard.columns.masking import head_flow, sensitive_columns
from ciguard.columns.names import ColumnFinder
from ciguard.diff.dealt_keys import see_through_key
from ciguard.diff.disclosure import Disclosure, written_literals
from ciguard.diff.explanation import Survey, explained, survey
from ciguard.diff.options import requested_groups
from ciguard.diff.pair import NotComparableError, Pair, Query
from ciguard.model.diff import Diff
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.graph import inlined_parents
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.state import RunState


@dataclass(frozen=True)
class _Question:
    pair: Pair
    diff: Diff
    by: tuple[str, ...]
    # What a report may show. It is None for a node whose rows are not looked for.
    disclosure: Disclosure | None
    # What may leave the warehouse.
    fetched: Disclosure | None


def explain(state: RunState, by: Sequence[str] = (), shows_rows: bool = False) -> dict[str, Diff]:
    """Add to the diffs, with what is left of the allowance. `by` is from the command line.

    With `shows_rows`, the diffs that it returns have all values but the sensitive ones. Those are
    for the terminal alone.
    """
    facts = state.facts
    _hide_withdrawn_values(state)
    questions = {}
    for node_id, groups in _group_columns(state, by).items():
        if facts.diffs[node_id].status == "differs":
            questions[node_id] = _question(state, state.nodes[node_id], groups, shows_rows)
            state.pairs[node_id] = questions[node_id].pair
    if not questions or state.allowance.out_of_time():
        return {}
    state.progress.phase("Finding the rows that differ")
    with state.allowance.spending():
        jobs = {node_id: partial(_answer, question) for node_id, question in questions.items()}
        answers = state.head.run_jobs(jobs)
    unveiled = {}
    for node_id, answer in answers.items():
        if isinstance(answer, RenderError):
            name, cause = state.nodes[node_id].name, blame.clause(answer)
            facts.notices.append(f"It is not known in which rows {name} differs: {cause}.")
            continue
        question, (pair, found) = questions[node_id], answer
        # Where nothing but the key differs, example rows must have the key.
        if found.diff.rows.differing:
            state.pairs[node_id] = pair
        facts.diffs[node_id] = explained(found, question.disclosure or Disclosure(), question.by)
        unveiled[node_id] = explained(found, question.fetched or Disclosure(), question.by)
    return unveiled


def _hide_withdrawn_values(state: RunState) -> None:
    """A result of an earlier push may show a value that the node's YAML has lost since."""
    facts, adapter = state.facts, state.change.head.adapter
    for node_id, diff in facts.diffs.items():
        shown = [(item.column, item.old) for item in diff.transitions]
        shown += [(item.column, item.new) for item in diff.transitions]
        if diff.where:
            shown += [(diff.where.column, value) for value in diff.where.values or ()]
        if not shown:
            continue
        node = state.nodes[node_id]
        by = requested_groups(node, facts.columns[node_id], adapter)
        disclosure = _disclosure(state.change, node, by)
        if not all(disclosure.allows(column, value) for column, value in shown):
            facts.diffs[node_id] = diff.without_values()


def _disclosure(change: Change, node: Node, by: Sequence[str]) -> Disclosure:
    literals = written_literals(change.head, node)
    if change.base:
        # A filter that the change removes has its value in the base's text alone.
        literals |= written_literals(change.base, change.base.nodes[change.plan.base_ids[node.id]])
    return Disclosure(frozenset(by), literals)


def _group_columns(state: RunState, asked: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The columns to group each compared node by. Raises CiguardError for one that will not do."""
    facts, adapter = state.facts, state.change.head.adapter
    compared = [state.nodes[node_id] for node_id in state.pairs if node_id in facts.diffs]
    if not compared:
        return {}
    flow = head_flow(state.change, facts, state.settings)
    unknown = set(asked)
    groups = {}
    for node in compared:
        finder = ColumnFinder(facts.columns[node.id], adapter)
        found = {written: name for written in asked if (name := finder.find(written))}
        unknown -= found.keys()
        names = [*found.values(), *requested_groups(node, facts.columns[node.id], adapter)]
        for name in names:
            if flow.is_sensitive(node.id, name):
                where = "--by" if name in found.values() else "`by` in its `meta.ciguard.diff`"
                raise CiguardError(
                    f"`{name}` of {node.name} is sensitive, but {where} would show its values.",
                    "Group by another column.",
                )
        groups[node.id] = tuple(dict.fromkeys(names))
    if unknown:
        raise CiguardError(
            f"--by names `{min(unknown)}`, but no model that was compared has such a column.",
            "Name a column of a model that your change affects.",
        )
    return groups


def _question(state: RunState, node: Node, by: tuple[str, ...], shows_rows: bool) -> _Question:
    change, diff = state.change, state.facts.diffs[node.id]
    sensitive = sensitive_columns(change, state.facts, state.settings, node.id)
    pair = replace(state.pairs[node.id], sensitive=sensitive)
    parts = (node, *inlined_parents(change.head, node))
    if not (by or any(state.is_changed(part.id) for part in parts)):
        return _Question(pair, diff, by, None, None)
    fetched = disclosure = _disclosure(change, node, by)
    if shows_rows:
        fetched = replace(fetched, columns={each.name for each in pair.head.columns}, min_rows=1)
    return _Question(pair, diff, by, disclosure, fetched)


def _answer(question: _Question, query: Query) -> tuple[Pair, Survey]:
    try:
        pair, diff = see_through_key(question.pair, question.diff, query)
    except NotComparableError as error:
        raise RenderError(error.gap.reason) from error
    if question.fetched is None or not diff.rows.differing:
        return pair, Survey(diff)
    return pair, survey(pair, diff, question.by, question.fetched, query)
