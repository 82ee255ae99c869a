"""Sends the kubelet's state to the scheduler's extenders, for as long as any is connected."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import monotonic
from typing import NoReturn

import grpc

from shim.api import state_pb2 as wire
from shim.base import limits
from shim.base.errors import FaultError, UsageError
from shim.base.timing import Timing
from shim.feed import state_format
from shim.model.pods import Pod, PodKey
from shim.program.clock import is_set_by
from shim.server.connections import Connections
from shim.server.state_reader import StateReader, bearing_of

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
    _read_by: float = -inf  # When the state has to be read again, be it only for a heartbeat.
    _just_bound: list[str] = field(default_factory=list)  # By UID, since the last state.
    _is_due: asyncio.Event = field(default_factory=asyncio.Event)
    _published: asyncio.Event = field(default_factory=asyncio.Event)

    def note_change(self, key: PodKey, before: Pod | None) -> None:
        pod = self.reader.watch.cache.get(key)
        if bearing_of(before) == bearing_of(pod):
            return
        if pod and not bearing_of(before) and pod.awaits_admission:
            self._just_bound.append(pod.uid)
        else:
            self._read_by = -inf
        self._is_due.set()

    async def run(self) -> NoReturn:
        """Wait for a pod's event, and poll for the changes that no event tells."""
        while True:
            poll = monotonic() + self.timing.state_poll if self._extenders else None
            await is_set_by(poll, self._is_due)
            self._is_due.clear()
            bound, self._just_bound = self._just_bound, []
            if not self._extenders:
                continue
            if monotonic() >= self._read_by or await self.reader.may_have_changed():
                self._read_by = monotonic() + self.timing.state_heartbeat
                await self._publish(await self.reader.read())
            elif bound:  # An extender uses no holdings of a state in which a pod is being admitted.
                await self._publish(state_format.while_admitting(self._latest, bound))

    async def _publish(self, state: bytes) -> None:
        self._latest, published, self._published = state, self._published, asyncio.Event()
        published.set()
        await asyncio.sleep(self.timing.state_gap)

    @asynccontextmanager
    async def serving(self, host: str, port: int, directory: Path) -> AsyncIterator[None]:
        watch: grpc.RpcMethodHandler[wire.WatchRequest, bytes]
        watch = grpc.unary_stream_rpc_method_handler(self._watch, wire.WatchRequest.FromString)
        service = wire.DESCRIPTOR.services_by_name["States"].full_name
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(service, {"Watch": watch})],
            options=[
                ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
                ("grpc.max_concurrent_streams", 2),  # One stream may end as the next begins.
                ("grpc.max_connection_idle_ms", int(1000 * self.timing.http_connection)),
                ("grpc.keepalive_time_ms", int(1000 * self.timing.state_age)),
            ],
        )
        connections = Connections(self.timing, limit=_MAX_EXTENDERS)
        try:
            with closing(await _listen(connections, server, (host, port), directory)):
                yield
        finally:
            self._is_closing = True  # grpc would print a traceback for a handler that it cancels.
            self._published.set()
            await connections.stop(1)

    async def _watch(
        self,
        request: wire.WatchRequest,
        context: grpc.aio.ServicerContext[wire.WatchRequest, bytes],
    ) -> None:
        if request.node != self.node:
            await context.abort(grpc.StatusCode.NOT_FOUND, "this is the shim of another node")
        self._extenders += 1
        self._read_by = -inf
        self._is_due.set()
        sent, published = _AS_BEFORE, self._published
        try:
            while await published.wait() and not self._is_closing:
                latest, published = self._latest, self._published
                await context.write(_AS_BEFORE if latest == sent else latest)
                sent = latest
        finally:
            self._extenders -= 1


async def _listen(
    connections: Connections, server: grpc.aio.Server, address: tuple[str, int], directory: Path
) -> asyncio.Server:
    try:
        await connections.start(server, directory)
    except (OSError, RuntimeError) as error:
        raise FaultError(
            f"cannot make a socket in {directory}: {error}; make it writable, or choose another"
            " --listen"
        ) from None
    host, port = address
    try:
        return await asyncio.start_server(connections.accept, host or None, port)
    except (OSError, UnicodeError):
        raise UsageError(
            f"cannot listen on {host}:{port}; choose another --state-address"
        ) from None
