"""What each zone has, what the kubelet says is free of it, and what really is."""

from collections.abc import Iterable
from dataclasses import dataclass

from shim.admission.state import free
from shim.corrections import unavailable
from shim.corrections.decision import Decision
from shim.corrections.outcome import Status
from shim.model.holdings import Holdings
from shim.model.reply import Entry
from shim.model.tally import Tally, add, in_order, tally
from shim.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Balance:
    """One resource in one zone. `wrongly_held` is really free, and so is part of `free` too."""

    zone: int | None
    resource: str
    allocatable: int
    used: int
    hidden: int
    wrongly_held: int
    free: int
    kubelet_free: int
    unowned: int


def subtracted_by_exporter(entries: Iterable[Entry], topology: Topology) -> Tally:
    return tally((e.container_total for e in entries if e.holds_anything), topology)


def given_back(decision: Decision, topology: Topology) -> Tally:
    dead = (outcome.entry for outcome in decision.listed_as(Status.TERMINATED))
    return tally((each.holdings for each in dead if each.holds_anything), topology)


def added(decision: Decision, topology: Topology) -> Tally:
    return tally((each.hidden for each in decision.outcomes), topology)


def booked_elsewhere(held: Tally, decision: Decision) -> Tally:
    """The memory that pods list in a zone beyond what the checkpoint has booked there."""
    saved = decision.state.checkpoints
    if not saved or saved.stale:
        return Tally()
    return +Tally({slot: held[slot] - booked for slot, booked in saved.reserved.items()})


def of(allocatable: Holdings, decision: Decision, topology: Topology) -> list[Balance]:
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
    unowned = tally([unavailable.unowned(decision.state.checkpoints, allocatable.cpus)], topology)
    left = free(capacity, taken + unowned, booked_elsewhere(held, decision))
    return [
        Balance(
            *slot,
            allocatable=capacity[slot],
            used=held[slot] - hidden[slot],
            hidden=hidden[slot],
            wrongly_held=max(0, listed[slot] + hidden[slot] - held[slot]),
            free=left[slot],
            kubelet_free=max(0, capacity[slot] - listed[slot]),
            unowned=unowned[slot],
        )
        for slot in in_order(capacity + listed + held)
    ]
