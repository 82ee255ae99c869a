"""Why no zone can take a pod: what each is short of, and who has it."""

from typing import NamedTuple

from shim.core.admission.bitmask import zones_of
from shim.core.admission.state import KubeletState
from shim.core.admission.verdict import Failure
from shim.core.model.holdings import Zones
from shim.core.model.pods import PodKey
from shim.core.model.tally import in_order, tally
from shim.core.model.units import first_few, format_amount, format_zones, is_memory


class Share(NamedTuple):
    pod: PodKey
    amount: int
    hidden: int


class Shortfall(NamedTuple):
    resource: str
    wanted: int
    free: int
    holders: list[Share]  # The largest first.

    @property
    def short(self) -> int:
        return self.wanted - self.free

    def describe(self) -> str:
        wanted, free, short = (format_amount(self.resource, n) for n in (*self[1:3], self.short))
        return f"{self.resource} is short by {short}: {wanted} wanted, {free} free"


class GroupConflict(NamedTuple):
    """The memory group that a zone is tied into, where that keeps the pod out."""

    zones: Zones
    pods: list[PodKey]

    def describe(self) -> str:
        owner = first_few(self.pods, 3) or "an earlier container of this pod"
        if len(self.zones) == 1:
            return f"the single-zone memory of {owner} keeps it out of any wider block"
        return f"the memory of {owner} ties it to {format_zones(self.zones)}"


class ZoneReport(NamedTuple):
    zone: int
    shortfalls: list[Shortfall]
    group: GroupConflict | None
    init_zones: Zones  # Where the pod has to stay, if nothing else keeps it out of this zone.

    def describe(self) -> list[str]:
        lines = [each.describe() for each in (*self.shortfalls, self.group) if each]
        if self.init_zones:
            where = format_zones(self.init_zones)
            lines.append(
                f"it has enough, but what the init containers got in {where} must be reused"
            )
        return lines


def by_zone(state: KubeletState, failure: Failure) -> list[ZoneReport]:
    topology = state.topology
    tallies = [
        (each.key, tally([each.held], topology), tally([each.hidden], topology))
        for each in state.active_pods
    ]

    def shortfall(zone: int, resource: str) -> Shortfall:
        slot = zone, resource
        shares = [
            Share(key, held[slot], hidden[slot]) for key, held, hidden in tallies if held[slot]
        ]
        shares.sort(key=lambda share: (-share.amount, share.pod))
        return Shortfall(
            resource, failure.requested[resource], failure.available.get(slot, 0), shares
        )

    def report(zone: int) -> ZoneReport:
        short = [
            shortfall(zone, resource)
            for _, resource in in_order((zone, name) for name in failure.requested)
            if failure.available.get((zone, resource), 0) < failure.requested[resource]
        ]
        group = _group_conflict(state, failure, zone)
        elsewhere = not (short or group) and set(failure.init_zones) - {zone}
        return ZoneReport(zone, short, group, failure.init_zones if elsewhere else ())

    return [report(zone) for zone in zones_of(state.all_zones)]


def _group_conflict(state: KubeletState, failure: Failure, zone: int) -> GroupConflict | None:
    memory = {name: size for name, size in failure.requested.items() if is_memory(name)}
    if not memory or not (mask := failure.memory_groups.get(zone)):
        return None

    def could_hold(where: Zones) -> bool:
        capacity = state.memory_capacity
        return all(sum(capacity[z, name] for z in where) >= size for name, size in memory.items())

    everywhere = zones_of(state.all_zones)
    wide = failure.breaks_a_group or not any(could_hold((each,)) for each in everywhere)
    if wide != (mask.bit_count() == 1) or not could_hold(everywhere):
        return None
    return GroupConflict(
        zones_of(mask),
        sorted(h.key for h in state.active_pods if any(g & mask for g in h.memory_affinities)),
    )
