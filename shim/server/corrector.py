"""Gathers the state of the node around a reply, and has it decided.

The order matters: the kubelet's reply, then the checkpoints, then the GETs, and last the pods once
more. Each input is newer than the reply that it is held against.
"""

from time import monotonic

from shim.core.corrections.decision import Decision, Options, decide
from shim.core.corrections.outcome import Status
from shim.core.model.reply import Reply
from shim.core.model.state import NodeState
from shim.server.confirmations import Confirmations
from shim.server.decision_log import DecisionLog
from shim.sources.checkpoints import CheckpointCache
from shim.sources.kubelet import Connection
from shim.sources.podwatch import PodWatch


class Corrector:
    def __init__(
        self,
        *,
        watch: PodWatch,
        checkpoints: CheckpointCache | None,
        confirmations: Confirmations,
        log: DecisionLog,
        options: Options,
    ) -> None:
        self._watch = watch
        self._checkpoints = checkpoints
        self._confirmations = confirmations
        self._log = log
        self._options = options

    async def correct(self, reply: Reply, connection: Connection) -> Decision:
        current = await self._checkpoints.read() if self._checkpoints else None
        epoch = await self._confirmations.epoch(connection, current)

        def decide_now() -> Decision:
            pods = self._watch.cache.pods if self._watch.usable else None
            saved = current.checkpoints if current else None
            return decide(NodeState(reply, pods, saved, epoch.lookups.copy()), self._options)

        decision = decide_now()
        epoch.prune(decision.state)
        doubtful = decision.listed_as(Status.UNCONFIRMED, Status.NAME_REUSED)
        await self._confirmations.ask(epoch, decision.state, doubtful)
        if doubtful:  # Meanwhile the watch may have told of a live pod, too.
            decision = decide_now()
        self._watch.cache.sweep(reply.by_key, monotonic())
        self._log.record(decision, pods_are_fresh=self._watch.fresh)
        return decision
