"""What the kubelet knows when the next pod comes, once it has released what dead pods held."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shim.admission.bitmask import mask_of, zones_of
from shim.model import holdings
from shim.model.holdings import NOTHING, ExclusiveId, Holdings, Zones
from shim.model.pods import Pod, PodKey, Resources
from shim.model.tally import Tally, tally
from shim.model.topology import CpuLayout, Distances, Topology, cpus_of_zones


class ActivePod(NamedTuple):
    key: PodKey
    pod: Pod | None
    held: Holdings  # With memory split by zone.
    hidden: Holdings = NOTHING  # The part of it that the kubelet does not list.
    memory_affinities: frozenset[int] = frozenset()  # Of its blocks, as they were granted.


@dataclass(frozen=True, kw_only=True)
class KubeletState:
    topology: Topology
    allocatable: Holdings
    cpu_layout: CpuLayout | None = None
    distances: Distances | None = None
    active_pods: tuple[ActivePod, ...] = ()
    unowned: Holdings = NOTHING  # What the checkpoints keep for no pod.
    # Kubelets before 1.32 can book a block in another zone than its own, and go by their books.
    unbooked: Tally = field(default_factory=Tally)
    registered_resources: frozenset[str] = frozenset()
    saved_cells: Mapping[int, Zones] = field(default_factory=dict)
    totals: Resources | None = None  # The Node's allocatable.
    capacity: Resources | None = None  # The Node's, which has unhealthy devices too.

    @cached_property
    def all_zones(self) -> int:
        return (
            mask_of([*self.topology.values(), *self.allocatable.zones({}), *self.saved_cells]) or 1
        )

    @cached_property
    def cpus_of_zones(self) -> tuple[frozenset[int], ...]:
        return cpus_of_zones(self.topology)

    @cached_property
    def cpus_in_each_zone(self) -> Counter[int]:
        """By the zone's bit."""
        return Counter(1 << zone for zone in self.topology.values())

    @cached_property
    def zones_of_sockets(self) -> list[int]:
        sockets = self.cpu_layout.sockets if self.cpu_layout else ()
        return [mask_of(Holdings(tuple(cpus)).zones(self.topology)) for cpus in sockets]

    @cached_property
    def cpus_of_unreserved_cores(self) -> frozenset[int]:
        assignable, cores = (
            set(self.allocatable.cpus),
            self.cpu_layout.cores if self.cpu_layout else (),
        )
        return frozenset().union(*(core for core in cores if core <= assignable))

    @cached_property
    def taken(self) -> Holdings:
        return holdings.combine([self.unowned, *(each.held for each in self.active_pods)])

    @cached_property
    def free_cpus(self) -> frozenset[int]:
        return (
            frozenset(self.allocatable.cpus).difference(self.taken.cpus).intersection(self.topology)
        )

    @cached_property
    def memory_capacity(self) -> Tally:
        return tally([Holdings(memory=self.allocatable.memory)], {})

    @cached_property
    def free_memory(self) -> Tally:
        booked = tally([Holdings(memory=self.taken.memory)], {}) - self.unbooked
        return self.memory_capacity - booked

    @cached_property
    def memory_groups(self) -> Mapping[int, int]:
        """The group of each zone that has a block. The kubelet goes by the cells that it saved."""
        affinities = set[int]().union(*(each.memory_affinities for each in self.active_pods))
        groups = {}
        for affinity in sorted(affinities, key=int.bit_count):
            for zone in zones_of(affinity):
                groups[zone] = mask_of(self.saved_cells.get(zone, ())) or affinity
        return groups

    @cached_property
    def all_devices(self) -> Mapping[str, Counter[int]]:
        """By resource, how many are attached to each set of zones. Unhealthy ones count if held."""
        both = Holdings(devices=self.allocatable.devices + self.taken.devices)
        return self._count_devices(both, excluding=frozenset())

    @cached_property
    def free_devices(self) -> Mapping[str, Counter[int]]:
        return self._count_devices(self.allocatable, excluding=self.taken.ids())

    def unseen_devices(self, resource: str) -> int:
        """Those that are unhealthy and held by nobody, so that no input tells their zones."""
        return max(
            0, int((self.capacity or {}).get(resource, 0)) - self.all_devices[resource].total()
        )

    def has_healthy(self, resource: str) -> bool:
        return any(device.resource == resource for device in self.allocatable.devices)

    def _count_devices(
        self, held: Holdings, *, excluding: Set[ExclusiveId]
    ) -> dict[str, Counter[int]]:
        counts = {resource: Counter[int]() for resource in self.registered_resources}
        for (resource, id_), zones in held.device_zones().items():
            by_zones = counts.setdefault(resource, Counter())
            if (resource, id_) not in excluding:
                by_zones[mask_of(zones)] += 1
        return counts
