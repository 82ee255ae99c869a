"""Restates entries so that NFD's topology updater gets the figures that RTE gets.

NFD takes a pod's `cpu_ids` only if the pod is Guaranteed with whole CPUs, and skips any other pod
that lists no device. It also finds a device's zone by its id, so an id can be in one zone only.
RTE counts the restated forms as it counts the kubelet's.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shim.api import v1_pb2 as v1
from shim.corrections.outcome import Action, Outcome, Status
from shim.model import holdings
from shim.model.holdings import Device, Holdings
from shim.model.reply import Entry
from shim.model.topology import Topology

_Holder = v1.ContainerResources | v1.AllocatableResourcesResponse


class _Needs(NamedTuple):
    as_devices: bool
    topology: Topology
    aliases: Mapping[Device, Device]


def correct(
    outcomes: list[Outcome], topology: Topology, aliases: Mapping[Device, Device]
) -> list[Outcome]:
    needs = {as_devices: _Needs(as_devices, topology, aliases) for as_devices in (False, True)}
    return [_restate(outcome, needs) for outcome in outcomes]


def use_aliases(holders: Sequence[_Holder], aliases: Mapping[Device, Device]) -> None:
    for holder in holders if aliases else ():
        devices = holdings.from_message(holder).devices
        if any(device in aliases for device in devices):
            del holder.devices[:]
            holder.devices.extend(holdings.device_as_message(aliases.get(d, d)) for d in devices)


def give_each_zone_its_own_id(holders: Sequence[_Holder]) -> None:
    """A device in several zones keeps its id in the lowest, and is ID@ZONE in each other."""
    zones: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for holder in holders:
        for group in holder.devices:
            attached = [node.ID for node in group.topology.nodes]
            for id_ in group.device_ids if attached else ():
                zones[group.resource_name, id_].update(attached)
    if all(len(found) < 2 for found in zones.values()):
        return
    for holder in holders:
        devices = holdings.from_message(holder).devices
        del holder.devices[:]
        for device in devices:
            parts = [device._replace(zones=(zone,)) for zone in device.zones] or [device]
            for part in parts:
                if part.zones and part.zones[0] != min(zones[part.resource, part.id]):
                    part = part._replace(id=f"{part.id}@{part.zones[0]}")
                holder.devices.append(holdings.device_as_message(part))


def _restate(outcome: Outcome, needs: Mapping[bool, _Needs]) -> Outcome:
    emptied = outcome.status is Status.TERMINATED and outcome.changes[-1][0] is not Action.CARRY
    if not outcome.served or emptied:
        return outcome
    # Newer releases of NFD are content with one container that has whole CPUs.
    as_devices = outcome.pod is not None and not outcome.pod.has_whole_cpus
    restated = outcome.served.derived(_restated, needs[as_devices])
    return outcome if restated is outcome.served else outcome._replace(served=restated)


def _restated(entry: Entry, needs: _Needs) -> bytes:
    message = entry.message()
    containers = message.containers
    use_aliases(containers, needs.aliases)
    give_each_zone_its_own_id(containers)
    if needs.as_devices:
        for container in containers:
            _list_cpus_as_devices(container, needs.topology)
        has_memory = any(block.size for each in containers for block in each.memory)
        if has_memory and not any(each.devices for each in containers):
            containers[0].devices.add(resource_name="cpu")
    return entry.raw if message == entry.message() else message.SerializeToString()


def _list_cpus_as_devices(container: v1.ContainerResources, topology: Topology) -> None:
    if container.cpu_ids:
        held = holdings.cpus_as_devices(Holdings(cpus=tuple(container.cpu_ids)), topology)
        container.cpu_ids[:] = held.cpus
        container.devices.extend(map(holdings.device_as_message, held.devices))
