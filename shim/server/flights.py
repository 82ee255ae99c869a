"""Shares and paces calls to the kubelet.

A caller joins a flight only until it leaves, so each reply was requested after its caller arrived.
Flights overlap, so one that hangs holds up no later one, and a flight outlives its callers.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")
_Key = tuple[str, bytes]


class Flights:
    def __init__(self, *, gap: float) -> None:
        self._gap = gap
        self._next_departure = 0.0
        self._gate = asyncio.Lock()
        self._lanes: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._boarding: dict[_Key, list[asyncio.Future[Any]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def share(self, method: str, request: bytes, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        key = (method, request)
        seat: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if key not in self._boarding:
            self._boarding[key] = []
            task = asyncio.create_task(self._fly(key, work))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._boarding[key].append(seat)
        return seat

    async def turn(self, lane: str, *, wanted: Callable[[], bool] = lambda: True) -> None:
        """Wait until the kubelet may be called. Lanes alternate, so many Gets delay no List."""
        async with self._lanes[lane], self._gate:
            if wanted():
                if (wait := self._next_departure - monotonic()) > 0:
                    await asyncio.sleep(wait)
                self._next_departure = monotonic() + self._gap

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _fly(self, key: _Key, work: Callable[[], Awaitable[T]]) -> None:
        seats = self._boarding[key]

        def waiting() -> list[asyncio.Future[T]]:
            return [seat for seat in seats if not seat.done()]

        await self.turn(key[0], wanted=lambda: bool(waiting()))
        del self._boarding[key]
        if not waiting():
            return
        try:
            result = await work()
        except Exception as error:
            for seat in waiting():
                seat.set_exception(error)
        else:
            for seat in waiting():
                seat.set_result(result)
