"""Whether a kubelet with the user's configuration would take the checkpoints that are there."""

from collections.abc import Iterator

from shim.base.kubelet_files import CPU, MEMORY
from shim.core.admission.cpu_assignment import take_packed
from shim.core.analysis.inspection import Inspection
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.kubelet_config import STRICT_RESERVATION, USERS_FILE, Reservations
from shim.core.model.topology import cpus_of_zones
from shim.core.model.units import format_bytes, format_cpus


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
        reserved = reserved_cpus(node)
        if STRICT_RESERVATION not in node.kubelet_config.cpu_options:
            if lacking := reserved - saved.shared_cpus:
                yield (
                    f"the reserved CPUs {format_cpus(lacking)} are not shared in it, which only"
                    " workload partitioning allows"
                )
        elif shared := reserved & saved.shared_cpus:
            yield f"the strictly reserved CPUs {format_cpus(shared)} are shared in it"
        elif taken := reserved.intersection(saved.assigned.cpus):
            yield f"the strictly reserved CPUs {format_cpus(taken)} are assigned in it"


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
