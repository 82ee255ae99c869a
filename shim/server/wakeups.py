"""Tells exporters that the node has changed, once List shows it.

The API server hears of a pod before the kubelet does, so a signal sent on the event alone would
have the exporter read the old state and then sleep for its whole interval.
"""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NoReturn

from shim.core import checkpoints
from shim.core.correction import Correction
from shim.core.pods import PodKey
from shim.server.view import View
from shim.sources.kubelet import CallError
from shim.sources.podwatch import PodWatch
from shim.timing import Timing

log = logging.getLogger(__name__)

_EAGER_SECONDS, _EAGER_POLL, _PATIENT_POLL = 5.0, 0.1, 2.0
_MAX_PENDING = 10_000


class Bell:
    """An empty file whose times are changed. It is never replaced: that would end RTE's watch."""

    def __init__(self, file: Path, *directories: Path) -> None:
        self.file = file
        self._directories = (file.parent, *directories)

    @classmethod
    def for_nfd(cls, directory: Path) -> "Bell":
        """NFD wants a directory that looks like the kubelet's."""
        devices = (directory / checkpoints.DEVICES.path).parent
        return cls(directory / checkpoints.CPU.path, devices)

    def ring(self) -> None:
        for directory in self._directories:
            directory.mkdir(mode=0o755, parents=True, exist_ok=True)
        flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(self.file, flags, 0o644)
        try:
            os.utime(descriptor)
        finally:
            os.close(descriptor)


class Waker:
    def __init__(self, bells: Sequence[Bell], view: View, watch: PodWatch, timing: Timing) -> None:
        self.signals = 0
        self._bells = bells
        self._view = view
        self._cache = watch.cache
        self._timing = timing
        self._pending: set[PodKey] = set()
        self._news = asyncio.Event()
        self._last_news = 0.0
        self._broken: set[Bell] = set()

    def note(self, key: PodKey) -> None:
        if len(self._pending) < _MAX_PENDING:
            self._pending.add(key)
        self._last_news = monotonic()
        self._news.set()

    async def run(self) -> NoReturn:
        while True:
            await self._wait_for_work()
            self._news.clear()
            changed, self._pending = self._pending, set()
            shown: set[PodKey] = set()
            with suppress(CallError):
                correction = await self._view.correction(b"", monotonic() + self._timing.call)
                shown = {key for key in changed if self._shows(correction, key)}
            self._pending |= changed - shown
            if shown:
                self._ring()
                await asyncio.sleep(self._timing.wake_gap)

    async def _wait_for_work(self) -> None:
        eager = monotonic() - self._last_news < _EAGER_SECONDS
        poll = _EAGER_POLL if eager else _PATIENT_POLL
        with suppress(TimeoutError):
            async with asyncio.timeout(poll if self._pending else None):
                await self._news.wait()

    def _shows(self, correction: Correction, key: PodKey) -> bool:
        listed_as_live = key in correction.reply.by_key and key not in correction.dead
        live = key in self._cache.pods and key not in self._cache.terminated
        return listed_as_live == live

    def _ring(self) -> None:
        self.signals += 1
        for bell in self._bells:
            try:
                bell.ring()
                self._broken.discard(bell)
            except OSError as error:
                if bell not in self._broken:
                    self._broken.add(bell)
                    log.warning("cannot wake the exporter through %s: %s", bell.file, error)
