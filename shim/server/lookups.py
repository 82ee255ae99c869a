"""Makes the GETs that confirm a pod's end, and keeps what they said for as long as it holds.

A lookup lapses with its epoch: when the kubelet may have admitted a pod that the watch does not
know, since that pod may have taken a dead one's name. So a steady node makes no requests.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field
from time import monotonic

from shim.core.corrections import terminated
from shim.core.corrections.outcome import Outcome
from shim.core.model.holdings import Holdings
from shim.core.model.pods import Pod, PodKey, by_kubelet_uid
from shim.core.model.state import Lookup, NodeState
from shim.sources.apiserver import ApiError, ApiServer, get_pod
from shim.sources.backoff import Backoff
from shim.sources.checkpoints import Current
from shim.sources.kubelet import Connection
from shim.sources.podwatch import PodWatch
from shim.timing import Timing

log = logging.getLogger(__name__)

MAX_PARALLEL = 16
_MAX_QUEUED = 2000  # The rest are asked for by later calls.


@dataclass(slots=True)
class _Request:
    pod: Pod
    holdings: Holdings
    awaited_until: float
    task: asyncio.Task[None] | None = None
    repeat_at: float = 0.0


@dataclass(slots=True)
class Epoch:
    identity: Hashable
    lookups: dict[PodKey, Lookup] = field(default_factory=dict)
    requests: dict[PodKey, _Request] = field(default_factory=dict)

    def prune(self, state: NodeState) -> None:
        """A lookup that has lapsed once must not stand again for a later pod of that name."""
        pods, listed = state.pods or {}, state.reply.by_key
        for key, lookup in state.lookups.items():
            pod, entry = pods.get(key), listed.get(key)
            if not (
                pod
                and entry
                and entry.holds_anything
                and key not in state.reply.listed_twice
                and terminated.is_current(lookup, entry, pod, state.checkpoints)
            ):
                self.lookups.pop(key, None)


class Confirmations:
    def __init__(self, api: ApiServer, watch: PodWatch, timing: Timing) -> None:
        self.results = Counter(confirmed=0, refuted=0, failed=0)
        self._api = api
        self._watch = watch
        self._timing = timing
        self._epoch = Epoch(None)
        self._uids: Set[str] = frozenset()
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(MAX_PARALLEL)
        self._backoff = Backoff(*timing.confirmation_pause)
        self._paused_until = 0.0
        self._failing = False

    async def epoch(self, connection: Connection, current: Current | None) -> Epoch:
        uids = current.checkpoints.uids if current else self._uids
        identity = (connection, current and current.unreadable)
        # The kubelet and we hear of a new pod at about the same time.
        deadline = monotonic() + self._timing.watch_lag
        while (strangers := self._strangers(uids)) and monotonic() < deadline:
            await asyncio.sleep(0.01)
        if strangers or identity != self._epoch.identity:
            self._epoch = Epoch(identity)
        self._uids = uids
        return self._epoch

    async def ask(self, epoch: Epoch, state: NodeState, doubtful: Sequence[Outcome]) -> None:
        """Wait a moment at most. GETs that take longer go on, for the next call's benefit."""
        pods, before, now = state.pods or {}, epoch.requests, monotonic()
        epoch.requests = {}
        for outcome in doubtful[:_MAX_QUEUED]:
            entry = outcome.entry
            request, pod = before.get(entry.key), pods[entry.key]
            if not request or (request.pod.uid, request.holdings) != (pod.uid, entry.holdings):
                request = _Request(pod, entry.holdings, now)
            epoch.requests[entry.key] = request
        if not epoch.requests or not self._watch.fresh or now < self._paused_until:
            return
        for request in epoch.requests.values():
            if not request.task and now >= request.repeat_at:
                request.awaited_until = now + self._timing.confirmation
                request.task = asyncio.create_task(self._get(epoch, request))
                self._tasks.add(request.task)
                request.task.add_done_callback(self._tasks.discard)
        if running := {r.task: r.awaited_until for r in epoch.requests.values() if r.task}:
            await asyncio.wait(running, timeout=max(running.values()) - now)

    async def settle(self, *, timeout: float) -> bool:
        """Wait for the GETs that are under way, and return whether each has had an answer."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        return self._epoch.requests.keys() <= self._epoch.lookups.keys()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _strangers(self, uids: Set[str]) -> bool:
        """Whether a new UID is unknown to the watch, while there is anything for it to void."""
        if uids is self._uids or not (self._epoch.lookups or self._epoch.requests):
            return False
        new = uids - self._uids
        return bool(new) and not new <= by_kubelet_uid(self._watch.cache.pods.values()).keys()

    async def _get(self, epoch: Epoch, request: _Request) -> None:
        key = request.pod.key

        def lapsed() -> bool:
            return epoch is not self._epoch or epoch.requests.get(key) is not request

        try:
            async with self._slots:
                if monotonic() < self._paused_until or lapsed():
                    return
                found = await get_pod(self._api, key, timeout=self._timing.confirmation_request)
        except ApiError as error:
            self._note_failure(error)
            return
        finally:
            request.task = None
        self._backoff.reset()
        self._failing = False
        request.repeat_at = monotonic() + self._timing.confirmation
        if epoch.requests.get(key) is request:
            epoch.lookups[key] = Lookup(request.pod.uid, request.holdings, found)
        self.results["confirmed" if terminated.confirms(request.pod, found) else "refuted"] += 1

    def _note_failure(self, error: ApiError) -> None:
        self.results["failed"] += 1
        if monotonic() >= self._paused_until:
            self._paused_until = monotonic() + self._backoff.next(error.retry_after)
        if not self._failing:
            self._failing = True
            log.warning("%s; terminated pods stay listed until they can be confirmed", error)
