"""Pods' cgroups, read as `path/file:value` lines: v1 or v2, systemd or cgroupfs names."""

import os
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from shim.base.errors import FormatError
from shim.model.cgroups import UNLIMITED, Cgroups, Leaf
from shim.model.units import parse_cpus

CPU_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus")  # Best first.
MEMORY_FILES = ("memory.max", "memory.limit_in_bytes")
_MAX_LINES = 100_000
_MAX_CPU_SETS = 1_000_000  # The sizes of all different sets, added up.

_UID = r"pod([0-9a-f]{32}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})"
# A runtime with the wrong cgroup driver joins the pod's and the container's names with colons.
_CONTAINER = re.compile(_UID + r"[^/:]*[/:](.+)")
# CRI-O makes this for each sandbox. A pause container, if there is one, gets a .scope beside it.
_CRIO_SANDBOX = re.compile(r"\.slice/crio-[0-9a-f]{64}$")


def parse(text: str) -> Cgroups:
    cpus, limits = _read_lines(text)
    paths = cpus.keys() | limits.keys()
    containers = {
        path: match
        for path in sorted(paths - {path.rpartition("/")[0] for path in paths})
        if (match := _CONTAINER.search(path)) and not _CRIO_SANDBOX.search(path)
    }
    leaves = [
        Leaf(match[1].replace("_", "-"), match[2], _inherited(path, cpus))
        for path, match in containers.items()
    ]
    roots = [limit for path, limit in limits.items() if is_kubepods(path.rpartition("/")[2])]
    outside = [path for path in containers if not any(map(is_kubepods, path.split("/")))]
    return Cgroups(leaves if cpus else None, roots[0] if roots else None, outside)


def is_kubepods(name: str) -> bool:
    return name == "kubepods" or name.endswith("kubepods.slice")


def _read_lines(text: str) -> tuple[dict[str, frozenset[int]], dict[str, int]]:
    sets: dict[str, dict[str, frozenset[int]]] = {file: {} for file in CPU_FILES}
    limits: dict[str, int] = {}
    room = _MAX_CPU_SETS

    @cache
    def cpu_set(value: str) -> frozenset[int]:
        nonlocal room
        if (room := room - len(cpus := parse_cpus(value))) < 0:
            raise FormatError(f"its CPU sets are past the limit of {_MAX_CPU_SETS} CPUs in all")
        return frozenset(cpus)

    if text.count("\n") > _MAX_LINES:
        raise FormatError(f"it is past the limit of {_MAX_LINES} lines")
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        location, _, value = line.strip().rpartition(":")
        path, _, file = location.rpartition("/")
        if file in CPU_FILES:
            sets[file][path] = cpu_set(value)
        elif file in MEMORY_FILES and re.fullmatch("max|[0-9]{1,20}", value := value.strip()):
            limits[path] = UNLIMITED if value == "max" else int(value)
        else:
            raise FormatError(f"line {number} is not a cgroup's file, a colon and its value")
    return dict(ChainMap(*sets.values())), limits


def _inherited(path: str, cpus: dict[str, frozenset[int]]) -> frozenset[int]:
    while path and not cpus.get(path):
        path = path.rpartition("/")[0]
    return cpus.get(path, frozenset())


def read_cgroups(root: Path) -> str:
    # v2 has one hierarchy; v1 has one for each controller, with the same paths in each.
    hierarchies = [root / "cpuset", root / "memory"] if (root / "cpuset").is_dir() else [root]
    lines = [
        line
        for hierarchy in hierarchies
        for top in sorted(_tops(hierarchy))
        for line in _walk(hierarchy, top)
    ]
    if not lines:
        raise FileNotFoundError(f"there is no kubepods cgroup under {root}")
    return "".join(lines)


def _tops(hierarchy: Path) -> Iterator[Path]:
    # A kubelet with a cgroup root of its own puts kubepods one level down.
    for pattern in ("*kubepods*", "*/*kubepods*"):
        yield from (path for path in hierarchy.glob(pattern) if is_kubepods(path.name))
    # A runtime with another cgroup driver than the kubelet's keeps containers under its own.
    for pattern in ("*kubepods*:*", "system.slice/*kubepods*:*", "system.slice/*/*kubepods*:*"):
        yield from hierarchy.glob(pattern)


def _walk(hierarchy: Path, top: Path) -> Iterator[str]:
    for directory, below, present in os.walk(top):
        if Path(directory) != top and _is_empty(Path(directory)):
            below.clear()
            continue
        for choices in (CPU_FILES, MEMORY_FILES):
            for name in [name for name in choices if name in present][:1]:
                file = Path(directory, name)
                with suppress(OSError):  # Containers come and go while we walk.
                    yield f"{file.relative_to(hierarchy)}:{file.read_text().strip()}\n"


def _is_empty(cgroup: Path) -> bool:
    """Whether a cgroup has no process. Only v2 tells: in v1, other containers' are not visible."""
    with suppress(OSError):
        return "populated 0" in (cgroup / "cgroup.events").read_text()
    return False
