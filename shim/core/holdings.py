"""What a container or a pod holds, in a form that compares equal whatever the kubelet's order."""

from collections.abc import Iterable
from typing import NamedTuple

from shim.api import v1_pb2 as v1

Zones = tuple[int, ...]
# A CPU's number, or a device's resource name and id: what only one pod at a time can hold.
ExclusiveId = int | tuple[str, str]


class Device(NamedTuple):
    resource: str
    id: str
    zones: Zones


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
        return frozenset((*self.cpus, *(device[:2] for device in self.devices)))


def combine(parts: Iterable[Holdings]) -> Holdings:
    held = [part for part in parts if part]
    if len(held) == 1:
        return held[0]
    return Holdings._make(
        tuple(sorted(sum(kind, ()))) for kind in zip(Holdings(), *held, strict=True)
    )


def from_message(message: v1.ContainerResources | v1.AllocatableResourcesResponse) -> Holdings:
    devices = [
        Device(group.resource_name, device_id, _zones(group.topology))
        for group in message.devices
        for device_id in group.device_ids
    ]
    claims = message.dynamic_resources if isinstance(message, v1.ContainerResources) else ()
    return Holdings(
        tuple(sorted(message.cpu_ids)),
        tuple(sorted(devices)),
        tuple(sorted(map(block_from_message, message.memory))),
        tuple(sorted(claim.SerializeToString(deterministic=True) for claim in claims)),
    )


def block_from_message(message: v1.ContainerMemory) -> Block:
    return Block(message.memory_type, message.size, _zones(message.topology))


def as_container(name: str, held: Holdings) -> v1.ContainerResources:
    return v1.ContainerResources(
        name=name,
        cpu_ids=held.cpus,
        devices=[
            v1.ContainerDevices(resource_name=resource, device_ids=[id_], topology=topology(zones))
            for resource, id_, zones in held.devices
        ],
        memory=[
            v1.ContainerMemory(memory_type=resource, size=size, topology=topology(zones))
            for resource, size, zones in held.memory
        ],
    )


def topology(zones: Zones) -> v1.TopologyInfo | None:
    return v1.TopologyInfo(nodes=[v1.NUMANode(ID=zone) for zone in zones]) if zones else None


def _zones(message: v1.TopologyInfo) -> Zones:
    return tuple(sorted(node.ID for node in message.nodes))
