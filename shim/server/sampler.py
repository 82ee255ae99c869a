"""Keeps the zones' gauges current where no exporter calls. A scrape itself calls nobody."""

import asyncio
import math
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from shim import limits
from shim.core.analysis import zones
from shim.core.analysis.zones import Balance
from shim.core.corrections.decision import Audience
from shim.core.model import holdings
from shim.core.model.holdings import Holdings
from shim.core.model.topology import Topology
from shim.errors import FormatError
from shim.formats.replies import parse_allocatable
from shim.server.decision_log import DecisionLog
from shim.server.service import PodResourcesService
from shim.sources.kubelet import CallError
from shim.timing import Timing

_MISSES_ALLOWED = 3
_MAX_ALLOCATABLE_BYTES = 2 * limits.MIB  # It stays in memory, decoded.


class ZoneSampler:
    def __init__(
        self, service: PodResourcesService, log: DecisionLog, topology: Topology, timing: Timing
    ) -> None:
        self.topology = topology
        self._service = service
        self._log = log
        self._timing = timing
        self._allocatable: Holdings | None = None
        self._balances: list[Balance] = []
        self._counted_at = -math.inf

    def balances(self) -> list[Balance]:
        """None at all, rather than old ones, or ones that dead pods may be part of."""
        decision, age = self._log.latest, monotonic() - self._log.latest_at
        if not decision or decision.state.pods is None or self._allocatable is None:
            return []
        if age > _MISSES_ALLOWED * self._timing.sample:
            return []
        if monotonic() >= self._counted_at + self._timing.sample / 10:  # Anyone may scrape.
            self._balances = zones.balances(self._allocatable, decision, self.topology)
            self._counted_at = monotonic()
        return self._balances

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._timing.sample)
            if monotonic() - self._log.latest_at > self._timing.sample / 2:
                with suppress(CallError):
                    await self._service.decision(monotonic() + self._timing.call)
            await self.read_allocatable(self._timing.call)

    async def read_allocatable(self, timeout: float) -> None:
        try:
            data = await self._service.allocatable(Audience.HOLDERS, b"", monotonic() + timeout)
            fits = len(data) <= _MAX_ALLOCATABLE_BYTES
            self._allocatable = holdings.from_message(parse_allocatable(data)) if fits else None
        except (CallError, FormatError):
            self._allocatable = None
