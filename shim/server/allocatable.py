"""What the kubelet has to give, as new as a List needs it. Above all, which devices are healthy.

A read that was sent after a List always counts for that List. An earlier one counts if it is a few
seconds old at most, and the kubelet has neither restarted nor written its device checkpoint since.
The kubelet writes that file after each report of a device plugin, but not when a plugin dies.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Hashable
from time import monotonic

from shim import api
from shim.base.timing import Timing
from shim.kubelet.client import CallError
from shim.kubelet.replies import parse_small_allocatable
from shim.model.holdings import Holdings
from shim.server.upstream import Answer, Upstream

log = logging.getLogger(__name__)


class AllocatableCache:
    def __init__(self, upstream: Upstream, timing: Timing) -> None:
        self.value: Holdings | None = None  # None until it is read, and past its size limit.
        self.on_change: Callable[[], None] = lambda: None
        self._upstream = upstream
        self._timing = timing
        self._value_sent_at = -math.inf
        self._under_way: dict[asyncio.Task[None], float] = {}  # Each read, with its start time.
        self._circumstances: Hashable = None
        self._changed_at = -math.inf
        self._was_missed = False  # A List went without allocatable, and no read has ended since.

    async def refresh(self, listed: Answer, device_file: Hashable | None) -> bool:
        """Return whether `value` counts for that List, in time for its callers to get an answer."""
        since = self._valid_since(listed, device_file)
        if self._value_sent_at < since:
            await asyncio.wait([self.request(since)], timeout=self._patience(listed))
        if self._value_sent_at < since and not self._was_missed:
            self._was_missed = True
            log.warning("the kubelet has not told its allocatable; idle devices count as taken")
        return self._value_sent_at >= since

    def request(self, since: float) -> asyncio.Task[None]:
        """Return a read of allocatable that is sent then or later, sharing one under way."""
        for task, started_at in self._under_way.items():
            if started_at >= since:
                return task
        task = asyncio.create_task(self._read())
        self._under_way[task] = monotonic()
        task.add_done_callback(self._under_way.pop)
        return task

    def close(self) -> None:
        for task in self._under_way:
            task.cancel()

    def _valid_since(self, listed: Answer, device_file: Hashable | None) -> float:
        circumstances = listed.connection, device_file
        has_no_signal = device_file is None and bool(self.value and self.value.devices)
        if has_no_signal or circumstances != self._circumstances:
            self._circumstances, self._changed_at = circumstances, monotonic()
        oldest = listed.sent_at - self._timing.allocatable_age
        return min(listed.sent_at, max(oldest, self._changed_at))

    def _patience(self, listed: Answer) -> float:
        """How long a List waits for allocatable. That is brief after a miss, in case of a hang."""
        time_to_decide = 2 * self._timing.slow_call
        left = listed.sent_at + self._timing.call - time_to_decide - monotonic()
        return min(left, self._timing.confirmation) if self._was_missed else left

    async def _read(self) -> None:
        deadline = monotonic() + self._timing.call
        try:
            await self._upstream.call(api.ALLOCATABLE, b"", deadline, self._note)
        except CallError as error:
            log.debug("cannot read allocatable: %s", error)

    async def _note(self, answer: Answer) -> None:
        if answer.sent_at < self._value_sent_at:  # A later read has been answered first.
            return
        before, value = self.value, parse_small_allocatable(answer.data)
        if value != before:  # What is worked out from the value is cached by its identity.
            self.value = value
        self._value_sent_at = answer.sent_at
        if self._was_missed:
            log.info("the kubelet has told its allocatable")
        if self._was_missed or (before is not None and before is not self.value):
            self._was_missed = False
            self.on_change()
