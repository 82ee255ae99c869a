"""Holds the next pod back until it is known which node the last one has got."""

import asyncio

from shim.program.clock import is_set_by
from shim.scheduler.queue import Queue


class Choices:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._is_known = asyncio.Event()
        self._limit = 0.0
        queue.on_decision = self._is_known.set

    def expect(self) -> None:
        """Start the wait for the node of the pod that has just been filtered."""
        if self._queue.undecided:
            self._is_known.clear()
            self._limit = asyncio.get_running_loop().time() + self._queue.cluster.timing.choice

    async def settle(self, unless_of: str = "") -> None:
        """Wait until the last pod's node is known. One that shows too late is judged at bind.

        A pod that is filtered again has had no node chosen, so it does not wait for itself.
        """
        if self._queue.undecided and self._queue.undecided.uid != unless_of:
            await is_set_by(self._limit, self._is_known)
