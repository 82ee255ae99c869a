"""Reads the CPU sets and memory limits under kubepods, as `path:value` lines."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shim.snapshots.cgroups import CPU_FILES, MEMORY_FILES, is_kubepods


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
    """Only v2 tells. In v1, a container cannot see the processes of others."""
    with suppress(OSError):
        return "populated 0" in (cgroup / "cgroup.events").read_text()
    return False
