"""What the kubelet gives to no new pod, though no entry of its List has it.

Exporters read allocatable once. So a device stays in theirs when it turns unhealthy, and List has
to say that it is not free. The same goes for what the checkpoints have lost.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from shim.core.model import holdings
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import NOTHING, Block, Device, Holdings, take
from shim.core.model.reply import Entry, listed_ids
from shim.core.model.state import NodeState


def find(state: NodeState, entries: Sequence[Entry], devices: Iterable[Device]) -> Holdings:
    """`entries` are those of the true holders, and `devices` all that exporters were told of."""
    if state.allocatable is None:
        return NOTHING
    leaked = unowned(state.checkpoints, state.allocatable.cpus)
    healthy = state.allocatable.ids()
    unhealthy = [device for device in devices if device.key not in healthy]
    if not leaked and not unhealthy:
        return NOTHING
    listed = set(listed_ids(entries))
    return Holdings(
        cpus=tuple(cpu for cpu in leaked.cpus if cpu not in listed),
        devices=tuple(device for device in unhealthy if device.key not in listed),
        memory=leaked.memory,
    )


def known_devices(state: NodeState, entries: Sequence[Entry]) -> tuple[Device, ...]:
    """Every device with a zone that has been seen, healthy or not.

    A plugin may give its devices new ids. So a new device takes the place of an absent one of its
    kind and zone, or else the zone would seem to have both.
    """
    if state.allocatable is None:
        return state.known_devices
    present = {*state.allocatable.devices, *_held_and_unhealthy(entries, state.allocatable)}
    present = {device for device in present if device.zones}
    before = set(state.known_devices)
    newcomers = Counter((device.resource, device.zones) for device in present - before)
    absent = []
    for device in sorted(before - present):
        if newcomers[device.resource, device.zones]:
            newcomers[device.resource, device.zones] -= 1
        else:
            absent.append(device)
    return tuple(sorted([*present, *absent]))


def _held_and_unhealthy(entries: Sequence[Entry], allocatable: Holdings) -> list[Device]:
    missing = set(listed_ids(entries)) - allocatable.ids()
    if not missing:
        return []
    held = holdings.combine(entry.read_holdings() for entry in entries)
    return [device for device in held.devices if device.key in missing]


def unowned(checkpoints: Checkpoints | None, allocatable_cpus: Iterable[int]) -> Holdings:
    """What the checkpoints withhold for no entry of theirs, not even a dead pod's."""
    if checkpoints is None:
        return NOTHING
    owned = holdings.combine(map(checkpoints.held_by, checkpoints.uids))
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
