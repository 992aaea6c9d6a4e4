"""Sends ciguard's own queries about several nodes at once, through the guard."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from ciguard.backend.protocol import Answer, Job
from ciguard.model.errors import RenderError
from ciguard.model.run import Incidents
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.outages import exhausted_resource

# Turns a node's id, an error and its query into words that a report may have.
Explain = Callable[[str, Exception, str, Incidents], str]


def run_jobs(
    gateway: Gateway, jobs: Mapping[str, Job[Answer]], threads: int, explain: Explain
) -> dict[str, Answer | RenderError]:
    """Give each job's answer, or the error of its query. Raises OutageError."""

    def query(node_id: str, sql: str) -> list[tuple[Any, ...]]:
        try:
            with gateway.adapter.connection_named(node_id):
                return gateway.rows(sql)
        except Exception as error:
            message = explain(node_id, error, sql, Incidents())
            if resource := exhausted_resource(error):
                message = f"the warehouse ran out of {resource}: {message}"
            raise RenderError(message) from error

    def answer(node_id: str) -> Answer | RenderError:
        try:
            return jobs[node_id](partial(query, node_id))
        except RenderError as error:
            return error

    with gateway.noticing_outages(), gateway.connected():
        pool = ThreadPoolExecutor(threads)
        gateway.may_exhaust = True
        try:
            return dict(zip(jobs, pool.map(answer, jobs), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
            gateway.may_exhaust = False
            gateway.guard.take_incidents()
