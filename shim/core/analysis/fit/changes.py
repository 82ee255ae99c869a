"""Small changes that would make a rejected pod fit. Each is tried before it is offered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from shim.core.admission.admit import admit
from shim.core.admission.config import Config
from shim.core.admission.hints import SearchLimitError
from shim.core.admission.state import KubeletState
from shim.core.analysis.fit.shortfalls import ZoneReport
from shim.core.model.pods import PodKey, PodSpec, Resources
from shim.core.model.units import format_amount, is_bytes

_MIB = 2**20
_PAGE_SIZES = {"hugepages-2Mi": 2 * _MIB, "hugepages-1Gi": 1024 * _MIB}
_ZONES_TRIED, _PODS_TRIED_ALONE, _PODS_CHOSEN_ONE_BY_ONE = 3, 12, 4

Limits = dict[str, int]


class Change(NamedTuple):
    text: str  # Completes "It would fit if you ...".
    limits: Mapping[str, int]  # The most that any container may then ask for.
    remove: Sequence[PodKey]


def find(
    state: KubeletState, spec: PodSpec, config: Config, zones: list[ZoneReport]
) -> list[Change]:
    """The least cut of the pod's requests, and the fewest other pods to remove."""
    search, changes = _Search(state, spec, config), []
    if limits := max(search.cuts(), key=search.share_kept, default=None):
        amounts = " and ".join(f"{format_amount(name, n)} {name}" for name, n in limits.items())
        each = " in each container" * (len(spec.containers) > 1)
        changes.append(Change(f"asked for at most {amounts}{each}", limits, ()))
    if remove := min(search.removals(zones), key=len, default=None):
        changes.append(Change(f"removed {', '.join(map(str, remove))}", {}, remove))
    return changes


class _Search:
    def __init__(self, state: KubeletState, spec: PodSpec, config: Config) -> None:
        self._state, self._spec, self._config = state, spec, config
        self._asked = {
            name: max(ceil(container.requests.get(name, 0)) for container in spec.containers)
            for name in sorted(spec.resource_names)
        }
        # With no CPU or no memory, it would be another class of pod.
        self._least = {
            name: self._step(name) if name in ("cpu", "memory") else 0 for name in self._asked
        }

    def cuts(self) -> Iterator[Limits]:
        """Of one resource if that will do. Else cut them all, and give each back in turn."""
        alone = [{name: n} for name, n in self._least.items() if self._fits({name: n})]
        if alone:
            yield from (self._raised(start, [*start]) for start in alone)
        elif self._fits(self._least):
            yield from (self._raised(self._least, [*self._least][::way]) for way in (1, -1))

    def removals(self, zones: list[ZoneReport]) -> Iterator[list[PodKey]]:
        """One pod if that will do. Else the largest holders of one zone, or of the node."""
        everyone = self._by_size(zones)
        if not everyone or not self._fits({}, everyone):
            return
        if single := next((k for k in everyone[:_PODS_TRIED_ALONE] if self._fits({}, [k])), None):
            yield [single]
            return
        for zone in sorted(zones, key=_distance)[:_ZONES_TRIED]:
            if (holders := _holders([zone])) and self._fits({}, holders):
                yield self._fewest(holders)
        yield self._fewest(everyone)

    def share_kept(self, limits: Limits) -> float:
        return min((amount / self._asked[name] for name, amount in limits.items()), default=0)

    def _raised(self, start: Limits, order: list[str]) -> Limits:
        limits = dict(start)
        for name in order:
            limits[name] = self._largest(name, limits)
        return {name: amount for name, amount in limits.items() if amount < self._asked[name]}

    def _largest(self, name: str, limits: Limits) -> int:
        step, asked = self._step(name), self._asked[name]
        if self._fits(limits | {name: asked}):
            return asked
        steps = _last(
            limits[name] // step,
            (asked - 1) // step,
            lambda n: self._fits(limits | {name: n * step}),
        )
        return steps * step

    def _fewest(self, holders: list[PodKey]) -> list[PodKey]:
        """The last pod of the shortest run from the front that will do is needed. And so on."""
        needed: list[PodKey] = []
        for _ in range(_PODS_CHOSEN_ONE_BY_ONE):
            too_few = _last(0, len(holders) - 1, lambda n: not self._fits({}, needed + holders[:n]))  # noqa: B023
            needed, holders = [*needed, holders[too_few]], holders[:too_few]
            if not holders or self._fits({}, needed):
                return sorted(needed)
        return sorted(needed + holders)

    def _by_size(self, zones: list[ZoneReport]) -> list[PodKey]:
        """Those that hold what a zone is short of, then those that take most of the totals."""
        totals = self._state.totals or {}
        shares = {
            holder.key: sum(
                container.requests.get(name, 0) / totals[name]
                for container in (holder.pod.spec.containers if holder.pod else ())
                for name in self._asked
                if totals.get(name)
            )
            for holder in self._state.active_pods
        }
        return list(dict.fromkeys(_holders(zones) + sorted(shares, key=lambda k: (-shares[k], k))))

    def _step(self, name: str) -> int:
        layout = self._state.cpu_layout
        if name == "cpu" and self._config.full_pcpus_only and layout and layout.cores:
            return len(layout.cores[0])
        return _PAGE_SIZES.get(name, _MIB if is_bytes(name) else 1)

    def _fits(self, limits: Limits, remove: Sequence[PodKey] = ()) -> bool:
        def capped(resources: Resources) -> Resources:
            amounts = {n: min(a, Decimal(limits.get(n, a))) for n, a in resources.items()}
            return {name: amount for name, amount in amounts.items() if amount}

        containers = tuple(
            each._replace(requests=capped(each.requests), limits=capped(each.limits))
            for each in self._spec.containers
        )
        state, gone = self._state, set(remove)
        if gone:
            state = replace(
                state, active_pods=tuple(h for h in state.active_pods if h.key not in gone)
            )
        with suppress(SearchLimitError):
            return admit(
                state, self._spec._replace(containers=containers), self._config
            ).worst.admitted
        return False


def _last(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """By bisection, from a `low` for which it holds."""
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if holds(middle) else (low, middle - 1)
    return low


def _distance(zone: ZoneReport) -> float:
    return bool(zone.group) + sum(each.short / each.wanted for each in zone.shortfalls)


def _holders(zones: list[ZoneReport]) -> list[PodKey]:
    weights: dict[PodKey, float] = {}
    for zone in zones:
        for each in zone.shortfalls:
            for share in each.holders:
                weights[share.pod] = weights.get(share.pod, 0) + min(1, share.amount / each.short)
        for key in zone.group.pods if zone.group else ():
            weights[key] = weights.get(key, 0) + 1
    return sorted(weights, key=lambda key: (-weights[key], key))
