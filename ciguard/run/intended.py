"""Shows that a model is the same but for the columns that `--except` names."""

from collections.abc import Set
from dataclasses import replace
from functools import partial

from ciguard.diff.comparison import compare
from ciguard.diff.layout import top_level
from ciguard.diff.pair import Comparison, Pair, Table
from ciguard.model.errors import CiguardError
from ciguard.run.comparing import doubt_about_sameness
from ciguard.run.pairs import run_comparisons
from ciguard.run.state import RunState


def compare_other_columns(state: RunState) -> None:
    """The first comparison will not do: without a key, it cannot tell which values share a row."""
    jobs = {}
    for node_id, names in state.plan.excepted_columns.items():
        if pair := state.pairs.get(node_id):
            rest = _without(pair, names, state.nodes[node_id].name)
            jobs[node_id] = partial(compare, rest, with_totals=False)
    if not jobs:
        return
    with state.allowance.spending():
        answers = run_comparisons(state.head, jobs)
    for node_id, answer in answers.items():
        is_identical = isinstance(answer, Comparison) and answer.diff.status == "identical"
        if is_identical and node_id in state.facts.diffs:
            state.facts.otherwise_same.add(node_id)
            if doubt := doubt_about_sameness(state, state.head, state.nodes[node_id]):
                state.facts.unchecked.append(doubt.at(node_id))


def _without(pair: Pair, names: Set[str], model: str) -> Pair:
    known = {column.name.lower() for column in (*top_level(pair.base), *top_level(pair.head))}
    if unknown := sorted(names - known):
        raise CiguardError(
            f"--except names the column `{unknown[0]}` of {model}, which has no such column.",
            f"Correct the name, or let all of it differ with `--except {model}`.",
        )
    dropped = set(names)
    for new, old in pair.base_names.items():
        if not names.isdisjoint({new.lower(), old.lower()}):
            dropped |= {new.lower(), old.lower()}

    def rest(table: Table) -> Table:
        kept = [column for column in top_level(table) if column.name.lower() not in dropped]
        return replace(table, columns=tuple(kept))

    key = pair.key if dropped.isdisjoint(map(str.lower, pair.key or ())) else None
    return replace(pair, base=rest(pair.base), head=rest(pair.head), key=key)
