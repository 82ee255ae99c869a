"""Each zone's resources, counted as resource-topology-exporter counts them.

An id counts each time that it is listed, and a memory block counts in full in each of its zones.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from shim.core.corrections import withheld
from shim.core.corrections.decision import Decision
from shim.core.corrections.outcome import Outcome, Status
from shim.core.model import holdings
from shim.core.model.holdings import Holdings, Zones
from shim.core.model.reply import Entry
from shim.core.model.topology import Topology
from shim.core.model.units import format_amount, format_zones, is_memory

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
    unowned: int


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


def subtracted_by_exporter(entries: Iterable[Entry], topology: Topology) -> Tally:
    return tally((e.container_total for e in entries if e.holds_anything), topology)


def hidden_in(outcome: Outcome) -> Holdings:
    """Read from the served entry, where an added block may have been split since."""
    if not (outcome.served and outcome.added):
        return outcome.pooled
    names = {name for name, _ in outcome.added}
    added = [held for name, held in outcome.served.containers if name in names]
    return holdings.combine([outcome.pooled, *added])


def given_back(decision: Decision, topology: Topology) -> Tally:
    dead = (outcome.entry for outcome in decision.listed_as(Status.TERMINATED))
    return tally((each.holdings for each in dead if each.holds_anything), topology)


def added(decision: Decision, topology: Topology) -> Tally:
    return tally(map(hidden_in, decision.outcomes), topology)


def live_entries(decision: Decision) -> list[Entry]:
    """Those whose holdings are really taken, whatever `--terminated` is set to."""
    return [o.served for o in decision.outcomes if o.served and o.status is not Status.TERMINATED]


def balances(allocatable: Holdings, decision: Decision, topology: Topology) -> list[Balance]:
    capacity = tally([allocatable], topology)
    listed = subtracted_by_exporter(decision.state.reply.entries, topology)
    held, taken, healthy = Tally(), Tally(), allocatable.ids()
    for entry in live_entries(decision):
        add(held, each := entry.read_holdings(), topology)
        # Allocatable already lacks an unhealthy device.
        add(
            taken,
            each._replace(devices=tuple(d for d in each.devices if d[:2] in healthy)),
            topology,
        )
    hidden = added(decision, topology)
    unowned = tally([withheld.unowned(decision.state.checkpoints, allocatable.cpus)], topology)
    taken += unowned
    return [
        Balance(
            *slot,
            allocatable=capacity[slot],
            used=held[slot] - hidden[slot],
            hidden=hidden[slot],
            wrongly_held=max(0, listed[slot] + hidden[slot] - held[slot]),
            free=max(0, capacity[slot] - taken[slot]),
            kubelet_free=max(0, capacity[slot] - listed[slot]),
            unowned=unowned[slot],
        )
        for slot in in_order(capacity + listed + held)
    ]


def unsplit_holdings(outcome: Outcome) -> Holdings:
    """All that the pod holds, with its memory blocks as the kubelet granted them."""
    added = (held for _, held in outcome.added)
    listed = outcome.listed.holdings if outcome.listed else holdings.NOTHING
    return holdings.combine([listed, *added, *[outcome.pooled] * (not outcome.entry.pod_level)])


def memory_groups(decision: Decision) -> dict[Zones, list[Outcome]]:
    """The sets of zones that live pods' memory blocks tie together, single zones included."""
    groups: dict[Zones, list[Outcome]] = {}
    for outcome in decision.outcomes:
        if outcome.status is not Status.TERMINATED:
            for zones in {block.zones for block in unsplit_holdings(outcome).memory if block.zones}:
                groups.setdefault(zones, []).append(outcome)
    return dict(sorted(groups.items()))


def notes(decision: Decision) -> list[str]:
    return [
        f"The free memory of {format_zones(group)} can go only to a block over all of them: no"
        " single-zone pod can have it while a block spans them."
        for group in memory_groups(decision)
        if len(group) > 1
    ]


def in_order(slots: Iterable[Slot]) -> list[Slot]:
    """By zone; within one, CPUs, memory, huge pages and devices."""

    def rank(slot: Slot) -> tuple[bool, int, bool, bool, bool, str]:
        zone, name = slot
        return zone is None, zone or 0, name != "cpu", name != "memory", not is_memory(name), name

    return sorted(slots, key=rank)


def describe(amounts: Tally) -> list[str]:
    """One line for each zone, such as "zone 0: cpu 2, memory 128Mi"."""
    lines: dict[int | None, list[str]] = {}
    for zone, resource in in_order(+amounts):
        amount = format_amount(resource, amounts[zone, resource])
        lines.setdefault(zone, []).append(f"{resource} {amount}")
    return [
        f"{'no zone' if zone is None else f'zone {zone}'}: {', '.join(parts)}"
        for zone, parts in lines.items()
    ]
