"""What the kubelet gives to no new pod, though no entry of its List has it.

Exporters read allocatable once. So a device stays in theirs when it turns unhealthy, and List has
to say that it is not free. The same goes for what the checkpoints have lost.
"""

from collections.abc import Sequence
from functools import lru_cache

from shim.corrections.devices import OfferedDevices, held_devices
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Holdings, take
from shim.model.reply import Entry, listed_ids
from shim.model.state import NodeState
from shim.model.tally import as_blocks


def find(state: NodeState, entries: Sequence[Entry], devices: OfferedDevices) -> Holdings:
    """What no new pod can have, though the true holders' `entries` do not list it."""
    if state.allocatable is None and not state.health_unknown:  # Allocatable is too large to read.
        return NOTHING
    allocatable = state.allocatable or NOTHING
    leaked = unowned(state.checkpoints, allocatable.cpus)
    if not leaked and not devices.known:
        return NOTHING
    healthy = () if state.health_unknown else allocatable.devices
    in_question = {*leaked.cpus, *(device.key for device in healthy)}
    # The kubelet goes by a device's id alone, also where that has moved to another zone.
    listed = in_question.intersection(listed_ids(entries))
    free = (device for device in healthy if device.key not in listed)
    free_or_listed = {devices.aliases.get(each, each) for each in (*free, *held_devices(entries))}
    return Holdings(
        cpus=tuple(cpu for cpu in leaked.cpus if cpu not in listed),
        devices=tuple(device for device in devices.known if device not in free_or_listed),
        memory=leaked.memory,
    )


@lru_cache(maxsize=1)  # Most decisions have the checkpoints of the one before.
def unowned(checkpoints: Checkpoints | None, allocatable_cpus: tuple[int, ...]) -> Holdings:
    """What the checkpoints keep taken for no entry of theirs, not even a dead pod's."""
    if checkpoints is None:
        return NOTHING
    owned = map(checkpoints.held_by, checkpoints.uids)
    cpus: set[int] = set()
    if checkpoints.shared_cpus is not None:
        cpus = set(allocatable_cpus).difference(checkpoints.shared_cpus, checkpoints.assigned_cpus)
    left = checkpoints.reserved_beyond_single_zones.copy()
    wide = sorted(block for each in owned for block in each.memory if len(block.zones) > 1)
    for resource, size, zones in sorted(wide, key=lambda block: len(block.zones)):
        # Highest zones first, since splitting gives the live blocks those.
        pool = {zone: left[zone, resource] for zone in reversed(zones)}
        left.subtract({(zone, resource): part for zone, part in take(pool, size).items()})
    return Holdings(cpus=tuple(sorted(cpus)), memory=tuple(sorted(as_blocks(+left))))
