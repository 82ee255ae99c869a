"""The cgroups under kubepods, from `path:value` lines: v1 or v2, systemd or cgroupfs names."""

import re
from collections import ChainMap
from dataclasses import dataclass
from typing import NamedTuple

from shim.core.documents import ShapeError
from shim.core.units import parse_cpus

CPU_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus")  # Best first.
MEMORY_FILES = ("memory.max", "memory.limit_in_bytes")
UNLIMITED = 2**62  # v1 spells "max" as a number above this.

_POD = re.compile(r"pod([0-9a-f]{32}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})[^/]*/(.+)")


class Leaf(NamedTuple):
    """A cgroup inside a pod with none below it, and so one that can hold processes."""

    pod_uid: str
    name: str
    cpus: frozenset[int]


@dataclass(frozen=True, slots=True)
class Cgroups:
    leaves: list[Leaf] | None  # None without a cpuset controller.
    kubepods_limit: int | None


def parse(text: str) -> Cgroups:
    sets: dict[str, dict[str, frozenset[int]]] = {file: {} for file in CPU_FILES}
    limits: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        location, _, value = line.strip().rpartition(":")
        path, _, file = location.rpartition("/")
        if file in CPU_FILES:
            sets[file][path] = frozenset(parse_cpus(value))
        elif file in MEMORY_FILES and re.fullmatch("max|[0-9]{1,20}", value := value.strip()):
            limits[path] = UNLIMITED if value == "max" else int(value)
        else:
            raise ShapeError(f"line {number} is not a cgroup's file, a colon and its value")
    cpus = dict(ChainMap(*sets.values()))
    paths = cpus.keys() | limits.keys()
    leaves = [
        Leaf(match[1].replace("_", "-"), match[2], _inherited(path, cpus))
        for path in sorted(paths - {path.rpartition("/")[0] for path in paths})
        if (match := _POD.search(path))
    ]
    roots = [limit for path, limit in limits.items() if is_kubepods(path.rpartition("/")[2])]
    return Cgroups(leaves if cpus else None, roots[0] if roots else None)


def is_kubepods(name: str) -> bool:
    return name == "kubepods" or name.endswith("kubepods.slice")


def _inherited(path: str, cpus: dict[str, frozenset[int]]) -> frozenset[int]:
    while path and not cpus.get(path):
        path = path.rpartition("/")[0]
    return cpus.get(path, frozenset())
