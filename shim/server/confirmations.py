"""Asks the API server, after the kubelet's reply, whether a pod really is dead.

Replies carry no UID, names are reused, and a watch can stall without a sign. So an entry that
holds resources goes only once a GET has confirmed it. A confirmation stands while the pod's UID,
the entry's holdings and the epoch stay the same, so a steady node makes no requests.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from time import monotonic

from shim.core import terminated
from shim.core.holdings import Holdings
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Reply
from shim.sources.apiserver import ApiError, ApiServer
from shim.sources.backoff import Backoff
from shim.timing import Timing

log = logging.getLogger(__name__)

MAX_PARALLEL = 16


@dataclass(slots=True)
class _Inquiry:
    suspect: Pod
    holdings: Holdings
    task: asyncio.Task[None] | None = None
    awaited_until: float = 0.0
    answered: bool = False
    confirmed: bool = False
    ask_again_at: float = 0.0
    namesake: Pod | None = None


@dataclass(frozen=True, slots=True)
class Verdicts:
    dead: dict[PodKey, Pod]
    namesakes: dict[PodKey, Pod]  # Live pods that the watch has not told of yet.


class Confirmations:
    def __init__(self, api: ApiServer, timing: Timing) -> None:
        self.results = Counter(confirmed=0, refuted=0, failed=0)
        self._api = api
        self._timing = timing
        self._epoch: Hashable = None
        self._inquiries: dict[PodKey, _Inquiry] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(MAX_PARALLEL)
        self._backoff = Backoff(*timing.confirmation_pause)
        self._paused_until = 0.0
        self._failing = False

    async def judge(
        self, reply: Reply, suspects: Pods, *, epoch: Hashable, may_ask: bool
    ) -> Verdicts:
        """Wait a moment at most. GETs that take longer go on, for the next call's benefit."""
        standing = self._inquiries if epoch == self._epoch else {}
        dead, inquiries = {}, {}
        for key, pod in suspects.items():
            entry = reply.by_key[key]
            if not entry.holds_anything:
                dead[key] = pod
                continue
            inquiry = standing.get(key)
            if not inquiry or inquiry.suspect.uid != pod.uid or inquiry.holdings != entry.holdings:
                inquiry = _Inquiry(pod, entry.holdings)
            inquiries[key] = inquiry
        self._epoch, self._inquiries = epoch, inquiries

        if may_ask and monotonic() >= self._paused_until:
            unsettled = [inquiry for inquiry in inquiries.values() if not inquiry.confirmed]
            if tasks := [task for inquiry in unsettled if (task := self._pursue(inquiry))]:
                latest = max(inquiry.awaited_until for inquiry in unsettled if inquiry.task)
                await asyncio.wait(tasks, timeout=latest - monotonic())

        namesakes = {}
        for key, inquiry in inquiries.items():
            if inquiry.confirmed:
                dead[key] = inquiry.suspect
            elif inquiry.namesake:
                namesakes[key] = inquiry.namesake
        return Verdicts(dead, namesakes)

    async def settle(self, *, timeout: float) -> bool:
        """Wait for the GETs that are under way, and return whether every question has an answer."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        return all(inquiry.answered for inquiry in self._inquiries.values())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _pursue(self, inquiry: _Inquiry) -> asyncio.Task[None] | None:
        if not inquiry.task and monotonic() >= inquiry.ask_again_at:
            inquiry.task = asyncio.create_task(self._ask(inquiry))
            inquiry.awaited_until = monotonic() + self._timing.confirmation
            self._tasks.add(inquiry.task)
            inquiry.task.add_done_callback(self._tasks.discard)
        return inquiry.task

    async def _ask(self, inquiry: _Inquiry) -> None:
        key = inquiry.suspect.key
        try:
            async with self._slots:
                # While this one queued, the server may have failed or the question lapsed.
                if monotonic() < self._paused_until or key not in self._inquiries:
                    return
                current = await self._api.get_pod(key, timeout=self._timing.confirmation_request)
        except ApiError as error:
            self._note_failure(error)
            return
        finally:
            inquiry.task = None
        self._backoff.reset()
        self._failing = False
        inquiry.answered = True
        inquiry.confirmed = terminated.confirms(inquiry.suspect, current)
        inquiry.namesake = current
        inquiry.ask_again_at = monotonic() + self._timing.confirmation
        self.results["confirmed" if inquiry.confirmed else "refuted"] += 1

    def _note_failure(self, error: ApiError) -> None:
        self.results["failed"] += 1
        if monotonic() >= self._paused_until:
            self._paused_until = monotonic() + self._backoff.next(error.retry_after)
        if not self._failing:
            self._failing = True
            log.warning("%s; terminated pods stay listed until they can be confirmed", error)
