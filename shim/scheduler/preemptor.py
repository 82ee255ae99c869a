"""Finds victims for a pod that no node takes, and has them evicted.

kube-scheduler preempts only where its own filters have refused. There it offers candidates, and
evicts what the preempt verb answers. Where only a zone lacks room it finds no victim, so the
extender evicts by itself. It does that only shortly after a call, which only the leader gets.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from time import monotonic
from typing import NoReturn

from shim.kube.apiserver import ApiError
from shim.model.pods import Pod
from shim.program.clock import time_for
from shim.scheduler.choices import Choices
from shim.scheduler.metrics import Metrics
from shim.scheduler.pending import PendingPod
from shim.scheduler.preemption import Candidate
from shim.scheduler.queue import Queue
from shim.scheduler.reservations import Kind
from shim.scheduler.search import ChangingError, Search
from shim.scheduler.writes import Writer, has_gone

log = logging.getLogger(__name__)

_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)

Offers = Mapping[str, Set[str]]  # By node, the victims that kube-scheduler would take there.


@dataclass(eq=False)
class _Attempt:
    search: Search
    is_valid: Callable[[], bool]  # Whether kube-scheduler's last call is recent enough to act on.
    not_before: float = 0.0
    is_evicting: bool = False
    by_verb: bool = False  # After the preempt verb, kube-scheduler's message names no zone.


@dataclass(eq=False)
class Preemptor:
    queue: Queue
    choices: Choices
    writer: Writer
    metrics: Metrics
    start_search: Callable[[PendingPod], Search]
    may_evict: bool = field(kw_only=True)

    def __post_init__(self) -> None:
        self._timing = self.queue.cluster.timing
        self._attempts: dict[str, _Attempt] = {}  # By the preemptor's UID.

    def note_refusal(self, pod: PendingPod, names: list[str]) -> None:
        """Begin an attempt for a pod that filter has refused on all these nodes."""
        if self.may_evict and pod.can_have_victims:
            self._attempt_for(pod).search.offers = dict.fromkeys(names, frozenset[str]())

    async def answer(self, pod: PendingPod, offers: Offers) -> Candidate | None:
        """The node and the victims for kube-scheduler to evict.

        kube-scheduler schedules nothing meanwhile, so a long search goes on after the answer.
        """
        attempt = self._attempt_for(pod)
        attempt.search.offers, attempt.by_verb = {**attempt.search.offers, **offers}, True
        patience = self._timing.preempt_verb if self.may_evict else self._timing.write
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._answer(attempt)
        except ApiError as error:
            log.warning("cannot look for victims for %s: %s", pod.key, error)
        finally:
            if not self.may_evict:
                self._finish(attempt)
        return None

    async def run(self) -> NoReturn:
        """Work on one attempt at a time, that of the pod with the highest priority first."""
        while True:
            now = monotonic()
            due = [each for each in self._attempts.values() if each.not_before <= now]
            if not due or not self.may_evict:
                await asyncio.sleep(self._timing.tick)
                continue
            attempt = min(due, key=lambda each: each.search.pod.rank)
            try:
                await self._take_up(attempt)
            except ChangingError:
                attempt.not_before = monotonic() + self._timing.tick
            except ApiError as error:
                log.warning("cannot preempt for %s: %s", attempt.search.pod.key, error)
                attempt.not_before = monotonic() + self._timing.backoff[0]
            await asyncio.sleep(0)

    def _attempt_for(self, pod: PendingPod) -> _Attempt:
        is_valid = time_for(self._timing.offer)
        if pod.uid not in self._attempts:
            not_before = monotonic() + self._timing.preempt_verb
            self._attempts[pod.uid] = _Attempt(self.start_search(pod), is_valid, not_before)
        self._attempts[pod.uid].is_valid = is_valid
        return self._attempts[pod.uid]

    async def _answer(self, attempt: _Attempt) -> Candidate | None:
        may_wait = time_for(self._timing.settling)
        while may_wait() and not attempt.is_evicting:
            with suppress(ChangingError):
                found = await self._decide(attempt)
                self._finish(attempt)
                victims = found.victims if found else ()
                self.metrics.victims.labels("kube-scheduler").inc(len(victims))
                return found
            await asyncio.sleep(self._timing.tick)
        return None

    async def _take_up(self, attempt: _Attempt) -> None:
        if not attempt.is_valid():
            if self._is_wanted(attempt):  # The next call of filter begins a new attempt.
                self.queue.waiting.wake(attempt.search.pod)
            self._finish(attempt)
            return
        found = await self._decide(attempt)
        if found and found.victims:
            attempt.is_evicting = True
            try:
                await self._evict(attempt, found)
            finally:
                attempt.is_evicting = False
        self._finish(attempt)

    async def _decide(self, attempt: _Attempt) -> Candidate | None:
        """Search, and reserve the room that was found. Raises ChangingError to be called again."""
        pod, search = attempt.search.pod, attempt.search
        found = await search.run() if self._is_wanted(attempt) else None
        await self.choices.settle()
        if not self._is_wanted(attempt):
            return None
        if attempt.is_evicting or (found and not search.still_holds(found)):
            raise ChangingError
        if found:
            self.queue.preempt(pod, found.node, [each.uid for each in found.victims])
        else:
            self.queue.note_no_victims(pod, search.promising)
        if not found and attempt.by_verb:
            await self._tell_that_no_eviction_helps(pod, search.offers)
        result = "no-help" if not found else "victims" if found.victims else "leaving-pods"
        self.metrics.preemptions.labels(result).inc()
        return found

    def _is_wanted(self, attempt: _Attempt) -> bool:
        pod = attempt.search.pod
        is_current = self._attempts.get(pod.uid) is attempt
        return is_current and pod in self.queue.waiting and Kind.WAITING not in pod.reservations

    async def _evict(self, attempt: _Attempt, found: Candidate) -> None:
        """Evict the victims. That cannot be undone, so each step that can fail comes first."""
        pod, search = attempt.search.pod, attempt.search
        try:
            for victim in found.victims:
                await self._check_deletion(search, victim.seen.pod)
            await self.writer.nominate(pod, found.node)
            await self.choices.settle()
            if not self._is_wanted(attempt) or not search.still_holds(found):
                raise ChangingError
            if not attempt.is_valid():
                self.queue.waiting.wake(pod)
                raise ChangingError
        except (ApiError, ChangingError):
            if not self.queue.cluster.node(found.node).leaving:
                pod.unreserve(Kind.PREEMPTED)
            elif pod.reserved_node(Kind.PREEMPTED) == found.node:
                pod.reserve(Kind.PREEMPTED, found.node)  # The leaving pods' room stays reserved.
            raise
        for victim in found.victims:
            log.info("evicting %s from %s for %s", victim.seen.pod.key, found.node, pod.key)
            await self.writer.evict(victim.seen.pod, pod, found.node)
            self.metrics.victims.labels("extender").inc()

    async def _check_deletion(self, search: Search, victim: Pod) -> None:
        try:
            await self.writer.delete(victim, is_dry_run=True)
        except ApiError as error:
            if has_gone(error):
                raise ChangingError from None
            if error.status in _REFUSALS:
                search.spared.add(victim.uid)  # A policy or a webhook guards the victim.
            raise

    async def _tell_that_no_eviction_helps(self, pod: PendingPod, offers: Offers) -> None:
        causes = Counter(cause.text for name in offers if (cause := pod.judge(name).cause))
        text = "".join(f"{cause}, and " for cause, _ in causes.most_common(1))
        text += "no eviction of pods of lower priority would help"
        if pod.last_event != hash(text):
            pod.last_event = hash(text)
            await self.writer.tell_of_failure(pod, text)

    def _finish(self, attempt: _Attempt) -> None:
        if self._attempts.get(attempt.search.pod.uid) is attempt:
            del self._attempts[attempt.search.pod.uid]
