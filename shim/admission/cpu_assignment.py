"""Which CPUs the static policy takes, as in cm/cpumanager/cpu_assignment.go."""

from collections.abc import Iterator, Sequence, Set
from itertools import combinations, cycle
from math import ceil

from shim.admission.hints import Budget
from shim.model.topology import CpuLayout

CpuGroups = tuple[frozenset[int], ...]


def take_packed(available: Set[int], number: int, zones: CpuGroups, layout: CpuLayout) -> set[int]:
    """takeByTopologyNUMAPacked: whole zones and sockets, then whole cores, then single CPUs."""
    left, taken = set(available), set[int]()
    singles = tuple(frozenset([cpu]) for cpu in left)
    levels = (*_outer_first(zones, layout.sockets), layout.cores, singles)
    for depth in range(1, len(levels) + 1):
        if len(taken) == number:
            break
        for group in _fullest_first(levels[:depth], left):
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
    budget: Budget,
) -> set[int]:
    """takeByTopologyNUMADistributed: evenly from as few zones as will do, `step` CPUs at a time."""
    levels = _outer_first(zones, layout.sockets)
    in_order = _fullest_first(levels[: levels.index(zones) + 1], available)
    pools = [zone & available for zone in in_order]
    free = [*map(len, pools)]
    steps_in_a_zone = ceil(ceil(sum(map(len, zones)) / step) / len(zones))
    for width in range(ceil(number / step / steps_in_a_zone), min(number // step, len(pools)) + 1):
        even = number // width // step * step
        splits = _splits(free, width, even, number - even * width, step, budget)
        best = min(splits, key=lambda shares: _imbalance(free, shares), default=None)
        if best:
            taken = set[int]()
            for index, share in best.items():
                for part in (even, *[step] * ((share - even) // step)):
                    taken |= take_packed(pools[index] - taken, part, zones, layout)
            return taken
    return take_packed(available, number, zones, layout)


def _splits(
    free: Sequence[int], width: int, even: int, remainder: int, step: int, budget: Budget
) -> Iterator[dict[int, int]]:
    """Each zone's share, for every choice of zones and of those that get the remainder in turn."""
    large_enough = [index for index in range(len(free)) if free[index] >= even]
    for chosen in combinations(large_enough, width):
        budget.spend()
        if not remainder:
            yield dict.fromkeys(chosen, even)
        roomy = [index for index in chosen if free[index] - even >= step]
        # More zones than there are steps to give out would repeat what fewer of them get.
        for size in range(min(len(roomy), remainder // step), 0, -1):
            for takers in combinations(roomy, size):
                budget.spend()
                if sum((free[index] - even) // step for index in takers) * step < remainder:
                    continue
                shares, left = dict.fromkeys(chosen, even), remainder
                for index in cycle(takers):
                    if not left:
                        break
                    if shares[index] + step <= free[index]:
                        shares[index] += step
                        left -= step
                yield shares


def _imbalance(free: Sequence[int], shares: dict[int, int]) -> int:
    """A score that ranks splits as the standard deviation of the CPUs left free does."""
    return sum((amount - shares.get(index, 0)) ** 2 for index, amount in enumerate(free))


def _outer_first(zones: CpuGroups, sockets: CpuGroups) -> tuple[CpuGroups, CpuGroups]:
    return (zones, sockets) if len(sockets) >= len(zones) else (sockets, zones)


def _fullest_first(levels: tuple[CpuGroups, ...], free: Set[int]) -> list[frozenset[int]]:
    """The groups of the last level, ordered within the order of the levels around them."""
    ranks: dict[int, list[tuple[int, int]]] = {cpu: [] for cpu in free}
    for groups in levels:
        for group in groups:
            members = group & free
            rank = len(members), min(group, default=0)
            for cpu in members:
                ranks[cpu].append(rank)
    candidates = [group for group in levels[-1] if group & free]
    return sorted(candidates, key=lambda group: ranks[min(group & free)])
