"""What the kubelet gives to no new pod, though no entry of its List has it.

Exporters read allocatable once. So a device stays in theirs when it turns unhealthy, and List has
to say that it is not free. The same goes for what the checkpoints have lost.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import NOTHING, Block, Device, Holdings, take
from shim.core.model.reply import Entry, listed_ids
from shim.core.model.state import NodeState


class OfferedDevices(NamedTuple):
    """The devices of the exporters' allocatable."""

    known: tuple[Device, ...]  # Every one with a zone that has been seen, healthy or not.
    # A plugin may give its devices new ids, which NFD would ignore. So a new device goes by the id
    # of an absent one of its kind and zone.
    aliases: dict[Device, Device]


def find(state: NodeState, entries: Sequence[Entry], devices: OfferedDevices) -> Holdings:
    """`entries` are those of the true holders."""
    if state.allocatable is None:
        return NOTHING
    leaked = unowned(state.checkpoints, state.allocatable.cpus)
    usable = state.allocatable.ids() | {device.key for device in devices.aliases.values()}
    unhealthy = [device for device in devices.known if device.key not in usable]
    if not leaked and not unhealthy:
        return NOTHING
    in_question = {*leaked.cpus, *(device.key for device in unhealthy)}
    listed = in_question.intersection(listed_ids(entries))
    return Holdings(
        cpus=tuple(cpu for cpu in leaked.cpus if cpu not in listed),
        devices=tuple(device for device in unhealthy if device.key not in listed),
        memory=leaked.memory,
    )


def offered_devices(state: NodeState, entries: Sequence[Entry]) -> OfferedDevices:
    if state.allocatable is None:
        return OfferedDevices(state.known_devices, {})
    present = {*state.allocatable.devices, *_held_and_unhealthy(entries, state.allocatable)}
    known, aliases = set(state.known_devices), {}
    absent = defaultdict(list)
    for device in sorted(known - present, reverse=True):
        absent[device.resource, device.zones].append(device)
    for device in sorted(present - known):
        if absent[device.resource, device.zones]:
            aliases[device] = absent[device.resource, device.zones].pop()
        elif device.zones:
            known.add(device)
    return OfferedDevices(tuple(sorted(known)), aliases)


def _held_and_unhealthy(entries: Sequence[Entry], allocatable: Holdings) -> list[Device]:
    """Only those with a zone: some plugins have an id with none for each MiB of a GPU."""
    healthy = allocatable.ids()
    if healthy.issuperset(listed_ids(entries)):
        return []
    held = (entry.read_holdings().devices for entry in entries if entry.is_in_a_zone)
    return [d for d in chain.from_iterable(held) if d.zones and d.key not in healthy]


def unowned(checkpoints: Checkpoints | None, allocatable_cpus: Iterable[int]) -> Holdings:
    """What the checkpoints withhold for no entry of theirs, not even a dead pod's."""
    if checkpoints is None:
        return NOTHING
    owned = checkpoints.assigned
    cpus: set[int] = set()
    if checkpoints.shared_cpus is not None:
        cpus = set(allocatable_cpus).difference(checkpoints.shared_cpus, owned.cpus)
    left = Counter(checkpoints.reserved)
    for resource, size, zones in sorted(owned.memory, key=lambda block: len(block.zones)):
        # Highest zones first, since splitting gives the live blocks those.
        pool = {zone: left[zone, resource] for zone in reversed(zones)}
        left.subtract({(zone, resource): part for zone, part in take(pool, size).items()})
    memory = [Block(resource, size, (zone,)) for (zone, resource), size in left.items() if size]
    return Holdings(cpus=tuple(sorted(cpus)), memory=tuple(sorted(memory)))
