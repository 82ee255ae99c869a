"""Keeps the gauges current where no exporter calls. A scrape itself calls nobody."""

import asyncio
import math
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from shim.base.timing import Timing
from shim.corrections import balances
from shim.corrections.balances import Balance
from shim.kubelet.client import CallError
from shim.server.decision_log import DecisionLog
from shim.server.service import PodResourcesService

_MISSES_ALLOWED = 3


class ZoneSampler:
    def __init__(self, service: PodResourcesService, log: DecisionLog, timing: Timing) -> None:
        self._service = service
        self._log = log
        self._timing = timing
        self._balances: list[Balance] = []
        self._counted_at = -math.inf

    def balances(self) -> list[Balance]:
        """The zones' balances. Empty if they would be old, or might count dead pods."""
        decision, age = self._log.latest, monotonic() - self._log.latest_at
        if not decision or age > _MISSES_ALLOWED * self._timing.sample:
            return []
        state = decision.state
        if state.pods is None or state.pods_expired or state.allocatable is None:
            return []
        if monotonic() >= self._counted_at + self._timing.sample / 10:  # Anyone may scrape.
            self._balances = balances.of(state.allocatable, decision, state.topology)
            self._counted_at = monotonic()
        return self._balances

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._timing.sample)
            if monotonic() - self._log.latest_at > self._timing.sample / 2:
                with suppress(CallError):
                    await self._service.decision(monotonic() + self._timing.call)
