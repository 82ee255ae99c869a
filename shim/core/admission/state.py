"""What a node has for the next pod, once the kubelet has released what dead pods held."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shim.core.admission.bitmask import mask_of, zones_of
from shim.core.analysis import zones
from shim.core.analysis.inspection import Inspection
from shim.core.corrections import withheld
from shim.core.corrections.outcome import Status
from shim.core.model import holdings
from shim.core.model.holdings import Holdings, Zones
from shim.core.model.pods import Pod, PodKey, Resources
from shim.core.model.tally import tally
from shim.core.model.topology import CpuLayout, Topology

_Memory = Counter[tuple[int | None, str]]


class Holder(NamedTuple):
    key: PodKey
    pod: Pod | None
    held: Holdings  # With memory split by zone.
    hidden: Holdings  # The part of it that the kubelet does not list.
    groups: frozenset[int]  # The masks of its memory blocks.


@dataclass(frozen=True)
class Room:
    topology: Topology
    cpu_layout: CpuLayout | None
    zones: int
    allocatable: Holdings
    registered_resources: frozenset[str]
    unowned: Holdings
    holders: tuple[Holder, ...]
    saved_groups: Mapping[int, Zones]
    totals: Resources | None  # The Node's allocatable.

    @classmethod
    def of(cls, node: Inspection, *, without: Collection[PodKey] = ()) -> "Room":
        allocatable, saved = node.need_allocatable(), node.state.checkpoints
        topology = node.need_topology() if allocatable.cpus else node.topology
        holders = tuple(
            Holder(
                outcome.entry.key,
                outcome.pod,
                outcome.served.holdings,
                zones.hidden_in(outcome),
                frozenset(mask_of(b.zones) for b in zones.unsplit_holdings(outcome).memory),
            )
            for outcome in node.decision.outcomes
            if outcome.served
            and outcome.status is not Status.TERMINATED
            and outcome.entry.key not in without
        )
        known = [*topology.values(), *allocatable.zones({}), *(saved.groups if saved else ())]
        return cls(
            topology,
            node.snapshot.cpu_layout,
            mask_of(known) or 1,
            allocatable,
            saved.registered_resources if saved else frozenset(),
            withheld.unowned(saved, allocatable.cpus),
            holders,
            saved.groups if saved else {},
            (node.snapshot.node.allocatable or None) if node.snapshot.node else None,
        )

    @cached_property
    def taken(self) -> Holdings:
        return holdings.combine([self.unowned, *(holder.held for holder in self.holders)])

    @cached_property
    def free_cpus(self) -> frozenset[int]:
        return frozenset(self.allocatable.cpus).difference(self.taken.cpus) & self.topology.keys()

    @cached_property
    def memory_capacity(self) -> _Memory:
        return tally([Holdings(memory=self.allocatable.memory)], {})

    @cached_property
    def free_memory(self) -> _Memory:
        return self.memory_capacity - tally([Holdings(memory=self.taken.memory)], {})

    @cached_property
    def memory_groups(self) -> Mapping[int, int]:
        """Each zone's mask. One that was once in a wider group stays in it until it is empty."""
        masks = sorted(
            {mask for holder in self.holders for mask in holder.groups}, key=int.bit_count
        )
        return {
            zone: mask | mask_of(self.saved_groups.get(zone, ()))
            for mask in masks
            for zone in zones_of(mask)
        }

    @cached_property
    def devices(self) -> Mapping[str, Counter[int]]:
        """By resource, how many are attached to each mask. The unhealthy ones count if held."""
        both = Holdings(devices=self.allocatable.devices + self.taken.devices)
        return self._by_mask(both, excluding=frozenset())

    @cached_property
    def free_devices(self) -> Mapping[str, Counter[int]]:
        return self._by_mask(self.allocatable, excluding=self.taken.ids())

    def _by_mask(self, held: Holdings, *, excluding: frozenset[object]) -> dict[str, Counter[int]]:
        counts = {resource: Counter[int]() for resource in self.registered_resources}
        for device, attached in held.device_zones().items():
            counts.setdefault(device[0], Counter())[mask_of(attached)] += device not in excluding
        return counts
