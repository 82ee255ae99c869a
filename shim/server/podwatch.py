"""The watch of this node's pods. When it fails, the last known pods stay usable for a while."""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import NoReturn

from msgspec import Raw

from shim.base.timing import Timing
from shim.kube import pods
from shim.kube.node_api import ApiServer
from shim.kube.reflector import Reflector
from shim.model.cache import PodCache
from shim.model.pods import Pod, PodKey

log = logging.getLogger(__name__)


class Arrivals:
    """Pods that take from a zone, and were bound or admitted moments ago.

    A scheduler that takes new figures forgets the pods that it has just bound. So while there is
    such a pod, nothing is done to make the fingerprints match.
    """

    def __init__(self, period: float) -> None:
        self._period = period
        self._pending: dict[PodKey, float] = {}  # When each pod's period ends, the latest last.
        self._last_end = -math.inf  # The latest end of a period of a pod that has left Pending.

    @property
    def settled_at(self) -> float:
        """The time from which a List that is sent has no pod that has only just come."""
        return max(self._last_end, next(reversed(self._pending.values()), -math.inf))

    def note(self, key: PodKey, before: Pod | None, pod: Pod | None) -> None:
        if not pod or not pod.pending_for_zones:
            end = min(self._pending.pop(key, -math.inf), monotonic())
            self._last_end = max(self._last_end, end)
        elif not before or (before.uid, before.admitted) != (pod.uid, pod.admitted):
            self._pending.pop(key, None)
            self._pending[key] = monotonic() + self._period


class PodWatch(Reflector):
    _api: ApiServer

    def __init__(self, api: ApiServer, *, max_staleness: float, timing: Timing) -> None:
        super().__init__(api, api.pods, timing)
        self.cache = PodCache()
        # Each listener gets a changed pod's name, and the pod that the cache had under it before.
        self.listeners: list[Callable[[PodKey, Pod | None], None]] = []
        self.arrivals = Arrivals(timing.binding)
        self._max_staleness = max_staleness
        self._started = monotonic()
        self._expiry: asyncio.TimerHandle | None = None
        self._expired = False

    @property
    def age(self) -> float:
        """Seconds since the cache was last fresh or, if it never was, since the start."""
        return max(0.0, monotonic() - max(self._fresh_until, self._started))

    @property
    def usable(self) -> bool:
        return monotonic() < self._fresh_until + self._max_staleness

    async def run(self) -> NoReturn:
        try:
            await super().run()
        finally:
            if self._expiry:
                self._expiry.cancel()

    async def _list(self) -> str:
        listed, version = await self._api.list_pods(
            self.version, timeout=self._timing.request, known=self.cache.pods
        )
        before, is_first = self.cache.pods, not self.synced.is_set()
        changed = self.cache.replace(listed, monotonic())
        if is_first:  # The pods of the first list came before the shim started.
            self.cache.rejections = dict.fromkeys(self.cache.rejections, 0)
        for key in changed:
            if not is_first:
                self.arrivals.note(key, before.get(key), self.cache.get(key))
            self._tell(key, before.get(key))
        return version

    def _apply(self, data: Raw, *, is_deleted: bool) -> None:
        pod = pods.parse_pod(data)
        before = self.cache.get(pod.key)
        if is_deleted:
            self.cache.delete(pod, monotonic())
        elif not self.cache.put(pod):
            return
        self.arrivals.note(pod.key, before, self.cache.get(pod.key))
        self._tell(pod.key, before)

    def _tell(self, key: PodKey, before: Pod | None) -> None:
        for listener in self.listeners:
            listener(key, before)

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
