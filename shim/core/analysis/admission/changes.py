"""Small changes that would make a rejected pod fit. Each is tried before it is offered."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from shim.core.analysis.admission.admit import Verdict, admit
from shim.core.analysis.admission.config import Config
from shim.core.analysis.admission.hints import SearchLimitError
from shim.core.analysis.admission.room import Room
from shim.core.analysis.admission.shortfalls import ZoneReport
from shim.core.model.pods import PodKey, PodSpec, Resources
from shim.core.model.units import format_amount, is_memory

_MIB = 2**20
_ZONES_TRIED = 3
_MAX_PODS_FOR_TOTALS = 3


class Change(NamedTuple):
    text: str  # Completes "It would fit if you ...".
    limits: Mapping[str, int]  # The most that any container may then ask for.
    remove: Sequence[PodKey]


def find(
    room: Room, spec: PodSpec, config: Config, verdict: Verdict, zones: list[ZoneReport]
) -> list[Change]:
    """The least cut of the pod's requests, and the fewest other pods to remove."""
    search = _Search(room, spec, config)
    nearest = sorted(zones, key=_distance)[:_ZONES_TRIED]
    changes = []
    if limits := max(search.cuts(verdict, nearest), key=search.share_kept, default=None):
        amounts = " and ".join(f"{format_amount(name, n)} {name}" for name, n in limits.items())
        each = " in each container" * (len(spec.containers) > 1)
        changes.append(Change(f"asked for at most {amounts}{each}", limits, ()))
    if remove := min(search.removals(verdict, nearest, zones), key=len, default=None):
        changes.append(Change(f"removed {', '.join(map(str, remove))}", {}, remove))
    return changes


def _distance(zone: ZoneReport) -> float:
    return bool(zone.group) + sum(each.short / each.wanted for each in zone.shortfalls)


class _Search:
    def __init__(self, room: Room, spec: PodSpec, config: Config) -> None:
        self._room, self._spec, self._config = room, spec, config

    def cuts(self, verdict: Verdict, nearest: list[ZoneReport]) -> Iterator[dict[str, int]]:
        """Of one resource if that will do, else of all that one zone is short of."""
        names = {each.resource for zone in nearest for each in zone.shortfalls}
        if not names:
            named = verdict.reason.removeprefix("OutOf").replace("SMTAlignmentError", "cpu")
            names = self._spec.resource_names & {named}
        single = [{name: n} for name in sorted(names) if (n := self._largest(name)) is not None]
        yield from single or filter(None, (self._down_to(zone.zone) for zone in nearest))

    def _down_to(self, zone: int) -> dict[str, int] | None:
        limits: dict[str, int] = {}
        for _ in range(2 * len(self._spec.containers) + 2):
            verdict = self._try(limits=limits)
            if not verdict or not verdict.failure:
                return limits if verdict and verdict.admitted else None
            for name, wanted in verdict.failure.wanted.items():
                if (free := verdict.failure.available.get((zone, name), 0)) < wanted:
                    # Where containers add up, what is left for the last says little: halve.
                    most = limits.get(name, self._asked(name))
                    amount = free if 0 < free < most else most // 2
                    limits[name] = amount // self._step(name) * self._step(name)
        return None

    def removals(
        self, verdict: Verdict, nearest: list[ZoneReport], zones: list[ZoneReport]
    ) -> Iterator[list[PodKey]]:
        """The largest holders of one zone, of all zones, or of the node's totals."""
        candidates = [_holders([zone]) for zone in nearest] + [_holders(zones)]
        if not verdict.failure:
            name = verdict.reason.removeprefix("OutOf")
            requests = {
                holder.key: sum(each.requests.get(name, 0) for each in holder.pod.spec.containers)
                for holder in self._room.holders
                if holder.pod
            }
            candidates = [sorted(requests, key=lambda key: -requests[key])[:_MAX_PODS_FOR_TOTALS]]
        for holders in candidates:
            if holders and self._fits(remove=holders):
                yield self._fewest(holders)

    def share_kept(self, limits: Mapping[str, int]) -> float:
        return min(amount / self._asked(name) for name, amount in limits.items())

    def _fewest(self, holders: list[PodKey]) -> list[PodKey]:
        """Each round finds the last one that is needed of the shortest run from the front."""
        needed: list[PodKey] = []
        while not (needed and self._fits(remove=needed)):
            low, high = 1, len(holders)
            while low < high:
                middle = (low + high) // 2
                enough = self._fits(remove=needed + holders[:middle])
                low, high = (low, middle) if enough else (middle + 1, high)
            needed.append(holders[low - 1])
            holders = holders[: low - 1]
            if len(needed) > _MAX_PODS_FOR_TOTALS or not holders:
                return sorted(needed + holders * (not self._fits(remove=needed)))
        return sorted(needed)

    def _largest(self, name: str) -> int | None:
        step = self._step(name)
        low, high = 0, (self._asked(name) - 1) // step
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (
                (middle, high) if self._fits(limits={name: middle * step}) else (low, middle - 1)
            )
        return low * step if low or self._fits(limits={name: 0}) else None

    def _asked(self, name: str) -> int:
        return max(ceil(container.requests.get(name, 1)) for container in self._spec.containers)

    def _step(self, name: str) -> int:
        layout = self._room.cpu_layout
        if name == "cpu" and self._config.full_pcpus_only and layout and layout.cores:
            return len(layout.cores[0])
        return {"hugepages-1Gi": 1024 * _MIB, "memory": _MIB}.get(
            name, 2 * _MIB if is_memory(name) else 1
        )

    def _fits(self, *, limits: Mapping[str, int] = {}, remove: Sequence[PodKey] = ()) -> bool:
        verdict = self._try(limits=limits, remove=remove)
        return verdict is not None and verdict.admitted

    def _try(self, *, limits: Mapping[str, int], remove: Sequence[PodKey] = ()) -> Verdict | None:
        if limits.get("cpu") == 0 or limits.get("memory") == 0:
            return None  # That would be another class of pod.

        def capped(resources: Resources) -> Resources:
            amounts = {n: min(a, Decimal(limits.get(n, a))) for n, a in resources.items()}
            return {name: amount for name, amount in amounts.items() if amount}

        containers = tuple(
            each._replace(requests=capped(each.requests), limits=capped(each.limits))
            for each in self._spec.containers
        )
        room = self._room
        if remove:
            room = replace(room, holders=tuple(h for h in room.holders if h.key not in remove))
        with suppress(SearchLimitError):
            return admit(room, self._spec._replace(containers=containers), self._config).worst
        return None


def _holders(zones: list[ZoneReport]) -> list[PodKey]:
    weights: dict[PodKey, float] = {}
    for zone in zones:
        for each in zone.shortfalls:
            for share in each.holders:
                weights[share.pod] = weights.get(share.pod, 0) + min(1, share.amount / each.short)
        for key in zone.group.pods if zone.group else ():
            weights[key] = weights.get(key, 0) + 1
    return sorted(weights, key=lambda key: (-weights[key], key))
