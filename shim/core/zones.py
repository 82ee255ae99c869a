"""Each zone's resources, counted as resource-topology-exporter counts them.

An id counts each time that it is listed, and a memory block counts in full in each of its zones.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shim.core.correction import Correction
from shim.core.documents import ShapeError
from shim.core.holdings import Holdings
from shim.core.units import is_memory, parse_cpus

Topology = Mapping[int, int]  # From CPU to zone.
Slot = tuple[int | None, str]  # A zone, or None for no known zone, and a resource.
Tally = Counter[Slot]


@dataclass(frozen=True, slots=True)
class Balance:
    """`wrongly_held` is really free, and so is counted in `free` too."""

    zone: int | None
    resource: str
    allocatable: int
    used: int
    hidden: int
    wrongly_held: int
    free: int
    kubelet_free: int


def parse_topology(lists: dict[str, str]) -> Topology:
    if not all(zone.isdecimal() and len(zone) < 5 and type(lists[zone]) is str for zone in lists):
        raise ShapeError('it does not map zones to CPUs, as in {"0": "0-7"}')
    topology: dict[int, int] = {}
    for zone, cpus in lists.items():
        for cpu in parse_cpus(cpus):
            if topology.setdefault(cpu, int(zone)) != int(zone):
                raise ShapeError(f"it has CPU {cpu} in two zones")
    return topology


def tally(everything: Iterable[Holdings], topology: Topology) -> Tally:
    counts: Tally = Counter()
    for held in everything:
        for cpu in held.cpus:
            counts[topology.get(cpu), "cpu"] += 1
        for device in held.devices:
            for zone in device.zones or (None,):
                counts[zone, device.resource] += 1
        for block in held.memory:
            for zone in block.zones or (None,):
                counts[zone, block.resource] += block.size
    return counts


def given_back(correction: Correction, topology: Topology) -> Tally:
    return tally((entry.holdings for entry in correction.dead.values()), topology)


def added(correction: Correction, topology: Topology) -> Tally:
    """Read from the final entries, where an added block may have been split since."""
    containers = (
        held
        for entry in correction.entries
        if entry.key in correction.additions
        for _, held in entry.containers[-len(correction.additions[entry.key]) :]
    )
    return tally(containers, topology)


def balances(allocatable: Holdings, correction: Correction, topology: Topology) -> list[Balance]:
    capacity = tally([allocatable], topology)
    listed = tally((entry.holdings for entry in correction.reply.entries), topology)
    served = tally((entry.holdings for entry in correction.entries), topology)
    hidden = added(correction, topology)
    return [
        Balance(
            *slot,
            allocatable=capacity[slot],
            used=served[slot] - hidden[slot],
            hidden=hidden[slot],
            wrongly_held=max(0, listed[slot] + hidden[slot] - served[slot]),
            free=max(0, capacity[slot] - served[slot]),
            kubelet_free=max(0, capacity[slot] - listed[slot]),
        )
        for slot in in_order(capacity + listed + served)
    ]


def in_order(slots: Iterable[Slot]) -> list[Slot]:
    """By zone; within one, CPUs, memory, huge pages and devices."""

    def rank(slot: Slot) -> tuple[bool, int, bool, bool, bool, str]:
        zone, name = slot
        return zone is None, zone or 0, name != "cpu", name != "memory", not is_memory(name), name

    return sorted(slots, key=rank)
