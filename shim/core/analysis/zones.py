"""What each zone has, what the kubelet says is free of it, and what really is."""

from collections.abc import Iterable
from dataclasses import dataclass

from shim.core.corrections import withheld
from shim.core.corrections.decision import Decision
from shim.core.corrections.outcome import Outcome, Status
from shim.core.model import holdings
from shim.core.model.holdings import Holdings, Zones
from shim.core.model.reply import Entry
from shim.core.model.tally import Tally, add, in_order, tally
from shim.core.model.topology import Topology
from shim.core.model.units import format_zones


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
