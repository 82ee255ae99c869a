"""Which CPUs the static policy takes, as in cm/cpumanager/cpu_assignment.go."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain, combinations, cycle
from math import ceil
from typing import NamedTuple

from shim.admission.hints import Budget
from shim.admission.provider import HANGS, RejectedError
from shim.model.topology import CpuLayout

CpuGroups = tuple[frozenset[int], ...]

_ENDLESS = (
    "a kubelet before 1.38 loops for ever when it distributes {number} CPUs over these zones in"
    " whole cores, and admits no other pod"
)


def take_packed(available: Set[int], number: int, zones: CpuGroups, layout: CpuLayout) -> set[int]:
    """takeByTopologyNUMAPacked: whole zones and sockets, then whole cores, then single CPUs."""
    left, taken = set(available), set[int]()
    levels: tuple[CpuGroups, ...] = (*_outer_first(zones, layout.sockets), layout.cores)
    for depth in range(1, len(levels) + 2):
        if len(taken) == number:
            break
        if depth > len(levels):
            levels += (tuple(frozenset([cpu]) for cpu in left),)
        whole = [group for group in levels[depth - 1] if len(group) <= number and group <= left]
        for group in _fullest_first(whole, levels[:depth], left):
            if group <= left and len(group) <= number - len(taken):
                taken |= group
                left -= group
    return taken


def take_distributed(
    available: Set[int],
    number: int,
    zones: CpuGroups,
    layout: CpuLayout,
    *,
    step: int,
    hinted_zones: int,
    is_mended: Callable[[], bool],
    budget: Budget,
) -> set[int]:
    """takeByTopologyNUMADistributed: evenly from as few zones as will do, `step` CPUs at a time.

    A kubelet that is mended uses no fewer zones than the hint has. Another can hang.
    """
    levels = _outer_first(zones, layout.sockets)
    in_order = _fullest_first(zones, levels[: levels.index(zones) + 1], available)
    pools = [zone & available for zone in in_order]
    splitter = _Splitter([*map(len, pools)], number, step, is_mended, budget)
    steps_in_a_zone = ceil(ceil(sum(map(len, zones)) / step) / len(zones))
    least, most = ceil(number / step / steps_in_a_zone), min(number // step, len(pools))
    if min(hinted_zones, most) > least and is_mended():
        least = min(hinted_zones, most)
    for width in range(least, most + 1):
        even = number // width // step * step
        if best := splitter.best(width, even):
            taken = set[int]()
            for index, share in best.items():
                for part in (even, *[step] * ((share - even) // step)):
                    taken |= take_packed(pools[index] - taken, part, zones, layout)
            return taken
    return take_packed(available, number, zones, layout)


class _Splitter(NamedTuple):
    free: Sequence[int]  # The free CPUs of each zone.
    number: int
    step: int
    is_mended: Callable[[], bool]
    budget: Budget

    def best(self, width: int, even: int) -> dict[int, int] | None:
        """Each zone's share, in the split over that many zones that leaves them most alike."""
        found: list[dict[int, int]] = []
        large_enough = [index for index, amount in enumerate(self.free) if amount >= even]
        for chosen in combinations(large_enough, width):
            self.budget.spend()
            if self._in_whole_steps(self.free[index] for index in chosen) >= self.number:
                found = sorted([*found, *self._splits(chosen, even)], key=self._imbalance)[:1]
            if found and len({*self._left(found[0])}) == 1:
                break
        return next(iter(found), None)

    def _splits(self, chosen: Sequence[int], even: int) -> Iterator[dict[int, int]]:
        """The shares, for every choice of the zones that get the remainder in turn."""
        free, step, remainder = self.free, self.step, self.number - even * len(chosen)
        if not remainder:
            yield dict.fromkeys(chosen, even)
        roomy = [index for index in chosen if free[index] - even >= step]
        # More zones than there are steps to give out would repeat what fewer of them get.
        for size in range(min(len(roomy), remainder // step), 0, -1):
            for takers in combinations(roomy, size):
                self.budget.spend()
                spare = [free[index] - even for index in takers]
                if self._in_whole_steps(spare) >= remainder:
                    yield self._dealt(dict.fromkeys(chosen, even), takers, remainder)
                elif sum(spare) >= remainder and not self.is_mended():
                    raise RejectedError(HANGS, _ENDLESS.format(number=self.number))

    def _dealt(self, shares: dict[int, int], takers: Sequence[int], left: int) -> dict[int, int]:
        for index in cycle(takers):
            if not left:
                break
            if shares[index] + self.step <= self.free[index]:
                shares[index] += self.step
                left -= self.step
        return shares

    def _in_whole_steps(self, amounts: Iterable[int]) -> int:
        return sum(amount // self.step * self.step for amount in amounts)

    def _left(self, shares: dict[int, int]) -> Iterator[int]:
        return (amount - shares.get(index, 0) for index, amount in enumerate(self.free))

    def _imbalance(self, shares: dict[int, int]) -> int:
        """A score that ranks splits as the standard deviation of the CPUs left free does."""
        return sum(amount**2 for amount in self._left(shares))


def _outer_first(zones: CpuGroups, sockets: CpuGroups) -> tuple[CpuGroups, CpuGroups]:
    return (zones, sockets) if len(sockets) >= len(zones) else (sockets, zones)


def _fullest_first(
    groups: Sequence[frozenset[int]], levels: tuple[CpuGroups, ...], free: Set[int]
) -> list[frozenset[int]]:
    """Groups of the last level, ordered within the order of the levels around them."""
    by_cpu = {min(members): group for group in groups if (members := group & free)}
    ranks: dict[int, list[tuple[int, int]]] = {cpu: [] for cpu in by_cpu}
    ranked = set(by_cpu)
    for group in chain(*levels) if ranked else ():
        if not ranked.isdisjoint(group):
            rank = len(group & free), min(group)
            for cpu in ranked & group:
                ranks[cpu].append(rank)
    return [by_cpu[cpu] for cpu in sorted(by_cpu, key=ranks.__getitem__)]
