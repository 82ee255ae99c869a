"""The corrected answer to each method: the kubelet's reply, then checkpoints, then the API."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from google.protobuf.message import DecodeError
from grpc import StatusCode

from shim import api
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.core import terminated
from shim.core.checkpoints import Books
from shim.core.correction import Correction, correct, follow
from shim.core.documents import ShapeError
from shim.core.pods import PodKey, Pods
from shim.core.reply import Reply, ReplyReader
from shim.core.terminated import Mode
from shim.server.confirmations import Confirmations
from shim.server.flights import Flights
from shim.server.journal import Journal
from shim.sources.kubelet import CallError, Connection, Kubelet
from shim.sources.podwatch import PodWatch
from shim.sources.statedir import StateDirectory
from shim.timing import Timing

T = TypeVar("T")
_NO_BOOKS = Books()


class _UnsettledError(CallError):
    """The kubelet has just started, and does not list all of its pods yet."""


class View:
    """Each public method takes the request and a deadline on the monotonic clock."""

    def __init__(
        self,
        *,
        kubelet: Kubelet,
        flights: Flights,
        watch: PodWatch,
        confirmations: Confirmations,
        state: StateDirectory | None,
        journal: Journal,
        mode: Mode,
        split_memory: bool,
        timing: Timing,
    ) -> None:
        self.mode = mode
        self._kubelet = kubelet
        self._flights = flights
        self._watch = watch
        self._confirmations = confirmations
        self._state = state
        self._journal = journal
        self._split_memory = split_memory
        self._timing = timing
        self._reader = ReplyReader()
        self._alpha_reader = ReplyReader()

    async def correction(self, request: bytes, deadline: float) -> Correction:
        return await self._ask(api.LIST, request, deadline, self._correct)

    async def list(self, request: bytes, deadline: float) -> bytes:
        return (await self.correction(request, deadline)).data

    async def list_v1alpha1(self, request: bytes, deadline: float) -> bytes:
        alpha = await self._ask(api.LIST_V1ALPHA1, request, deadline, self._read_alpha)
        if not self._watch.usable:
            return alpha.data
        later = await self.correction(b"", deadline)
        return follow(alpha, later, ended=self._watch.cache.terminated, mode=self.mode)

    async def allocatable(self, request: bytes, deadline: float) -> bytes:
        return await self._ask(api.ALLOCATABLE, request, deadline, _unchanged)

    async def get(self, request: bytes, deadline: float) -> bytes:
        try:
            wanted = v1.GetPodResourcesRequest.FromString(request)
        except DecodeError:
            raise CallError(StatusCode.INVALID_ARGUMENT, "the request does not parse") from None
        key = PodKey(wanted.pod_namespace, wanted.pod_name)
        answer = await self._kubelets_get(key, request, deadline)
        if answer is not None and not self._may_correct(key):
            return answer
        # Corrections depend on the other pods too, so only a whole List can agree with List.
        for entry in (await self.correction(b"", deadline)).entries:
            if entry.key == key:
                return Envelope(pod_resources=[entry.raw]).SerializeToString()
        raise CallError(StatusCode.UNKNOWN, _not_found(key))

    async def _kubelets_get(self, key: PodKey, request: bytes, deadline: float) -> bytes | None:
        """None where the kubelet cannot say, and List must."""
        connection = self._kubelet.connection()
        if connection.lacks_get:
            return None
        try:
            return await self._ask(api.GET, request, deadline, self._check_get)
        except CallError as error:
            if error.code is StatusCode.UNIMPLEMENTED or "Get method disabled" in error.details:
                connection.lacks_get = True
            elif error.details != _not_found(key) or not self._doubts(self._kubelet.connection()):
                raise
        return None

    def _may_correct(self, key: PodKey) -> bool:
        pod = self._watch.cache.pods.get(key) if self._watch.usable else None
        if pod and pod.terminated:
            return self.mode is not Mode.KEEP
        return self._split_memory or bool(self._state and pod and pod.init_containers)

    async def _ask(
        self,
        method: str,
        request: bytes,
        deadline: float,
        process: Callable[[bytes, Connection], Awaitable[T]],
    ) -> T:
        """Share a call and its processing with other callers, and retry what will pass."""

        async def work() -> T:
            return await process(
                *await self._kubelet.call(method, request, timeout=self._timing.call)
            )

        setback: CallError | None = None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        return await self._flights.share(method, request, work)
                    except CallError as error:
                        if not (error.rate_limited or isinstance(error, _UnsettledError)):
                            raise
                        setback = error
                    await asyncio.sleep(random.uniform(0.02, 0.1))
        raise setback or CallError(
            StatusCode.DEADLINE_EXCEEDED, "the kubelet's answer was not ready in time"
        )

    async def _correct(self, data: bytes, connection: Connection) -> Correction:
        reply = self._believe(_parse(self._reader, data), connection)
        books = await self._state.read() if self._state else _NO_BOOKS
        cache = self._watch.cache
        pods: Pods = {}
        dead: Pods = {}
        if self._watch.usable:
            verdicts = await self._confirmations.judge(
                reply,
                terminated.suspects(reply, cache.terminated, books),
                epoch=(connection, self._state and self._state.epoch),
                may_ask=self._watch.fresh,
            )
            pods = {**cache.pods, **verdicts.namesakes} if verdicts.namesakes else cache.pods
            # While the GETs were under way, the watch may have told of a live pod.
            dead = {
                key: pod
                for key, pod in verdicts.dead.items()
                if key in cache.terminated or not (key in cache.pods or pod.mirror)
            }
            cache.sweep(reply.by_key, monotonic())
        correction = correct(
            reply, dead=dead, pods=pods, books=books, mode=self.mode, split=self._split_memory
        )
        self._journal.record(correction, dead)
        return correction

    async def _read_alpha(self, data: bytes, connection: Connection) -> Reply:
        return self._believe(_parse(self._alpha_reader, data), connection)

    async def _check_get(self, data: bytes, _: Connection) -> bytes:
        return _parse(ReplyReader(), data).data

    def _doubts(self, connection: Connection) -> bool:
        return connection.age < self._timing.kubelet_doubt and self._watch.usable

    def _believe(self, reply: Reply, connection: Connection) -> Reply:
        pods = self._watch.cache.pods
        if self._watch.fresh:
            self._journal.check_node_name(reply, pods)
        if self._doubts(connection) and (missing := terminated.missing_running_pods(reply, pods)):
            raise _UnsettledError(
                StatusCode.UNAVAILABLE,
                f"the kubelet has just started and does not list {len(missing)} of its running"
                " pods yet; try again",
            )
        return reply


async def _unchanged(data: bytes, _: Connection) -> bytes:
    return data


def _parse(reader: ReplyReader, data: bytes) -> Reply:
    try:
        return reader.read(data)
    except ShapeError as error:
        raise CallError(StatusCode.INTERNAL, f"cannot parse the kubelet's reply: {error}") from None


def _not_found(key: PodKey) -> str:
    return f"pod {key.name} in namespace {key.namespace} not found"
