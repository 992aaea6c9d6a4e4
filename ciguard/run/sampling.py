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
    head, base = state.change.head, state.change.base
    inputs: set[str] = set()
    names: set[str] = set()
    for node_id, result in facts.results.items():
        if result not in ("pass", "fail"):
            continue
        inputs.update(sampled_inputs(head, head.nodes[node_id]))
        # The base's version may read an input that the head's no longer does.
        if base and state.compares and node_id in state.plan.base_ids:
            old = base.nodes[state.plan.base_ids[node_id]]
            names.update(base.nodes[each].name for each in sampled_inputs(base, old))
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
