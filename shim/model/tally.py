"""Amounts by zone and resource, counted as resource-topology-exporter counts them.

An id counts each time that it is listed, and a memory block counts in full in each of its zones.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from shim.base.grouping import grouped
from shim.model.holdings import Block, Holdings
from shim.model.topology import Topology
from shim.model.units import format_amount, is_memory

Slot = tuple[int | None, str]  # A zone, or None for no known zone, and a resource.
Tally = Counter[Slot]


def tally(everything: Iterable[Holdings], topology: Topology) -> Tally:
    counts: Tally = Counter()
    for held in everything:
        add(counts, held, topology)
    return counts


def add(counts: Tally, held: Holdings, topology: Topology) -> None:
    for cpu in held.cpus:
        counts[topology.get(cpu), "cpu"] += 1
    for device in held.devices:
        for zone in device.zones or (None,):
            counts[zone, device.resource] += 1
    for block in held.memory:
        for zone in block.zones or (None,):
            counts[zone, block.resource] += block.size


def as_blocks(memory: Mapping[Slot, int] | Mapping[tuple[int, str], int]) -> tuple[Block, ...]:
    return tuple(
        Block(resource, size, () if zone is None else (zone,))
        for (zone, resource), size in memory.items()
    )


def in_order(slots: Iterable[Slot]) -> list[Slot]:
    """Sort slots by zone, and within a zone as CPUs, memory, huge pages and devices."""

    def rank(slot: Slot) -> tuple[bool, int, bool, bool, bool, str]:
        zone, name = slot
        return zone is None, zone or 0, name != "cpu", name != "memory", not is_memory(name), name

    return sorted(slots, key=rank)


def describe(amounts: Tally) -> list[str]:
    """One line for each zone, such as "zone 0: cpu 2, memory 128Mi"."""
    slots = in_order(+amounts)
    lines = grouped((z, f"{name} {format_amount(name, amounts[z, name])}") for z, name in slots)
    return [
        f"{'no zone' if zone is None else f'zone {zone}'}: {', '.join(parts)}"
        for zone, parts in lines.items()
    ]
