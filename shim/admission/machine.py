"""What a kubelet has to give, whichever pods it runs. All states of one node share this."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

from shim.admission.bitmask import mask_of
from shim.base.grouping import grouped
from shim.base.sharing import digest, shared
from shim.model.holdings import Device, Holdings
from shim.model.tally import Tally, tally
from shim.model.topology import CpuLayout, Distances, Topology, cpus_of_zones


@dataclass(frozen=True, eq=False)
class Machine:
    topology: Topology
    allocatable: Holdings
    layout: CpuLayout | None
    distances: Distances | None

    @staticmethod
    def of(
        topology: Topology,
        allocatable: Holdings,
        layout: CpuLayout | None,
        distances: Distances | None,
    ) -> "Machine":
        """The parts are told apart by identity, since hashing thousands of devices is slow."""
        key = id(topology), id(allocatable), id(layout), id(distances)
        return _IN_USE.setdefault(key, Machine(topology, allocatable, layout, distances))

    @cached_property
    def zones(self) -> int:
        return mask_of([*self.topology.values(), *self.allocatable.zones({})])

    @cached_property
    def every_zone(self) -> int:
        """With the zones that have nothing to give, as those that a GPU's memory makes."""
        return self.zones | mask_of(self.distances or ())

    @cached_property
    def assignable_cpus(self) -> frozenset[int]:
        return shared(frozenset(self.topology.keys() & self.allocatable.cpus))

    @cached_property
    def cpus_of_zones(self) -> tuple[frozenset[int], ...]:
        return shared(cpus_of_zones(self.topology))

    @cached_property
    def cpus_in_each_zone(self) -> Counter[int]:
        """The number of CPUs, by the zone's bit."""
        return Counter(1 << zone for zone in self.topology.values())

    @cached_property
    def zones_of_sockets(self) -> list[int]:
        sockets = self.layout.sockets if self.layout else ()
        return [mask_of(Holdings(tuple(cpus)).zones(self.topology)) for cpus in sockets]

    @cached_property
    def cpus_beside_reserved(self) -> frozenset[int]:
        """The CPUs that can be assigned, but not as a whole core."""
        assignable = set(self.allocatable.cpus)
        cores = self.layout.cores if self.layout else ()
        return self.assignable_cpus.difference(*(core for core in cores if core <= assignable))

    @cached_property
    def alike_cores(self) -> tuple[tuple[frozenset[int], ...], ...]:
        """The cores, in groups whose members the CPU manager could swap with no effect."""
        if not self.layout:
            return tuple((frozenset([cpu]),) for cpu in sorted(self.topology))
        sockets = {cpu: number for number, cpus in enumerate(self.layout.sockets) for cpu in cpus}

        def likeness(core: frozenset[int]) -> object:
            place = self.topology.get(min(core)), sockets.get(min(core))
            return place, len(core), core <= self.assignable_cpus

        groups = grouped((likeness(core), core) for core in self.layout.cores if core)
        return shared(tuple(map(tuple, groups.values())))

    @cached_property
    def memory(self) -> Tally:
        return tally([Holdings(memory=self.allocatable.memory)], {})

    @cached_property
    def devices(self) -> Mapping[tuple[str, int], list[Device]]:
        """The healthy devices, by resource and by the set of zones that they are attached to."""
        devices = (Device(*key, zones) for key, zones in self.allocatable.device_zones().items())
        found = grouped(((device.resource, device.zones), device) for device in devices)
        return {(resource, mask_of(zones)): each for (resource, zones), each in found.items()}

    @cached_property
    def device_ids(self) -> frozenset[tuple[str, str]]:
        return frozenset([device[:2] for device in self.allocatable.devices])

    @cached_property
    def kind(self) -> bytes:
        """A digest that is equal for machines which differ only in their devices' ids."""
        devices = sorted((key, len(each)) for key, each in self.devices.items())
        cpus, memory = self.allocatable.cpus, self.allocatable.memory
        return digest((self.topology, self.layout, self.distances, cpus, memory, devices))


_IN_USE = WeakValueDictionary[tuple[int, ...], Machine]()
