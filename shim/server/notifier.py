"""Tells exporters that the node has changed, once List shows it.

The API server hears of a pod before the kubelet does, so a signal sent on the event alone would
have the exporter read the old state and then sleep for its whole interval. So List is polled until
it shows the change. That is needless for a step that the kubelet itself has reported: it is
signalled at once, and List is polled only if the exporter's own call then fails or lacks it.

A scheduler with a cache takes the new figures at its next resync, but tries a waiting pod again
only when the published object changes. So signals can be repeated once a resync has passed.
"""

import asyncio
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import NoReturn

from shim.base import kubelet_files
from shim.base.errors import UsageError
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.corrections.decision import Decision
from shim.kubelet.client import CallError
from shim.model.pods import Pod, PodKey
from shim.program.clock import is_set_by
from shim.server.podwatch import PodWatch
from shim.server.service import PodResourcesService

log = logging.getLogger(__name__)

_FIRST_POLL = 0.1
_MAX_PENDING = 10_000


class NotifyFile:
    """An empty file whose times are changed. It is never replaced: that would end RTE's watch."""

    def __init__(self, path: Path, *directories: Path) -> None:
        self.path = path
        self.directories = directories

    @classmethod
    def for_nfd(cls, directory: Path) -> "NotifyFile":
        """NFD wants a directory that looks like the kubelet's."""
        return cls(directory / kubelet_files.CPU.path, directory / kubelet_files.DEVICE_PLUGINS)

    def touch(self) -> None:
        for directory in (self.path.parent, *self.directories):
            directory.mkdir(mode=0o755, parents=True, exist_ok=True)
        flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(self.path, flags, 0o644)
        try:
            os.utime(descriptor)
        finally:
            os.close(descriptor)


def notify_files(settings: Settings) -> list[NotifyFile]:
    files = [NotifyFile(settings.notify_file)] if settings.notify_file else []
    return files + ([NotifyFile.for_nfd(settings.notify_dir)] if settings.notify_dir else [])


