"""The answer to each method. Each takes the request, and a deadline on the monotonic clock."""

from dataclasses import dataclass, field

from google.protobuf.message import DecodeError
from grpc import StatusCode

from shim import api
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.core.corrections import v1alpha1
from shim.core.corrections.decision import Audience, Decision, Options
from shim.core.corrections.listing import Listing
from shim.core.model.pods import PodKey
from shim.core.model.reply import Reply
from shim.formats.replies import ReplyReader, parse_reply
from shim.server.corrector import Corrector
from shim.server.startup import StartupGate
from shim.server.upstream import Upstream, as_it_came
from shim.sources.kubelet import CallError, Connection


@dataclass
class _Shared:
    """One decision for all the callers of one call, encoded once at most for each socket."""

    decision: Decision
    reply: Reply
    _encoded: dict[Listing, bytes] = field(default_factory=dict)

    def encode(self, audience: Audience) -> bytes:
        listing = self.decision.listing(audience)
        if listing not in self._encoded:
            self._encoded[listing] = listing.encode(self.reply)
        return self._encoded[listing]


class PodResourcesService:
    def __init__(
        self, upstream: Upstream, gate: StartupGate, corrector: Corrector, options: Options
    ) -> None:
        self._upstream = upstream
        self._gate = gate
        self._corrector = corrector
        self._options = options
        self._reader = ReplyReader()

    async def decision(self, deadline: float) -> Decision:
        return (await self._upstream.call(api.LIST, b"", deadline, self._correct)).decision

    async def list(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        shared = await self._upstream.call(api.LIST, request, deadline, self._correct)
        return shared.encode(audience)

    async def list_v1alpha1(self, _: Audience, request: bytes, deadline: float) -> bytes:
        alpha = await self._upstream.call(api.LIST_V1ALPHA1, request, deadline, self._read_alpha)
        return v1alpha1.correct(alpha, await self.decision(deadline))

    async def allocatable(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        return await self._upstream.call(
            api.ALLOCATABLE, request, deadline, self._gate.check_allocatable
        )

    async def get(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        """From a List: corrections depend on other pods too, and many Gets can share one."""
        if self._options.dry_run:
            return await self._upstream.call(api.GET, request, deadline, as_it_came)
        try:
            wanted = v1.GetPodResourcesRequest.FromString(request)
        except DecodeError:
            raise CallError(StatusCode.INVALID_ARGUMENT, "the request does not parse") from None
        key = PodKey(wanted.pod_namespace, wanted.pod_name)
        shared = await self._upstream.call(api.LIST, b"", deadline, self._correct)
        # A live pod that the exporters' List leaves out is still found by name.
        for listing in (shared.decision.listing(audience), shared.decision.for_holders):
            outcome = listing.by_key.get(key)
            if outcome and outcome.served:
                raw = shared.reply.raw(outcome.served)
                return Envelope(pod_resources=[raw]).SerializeToString()
        details = f"pod {key.name} in namespace {key.namespace} not found"
        raise CallError(StatusCode.UNKNOWN, details)

    async def _correct(self, data: bytes, connection: Connection) -> _Shared:
        reply = self._reader.read(data)
        self._gate.check_list(reply, connection)
        return _Shared(await self._corrector.correct(reply, connection), reply)

    async def _read_alpha(self, data: bytes, connection: Connection) -> Reply:
        reply = parse_reply(data)
        self._gate.check_list(reply, connection)
        return reply
