"""How well a pod suits a node that admits it, from 0 to 10.

Small pods that each take a little of an untouched zone leave no zone for a large one. So a pod
scores highest where it is aligned, and then where it fills a zone that is in use already.
"""

from collections import Counter

from shim.admission.bitmask import mask_of
from shim.admission.state import KubeletState
from shim.admission.verdict import Verdict
from shim.model.holdings import Holdings

_ALIGNED = 6  # More than all the rest together.
_SPARES_WHOLE_ZONES = 2
_SPARES_THE_WHOLE_NODE = 1
_LEAVES_NO_REMAINDER = 1


def of(verdict: Verdict, state: KubeletState) -> int:
    spans = ({*each.zones, *each.cpu_zones, *each.device_zones} for each in verdict.containers)
    allocation = verdict.allocations[0]
    size, free, taken = _by_zone(allocation.held, state)
    whole = {zone for zone in size if free[zone] == size[zone]}
    starts_a_group = not allocation.groups.keys() <= state.memory_groups.keys()
    return (
        _ALIGNED * all(len(zones) < 2 for zones in spans)
        + _SPARES_WHOLE_ZONES * (whole.isdisjoint(taken) and not starts_a_group)
        + _SPARES_THE_WHOLE_NODE * (len(whole) < len(size))
        + _LEAVES_NO_REMAINDER * all(free[zone] == taken[zone] for zone in taken)
    )


def _by_zone(held: Holdings, state: KubeletState) -> tuple[Counter[int], ...]:
    """How many there are, are free and are taken: of the pod's first device, or else of CPUs."""
    if not held.devices:
        zone_of = state.topology.__getitem__
        every_cpu = state.topology.keys() & state.allocatable.cpus
        return tuple(
            Counter(map(zone_of, cpus)) for cpus in (every_cpu, state.free_cpus, held.cpus)
        )
    resource = held.devices[0].resource
    free = {
        zones: len(each) for (name, zones), each in state.free_devices.items() if name == resource
    }
    taken = (mask_of(each.zones) for each in held.devices if each.resource == resource)
    return state.all_devices[resource], Counter(free), Counter(taken)
