"""One list and one watch of this node's pods, kept going for ever.

The cache is fresh while a watch is open and not overdue. After that it is usable for
`max_staleness` more. A watch counts as open only once it has delivered an event or lasted a
moment, so a server that accepts each watch and then breaks it does not keep the cache fresh.

A watch that fails, ends early or brings not even a bookmark is followed by a list. After etcd is
restored, versions go back, and a watch from one that is now in the future is accepted and stays
silent. Only a list tells.
"""

import asyncio
import logging
import math
import random
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from time import monotonic
from typing import NoReturn

from shim.base.timing import Timing
from shim.kube.apiserver import ApiError
from shim.kube.backoff import Backoff
from shim.kube.node_api import ApiServer
from shim.kube.podlist import list_pods
from shim.kube.watch import Event
from shim.model.cache import PodCache
from shim.model.pods import Pod, PodKey

log = logging.getLogger(__name__)

_ANY_VERSION = "0"
_NO_ANSWER = "no answer has come from the API server"


class Arrivals:
    """Pods that take from a zone, and were bound or admitted moments ago.

    A scheduler that takes new figures forgets the pods that it has just bound. So while there is
    such a pod, nothing is done to make the fingerprints match.
    """

    def __init__(self, period: float) -> None:
        self._period = period
        self._pending: dict[PodKey, float] = {}  # When each pod's period ends, the latest last.
        self._last_end = -math.inf  # Of the pods that are no longer Pending.

    @property
    def settled_at(self) -> float:
        """A List that is sent from then on has no such pod."""
        return max(self._last_end, next(reversed(self._pending.values()), -math.inf))

    def note(self, key: PodKey, before: Pod | None, pod: Pod | None) -> None:
        if not pod or not pod.pending_for_zones:
            end = min(self._pending.pop(key, -math.inf), monotonic())
            self._last_end = max(self._last_end, end)
        elif not before or (before.uid, before.admitted) != (pod.uid, pod.admitted):
            self._pending.pop(key, None)
            self._pending[key] = monotonic() + self._period


class PodWatch:
    def __init__(self, api: ApiServer, *, max_staleness: float, timing: Timing) -> None:
        self.cache = PodCache()
        self.synced = asyncio.Event()
        # Gets a pod's name, and what the cache had under it before.
        self.on_change: Callable[[PodKey, Pod | None], None] = lambda key, before: None
        self.arrivals = Arrivals(timing.binding)
        self.failure = _NO_ANSWER  # Why it is not fresh, in words that may leave the node.
        self.restarts = Counter(renewed=0, expired=0, failed=0)
        self._api = api
        self._max_staleness = max_staleness
        self._timing = timing
        self._backoff = Backoff(*timing.backoff)
        self._version = _ANY_VERSION
        self._needs_list = True
        self._started = monotonic()
        self._fresh_until = -math.inf
        self._expiry: asyncio.TimerHandle | None = None
        self._reported: set[int] = set()
        self._expired = False

    @property
    def age(self) -> float:
        """Seconds since the cache was last fresh or, if it never was, since the start."""
        return max(0.0, monotonic() - max(self._fresh_until, self._started))

    @property
    def fresh(self) -> bool:
        return monotonic() < self._fresh_until

    @property
    def usable(self) -> bool:
        return monotonic() < self._fresh_until + self._max_staleness

    async def run(self) -> NoReturn:
        try:
            while True:
                try:
                    if self._needs_list:
                        await self._list()
                    await self._watch()
                    self.restarts["renewed"] += 1
                except ApiError as error:
                    self._note_failure(error)
                    await asyncio.sleep(self._backoff.next(error.retry_after))
        finally:
            if self._expiry:
                self._expiry.cancel()

    async def _list(self) -> None:
        pods, self._version = await list_pods(
            self._api, self._version, timeout=self._timing.request, known=self.cache.pods
        )
        self._needs_list = False
        before, is_first = self.cache.pods, not self.synced.is_set()
        changed = self.cache.replace(pods, monotonic())
        if is_first:  # What it has happened before our time.
            self.cache.rejections = dict.fromkeys(self.cache.rejections, 0)
        self._set_fresh_until(monotonic() + self._timing.watch_overdue)
        self.synced.set()
        for key in changed:
            if not is_first:
                self.arrivals.note(key, before.get(key), self.cache.get(key))
            self.on_change(key, before.get(key))

    async def _watch(self) -> None:
        seconds = random.randint(*self._timing.watch_length)
        timeout = seconds + self._timing.watch_overdue
        overdue, silent = monotonic() + timeout, True
        async with self._api.watch_pods(
            since=self._version, seconds=seconds, timeout=timeout
        ) as events:
            probation = asyncio.get_running_loop().call_later(
                self._timing.watch_probation, self._note_success, overdue
            )
            try:
                async for event in events:
                    self._apply(event)
                    silent = False
                    self._set_fresh_until(overdue)
            finally:
                probation.cancel()
        if monotonic() < probation.when():
            raise ApiError("the API server ended the pod watch at once")
        self._needs_list = silent or monotonic() < overdue - self._timing.watch_overdue - 1

    def _apply(self, event: Event) -> None:
        if event.type == "ERROR":
            raise ApiError("the API server ended the pod watch", event.code, quote=event.message)
        if event.pod:
            self._update(event.pod, is_deleted=event.type == "DELETED")
        self._version = event.version

    def _update(self, pod: Pod, *, is_deleted: bool) -> None:
        before = self.cache.get(pod.key)
        if is_deleted:
            self.cache.delete(pod, monotonic())
        elif not self.cache.put(pod):
            return
        self.arrivals.note(pod.key, before, self.cache.get(pod.key))
        self.on_change(pod.key, before)

    def _note_success(self, overdue: float) -> None:
        self._backoff.reset()
        self.failure = _NO_ANSWER
        self._set_fresh_until(overdue)
        if self._reported:
            self._reported.clear()
            log.info("the pod watch works again")

    def _note_failure(self, error: ApiError) -> None:
        self._needs_list = True
        self.failure = error.cause
        routine = error.status == HTTPStatus.GONE
        self.restarts["expired" if routine else "failed"] += 1
        if self.fresh:
            grace = self._timing.watch_overdue if routine else 0.0
            self._set_fresh_until(min(self._fresh_until, monotonic() + grace))
        if not routine and error.status not in self._reported:
            self._reported.add(error.status)
            log.warning("%s; retrying", error)

    def _set_fresh_until(self, moment: float) -> None:
        if moment == self._fresh_until:
            return
        self._fresh_until = moment
        if self._expired and self.usable:
            self._expired = False
            log.info("pod phases are known again; filtering")
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_at(
            moment + self._max_staleness, self.report_unusable, "are older than --max-staleness"
        )

    def report_unusable(self, why: str) -> None:
        if not self._expired:
            self._expired = True
            log.warning("pod phases %s; not filtering until the API server answers", why)
