"""Why no zone can take a pod: what each is short of, and who has it."""

from collections.abc import Iterable
from typing import NamedTuple

from shim.admission.bitmask import zones_of
from shim.admission.state import KubeletState
from shim.admission.verdict import Failure
from shim.model.holdings import Zones
from shim.model.pods import PodKey
from shim.model.rejections import Holder
from shim.model.tally import in_order, tally
from shim.model.units import first_few, format_amount, format_apart, format_zones, is_memory


class Share(NamedTuple):
    pod: PodKey
    amount: int
    hidden: int

    def describe(self, resource: str) -> str:
        hidden = f", {format_amount(resource, self.hidden)} of it hidden" if self.hidden else ""
        return f"{self.pod} holds {format_amount(resource, self.amount)}{hidden}"


class Shortfall(NamedTuple):
    resource: str
    wanted: int
    free: int
    holders: list[Share]  # The largest first.

    @property
    def short(self) -> int:
        return self.wanted - self.free

    def describe(self) -> str:
        wanted, free = format_apart(self.resource, self.wanted, self.free)
        short = format_amount(self.resource, self.short)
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

    @property
    def distance(self) -> float:
        """How far the zone is from taking the pod: the largest share of a request that it lacks."""
        lacking = max((each.short / each.wanted for each in self.shortfalls), default=0.0)
        return lacking if self.shortfalls or not self.group else 1.0

    def describe(self) -> list[str]:
        lines = [each.describe() for each in (*self.shortfalls, self.group) if each]
        if self.init_zones:
            where = format_zones(self.init_zones)
            lines.append(
                f"it has enough, but what the init containers got in {where} must be reused"
            )
        return lines


def shares_of(holders: Iterable[Holder], zone: int, resource: str) -> list[Share]:
    slot = zone, resource
    shares = [Share(key, held[slot], hidden[slot]) for key, held, hidden in holders if held[slot]]
    return sorted(shares, key=lambda share: (-share.amount, share.pod))


def by_zone(state: KubeletState, failure: Failure) -> list[ZoneReport]:
    holders = [
        Holder(each.key, tally([each.held], state.topology), tally([each.hidden], state.topology))
        for each in state.active_pods
    ]

    def shortfall(zone: int, resource: str) -> Shortfall:
        free = failure.available.get((zone, resource), 0)
        return Shortfall(
            resource, failure.requested[resource], free, shares_of(holders, zone, resource)
        )

    def report(zone: int) -> ZoneReport:
        short = []
        for _, resource in in_order((zone, name) for name in failure.requested):
            if failure.available.get((zone, resource), 0) < failure.requested[resource]:
                short.append(shortfall(zone, resource))
        group = _group_conflict(state, failure, zone)
        is_tied_elsewhere = not short and not group and set(failure.init_zones) - {zone}
        return ZoneReport(zone, short, group, failure.init_zones if is_tied_elsewhere else ())

    return [report(zone) for zone in zones_of(state.all_zones)]


def _group_conflict(state: KubeletState, failure: Failure, zone: int) -> GroupConflict | None:
    """A single-zone group is in the way of a wide block, and a wide one of a single-zone block."""
    memory = {name: size for name, size in failure.requested.items() if is_memory(name)}
    group = failure.memory_groups.get(zone)
    if not memory or not group:
        return None

    def could_hold(zones: Zones) -> bool:
        capacity = state.machine.memory
        return all(sum(capacity[z, name] for z in zones) >= size for name, size in memory.items())

    everywhere = zones_of(state.all_zones)
    needs_wide_block = failure.breaks_a_group or not any(could_hold((z,)) for z in everywhere)
    group_is_wide = group.bit_count() > 1
    if needs_wide_block == group_is_wide or not could_hold(everywhere):
        return None
    return GroupConflict(zones_of(group), state.pods_in_group(group))
