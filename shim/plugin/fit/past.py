"""Why a pod was rejected, from what the shim saw at that moment."""

from collections.abc import Iterator
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from shim.model.kubelet_config import Scope
from shim.model.pods import Container, Pod, PodSpec
from shim.model.rejections import Rejection, ZonesSeen
from shim.model.tally import describe, in_order
from shim.model.units import is_memory
from shim.plugin.fit.shortfalls import Shortfall, ZoneReport, shares_of
from shim.plugin.inspection import Inspection


class Past(NamedTuple):
    record: Rejection | None
    zones: list[ZoneReport]  # Empty if no zone was short.

    def summary(self) -> str:
        record = self.record
        if not record:
            return "The shim has no record of that moment, so it sees the present only."
        when = f"The shim heard of it at {moment(record.time)}"
        if record.pods > 1:
            when = (
                f"The shim has heard of {record.pods} like it since {moment(record.first_time)},"
                f" the last, {record.pod.key.name}, at {moment(record.time)}"
            )
        if not record.zones:
            return f"{when}, and had not seen the zones."
        seen = f"{when}, and had seen the zones {record.zones_age:.1f} s before."
        free = "; ".join(describe(record.zones.free))
        return seen if self.zones else f"{seen} None was short then: {free}."

    def lines(self) -> Iterator[str]:
        for zone in self.zones:
            for shortfall in zone.shortfalls:
                holders = (share.describe(shortfall.resource) for share in shortfall.holders[:3])
                yield "; ".join([f"zone {zone.zone}: {shortfall.describe()}", *holders])


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def of(pod: Pod, node: Inspection) -> Past:
    record = next((each for each in node.snapshot.rejections if each.covers(pod)), None)
    if not record or not record.zones:
        return Past(record, [])
    seen, spec = record.zones, node.demand_of(pod.spec).managed
    by_container = _reports(seen, _needs(spec, together=False), pod)
    if node.kubelet_config.scope is Scope.CONTAINER and all(z.shortfalls for z in by_container):
        return Past(record, by_container)
    as_a_whole = _reports(seen, _needs(spec, together=True), pod)
    return Past(record, as_a_whole if any(zone.shortfalls for zone in as_a_whole) else [])


def _needs(spec: PodSpec, *, together: bool) -> dict[str, int]:
    """What the pod takes from a zone, as a whole or for its largest container."""

    def need(name: str) -> int:
        def amount(container: Container) -> int:
            if not spec.pinned and (name == "cpu" or is_memory(name)):
                return 0
            return container.whole_cpus if name == "cpu" else ceil(container.requests.get(name, 0))

        return spec.peak(amount) if together else max(map(amount, spec.containers))

    return {name: need(name) for name in spec.resource_names}


def _reports(seen: ZonesSeen, needs: dict[str, int], pod: Pod) -> list[ZoneReport]:
    others = [each for each in seen.holders if each.key != pod.key]
    aligned = needs.keys() & {resource for _, resource in seen.free}
    reports = []
    for zone in sorted({zone for zone, _ in seen.free if zone is not None}):
        shortfalls = [
            Shortfall(name, needs[name], seen.free[zone, name], shares_of(others, zone, name))
            for _, name in in_order((zone, name) for name in aligned)
            if seen.free[zone, name] < needs[name]
        ]
        reports.append(ZoneReport(zone, shortfalls, None, ()))
    return reports
