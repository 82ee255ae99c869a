"""The answer to each method. Each takes the request, and a deadline on the monotonic clock."""

from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError
from grpc import StatusCode

from shim import api
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.core.corrections import v1alpha1
from shim.core.corrections.decision import Decision
from shim.core.model.pods import PodKey
from shim.core.model.reply import Reply
from shim.formats.replies import ReplyReader, parse_reply
from shim.server.corrector import Corrector
from shim.server.startup import StartupGate
from shim.server.upstream import Upstream
from shim.sources.kubelet import CallError, Connection


@dataclass
class _Shared:
    """One decision for all the callers of one call, encoded once at most."""

    decision: Decision
    reply: Reply

    @cached_property
    def data(self) -> bytes:
        return self.decision.encode(self.reply)


class PodResourcesService:
    def __init__(self, upstream: Upstream, gate: StartupGate, corrector: Corrector) -> None:
        self._upstream = upstream
        self._gate = gate
        self._corrector = corrector
        self._reader = ReplyReader()

    async def decision(self, deadline: float) -> Decision:
        return (await self._upstream.call(api.LIST, b"", deadline, self._correct)).decision

    async def list(self, request: bytes, deadline: float) -> bytes:
        return (await self._upstream.call(api.LIST, request, deadline, self._correct)).data

    async def list_v1alpha1(self, request: bytes, deadline: float) -> bytes:
        alpha = await self._upstream.call(api.LIST_V1ALPHA1, request, deadline, self._read_alpha)
        return v1alpha1.correct(alpha, await self.decision(deadline))

    async def allocatable(self, request: bytes, deadline: float) -> bytes:
        return await self._upstream.call(
            api.ALLOCATABLE, request, deadline, self._gate.check_allocatable
        )

    async def get(self, request: bytes, deadline: float) -> bytes:
        """From a List: corrections depend on other pods too, and many Gets can share one."""
        try:
            wanted = v1.GetPodResourcesRequest.FromString(request)
        except DecodeError:
            raise CallError(StatusCode.INVALID_ARGUMENT, "the request does not parse") from None
        key = PodKey(wanted.pod_namespace, wanted.pod_name)
        shared = await self._upstream.call(api.LIST, b"", deadline, self._correct)
        outcome = shared.decision.by_key.get(key)
        if not outcome or not outcome.served:
            details = f"pod {key.name} in namespace {key.namespace} not found"
            raise CallError(StatusCode.UNKNOWN, details)
        return Envelope(pod_resources=[shared.reply.raw(outcome.served)]).SerializeToString()

    async def _correct(self, data: bytes, connection: Connection) -> _Shared:
        reply = self._reader.read(data)
        self._gate.check_list(reply, connection)
        return _Shared(await self._corrector.correct(reply, connection), reply)

    async def _read_alpha(self, data: bytes, connection: Connection) -> Reply:
        reply = parse_reply(data)
        self._gate.check_list(reply, connection)
        return reply
