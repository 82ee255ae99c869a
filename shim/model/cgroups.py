"""The cgroups of a node's pods."""

from dataclasses import dataclass
from typing import NamedTuple

UNLIMITED = 2**62  # v1 spells "max" as a number above this.


class Leaf(NamedTuple):
    """A cgroup of a pod with none below it, and so one that can hold processes."""

    pod_uid: str
    name: str
    cpus: frozenset[int]


@dataclass(frozen=True, slots=True)
class Cgroups:
    leaves: list[Leaf] | None  # None without a cpuset controller. Empty cgroups are left out.
    kubepods_limit: int | None
    outside_kubepods: list[str]  # Paths of containers' cgroups.
