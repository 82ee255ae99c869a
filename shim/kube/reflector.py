"""One list and one watch of a collection, kept going for ever.

What a reflector has told is fresh while a watch is open and not overdue. A watch counts as open
only once it has delivered an event or lasted a moment, so a server that accepts each watch and then
breaks it does not keep anything fresh.

A watch that fails, ends early or brings not even a bookmark is followed by a list. After etcd is
restored, versions go back, and a watch from one that is now in the future is accepted and stays
silent. Only a list tells.
"""

import asyncio
import logging
import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from http import HTTPStatus
from time import monotonic
from typing import NoReturn

from msgspec import Raw

from shim.base.timing import Timing
from shim.kube import watch
from shim.kube.apiserver import ApiError, Session
from shim.kube.backoff import Backoff
from shim.kube.watch import Collection

log = logging.getLogger(__name__)

_ANY_VERSION = "0"
_NO_ANSWER = "no answer has come from the API server"


class Reflector(ABC):
    def __init__(self, api: Session, collection: Collection, timing: Timing) -> None:
        self.collection = collection
        self.version = _ANY_VERSION
        self.synced = asyncio.Event()
        self.failure = _NO_ANSWER  # Why it is not fresh, in words that may leave the node.
        self.restarts = Counter(renewed=0, expired=0, failed=0)
        self._api = api
        self._timing = timing
        self._backoff = Backoff(*timing.backoff)
        self._needs_list = True
        self._fresh_until = -math.inf
        self._reported: set[int] = set()

    @abstractmethod
    async def _list(self) -> str:
        """Take in the whole collection, and return its version."""

    @abstractmethod
    def _apply(self, data: Raw, *, is_deleted: bool) -> None:
        """Take in the object of one event."""

    @property
    def fresh(self) -> bool:
        return monotonic() < self._fresh_until

    async def run(self) -> NoReturn:
        while True:
            try:
                if self._needs_list:
                    self.version, self._needs_list = await self._list(), False
                    self._set_fresh_until(monotonic() + self._timing.watch_overdue)
                    self.synced.set()
                await self._watch()
                self.restarts["renewed"] += 1
            except ApiError as error:
                self._note_failure(error)
                await asyncio.sleep(self._backoff.next(error.retry_after))

    async def _watch(self) -> None:
        seconds = random.randint(*self._timing.watch_length)
        timeout = seconds + self._timing.watch_overdue
        overdue, silent = monotonic() + timeout, True
        async with watch.opened(
            self._api, self.collection, since=self.version, seconds=seconds, timeout=timeout
        ) as events:
            probation = asyncio.get_running_loop().call_later(
                self._timing.watch_probation, self._note_success, overdue
            )
            try:
                async for event in events:
                    if event.type != "BOOKMARK":
                        self._apply(event.object, is_deleted=event.type == "DELETED")
                    self.version, silent = event.version, False
                    self._set_fresh_until(overdue)
            finally:
                probation.cancel()
        if monotonic() < probation.when():
            raise ApiError(f"the API server ended {self.collection.watch_name} at once")
        self._needs_list = silent or monotonic() < overdue - self._timing.watch_overdue - 1

    def _note_success(self, overdue: float) -> None:
        self._backoff.reset()
        self.failure = _NO_ANSWER
        self._set_fresh_until(overdue)
        if self._reported:
            self._reported.clear()
            log.info("%s works again", self.collection.watch_name)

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
        self._fresh_until = moment
