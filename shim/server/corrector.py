"""Gathers the node's state for one List of the kubelet, and calls `decide` on it.

The order matters: the kubelet's reply, the checkpoints, allocatable, the GETs, and last the pods
once more. Each input is newer than the reply that it is held against, or known to be unchanged.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import monotonic

from shim.base.timing import Timing
from shim.corrections.decision import Decision, Options, decide
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Holdings
from shim.model.reply import Reply
from shim.model.state import NodeState
from shim.model.topology import Topology
from shim.server.allocatable import AllocatableCache
from shim.server.decision_log import DecisionLog
from shim.server.fingerprint_method import FingerprintMethod
from shim.server.known_devices import KnownDevices
from shim.server.kubelet_facts import KubeletFacts
from shim.server.lookups import Lookups
from shim.server.podwatch import PodWatch
from shim.server.upstream import Answer


@dataclass(eq=False, kw_only=True)
class Corrector:
    watch: PodWatch
    checkpoints: CheckpointCache | None
    lookups: Lookups
    allocatable: AllocatableCache
    devices: KnownDevices
    facts: KubeletFacts
    method: FingerprintMethod
    topology: Topology
    log: DecisionLog
    options: Options
    timing: Timing
    _latest: tuple[NodeState, Decision] | None = None

    async def correct(self, reply: Reply, listed: Answer) -> Decision:
        """Decide for a reply. The decision of an earlier, equal reply may be reused."""
        received, connection = monotonic(), listed.connection
        current = await self.checkpoints.read() if self.checkpoints else None
        saved = current.checkpoints if current else None
        knows_health = await self.allocatable.refresh(listed, current and current.device_file)
        since = await self.lookups.valid_since(received, connection, current)
        lookups = self.lookups.found(since)

        def gather() -> NodeState:
            return NodeState(
                reply,
                self.watch.cache.pods if self.watch.synced.is_set() else None,
                saved,
                lookups,
                pods_expired=not self.watch.usable,
                kubelet_started=connection.kubelet_start_time,
                just_bound=listed.sent_at < self.watch.arrivals.settled_at,
                allocatable=self.allocatable.value,
                reserved_cpus=self.facts.reserved_cpus(connection.kubelet_start_time),
                health_unknown=not knows_health,
                known_devices=self.devices.read(),
                topology=self.topology,
                fingerprint_method=self.method.value,
            )

        decision = self._decide(gather())
        if decision.to_look_up:
            lookups = self.lookups.found(since)  # Deciding has pruned the outdated lookups.
            lookups |= await self.lookups.ask(decision.to_look_up, since)
            decision = self._decide(gather())
        is_stuck = self.log.unmatched_seconds > self.timing.sample
        may_matter = self.log.has_exporter and self.watch.fresh
        if may_matter and (is_stuck or decision.depends_on_fingerprint_method):
            await self.method.refresh()
            decision = self._decide(gather())
        if self.options.informer_mode:
            self.devices.add(decision.devices.known)
        self.watch.cache.sweep(decision.state.reply.by_key, monotonic())
        self.log.record(decision, pods_are_fresh=self.watch.fresh)
        return decision

    async def read_checkpoints(self) -> Checkpoints | None:
        return (await self.checkpoints.read()).checkpoints if self.checkpoints else None

    async def allocatable_cpus(
        self, offered: Iterable[int], saved: Checkpoints, started: float
    ) -> tuple[int, ...]:
        """The CPUs that the kubelet gives to pods, which do not depend on its List."""
        await self.facts.learn_reserved_cpus(started)
        state = NodeState(
            Reply([], {}, frozenset(), b""),
            checkpoints=saved,
            allocatable=Holdings(cpus=tuple(offered)),
            reserved_cpus=self.facts.reserved_cpus(started),
        )
        return (decide(state, self.options).state.allocatable or NOTHING).cpus

    def with_allocatable(self, decision: Decision, allocatable: Holdings | None) -> Decision:
        """The decision for an exporter that is about to get that allocatable."""
        state = replace(decision.state, allocatable=allocatable, known_devices=self.devices.read())
        decision = replace(decision, state=state)  # No outcome depends on those two fields.
        self.devices.add(decision.devices.known)
        return decision

    def _decide(self, state: NodeState) -> Decision:
        if not self._latest or self._latest[0] != state:
            self._latest = state, decide(state, self.options)
            self.lookups.prune(state)
        return self._latest[1]
