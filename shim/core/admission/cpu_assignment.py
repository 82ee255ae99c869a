"""Which CPUs the static policy takes, as in cm/cpumanager/cpu_assignment.go."""

from collections.abc import Set

from shim.core.model.topology import CpuLayout

CpuGroups = tuple[frozenset[int], ...]


def take_packed(available: Set[int], number: int, zones: CpuGroups, layout: CpuLayout) -> set[int]:
    """takeByTopologyNUMAPacked: whole zones and sockets, then whole cores, then single CPUs."""
    left, taken = set(available), set[int]()
    singles = tuple(frozenset([cpu]) for cpu in left)
    if len(layout.sockets) >= len(zones):
        levels = (zones, layout.sockets, layout.cores, singles)
    else:
        levels = (layout.sockets, zones, layout.cores, singles)
    for depth in range(1, len(levels) + 1):
        for group in _fullest_first(levels[:depth], left):
            if group <= left and len(group) <= number - len(taken):
                taken |= group
                left -= group
    return taken


def _fullest_first(levels: tuple[CpuGroups, ...], free: Set[int]) -> list[frozenset[int]]:
    """The groups of the last level, ordered within the order of the levels around them."""
    ranks: dict[int, list[tuple[int, int]]] = {cpu: [] for cpu in free}
    for groups in levels:
        for group in groups:
            members = group & free
            for cpu in members:
                ranks[cpu].append((len(members), min(group)))
    candidates = [group for group in levels[-1] if group & free]
    return sorted(candidates, key=lambda group: ranks[min(group & free)])
