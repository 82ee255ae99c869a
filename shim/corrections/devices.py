"""The devices of the exporters' allocatable, and the id that each goes by there.

Exporters read allocatable once, and NFD then finds a device's zone by its id. So an id that they
have been told of stays in its zone for good, while plugins renumber, move and replace devices.

Say zone 0 had vf0 and vf1, and zone 1 had vf2. Then vf1 fails, and the plugin calls the device of
zone 1 vf1. Exporters go on knowing that device as vf2, and the vf1 of zone 0 is absent.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shim.base.grouping import grouped
from shim.model.holdings import Device
from shim.model.reply import Entry
from shim.model.state import NodeState


class OfferedDevices(NamedTuple):
    known: tuple[Device, ...]  # Every device with a zone that has been seen, healthy or not.
    aliases: dict[Device, Device]  # The kubelet's devices that go by another id in `known`.


def offered(state: NodeState, entries: Iterable[Entry]) -> OfferedDevices:
    """A new device takes the id of an absent one of its kind and zone, if there is one."""
    known = _Known(state.known_devices)
    if state.allocatable is None:
        return OfferedDevices(tuple(sorted(known)), {})
    present = {each for each in (*state.allocatable.devices, *held_devices(entries)) if each.zones}
    new = sorted(present - known)
    aliases = {each: _in_its_zone(each) for each in new if _in_its_zone(each) in known}
    gone = sorted(known.difference(present, aliases.values()), reverse=True)
    absent = grouped(((device.resource, device.zones), device) for device in gone)
    for device in new:
        if device not in aliases:
            spare = absent.get((device.resource, device.zones))
            aliases[device] = spare.pop() if spare else known.take_in(device)
    renamed = {device: alias for device, alias in aliases.items() if alias != device}
    return OfferedDevices(tuple(sorted(known)), renamed)


def held_devices(entries: Iterable[Entry]) -> Iterator[Device]:
    """Held devices, each in the zone that it had when granted. Some may be unhealthy by now."""
    return (device for entry in entries for device in entry.devices_in_zones)


class _Known(set[Device]):
    """A set of devices in which no id is in two zones."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self._ids: set[tuple[str, str]] = set()
        for device in devices:
            self.take_in(device)

    def take_in(self, device: Device) -> Device:
        named = _in_its_zone(device) if device.key in self._ids else device
        self._ids.add(named.key)
        self.add(named)
        return named


def _in_its_zone(device: Device) -> Device:
    return device._replace(id=f"{device.id}@{device.zones[0]}") if device.zones else device
