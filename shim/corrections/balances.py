"""What each zone has, what the kubelet says is free of it, and what really is."""

from collections.abc import Iterable
from dataclasses import dataclass

from shim.corrections import withheld
from shim.corrections.decision import Decision
from shim.corrections.outcome import Outcome, Status
from shim.model.holdings import Holdings, Zones
from shim.model.reply import Entry
from shim.model.tally import Tally, add, describe, in_order, tally
from shim.model.topology import Topology
from shim.model.units import first_few, format_zones
from shim.plugin.inspection import Inspection

CLAIMS = "Devices that come through claims (DRA) are not counted."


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


@dataclass(frozen=True, slots=True)
class Account:
    node: str
    zones: list[Balance]
    caveats: list[str]  # What could not be read.
    notes: list[str]


def subtracted_by_exporter(entries: Iterable[Entry], topology: Topology) -> Tally:
    return tally((e.container_total for e in entries if e.holds_anything), topology)


def given_back(decision: Decision, topology: Topology) -> Tally:
    dead = (outcome.entry for outcome in decision.listed_as(Status.TERMINATED))
    return tally((each.holdings for each in dead if each.holds_anything), topology)


def added(decision: Decision, topology: Topology) -> Tally:
    return tally((each.hidden for each in decision.outcomes), topology)


def balances(allocatable: Holdings, decision: Decision, topology: Topology) -> list[Balance]:
    capacity = tally([allocatable], topology)
    listed = subtracted_by_exporter(decision.state.reply.entries, topology)
    held, taken, healthy = Tally(), Tally(), allocatable.ids()
    for outcome in decision.holders:
        each = outcome.held
        add(held, each, topology)
        # Allocatable already lacks an unhealthy device.
        devices = tuple(device for device in each.devices if device.key in healthy)
        add(taken, each._replace(devices=devices), topology)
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


def memory_groups(decision: Decision) -> dict[Zones, list[Outcome]]:
    """The sets of zones that live pods' memory blocks tie together, single zones included."""
    groups: dict[Zones, list[Outcome]] = {}
    for outcome in decision.holders:
        for zones in {block.zones for block in outcome.as_granted.memory if block.zones}:
            groups.setdefault(zones, []).append(outcome)
    return dict(sorted(groups.items()))


def account(node: Inspection) -> Account:
    node.need_reply()
    rows = balances(node.need_allocatable(), node.decision, node.topology)
    notes = [
        f"The free memory of {format_zones(group)} can go only to a block over all of them: no"
        " single-zone pod can have it while a block spans them, as that of"
        f" {first_few(sorted(each.key for each in holders), 3)} does."
        for group, holders in memory_groups(node.decision).items()
        if len(group) > 1
    ]
    lost = Tally({(row.zone, row.resource): row.unowned for row in rows})
    notes += [f"No pod owns or can have this; see 'doctor': {line}." for line in describe(lost)]
    if any(each.pod.spec.has_claims for each in node.decision.holders if each.pod):
        notes.append(CLAIMS)
    return Account(node.snapshot.name, rows, node.caveats(), notes)
