"""Calls to the kubelet on behalf of callers: shared, and repeated while that may help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import NamedTuple, TypeVar

from grpc import StatusCode

from shim import api
from shim.base.errors import FormatError
from shim.base.timing import Timing
from shim.kubelet.client import CallError, Connection, Kubelet
from shim.server.coalescing import Coalescer

T = TypeVar("T")


class Answer(NamedTuple):
    data: bytes
    connection: Connection
    sent_at: float  # On the monotonic clock. The kubelet's state in the answer is no older.


class StartingError(CallError):
    """The kubelet has just started, and its reply is not whole yet."""

    def __init__(self, details: str) -> None:
        super().__init__(StatusCode.UNAVAILABLE, details)


class Upstream:
    def __init__(self, kubelet: Kubelet, timing: Timing) -> None:
        self.kubelet = kubelet
        self.coalescer = Coalescer(gap=timing.kubelet_gap)
        self.on_slow_list: Callable[[float], object] = lambda sent_at: None
        self._timing = timing
        self._in_process: list[tuple[str, float]] = []  # Answers, by method and time of sending.

    async def call(
        self,
        method: str,
        request: bytes,
        deadline: float,
        process: Callable[[Answer], Awaitable[T]],
    ) -> T:
        """Callers with the same `process` share a call. `deadline` is on the monotonic clock."""

        async def work() -> T:
            answer = await self._send(method, request)
            self._in_process.append((method, answer.sent_at))
            try:
                return await process(answer)
            except FormatError as error:
                details = f"cannot parse the kubelet's reply: {error}"
                raise CallError(StatusCode.INTERNAL, details) from None
            finally:
                self._in_process.remove((method, answer.sent_at))

        arrived_at = monotonic()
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
        if any(name == method and sent_at >= arrived_at for name, sent_at in self._in_process):
            late = "the kubelet has answered, but the shim's other inputs were not ready in time"
        else:
            late = "the kubelet's answer was not ready in time"
        raise setback or CallError(StatusCode.DEADLINE_EXCEEDED, late)

    async def _send(self, method: str, request: bytes) -> Answer:
        sent_at = monotonic()
        with ExitStack() as stack:
            if method == api.LIST:
                loop = asyncio.get_running_loop()
                timer = loop.call_later(self._timing.slow_call, self.on_slow_list, sent_at)
                stack.callback(timer.cancel)
            data, connection = await self.kubelet.call(method, request, timeout=self._timing.call)
        self.coalescer.reply_sizes[method] = len(data)
        return Answer(data, connection, sent_at)


async def as_it_came(answer: Answer) -> bytes:
    return answer.data
