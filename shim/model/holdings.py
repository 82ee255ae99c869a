"""What a container or a pod holds, in a form that compares equal whatever the kubelet's order."""

from collections.abc import Iterable, Mapping
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from shim.api import v1_pb2 as v1

Zones = tuple[int, ...]
# A CPU's number, or a device's resource name and id: what only one pod at a time can hold.
ExclusiveId = int | tuple[str, str]
_DEVICE_ID = attrgetter("resource", "id")


class Device(NamedTuple):
    resource: str
    id: str
    zones: Zones

    @property
    def key(self) -> tuple[str, str]:
        return self.resource, self.id


class Block(NamedTuple):
    resource: str
    size: int
    zones: Zones


class Holdings(NamedTuple):
    cpus: tuple[int, ...] = ()
    devices: tuple[Device, ...] = ()
    memory: tuple[Block, ...] = ()
    claims: tuple[bytes, ...] = ()

    def __bool__(self) -> bool:
        return any(self)

    def ids(self) -> frozenset[ExclusiveId]:
        return frozenset(self.cpus).union(map(_DEVICE_ID, self.devices))

    def is_within(self, other: "Holdings") -> bool:
        """Whether `other` has all these holdings. Claims are ignored: our checkpoints lack them."""
        if self[:3] == other[:3]:
            return True
        blocks = {block for block in self.memory if block.size}
        return self.ids() <= other.ids() and blocks <= set(other.memory)

    def device_zones(self) -> dict[tuple[str, str], Zones]:
        """The kubelet lists a device once for each zone that it is attached to."""
        found: dict[tuple[str, str], Zones] = {}
        for resource, id_, zones in self.devices:
            before = found.get((resource, id_), ())
            is_plain = not before and len(zones) < 2  # There may be 80,000 of those.
            found[resource, id_] = zones if is_plain else tuple(sorted({*before, *zones}))
        return found

    def zones(self, zone_of_cpu: Mapping[int, int]) -> Zones:
        cpus = {zone_of_cpu[cpu] for cpu in self.cpus if cpu in zone_of_cpu}
        parts: tuple[Device | Block, ...] = (*self.devices, *self.memory)
        return tuple(sorted(cpus.union(*(part.zones for part in parts))))


Containers = tuple[tuple[str, Holdings], ...]
NOTHING = Holdings()


def combine(parts: Iterable[Holdings]) -> Holdings:
    held = [*filter(any, parts)]
    if len(held) < 2:
        return held[0] if held else NOTHING
    kinds = zip(*held, strict=True)
    return Holdings._make([tuple(sorted(chain(*kind))) if any(kind) else () for kind in kinds])


def with_pod_level(containers: Holdings, pod_level: Holdings) -> Holdings:
    """All that a pod holds. What it has as a whole includes what its containers have of that."""
    if not pod_level:
        return containers
    covered = {block.resource for block in pod_level.memory}
    others = tuple(block for block in containers.memory if block.resource not in covered)
    cpus = tuple(sorted({*containers.cpus, *pod_level.cpus}))
    return containers._replace(cpus=cpus, memory=pod_level.memory + others)


def take(pool: dict[int, int], size: int) -> dict[int, int]:
    """Take from the zones in the pool's order, and return the parts. The kubelet's is ascending."""
    parts = {}
    for zone in pool:
        if part := min(pool[zone], size):
            parts[zone] = part
            pool[zone] -= part
            size -= part
    return parts


def cpus_as_devices(held: Holdings, zone_of_cpu: Mapping[int, int]) -> Holdings:
    """Both exporters take a device named `cpu` for a CPU, whichever pod lists it."""
    placed = [Device("cpu", str(c), (zone_of_cpu[c],)) for c in held.cpus if c in zone_of_cpu]
    others = tuple(cpu for cpu in held.cpus if cpu not in zone_of_cpu)
    return held._replace(cpus=others, devices=(*placed, *held.devices))


def from_message(message: v1.ContainerResources | v1.AllocatableResourcesResponse) -> Holdings:
    """Repeated fields are sliced: iterating over one ends in an exception, which is slower."""
    devices = []
    for group in message.devices[:]:
        resource, zones = group.resource_name, _zones(group.topology)
        devices += [Device(resource, device_id, zones) for device_id in group.device_ids]
    claims = message.dynamic_resources if isinstance(message, v1.ContainerResources) else ()
    return Holdings(
        tuple(sorted(message.cpu_ids[:])),
        tuple(sorted(devices)),
        tuple(sorted(map(block_from_message, message.memory[:]))),
        tuple(sorted([claim.SerializeToString(deterministic=True) for claim in claims[:]])),
    )


def block_from_message(message: v1.ContainerMemory) -> Block:
    return Block(message.memory_type, message.size, _zones(message.topology))


def as_container(name: str, held: Holdings) -> v1.ContainerResources:
    return v1.ContainerResources(
        name=name,
        cpu_ids=held.cpus,
        devices=map(device_as_message, held.devices),
        memory=map(block_as_message, held.memory),
        dynamic_resources=map(v1.DynamicResource.FromString, held.claims),
    )


def device_as_message(device: Device) -> v1.ContainerDevices:
    return v1.ContainerDevices(
        resource_name=device.resource, device_ids=[device.id], topology=_topology(device.zones)
    )


def block_as_message(block: Block) -> v1.ContainerMemory:
    return v1.ContainerMemory(
        memory_type=block.resource, size=block.size, topology=_topology(block.zones)
    )


def _topology(zones: Zones) -> v1.TopologyInfo | None:
    return v1.TopologyInfo(nodes=[v1.NUMANode(ID=zone) for zone in zones]) if zones else None


def _zones(message: v1.TopologyInfo) -> Zones:
    return tuple(sorted([node.ID for node in message.nodes[:]]))
