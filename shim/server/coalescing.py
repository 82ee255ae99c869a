"""Coalesces and paces calls to the kubelet.

Callers share a call only until it is sent, so each reply was requested after its caller arrived.
Calls overlap, so one that hangs holds up no later one, and a call outlives its callers.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Any, TypeVar

from shim.base import limits

T = TypeVar("T")
_Key = tuple[str, Hashable]

_LARGE_REPLY = limits.MIB  # Overlapping calls with larger replies would hold too much memory.
_PATIENCE_FOR_LARGE = 4.0


class Coalescer:
    def __init__(self, *, gap: float) -> None:
        self.reply_sizes: dict[str, int] = {}  # The size of each method's latest reply.
        self._gap = gap
        self._next_send = 0.0
        self._pacing = asyncio.Lock()
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiters: dict[_Key, list[asyncio.Future[Any]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._large_call: asyncio.Task[Any] | None = None

    def share(
        self, method: str, request: Hashable, work: Callable[[], Awaitable[T]]
    ) -> Awaitable[T]:
        key = (method, request)
        waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if key not in self._waiters:
            self._waiters[key] = []
            task = asyncio.create_task(self._send(key, work))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._waiters[key].append(waiter)
        return waiter

    async def turn(self, method: str, *, wanted: Callable[[], bool] = lambda: True) -> None:
        """Wait until the kubelet may be called. Methods alternate, so that none starves another."""
        async with self._queues[method]:
            if self.reply_sizes.get(method, 0) > _LARGE_REPLY:
                await self._after_large_call()
            async with self._pacing:
                if wanted():
                    if (wait := self._next_send - monotonic()) > 0:
                        await asyncio.sleep(wait)
                    self._next_send = monotonic() + self._gap

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _after_large_call(self) -> None:
        previous, self._large_call = self._large_call, asyncio.current_task()
        if previous:
            await asyncio.wait([previous], timeout=_PATIENCE_FOR_LARGE)

    async def _send(self, key: _Key, work: Callable[[], Awaitable[T]]) -> None:
        waiters = self._waiters[key]

        def waiting() -> list[asyncio.Future[T]]:
            return [waiter for waiter in waiters if not waiter.done()]

        await self.turn(key[0], wanted=lambda: bool(waiting()))
        del self._waiters[key]
        if not waiting():
            return
        try:
            result = await work()
        except Exception as error:
            for waiter in waiting():
                waiter.set_exception(error)
        else:
            for waiter in waiting():
                waiter.set_result(result)
