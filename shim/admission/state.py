"""What the kubelet knows when the next pod comes, once it has released what dead pods held."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from shim.admission.bitmask import mask_of, zones_of
from shim.admission.machine import Machine
from shim.base.sharing import digest
from shim.model import holdings
from shim.model.holdings import NOTHING, Device, Holdings, Zones
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, PodKey, Resources
from shim.model.release import Release
from shim.model.tally import Tally, as_blocks, tally
from shim.model.topology import CpuLayout, Distances, Topology


class ActivePod(NamedTuple):
    key: PodKey
    pod: Pod | None
    held: Holdings  # With memory split by zone.
    hidden: Holdings = NOTHING  # The part of `held` that the kubelet does not list.
    memory_affinities: frozenset[int] = frozenset()  # The affinity of each block, as granted.
    groups: Mapping[int, int] = {}  # The cells that the pod set, if it came after `saved_cells`.


def free(capacity: Tally, taken: Tally, booked_elsewhere: Tally) -> Tally:
    """Kubelets before 1.32 can book a block in another zone than its own, and go by their books."""
    return capacity - (taken - booked_elsewhere)


@dataclass(frozen=True, kw_only=True)
class KubeletState:
    topology: Topology
    allocatable: Holdings
    cpu_layout: CpuLayout | None = None
    distances: Distances | None = None
    active_pods: tuple[ActivePod, ...] = ()
    unowned: Holdings = NOTHING  # What the checkpoints keep for no pod.
    booked_elsewhere: Tally = field(default_factory=Tally)
    registered_resources: frozenset[str] = frozenset()
    saved_cells: Mapping[int, Zones] = field(default_factory=dict)
    totals: Resources | None = None  # The Node's allocatable.
    capacity: Resources | None = None  # The Node's capacity, which counts unhealthy devices too.
    release: Release | None = None
    # Whether a scheduler has found the pod's resources on this node, be it in plugins or by DRA.
    has_passed_scheduler: bool = False

    def with_pod(self, pod: ActivePod) -> "KubeletState":
        return replace(self, active_pods=(*self.active_pods, pod))

    def with_taken(self, more: Holdings, groups: Mapping[int, int]) -> "KubeletState":
        """All pods are merged into one, so that the next admission costs no more on a full node."""
        cpus, devices, blocks, _ = self.taken
        memory = as_blocks(tally([Holdings(memory=blocks + more.memory)], {}))
        held = Holdings(cpus + more.cpus, devices + more.devices, memory)
        pod = Pod(PodKey("", ""), "", dra_backed=self.dra_backed)
        everything = ActivePod(pod.key, pod, held, groups={**self.memory_groups, **groups})
        state = replace(self, active_pods=(everything,), unowned=NOTHING, totals=None)
        if not more.cpus:  # This seeds the cached property, which is slow for thousands of CPUs.
            vars(state)["free_cpus"] = self.free_cpus
        return state

    def emptied(self) -> "KubeletState":
        """The node with no pod on it, and with nothing lost in its checkpoints."""
        return replace(self, active_pods=(), unowned=NOTHING)

    def without(self, keys: Collection[PodKey]) -> "KubeletState":
        staying = tuple(each for each in self.active_pods if each.key not in keys)
        return replace(self, active_pods=staying) if keys else self

    @cached_property
    def machine(self) -> Machine:
        return Machine.of(self.topology, self.allocatable, self.cpu_layout, self.distances)

    @cached_property
    def all_zones(self) -> int:
        return self.machine.zones | mask_of(self.saved_cells) or 1

    @cached_property
    def taken(self) -> Holdings:
        return holdings.combine([self.unowned, *(each.held for each in self.active_pods)])

    @cached_property
    def free_cpus(self) -> frozenset[int]:
        return self.machine.assignable_cpus.difference(self.taken.cpus)

    @cached_property
    def free_memory(self) -> Tally:
        taken = tally([Holdings(memory=self.taken.memory)], {})
        return free(self.machine.memory, taken, self.booked_elsewhere)

    @cached_property
    def memory_groups(self) -> Mapping[int, int]:
        """The group of each zone that has a block. The kubelet goes by the cells that it saved."""
        affinities = set[int]().union(*(each.memory_affinities for each in self.active_pods))
        groups = {}
        for affinity in sorted(affinities, key=int.bit_count):
            for zone in zones_of(affinity):
                groups[zone] = mask_of(self.saved_cells.get(zone, ())) or affinity
        for each in self.active_pods:
            groups |= each.groups
        return groups

    def pods_in_group(self, group: int) -> list[PodKey]:
        pods = (p for p in self.active_pods if any(group & each for each in p.memory_affinities))
        return sorted(each.key for each in pods)

    @cached_property
    def all_devices(self) -> Mapping[str, Counter[int]]:
        """By resource, the number of devices in each set of zones. Held unhealthy ones count."""
        counts = {resource: Counter[int]() for resource in self.registered_resources}
        for (resource, attached), devices in self.machine.devices.items():
            counts.setdefault(resource, Counter())[attached] = len(devices)
        unhealthy = (each for each in self.taken.devices if each.key not in self.machine.device_ids)
        for (resource, _), zones in Holdings(devices=tuple(unhealthy)).device_zones().items():
            counts.setdefault(resource, Counter())[mask_of(zones)] += 1
        return counts

    @cached_property
    def free_devices(self) -> Mapping[tuple[str, int], list[Device]]:
        """The free devices, by resource and by the set of zones that they are attached to."""
        taken = {device[:2] for device in self.taken.devices}
        return {
            key: left
            for key, devices in self.machine.devices.items()
            if (left := [device for device in devices if device[:2] not in taken])
        }

    @cached_property
    def room(self) -> bytes:
        """A digest of what the managers go by. States with the same room give the same verdicts."""
        cpus = self.free_cpus
        cores = [sorted(len(core & cpus) for core in alike) for alike in self.machine.alike_cores]
        memory = sorted(self.free_memory.items()), sorted(self.memory_groups.items())
        free_devices = [(key, len(each)) for key, each in self.free_devices.items()]
        devices = [
            (name, sorted(counts.items()), self.unseen_devices(name))
            for name, counts in sorted(self.all_devices.items())
        ]
        kubelet = self.machine.kind, self.all_zones, self.release, sorted(self.dra_backed)
        return digest((kubelet, cores, memory, free_devices, devices))

    @cached_property
    def dra_backed(self) -> frozenset[str]:
        """The extended resources that come through claims, though a plugin may once have run."""
        found = set[str]().union(*(each.pod.dra_backed for each in self.active_pods if each.pod))
        if self.has_passed_scheduler and self.capacity is not None:
            found |= {name for name in self.registered_resources if not self.capacity.get(name)}
        return frozenset(name for name in found if not self.has_healthy(name))

    def unseen_devices(self, resource: str) -> int:
        """How many devices are unhealthy and held by nobody, so that no input tells their zones."""
        capacity = int((self.capacity or {}).get(resource, 0))
        return max(0, capacity - self.all_devices[resource].total())

    def has_healthy(self, resource: str) -> bool:
        return any(name == resource for name, _ in self.machine.devices)


@dataclass(frozen=True)
class Report:
    """What a shim tells the scheduler's extender. Parsed, its pods have `key_of` their UIDs."""

    state: KubeletState
    config: KubeletConfig
    pods_version: int  # The resourceVersion of the pods that the shim knew before it read.
    admitting: bool = False  # The state may have only a part of some pod.
    kubelet_started: int = 0  # As a Unix time, or 0 if the shim does not tell.

    @cached_property
    def uids(self) -> frozenset[str]:
        return frozenset(each.key.name for each in self.state.active_pods)

    def has_same_kubelet_as(self, other: "Report") -> bool:
        """Whether the kubelet has the same settings and the same healthy devices in both."""
        return (self.config, self.state.allocatable) == (other.config, other.state.allocatable)


def key_of(uid: str) -> PodKey:
    return PodKey("", uid)
