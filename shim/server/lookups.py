"""Makes the GETs of single pods, and keeps what they found for as long as it holds.

A lookup counts for a reply if it was sent after that reply came. It counts for later replies too,
so a steady node makes no requests. It is invalid once the kubelet may have admitted a pod that the
watch does not know, since that pod may have taken a name:

- the shim has a new connection to the kubelet;
- the checkpoints have a new UID that the watch does not report in time;
- an unreadable checkpoint is written or, with the reader away, may have been.

An invalid lookup drops no pod. If it found a live pod, that pod stands until the next one is back.

Calls overlap, and their replies may differ. So each keeps the lookups that it has found or asked
for: what another call prunes is lost to later calls only.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from time import monotonic

from shim.base.timing import Timing
from shim.corrections import terminated
from shim.kube.apiserver import ApiError
from shim.kube.backoff import Backoff
from shim.kube.node_api import ApiServer
from shim.kubelet.checkpoint_cache import Current
from shim.kubelet.client import Connection
from shim.model.pods import PodKey, by_kubelet_uid
from shim.model.reply import Entry
from shim.model.state import Lookup, NodeState
from shim.server.podwatch import PodWatch

log = logging.getLogger(__name__)

MAX_PARALLEL = 16
_MAX_QUEUED = 2000  # Later calls ask for the pods that find no place in the queue.


@dataclass(slots=True, eq=False)
class _Get:
    key: PodKey
    lookup: Lookup  # The lookup has no pod until the GET is answered.
    due: float
    wanted_until: float = 0.0  # When the last of its callers stops waiting.
    sent_at: float = math.inf
    is_answered: bool = False
    is_pruned: bool = False


class Lookups:
    def __init__(self, api: ApiServer, watch: PodWatch, timing: Timing) -> None:
        self.results = Counter(confirmed=0, refuted=0, failed=0)
        self.failure = ""  # Why the latest GET failed, in words that may leave the node.
        self._api = api
        self._watch = watch
        self._timing = timing
        self._answered: dict[PodKey, _Get] = {}
        self._under_way: dict[_Get, asyncio.Task[None]] = {}
        self._newest: dict[PodKey, _Get] = {}
        self._unsent: dict[PodKey, _Get] = {}
        self._not_before: dict[tuple[PodKey, str], float] = {}  # By name and watched UID.
        self._invalidated_at = -math.inf
        self._circumstances: Hashable = None
        self._uids: Set[str] = frozenset()
        self._slots = asyncio.Semaphore(MAX_PARALLEL)
        self._backoff = Backoff(*timing.confirmation_pause)
        self._paused_until = 0.0

    async def valid_since(
        self, received: float, connection: Connection, current: Current | None
    ) -> float:
        """The time from which a lookup counts for the reply that came at `received`."""
        uids = current.checkpoints.uids if current else self._uids
        circumstances = (connection, current and current.unreadable)
        # The kubelet and we hear of a new pod at about the same time.
        deadline = monotonic() + self._timing.watch_lag
        while self._has_unwatched(uids) and monotonic() < deadline:
            await asyncio.sleep(0.01)
        if self._has_unwatched(uids) or circumstances != self._circumstances:
            self._invalidated_at = monotonic()
        self._uids, self._circumstances = uids, circumstances
        return min(self._invalidated_at, received)

    def found(self, since: float) -> dict[PodKey, Lookup]:
        return {
            key: get.lookup
            for key, get in self._answered.items()
            if get.sent_at >= since or get.lookup.live_pod
        }

    def prune(self, state: NodeState) -> None:
        """Drop each lookup that no longer fits its entry, lest it stand for a later pod."""
        for gets in (self._answered, self._newest):
            for key, get in list(gets.items()):
                if not terminated.is_current(get.lookup, key, state):
                    del gets[key]
        now = monotonic()
        self._not_before = {pod: at for pod, at in self._not_before.items() if at > now}
        for get in self._under_way:
            if not terminated.is_current(get.lookup, get.key, state):
                get.is_pruned = True

    async def ask(self, entries: Sequence[Entry], since: float) -> dict[PodKey, Lookup]:
        """Look the entries up, waiting a moment at most. Slower GETs go on, for the next call."""
        if monotonic() < self._paused_until:
            return {}
        if not self._watch.fresh:  # The API server is in trouble, so ask only what cannot wait.
            entries = [entry for entry in entries if self._has_unknown_holder(entry)]
        unanswered = [entry for entry in entries if not self._is_answered(entry.key, since)]
        gets = [self._get_for(entry, since) for entry in unanswered[:_MAX_QUEUED]]
        if gets:
            deadline = max(monotonic(), *(get.due for get in gets)) + self._timing.confirmation
            for get in gets:
                get.wanted_until = deadline
            await asyncio.wait(
                [self._under_way[get] for get in gets], timeout=deadline - monotonic()
            )
        return {get.key: get.lookup for get in gets if get.is_answered}

    async def settle(self, *, timeout: float) -> bool:
        """Wait for the GETs that are under way, and return whether each has had an answer."""
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=timeout)
        return self._newest.keys() <= self._answered.keys()

    def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()

    def _has_unwatched(self, uids: Set[str]) -> bool:
        """Whether the checkpoints have a new UID that the watch lacks, which outdates lookups."""
        if uids is self._uids or not (self._answered or self._under_way):
            return False
        new = uids - self._uids
        return bool(new) and not new <= by_kubelet_uid(self._watch.cache.pods.values()).keys()

    def _has_unknown_holder(self, entry: Entry) -> bool:
        return self._watch.synced.is_set() and not self._watch.cache.get(entry.key)

    def _is_answered(self, key: PodKey, since: float) -> bool:
        return key in self._answered and self._answered[key].sent_at >= since

    def _get_for(self, entry: Entry, since: float) -> _Get:
        """Callers share a GET that will count for them, so at most one GET waits for each name."""
        key = entry.key
        last = self._newest.get(key)
        if last and last in self._under_way and last.sent_at >= since:
            return last
        lookup = Lookup.of(entry, self._watch.cache.get(key), None)
        if get := self._unsent.get(key):
            get.lookup, get.is_pruned = lookup, False
        else:
            due = max(monotonic(), self._not_before.get((key, lookup.uid), 0.0))
            get = self._unsent[key] = _Get(key, lookup, due)
            self._under_way[get] = task = asyncio.create_task(self._send(get))
            task.add_done_callback(lambda _: self._under_way.pop(get))
        self._not_before[key, lookup.uid] = get.due + self._timing.lookup_gap
        self._newest[key] = get
        return get

    async def _send(self, get: _Get) -> None:
        await asyncio.sleep(get.due - monotonic())
        async with self._slots:
            del self._unsent[get.key]
            is_useless = get.is_pruned and monotonic() > get.wanted_until
            if is_useless or monotonic() < self._paused_until:
                return
            get.sent_at, timeout = monotonic(), self._timing.confirmation_request
            try:
                found = await self._api.look_up(get.key, timeout=timeout)
            except ApiError as error:
                self._note_failure(error)
                return
        self._backoff.reset()
        self.failure = ""
        get.lookup = get.lookup._replace(found=found)
        get.is_answered = True
        if not get.is_pruned and not self._is_answered(get.key, get.sent_at):
            self._answered[get.key] = get
        self.results["refuted" if get.lookup.live_pod else "confirmed"] += 1

    def _note_failure(self, error: ApiError) -> None:
        self.results["failed"] += 1
        if monotonic() >= self._paused_until:
            self._paused_until = monotonic() + self._backoff.next(error.retry_after)
        if not self.failure:
            log.warning("%s; terminated pods stay listed until they can be confirmed", error)
        self.failure = error.cause
