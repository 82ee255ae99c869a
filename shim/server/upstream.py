"""Calls to the kubelet on behalf of callers: shared, and repeated while that may help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from grpc import StatusCode

from shim.base.errors import FormatError
from shim.base.timing import Timing
from shim.server.coalescing import Coalescer
from shim.sources.kubelet import CallError, Connection, Kubelet

T = TypeVar("T")


class StartingError(CallError):
    """The kubelet has just started, and its reply is not whole yet."""

    def __init__(self, details: str) -> None:
        super().__init__(StatusCode.UNAVAILABLE, details)


class Upstream:
    def __init__(self, kubelet: Kubelet, timing: Timing) -> None:
        self.kubelet = kubelet
        self.coalescer = Coalescer(gap=timing.kubelet_gap)
        self._timing = timing

    async def call(
        self,
        method: str,
        request: bytes,
        deadline: float,
        process: Callable[[bytes, Connection], Awaitable[T]],
    ) -> T:
        """Callers with the same `process` share it. The deadline is on the monotonic clock."""

        async def work() -> T:
            data, connection = await self.kubelet.call(method, request, timeout=self._timing.call)
            self.coalescer.reply_sizes[method] = len(data)
            try:
                return await process(data, connection)
            except FormatError as error:
                details = f"cannot parse the kubelet's reply: {error}"
                raise CallError(StatusCode.INTERNAL, details) from None

        setback: CallError | None = None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        return await self.coalescer.share(method, (request, process), work)
                    except CallError as error:
                        if not (error.rate_limited or isinstance(error, StartingError)):
                            raise
                        setback = error
                    await asyncio.sleep(random.uniform(0.02, 0.1))
        raise setback or CallError(
            StatusCode.DEADLINE_EXCEEDED, "the kubelet's answer was not ready in time"
        )


async def as_it_came(data: bytes, _: Connection) -> bytes:
    return data
