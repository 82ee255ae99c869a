"""The kubelet's settings and the machine's layout, which hold until the kubelet restarts."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from shim.admission.start import cpus_reserved_now
from shim.base.errors import FormatError, MissingInputError
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.kube import node
from shim.kube.apiserver import ApiError
from shim.kube.node_api import ApiServer
from shim.kubelet import kubelet_settings, sysfs
from shim.model.kubelet_config import KubeletConfig
from shim.model.topology import CpuLayout, Distances, Topology

log = logging.getLogger(__name__)


class Facts(NamedTuple):
    kubelet_started: float
    config: KubeletConfig
    layout: CpuLayout | None
    distances: Distances | None
    reserved_cpus: frozenset[int] | None


@dataclass(eq=False)
class KubeletFacts:
    settings: Settings
    api: ApiServer
    topology: Topology
    timing: Timing
    _latest: Facts | None = None
    _next_attempt: float = 0.0
    _complaint: str = ""

    def reserved_cpus(self, kubelet_started: float) -> frozenset[int] | None:
        known = self._known(kubelet_started)
        return known.reserved_cpus if known else None

    async def learn(self, kubelet_started: float) -> Facts | None:
        if not self._known(kubelet_started) and monotonic() >= self._next_attempt:
            try:
                self._latest, self._complaint = await self._read(kubelet_started), ""
            except (ApiError, FormatError, MissingInputError) as error:
                self._next_attempt = monotonic() + self.timing.state_heartbeat
                if str(error) != self._complaint:
                    log.warning("cannot learn the kubelet's settings: %s", error)
                self._complaint = str(error)
        return self._known(kubelet_started)

    async def learn_reserved_cpus(self, kubelet_started: float) -> None:
        """The kubelets that leave CPUs out of allocatable refuse /configz, so that is no source."""
        if self.settings.kubelet_config_file or self.settings.kubelet_settings:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.timing.call / 2):
                    await self.learn(kubelet_started)

    def _known(self, kubelet_started: float) -> Facts | None:
        is_current = self._latest and self._latest.kubelet_started == kubelet_started
        return self._latest if is_current else None

    async def _read(self, kubelet_started: float) -> Facts:
        timeout = self.timing.call
        found = node.parse_node(await self.api.get_node(timeout=timeout))
        config = await kubelet_settings.find(self.settings, self.api, found, timeout=timeout)
        layout, distances = sysfs.read_machine(self.settings.sysfs)
        reserved = cpus_reserved_now(config.start, found, self.topology, layout)
        return Facts(kubelet_started, config, layout, distances, reserved)
