"""The CPUs that a kubelet gives to pods, and leaves out of its allocatable.

A kubelet without kubernetes#112913 reports the CPUs that were free at its start, until it restarts.
"""

from dataclasses import replace

from shim.model.state import NodeState


def correct(state: NodeState) -> NodeState:
    """Unless the reserved CPUs are known, an idle one cannot be told from those."""
    offered, saved, reserved = state.allocatable, state.checkpoints, state.reserved_cpus
    if not offered or not offered.cpus or not saved or "cpu" in saved.stale:
        return state
    usable = saved.assigned_cpus
    if reserved and reserved.isdisjoint(offered.cpus):
        usable = usable.union(saved.shared_cpus or ()) - reserved
    if usable.issubset(offered.cpus):
        return state
    cpus = tuple(sorted(usable.union(offered.cpus)))
    return replace(state, allocatable=offered._replace(cpus=cpus))
