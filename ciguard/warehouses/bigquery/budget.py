"""The bytes that one run may be billed for, shared by dbt's threads.

BigQuery caps only single jobs, so each statement reserves its estimate here before it runs and
settles for what was billed afterwards.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

MIB = 2**20
# BigQuery bills whole MiB, and at least this much for each table that a query reads.
_MINIMUM_PER_TABLE = 10 * MIB
# The part of the budget that the base's builds, the comparisons and the reruns may take.
_RATION = 1 / 4


@dataclass(frozen=True)
class Estimate:
    bytes: int
    # False when `bytes` is only a floor: scripts, external tables, row-level security.
    complete: bool = True
    # True when the job may well bill less, as over a clustered table.
    is_upper_bound: bool = False


def billable(processed: int, tables: int) -> int:
    """Return the bytes that BigQuery bills for a query that processes so many."""
    if not processed:
        return 0
    whole_mib = (processed + MIB - 1) // MIB
    return max(whole_mib * MIB, _MINIMUM_PER_TABLE * max(tables, 1))


class OverBudget(Exception):
    """A statement would bill more than is left."""


@dataclass
class Reservation:
    # The job's `maximum_bytes_billed`, or None when there is no budget.
    cap: int | None
    # What the caller found the job to have cost.
    billed: int = 0


class Budget:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.is_rationed = False
        self.rationed_bytes = 0
        self._billed: Counter[str] = Counter()
        self._reserved = 0
        self._changed = threading.Condition()

    def billed(self) -> Counter[str]:
        """Return the bytes billed so far, by node id."""
        with self._changed:
            return self._billed.copy()

    def left(self) -> int:
        """Return the bytes that are neither billed nor set aside for a running job."""
        limit = self.limit or 0
        with self._changed:
            # What rationed work has taken never counts against the change's own build.
            left = limit - self._billed.total()
            if self.is_rationed:
                left = min(left, int(limit * _RATION)) - self.rationed_bytes
            return max(left - self._reserved, 0)

    @contextmanager
    def rationed(self) -> Iterator[None]:
        """Give the block's statements only a share of the budget, and count them apart."""
        self.is_rationed = True
        try:
            yield
        finally:
            self.is_rationed = False

    @contextmanager
    def reserve(self, node: str, estimate: Estimate) -> Iterator[Reservation]:
        """Set a statement's estimate aside for the block, and then count what it was billed."""
        held, cap = 0, None
        if self.limit is not None:
            held, cap = self._hold(estimate)
        reservation = Reservation(cap)
        try:
            yield reservation
        finally:
            with self._changed:
                self._reserved -= held
                if self.is_rationed:
                    self.rationed_bytes += reservation.billed
                else:
                    self._billed[node] += reservation.billed
                self._changed.notify_all()

    def _hold(self, estimate: Estimate) -> tuple[int, int]:
        """Set bytes aside for a statement, and return their number and the statement's cap."""
        with self._changed:
            # Running jobs may cost less than they hold, so a refusal waits for their bills. A job
            # of unknown cost holds all that is left, which only it may then spend.
            self._changed.wait_for(
                lambda: not self._reserved or (estimate.complete and estimate.bytes <= self.left())
            )
            available = self.left()
            if estimate.bytes > available:
                raise OverBudget
            held = estimate.bytes if estimate.complete else available
            self._reserved += held
            return held, max(available, 1)  # To BigQuery, a cap of 0 is no cap.