class Notifier:
    def __init__(
        self,
        files: Sequence[NotifyFile],
        service: PodResourcesService,
        watch: PodWatch,
        timing: Timing,
        *,
        for_scheduler: bool,
    ) -> None:
        self.signals = 0
        self._files = files
        self._service = service
        self._watch = watch
        self._timing = timing
        self._repeats = timing.wake_repeats if for_scheduler else ()
        self._for_scheduler = for_scheduler
        self._settles_at: float | None = None
        self._repeat_at: list[float] = []
        self._pending: dict[PodKey, float] = {}  # By pod, the time of a change that List lacks.
        self._unsignalled: set[PodKey] = set()  # Pods whose change List should show by now.
        self._unread: dict[PodKey, float] = {}  # By pod, a signal that no exporter has read.
        self._is_due = False
        self._signalled: int | None = None  # The digest of what exporters were last woken for.
        self._news = asyncio.Event()
        self._broken: set[NotifyFile] = set()

    def create_files(self) -> None:
        for file in self._files:
            try:
                file.touch()
            except OSError as error:
                raise UsageError(
                    f"cannot create {file.path}: {error.strerror}; choose another path"
                ) from None

    def start_watching(self, latest: Decision | None) -> None:
        if self._files:
            self._signalled = _digest(latest) if latest else None
            self._watch.listeners.append(self._note_change)
            self._service.on_exporters_list = self._note_exporters_list

    def wake(self) -> None:
        """Wake the exporters for a change that List shows already."""
        if self._files:
            self._is_due = True
            self._news.set()

    def _note_change(self, key: PodKey, before: Pod | None) -> None:
        if self._for_scheduler and self._watch.arrivals.settled_at > monotonic():
            self._settles_at = self._watch.arrivals.settled_at
        if self._shows_at_once(before, self._pod(key)):
            self._pending.pop(key, None)
            self._unsignalled.add(key)
            self.wake()
        else:
            self._poll_for(key)

    def _shows_at_once(self, before: Pod | None, pod: Pod | None) -> bool:
        if not pod:
            return before is not None and before.terminated
        if before and _stage(before) == _stage(pod):  # Exporters may see no change.
            return False
        has_placeholder = self._for_scheduler and pod.pending_for_zones
        return pod.admitted or pod.terminated or has_placeholder

    def _poll_for(self, key: PodKey) -> None:
        if len(self._pending) < _MAX_PENDING:
            self._pending[key] = monotonic()
        self._news.set()

    def _note_exporters_list(self, arrived_at: float, decision: Decision | None) -> None:
        due = [key for key, signalled_at in self._unread.items() if signalled_at <= arrived_at]
        for key in due:
            del self._unread[key]
        missed = [key for key in due if not decision or not self._shows(decision, key)]
        for key in missed:
            self._poll_for(key)
        if due and decision and not missed:
            self._signalled = _digest(decision)

    def _note_pending_pods(self) -> None:
        """Poll List for the Pending pods: their holdings are now carried, with no event."""
        for key, pod in self._watch.cache.pods.items():
            if pod.pending_for_zones:
                self._poll_for(key)

    async def run(self) -> NoReturn:
        while True:
            await self._wait_for_work()
            if self._settles_at and self._settles_at <= monotonic():
                self._settles_at = None
                self._note_pending_pods()
            if self._is_due or (self._pending and await self._list_shows_a_change()):
                self._repeat_at = [monotonic() + delay for delay in self._repeats]
            elif self._repeat_at and self._repeat_at[0] <= monotonic():
                del self._repeat_at[0]
            else:
                continue
            self._signal()
            await asyncio.sleep(self._timing.wake_gap)

    async def _wait_for_work(self) -> None:
        deadlines = self._repeat_at[:1]
        if self._settles_at:
            deadlines.append(self._settles_at)
        if self._pending:
            # A pod can be bound and never listed, so the gaps grow with the wait.
            waited = monotonic() - max(self._pending.values())
            deadlines.append(monotonic() + min(max(waited / 2, _FIRST_POLL), self._timing.sample))
        await is_set_by(min(deadlines, default=None), self._news)
        self._news.clear()

    async def _list_shows_a_change(self) -> bool:
        asked_about = self._pending.copy()
        try:
            decision = await self._service.decision(monotonic() + self._timing.call)
        except CallError:
            return False
        shown = [key for key in asked_about if self._shows(decision, key)]
        if not shown:
            return False
        for key in shown:
            if self._pending.get(key) == asked_about[key]:  # Else the pod has changed again.
                del self._pending[key]
        before, self._signalled = self._signalled, _digest(decision)
        # A pod that came and went leaves the digest as it was, and an exporter may have seen it.
        return before != self._signalled or not all(map(self._pod, shown))

    def _pod(self, key: PodKey) -> Pod | None:
        pod = self._watch.cache.get(key)
        return None if not pod or pod.deleted else pod

    def _shows(self, decision: Decision, key: PodKey) -> bool:
        outcome, pod = decision.for_exporters.by_key.get(key), self._pod(key)
        listed_as_live = outcome is not None and outcome.status.may_be_live
        return listed_as_live == bool(pod and not pod.terminated)

    def _signal(self) -> None:
        self.signals += 1
        self._is_due = False
        if self._unsignalled:
            latest = [*self._unread, *self._unsignalled][-_MAX_PENDING:]
            self._unread = dict.fromkeys(latest, monotonic())
            self._unsignalled, self._signalled = set(), None
        for file in self._files:
            try:
                file.touch()
                self._broken.discard(file)
            except OSError as error:
                if file not in self._broken:
                    self._broken.add(file)
                    log.warning("cannot wake the exporter through %s: %s", file.path, error)


def _stage(pod: Pod) -> tuple[object, ...]:
    return pod.uid, pod.phase, pod.admitted, pod.terminated


def _digest(decision: Decision) -> int:
    """A hash of all that exporters and schedulers go by. A container's restart leaves it alone."""
    entries = frozenset(entry.raw for entry in decision.for_exporters.entries)
    pods = (decision.state.pods or {}).values()
    phases = frozenset((pod.uid, pod.phase) for pod in pods if not pod.deleted)
    return hash((entries, phases))
