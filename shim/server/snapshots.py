"""Hands a snapshot of what the server knows to whoever reaches its loopback port.

A question must not endanger the server. So it starts no process and decodes nothing large anew,
large files are compressed piece by piece, and only a few questions hold an archive at a time.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple, TypeVar

from aiohttp import web

from shim.base.errors import own_words
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.corrections.decision import Audience, Decision
from shim.corrections.outcome import Status
from shim.kube import pods
from shim.kube.node_api import ApiServer
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.kubelet.checkpoint_files import Readings
from shim.kubelet.client import CallError
from shim.kubelet.replies import encode_devices
from shim.model.pods import Pods
from shim.server import standby
from shim.server.lookups import Lookups
from shim.server.podwatch import PodWatch
from shim.server.service import PodResourcesService
from shim.snapshots import archive, rejection_format, snapshot_format
from shim.snapshots.collection import Collection
from shim.snapshots.snapshot import (
    ALLOCATABLE,
    KNOWN_DEVICES,
    LIST,
    PODS,
    REJECTIONS,
    SERVED,
    Snapshot,
)

AT_ONCE = 3
_SEE_THE_LOG = "The shim's log has more. Check its network, its credentials and its role."

T = TypeVar("T")


class _Archive(NamedTuple):
    parts: list[bytes]
    read_at: float  # When the wait for the kubelet ended.


@dataclass(eq=False, kw_only=True)
class Snapshots:
    settings: Settings
    api: ApiServer
    service: PodResourcesService
    watch: PodWatch
    lookups: Lookups
    checkpoints: CheckpointCache | None
    timing: Timing
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))
    _taking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _questions: int = 0
    _latest: _Archive | None = None  # The archive is kept while requests wait for it.

    def routes(self) -> list[web.RouteDef]:
        return [web.get(snapshot_format.URL_PATH, self._answer, allow_head=False)]

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        arrived_at = monotonic()
        response = web.StreamResponse(headers={"Content-Type": "application/gzip"})
        self._questions += 1
        try:
            async with self._turns:
                if request.transport:  # Else the asker has tired of waiting.
                    await self._send(await self._parts(arrived_at), request, response)
        finally:
            self._questions -= 1
            if not self._questions:
                self._latest = None
        return response

    async def _parts(self, arrived_at: float) -> list[bytes]:
        """The snapshot's archive, shared by all requests that waited for the same List."""
        async with self._taking:  # Taking a snapshot holds a whole decision in memory.
            if not self._latest or self._latest.read_at < arrived_at:
                self._latest = None
                self._latest = await self._take()
            return self._latest.parts

    async def _send(
        self, parts: list[bytes], request: web.Request, response: web.StreamResponse
    ) -> None:
        response.content_length = sum(map(len, parts))
        try:
            await response.prepare(request)
            for part in parts:
                async with asyncio.timeout(self.timing.unread_snapshot):
                    await response.write(part)
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()

    async def _take(self) -> _Archive:
        found = Collection(self.settings)
        await asyncio.gather(
            found.read_node(self.api), found.read_published(self.api), self._try_sockets(found)
        )
        decision = await self._ask_kubelet(found)
        read_at = monotonic()
        readings = await self._readings(decision)
        if records := self.service.records.records:
            found.files[REJECTIONS] = rejection_format.encode(records)
        facts = self._facts(found, decision)
        return _Archive(await asyncio.to_thread(_pack, found, facts, decision, readings), read_at)

    async def _try_sockets(self, found: Collection) -> None:
        for path in (self.settings.listen, self.settings.holders_socket):
            if not await standby.answers(path, timeout=self.timing.call):
                summary, remedy = "The shim's socket does not answer.", "The shim's log says why."
                found.note(summary, f"nothing answers at {path}", remedy)
                return

    async def _ask_kubelet(self, found: Collection) -> Decision | None:
        failures: dict[str, CallError] = {}

        async def noting(name: str, call: Awaitable[T]) -> T | None:
            try:
                return await call
            except CallError as error:
                failures[name] = error
                found.missing[name] = f"{own_words(error)}; see the kubelet's log, and the shim's"
                return None

        deadline = monotonic() + self.timing.call
        decision, allocatable = await asyncio.gather(
            noting(LIST, self.service.decision(deadline)),
            noting(ALLOCATABLE, self.service.allocatable(Audience.HOLDERS, b"", deadline)),
        )
        if allocatable is not None:
            found.files[ALLOCATABLE] = allocatable
        if error := failures.get(LIST) or failures.get(ALLOCATABLE):
            remedy = "See whether the kubelet runs. The shim's log has more."
            found.note("The shim gets no usable reply from the kubelet.", error, remedy)
        return decision

    async def _readings(self, decision: Decision | None) -> Readings:
        if self.checkpoints and not decision:
            await self.checkpoints.read()
        return self.checkpoints.readings if self.checkpoints else {}

    def _facts(self, found: Collection, decision: Decision | None) -> Snapshot:
        facts, watch = found.facts(decision), self.watch
        if self.lookups.failure and decision and decision.listed_as(Status.UNCONFIRMED):
            found.note("The shim cannot get pods.", self.lookups.failure, _SEE_THE_LOG)
        if not watch.fresh:
            found.note("The shim cannot watch pods.", watch.failure, _SEE_THE_LOG)
        watched = watch.cache.pods if watch.synced.is_set() else None
        known = _as_decided(decision) if decision else watched
        if known is None:
            found.missing[PODS] = f"the shim has not listed the pods yet: {watch.failure}"
            return facts
        outdated = f"the shim's pod watch has been down for {watch.age:.0f} s"
        return replace(facts, pods=known, pods_outdated="" if watch.fresh else outdated)


def _as_decided(decision: Decision) -> Pods | None:
    """The watch's pods and those that a GET found, without deleted pods that List lacks."""
    if decision.state.pods is None:
        return None
    present = {key: pod for key, pod in decision.state.pods.items() if not pod.deleted}
    return present | {each.key: each.pod for each in decision.outcomes if each.pod}


def _pack(
    found: Collection, facts: Snapshot, decision: Decision | None, readings: Readings
) -> list[bytes]:
    found.add_checkpoints(readings, decision.state.reply if decision else None)
    found.read_host()
    files: dict[str, Iterable[bytes]] = {name: [data] for name, data in found.files.items()}
    files[snapshot_format.MANIFEST] = [snapshot_format.encode_manifest(facts, found.files)]
    if decision:
        files[LIST] = decision.state.reply.parts({}, [])
        files[SERVED] = decision.for_holders.parts()
        if devices := decision.state.known_devices:
            files[KNOWN_DEVICES] = [encode_devices(devices)]
    if facts.pods is not None:
        files[PODS] = pods.list_parts(facts.pods)
    return archive.as_compressed_tar(files)
