"""Whether a kubelet with the user's configuration would take the checkpoints that are there."""

from collections.abc import Iterator, Set

from shim.base.kubelet_files import CPU, MEMORY
from shim.core.admission.cpu_assignment import take_packed
from shim.core.analysis.inspection import Inspection
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.kubelet_config import STRICT_RESERVATION, USERS_FILE, Reservations
from shim.core.model.topology import cpus_of_zones
from shim.core.model.units import format_bytes, format_cpus

_PARTITIONING = "management.workload.openshift.io/cores"  # Also keeps reserved CPUs out.


def faults(node: Inspection, saved: Checkpoints) -> dict[str, list[str]]:
    """By the file that it would refuse."""
    wanted = _reservations(node)
    if not wanted:
        return {}
    found = {
        CPU.path: [*_cpu_faults(node, saved, wanted)],
        MEMORY.path: [*_memory_faults(saved, wanted)],
    }
    return {file: lines for file, lines in found.items() if lines}


def reserved_cpus(node: Inspection) -> frozenset[int]:
    wanted, layout = _reservations(node), node.snapshot.cpu_layout
    if not wanted or wanted.cpus or not layout:
        return wanted.cpus if wanted else frozenset()
    zones = cpus_of_zones(node.topology)
    return frozenset(take_packed(set(node.topology), wanted.cpu_count, zones, layout))


def _reservations(node: Inspection) -> Reservations | None:
    config = node.kubelet_config
    return config.reservations if config.sources.get("reservations") == USERS_FILE else None


def _cpu_faults(node: Inspection, saved: Checkpoints, wanted: Reservations) -> Iterator[str]:
    if change := _policy_change("cpuManagerPolicy", wanted.cpu_policy, saved.aligns.get("cpu")):
        yield change
    elif saved.shared_cpus:
        yield from _reservation_faults(node, saved.shared_cpus, set(saved.assigned.cpus))


def _reservation_faults(node: Inspection, shared: Set[int], assigned: Set[int]) -> Iterator[str]:
    reserved, found = reserved_cpus(node), node.snapshot.node
    is_partitioned = found is not None and _PARTITIONING in found.capacity
    if is_partitioned or STRICT_RESERVATION in node.kubelet_config.cpu_options:
        left_out = reserved
        if kept := reserved & {*shared, *assigned}:
            yield f"it has the strictly reserved CPUs {format_cpus(kept)}"
    else:
        left_out = frozenset()
        if lacking := reserved - shared:
            yield f"the reserved CPUs {format_cpus(lacking)} are not shared in it"
            return
    if absent := node.topology.keys() - {*shared, *assigned, *left_out}:
        yield f"it lacks CPUs {format_cpus(absent)}, which would not be strictly reserved"


def _memory_faults(saved: Checkpoints, wanted: Reservations) -> Iterator[str]:
    was_static = saved.aligns.get("memory")
    if change := _policy_change("memoryManagerPolicy", wanted.memory_policy, was_static):
        yield change
        return
    for (zone, resource), table in saved.memory_tables.items():
        reserved = wanted.memory.get((zone, resource), 0)
        if reserved != table.system_reserved:
            yield (
                f"zone {zone} has {format_bytes(table.system_reserved)} {resource} reserved in it,"
                f" and reservedMemory has {format_bytes(reserved)}"
            )


def _policy_change(field: str, policy: str, was_static: bool | None) -> str:
    if was_static is None or was_static == (policy.lower() == "static"):
        return ""
    now = policy or "not set, which is none unless a flag sets it"
    before = "static" if was_static else "none"
    return f"it was written under the policy {before}, and {field} is {now}"
