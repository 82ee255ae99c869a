"""The answer to each method. Each takes the request, and a deadline on the monotonic clock."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic

from google.protobuf.message import DecodeError
from grpc import StatusCode

from shim import api
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.corrections import allocatable, v1alpha1
from shim.corrections.decision import Audience, Decision, Options
from shim.corrections.outcome import Listing
from shim.kubelet.client import CallError
from shim.kubelet.replies import ReplyReader, parse_allocatable, parse_small_allocatable
from shim.model.pods import PodKey
from shim.model.reply import Reply
from shim.server.corrector import Corrector
from shim.server.rejection_log import Rejections
from shim.server.startup import StartupGate
from shim.server.upstream import Answer, Upstream, as_it_came
from shim.snapshots import rejection_format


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


@dataclass(eq=False, kw_only=True)
class PodResourcesService:
    upstream: Upstream
    gate: StartupGate
    records: Rejections
    corrector: Corrector
    options: Options
    hugepages: Sequence[str]  # The sizes that this machine has, as resources.
    # This hears when an exporter asked, and the decision that it got, or None if its call failed.
    on_exporters_list: Callable[[float, Decision | None], None] = lambda arrived_at, decision: None
    _reader: ReplyReader = field(default_factory=ReplyReader)

    async def decision(self, deadline: float) -> Decision:
        return (await self.upstream.call(api.LIST, b"", deadline, self._correct)).decision

    async def list(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        self.corrector.log.has_exporter |= audience is Audience.EXPORTERS
        call = self.upstream.call(api.LIST, request, deadline, self._correct)
        if audience is Audience.HOLDERS:
            return (await call).encode(audience)
        arrived_at, served = monotonic(), None
        try:
            shared = await call
            if doubt := shared.decision.why_zones_may_look_freer:
                details = f"{doubt}, so zones could look freer than they are; see the shim's log"
                raise CallError(StatusCode.UNAVAILABLE, details)
            served = shared.decision
        finally:
            self.on_exporters_list(arrived_at, served)
        return shared.encode(audience)

    async def list_v1alpha1(self, _: Audience, request: bytes, deadline: float) -> bytes:
        if self.options.dry_run:
            return await self.upstream.call(api.LIST_V1ALPHA1, request, deadline, as_it_came)
        return v1alpha1.from_v1(await self.list(Audience.HOLDERS, b"", deadline))

    async def allocatable(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        call = self.upstream.call(api.ALLOCATABLE, request, deadline, self._complete)
        if audience is Audience.HOLDERS or not self.options.informer_mode:
            return await call
        # The two calls run at once, since a slow kubelet may need most of the deadline for each.
        data, decision = await asyncio.gather(call, self.decision(deadline))
        reply = parse_allocatable(data)
        self.gate.check_policies(reply, decision.state.checkpoints)
        decision = self.corrector.with_allocatable(decision, parse_small_allocatable(data))
        allocatable.correct(reply, decision, self.hugepages)
        return reply.SerializeToString()

    async def get(self, audience: Audience, request: bytes, deadline: float) -> bytes:
        """Answer Get from a List: corrections depend on other pods, and Gets can share a List."""
        if self.options.dry_run:
            return await self.upstream.call(api.GET, request, deadline, as_it_came)
        try:
            wanted = v1.GetPodResourcesRequest.FromString(request)
        except DecodeError:
            raise CallError(StatusCode.INVALID_ARGUMENT, "the request does not parse") from None
        key = PodKey(wanted.pod_namespace, wanted.pod_name)
        shared = await self.upstream.call(api.LIST, b"", deadline, self._correct)
        # A live pod that the exporters' List leaves out is still found by name.
        for listing in (shared.decision.listing(audience), shared.decision.for_holders):
            outcome = listing.by_key.get(key)
            if outcome and outcome.served:
                raw = shared.reply.raw(outcome.served)
                return Envelope(pod_resources=[raw]).SerializeToString()
        details = f"pod {key.name} in namespace {key.namespace} not found"
        raise CallError(StatusCode.UNKNOWN, details)

    async def rejections(self, _: Audience, request: bytes, deadline: float) -> bytes:
        return rejection_format.encode(self.records.records)

    async def _complete(self, answer: Answer) -> bytes:
        """Add to the kubelet's allocatable each CPU that the kubelet has left out of it."""
        data, connection, _ = answer
        reply, saved = parse_allocatable(data), await self.corrector.read_checkpoints()
        self.gate.check_allocatable(reply, saved, connection)
        if self.options.dry_run or not saved:
            return data
        started = connection.kubelet_start_time
        cpus = await self.corrector.allocatable_cpus(reply.cpu_ids, saved, started)
        missing = set(cpus).difference(reply.cpu_ids)
        reply.cpu_ids.extend(sorted(missing))
        return reply.SerializeToString() if missing else data

    async def _correct(self, answer: Answer) -> _Shared:
        reply = self._reader.read(answer.data)
        self.gate.check_list(reply, answer.connection)
        return _Shared(await self.corrector.correct(reply, answer), reply)
