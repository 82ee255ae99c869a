"""Reads the CPU sets and memory limits under kubepods, as `path:value` lines."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shim.core.cgroups import CPU_FILES, MEMORY_FILES, is_kubepods


def read_cgroups(root: Path) -> str:
    # v2 has one hierarchy; v1 has one for each controller, with the same paths in each.
    hierarchies = [root / "cpuset", root / "memory"] if (root / "cpuset").is_dir() else [root]
    lines = [
        line
        for hierarchy in hierarchies
        # A kubelet with a cgroup root of its own puts kubepods one level down.
        for kubepods in sorted([*hierarchy.glob("*kubepods*"), *hierarchy.glob("*/*kubepods*")])
        if is_kubepods(kubepods.name)
        for line in _walk(hierarchy, kubepods)
    ]
    if not lines:
        raise FileNotFoundError(f"there is no kubepods cgroup under {root}")
    return "".join(lines)


def _walk(hierarchy: Path, top: Path) -> Iterator[str]:
    for directory, _, present in os.walk(top):
        for choices in (CPU_FILES, MEMORY_FILES):
            for name in [name for name in choices if name in present][:1]:
                file = Path(directory, name)
                with suppress(OSError):  # Containers come and go while we walk.
                    yield f"{file.relative_to(hierarchy)}:{file.read_text().strip()}\n"
