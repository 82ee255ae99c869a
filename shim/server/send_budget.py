"""Bounds the memory of replies that their callers have not read yet.

grpc copies each reply, and keeps the copy until the caller has read it or its connection ends.
Replies that were just sent share a small budget, and callers queue for it. One that stays unread
moves to a larger budget, so that it does not keep other callers waiting.
"""

import asyncio
from collections.abc import Callable
from time import monotonic

from grpc import StatusCode

from shim.base import limits
from shim.kubelet.client import CallError
from shim.program.clock import is_set_by

_RECENT_BYTES = 8 * limits.MIB  # Hundreds of usual replies, so that only large ones queue.
_TOTAL_BYTES = 2 * limits.REPLY_BYTES  # One client that stalls on the largest leaves room for one.
_BURST = 0.25  # A share of the patience. Calls this close together are taken for one client's.


class SendBudget:
    def __init__(self, *, patience: float) -> None:
        self._patience = patience
        self._unread: dict[object, tuple[float, int]] = {}  # Oldest first.
        self._total = 0
        self._last_progress = 0.0
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    async def wait_until_it_has(self, size: int, deadline: float) -> None:
        while self._total + size > _TOTAL_BYTES:
            if not await self._a_release(deadline):
                raise _refusal()

    async def reserve(self, size: int) -> Callable[[], None]:
        """Reserve room for a reply. Call the result once the reply is read or its call ends."""
        if self._total + size > _RECENT_BYTES and self._unread:
            await self._wait_for_room(size)
        token = object()
        self._unread[token] = monotonic(), size
        self._total += size
        return lambda: self._release(token)

    async def _wait_for_room(self, size: int) -> None:
        arrived = monotonic()
        async with self._queue:
            while (recent := self._recent()) and size + sum(recent.values()) > _RECENT_BYTES:
                await self._a_release(min(recent) + self._patience)
            if self._came_with_a_stalled_reader(arrived) or self._total + size > _TOTAL_BYTES:
                raise _refusal()

    async def _a_release(self, deadline: float) -> bool:
        self._released.clear()
        return await is_set_by(deadline, self._released)

    def _recent(self) -> dict[float, int]:
        since = monotonic() - self._patience
        return {sent: size for sent, size in self._unread.values() if sent > since}

    def _came_with_a_stalled_reader(self, arrived: float) -> bool:
        """Whether a call came together with one whose reply is unread, so from one client."""
        since = max(arrived - self._patience * _BURST, self._last_progress)
        return any(
            since < sent <= monotonic() - self._patience for sent, _ in self._unread.values()
        )

    def _release(self, token: object) -> None:
        sent, size = self._unread.pop(token)
        self._total -= size
        if monotonic() < sent + self._patience:
            self._last_progress = monotonic()
        self._released.set()


def _refusal() -> CallError:
    details = "a client of the shim is not reading its replies; try again"
    return CallError(StatusCode.RESOURCE_EXHAUSTED, details)
