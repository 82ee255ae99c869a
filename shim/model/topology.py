"""Where the node's CPUs are."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

Topology = Mapping[int, int]  # From CPU to zone.
Distances = Mapping[int, Mapping[int, int]]  # From each zone to each, as the firmware gives them.


class CpuLayout(NamedTuple):
    cores: tuple[frozenset[int], ...]
    sockets: tuple[frozenset[int], ...]


def cpus_of_zones(topology: Topology) -> tuple[frozenset[int], ...]:
    cpus = defaultdict[int, set[int]](set)
    for cpu, zone in topology.items():
        cpus[zone].add(cpu)
    return tuple(frozenset(cpus[zone]) for zone in sorted(cpus))
