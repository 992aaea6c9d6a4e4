"""Says in which rows the nodes differ. It needs lineage, which tells what is sensitive."""

from collections.abc import Sequence
from dataclasses import replace

from ciguard.backend.protocol import Job
from ciguard.columns.masking import head_flow, sensitive_columns
from ciguard.columns.names import ColumnFinder
from ciguard.diff.dealt_keys import see_through_key
from ciguard.diff.disclosure import Disclosure, written_literals
from ciguard.diff.explanation import Survey, explained, survey
from ciguard.diff.options import requested_groups
from ciguard.diff.pair import Pair, Query
from ciguard.model.diff import Diff
from ciguard.model.errors import CiguardError
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.pairs import run_comparisons
from ciguard.run.state import RunState


def explain(state: RunState, by: Sequence[str] = (), shows_rows: bool = False) -> dict[str, Diff]:
    """Add to the diffs, with what is left of the allowance. `by` is from the command line.

    With `shows_rows`, the diffs that it returns have all values but the sensitive ones. Those are
    for the terminal alone.
    """
    facts = state.facts
    _hide_withdrawn_values(state)
    jobs = {}
    for node_id, groups in _group_columns(state, by).items():
        if facts.diffs[node_id].status == "differs":
            sensitive = sensitive_columns(state.change, facts, state.settings, node_id)
            state.pairs[node_id] = replace(state.pairs[node_id], sensitive=sensitive)
            jobs[node_id] = _job(state, state.nodes[node_id], groups, shows_rows)
    if not jobs or state.allowance.out_of_time():
        return {}
    state.progress.phase("Finding the rows that differ")
    with state.allowance.spending():
        answers = run_comparisons(state.head, jobs)
    unveiled = {}
    for node_id, answer in answers.items():
        if isinstance(answer, Exception):
            name, cause = state.nodes[node_id].name, blame.clause(answer)
            facts.notices.append(f"It is not known in which rows {name} differs: {cause}.")
        else:
            state.pairs[node_id], facts.diffs[node_id], unveiled[node_id] = answer
    return unveiled


def _job(
    state: RunState, node: Node, by: tuple[str, ...], shows_rows: bool
) -> Job[tuple[Pair, Diff, Diff]]:
    """It gives the pair for example rows, the diff for reports, and the diff for the terminal."""
    first_pair, first_diff = state.pairs[node.id], state.facts.diffs[node.id]
    # `shown` is what a report may show, and `fetched` what may leave the warehouse.
    shown = fetched = Disclosure()
    is_surveyed = bool(by) or state.has_changed_text(node)
    if is_surveyed:
        shown = fetched = _disclosure(state, node, by)
        if shows_rows:
            names = {column.name for column in first_pair.head.columns}
            fetched = replace(shown, columns=names, min_rows=1)

    def job(query: Query) -> tuple[Pair, Diff, Diff]:
        pair, diff = see_through_key(first_pair, first_diff, query)
        found = Survey(diff)
        if not diff.rows.differing:
            # Where nothing but the key differs, example rows must have the key.
            pair = first_pair
        elif is_surveyed:
            found = survey(pair, diff, by, fetched, query)
        return pair, explained(found, shown, by), explained(found, fetched, by)

    return job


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
        disclosure = _disclosure(state, node, by)
        if not all(disclosure.allows(column, value) for column, value in shown):
            facts.diffs[node_id] = diff.without_values()


def _disclosure(state: RunState, node: Node, by: Sequence[str]) -> Disclosure:
    literals = written_literals(state.change.head, node)
    if state.change.base:
        # A filter that the change removes has its value in the base's text alone.
        literals |= written_literals(state.change.base, state.old(node.id))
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
