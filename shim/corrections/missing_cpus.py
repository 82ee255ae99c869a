"""The CPUs that a kubelet gives to pods, and leaves out of its allocatable.

A kubelet without kubernetes#112913 reports the CPUs that were free at its start, until it restarts.
"""

from collections.abc import Collection, Set

from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings


def find(
    offered: Collection[int], saved: Checkpoints | None, reserved: Set[int] | None
) -> set[int]:
    """Unless the reserved CPUs are known, an idle one cannot be told from those."""
    if not offered or not saved or "cpu" in saved.stale:
        return set()
    usable = set(saved.assigned.cpus)
    if reserved and reserved.isdisjoint(offered):
        usable = usable.union(saved.shared_cpus or ()) - reserved
    return usable.difference(offered)


def restore(
    allocatable: Holdings | None, saved: Checkpoints | None, reserved: Set[int] | None = None
) -> Holdings | None:
    if allocatable and (missing := find(allocatable.cpus, saved, reserved)):
        return allocatable._replace(cpus=tuple(sorted(missing.union(allocatable.cpus))))
    return allocatable
