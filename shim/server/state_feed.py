"""Sends the kubelet's state to the scheduler's extenders, for as long as any is connected."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import NoReturn

import grpc

from shim.api import state_pb2 as wire
from shim.base import limits
from shim.base.errors import UsageError
from shim.base.text import join_host_port
from shim.base.timing import Timing
from shim.server.state_reader import StateReader

_MAX_EXTENDERS = 16  # Two replicas, and those that a rollout or a broken connection leaves.
_AS_BEFORE = b""


@dataclass(eq=False)
class StateFeed:
    reader: StateReader
    node: str
    timing: Timing
    _latest: bytes = _AS_BEFORE
    _extenders: int = 0
    _is_closing: bool = False
    _is_due: asyncio.Event = field(default_factory=asyncio.Event)
    _published: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self) -> None:
        self._is_due.set()

    async def run(self) -> NoReturn:
        while True:
            await self._wait_for_a_change()
            if self._extenders:
                self._latest = await self.reader.read()
                published, self._published = self._published, asyncio.Event()
                published.set()
                await asyncio.sleep(self.timing.state_gap)

    async def _wait_for_a_change(self) -> None:
        """A pod's change wakes the feed. Those that no event tells are polled for."""
        heartbeat = monotonic() + self.timing.state_heartbeat
        while not await self._is_woken_within(self.timing.state_poll if self._extenders else None):
            if monotonic() >= heartbeat or await self.reader.may_have_changed():
                break
        self._is_due.clear()

    async def _is_woken_within(self, seconds: float | None) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_due.wait(), seconds)
        return self._is_due.is_set()

    @asynccontextmanager
    async def serving(self, host: str, port: int) -> AsyncIterator[None]:
        watch: grpc.RpcMethodHandler[wire.WatchRequest, bytes]
        watch = grpc.unary_stream_rpc_method_handler(self._watch, wire.WatchRequest.FromString)
        service = wire.DESCRIPTOR.services_by_name["States"].full_name
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(service, {"Watch": watch})],
            maximum_concurrent_rpcs=_MAX_EXTENDERS,
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
                ("grpc.max_allowed_incoming_connections", 4 * _MAX_EXTENDERS),
                ("grpc.max_connection_idle_ms", int(1000 * self.timing.http_connection)),
                ("grpc.keepalive_time_ms", int(1000 * self.timing.state_age)),
            ],
        )
        try:
            server.add_insecure_port(join_host_port(host or "::", port))
        except RuntimeError:
            raise UsageError(
                f"cannot listen on {host}:{port}; choose another --state-address"
            ) from None
        await server.start()
        try:
            yield
        finally:
            self._is_closing = True  # grpc would print a traceback for a handler that it cancels.
            self._published.set()
            await server.stop(1)

    async def _watch(
        self,
        request: wire.WatchRequest,
        context: grpc.aio.ServicerContext[wire.WatchRequest, bytes],
    ) -> None:
        if request.node != self.node:
            await context.abort(grpc.StatusCode.NOT_FOUND, "this is the shim of another node")
        self._extenders += 1
        self.wake()
        sent, published = _AS_BEFORE, self._published
        try:
            while await published.wait() and not self._is_closing:
                latest, published = self._latest, self._published
                await context.write(_AS_BEFORE if latest == sent else latest)
                sent = latest
        finally:
            self._extenders -= 1
