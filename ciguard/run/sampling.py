"""Says what a run under --sample has not seen."""

from contextlib import suppress
from functools import partial

from ciguard.diff.pair import Query
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import sampled_inputs
from ciguard.model.wording import listing
from ciguard.run.state import RunState


def list_sample(state: RunState) -> None:
    """Note the inputs of which only a window was read, and name those with no rows in it."""
    length, facts = state.options.sample, state.facts
    if not length:
        return
    inputs: set[str] = set()
    for node_id in state.built_now:
        inputs.update(sampled_inputs(state.change.head, state.nodes[node_id]))
    if not inputs:
        facts.notices.append("--sample changed nothing, since no input has an `event_time`.")
        return
    facts.sampled.update(inputs)
    names = listing(state.nodes[node_id].name for node_id in inputs)
    facts.unchecked.append(Why.OUTSIDE_SAMPLE.gap(count=length, names=names))
    jobs = {}
    for node_id in sorted(inputs):
        with suppress(RenderError):
            jobs[node_id] = partial(_has_rows, state.head.sampled(node_id))
    for node_id, has_rows in state.head.run_jobs(jobs).items():
        if has_rows is False:
            facts.unchecked.append(Why.EMPTY_SAMPLE.gap(name=state.nodes[node_id].name))


def _has_rows(table: str, query: Query) -> bool:
    return bool(query(f"select 1 as found from {table} limit 1"))
