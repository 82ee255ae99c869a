"""The fingerprint method that this node's exporter has published."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from shim.base.errors import FormatError
from shim.base.timing import Timing
from shim.kube.apiserver import ApiError
from shim.kube.node import parse_published
from shim.kube.node_api import ApiServer


class FingerprintMethod:
    def __init__(self, api: ApiServer, timing: Timing) -> None:
        self.value = ""  # Empty while the method is not known.
        self.on_change: Callable[[], None] = lambda: None
        self._api = api
        self._timing = timing
        self._asked_at = -math.inf
        self._asking = asyncio.Lock()

    async def refresh(self) -> None:
        """Ask for the method now and then. Without an answer, the last known method stands."""
        async with self._asking:  # A call that overlaps needs the answer too.
            if monotonic() >= self._asked_at + self._timing.sample:
                await self._ask()
                self._asked_at = monotonic()

    async def _ask(self) -> None:
        with suppress(ApiError, FormatError):
            data = await self._api.get_published_topology(timeout=self._timing.confirmation)
            before, self.value = self.value, parse_published(data).fingerprint_method
            if self.value != before:
                self.on_change()
