"""Gathers the state of the node around a reply, and has it decided.

The order matters: the kubelet's reply, the checkpoints, allocatable, the GETs, and last the pods
once more. Each input is newer than the reply that it is held against.
"""

from time import monotonic

from shim.core.corrections.decision import Decision, Options, decide
from shim.core.corrections.outcome import Status
from shim.core.model.reply import Reply
from shim.core.model.state import NodeState
from shim.core.model.topology import Topology
from shim.server.allocatable import AllocatableCache, KnownDevices
from shim.server.decision_log import DecisionLog
from shim.server.lookups import Confirmations
from shim.sources.checkpoints import CheckpointCache
from shim.sources.kubelet import Connection
from shim.sources.podwatch import PodWatch
from shim.sources.published import FingerprintMethod
from shim.timing import Timing


class Corrector:
    def __init__(
        self,
        *,
        watch: PodWatch,
        checkpoints: CheckpointCache | None,
        confirmations: Confirmations,
        log: DecisionLog,
        allocatable: AllocatableCache,
        devices: KnownDevices,
        method: FingerprintMethod,
        topology: Topology,
        options: Options,
        timing: Timing,
    ) -> None:
        self._watch = watch
        self._checkpoints = checkpoints
        self._confirmations = confirmations
        self._log = log
        self._allocatable = allocatable
        self._devices = devices
        self._method = method
        self._topology = topology
        self._options = options
        self._timing = timing
        # The latest decision, if it left nothing to ask. An equal state would leave nothing either.
        self._settled: Decision | None = None

    async def correct(self, reply: Reply, connection: Connection) -> Decision:
        """The decision may be one that was made for an earlier, equal reply."""
        received = monotonic()
        current = await self._checkpoints.read() if self._checkpoints else None
        saved = current.checkpoints if current else None
        allocatable = await self._allocatable.read(connection, saved)
        epoch = await self._confirmations.epoch(connection, current)

        def gather() -> NodeState:
            pods = self._watch.cache.pods if self._watch.usable else None
            return NodeState(
                reply,
                pods,
                saved,
                epoch.lookups.copy(),
                just_bound=received < self._watch.last_arrival + self._timing.binding,
                allocatable=allocatable,
                known_devices=self._devices.value,
                topology=self._topology,
                fingerprint_method=self._method.value,
            )

        state, decision = gather(), self._settled
        if not decision or decision.state != state:
            decision = decide(state, self._options)
            epoch.prune(state)
            doubtful = decision.listed_as(Status.UNCONFIRMED, Status.NAME_REUSED)
            self._settled = None if doubtful else decision
            await self._confirmations.ask(epoch, state, doubtful)
            if doubtful:  # Meanwhile the watch may have told of a live pod, too.
                decision = decide(gather(), self._options)
        stuck = self._log.unmatched_seconds > self._timing.sample
        if self._watch.fresh and (stuck or decision.depends_on_fingerprint_method):
            await self._method.refresh()
            if self._method.value != decision.state.fingerprint_method:
                decision = decide(gather(), self._options)
        if self._options.informer_mode:
            self._devices.update(decision.known_devices)
        self._watch.cache.sweep(decision.state.reply.by_key, monotonic())
        self._log.record(decision, pods_are_fresh=self._watch.fresh)
        return decision
