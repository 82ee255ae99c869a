"""Where the node's CPUs are."""

from collections.abc import Mapping
from typing import NamedTuple

Topology = Mapping[int, int]  # From CPU to zone.
Distances = Mapping[int, Mapping[int, int]]  # From each zone to each, as the firmware gives them.


class CpuLayout(NamedTuple):
    """The CPUs of each physical core, and of each socket."""

    cores: tuple[frozenset[int], ...]
    sockets: tuple[frozenset[int], ...]
