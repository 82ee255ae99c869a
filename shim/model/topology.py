"""Where the node's CPUs are."""

from collections.abc import Mapping
from typing import NamedTuple

from shim.base.grouping import grouped

Topology = Mapping[int, int]  # From CPU to zone.
Distances = Mapping[int, Mapping[int, int]]  # From each zone to each, as the firmware gives them.


class CpuLayout(NamedTuple):
    cores: tuple[frozenset[int], ...]
    sockets: tuple[frozenset[int], ...]


def cpus_of_zones(topology: Topology) -> tuple[frozenset[int], ...]:
    cpus = grouped((zone, cpu) for cpu, zone in topology.items())
    return tuple(frozenset(cpus[zone]) for zone in sorted(cpus))
