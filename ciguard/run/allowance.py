"""What the base's builds, the comparisons and the reruns of tests may take in one run."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ciguard.backend.protocol import Connection
from ciguard.model.diff import DiffCost
from ciguard.model.gaps import Gap, Why
from ciguard.model.settings import Settings
from ciguard.model.wording import TIB


class Allowance:
    def __init__(self, connection: Connection, settings: Settings, lifts_limit: bool) -> None:
        self.builds = 0
        self._connection = connection
        self._price_per_tib = settings.price_per_tib
        self._limit = math.inf if lifts_limit else settings.diff.limit
        self._timeout = settings.diff.timeout or math.inf
        self._out_of_time = Why.DIFF_TIMEOUT.gap(count=f"{self._timeout:g}")
        self._seconds = 0.0
        self._compared = 0

    @property
    def is_untouched(self) -> bool:
        return not self._seconds

    def has_room(self, count: int) -> bool:
        return self._compared + count <= self._limit

    def admit(self, reserved: int = 0) -> Gap | None:
        """Count a node against the limit, or say why there is no room beside those `reserved`."""
        if refusal := self.out_of_time():
            return refusal
        if not self.has_room(reserved + 1):
            return Why.DIFF_LIMIT.gap(count=self._limit)
        self._compared += 1
        return None

    def out_of_time(self) -> Gap | None:
        return self._out_of_time if self._seconds >= self._timeout else None

    @contextmanager
    def spending(self, at_least: float = 0) -> Iterator[None]:
        """Hold the block's statements to the bytes and the seconds that are left."""
        started = time.monotonic()
        seconds_left = max(self._timeout - self._seconds, at_least)
        try:
            with self._connection.rationed(seconds_left, self._out_of_time.reason):
                yield
        finally:
            self._seconds += time.monotonic() - started

    def costs(self) -> list[DiffCost]:
        """What all of it has cost, unless nothing was done."""
        billed = self._connection.rationed_bytes()
        if self.is_untouched and not billed:
            return []
        cost = None if billed is None else billed / TIB * self._price_per_tib
        return [DiffCost(self.builds, self._seconds, billed, cost)]
