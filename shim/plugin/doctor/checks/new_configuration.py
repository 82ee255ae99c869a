"""Whether a kubelet would start with the user's configuration, on the checkpoints that it has."""

from collections.abc import Iterator, Set

from shim.admission import start
from shim.base.errors import UnreadInputError
from shim.base.kubelet_files import CPU, MEMORY
from shim.model.checkpoints import Checkpoints
from shim.model.kubelet_config import STRICT_RESERVATION, USERS_FILE, StartSettings
from shim.model.units import format_apart, format_cpus
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection

_PARTITIONING = "management.workload.openshift.io/cores"  # Keeps reserved CPUs out of the file.


def given_settings(node: Inspection) -> StartSettings | None:
    config = node.kubelet_config
    if config.part is not None:
        raise UnreadInputError(
            "the given file has only a part of the kubelet's configuration, and the node's own is"
            " not known; give the whole of it, or set the chart's kubelet.configFile"
        )
    return config.start if config.sources.get("start") == USERS_FILE else None


def invalid_settings(node: Inspection, wanted: StartSettings) -> Iterator[Finding | Note]:
    config, own = node.kubelet_config, node.snapshot.kubelet_config
    if refusals := list(dict.fromkeys(start.refusals(config, wanted, _machine(node)))):
        yield Finding(
            severity="critical",
            summary="A kubelet would not start with the given configuration.",
            evidence=refusals,
            effect="The node would stay NotReady until that is mended.",
            remedy="Correct these settings before you roll the configuration out.",
        )
    in_use = own.options if own else ()
    for option in sorted(start.options_that_need_a_new_kubelet(config, wanted) - {*in_use}):
        yield Note(f"Before 1.33, {option} needs the feature gate CPUManagerPolicyAlphaOptions.")


def refused_checkpoints(
    node: Inspection, saved: Checkpoints, wanted: StartSettings
) -> dict[str, list[str]]:
    found = {
        CPU.path: [*_cpu_faults(node, saved, wanted)],
        MEMORY.path: [*_memory_faults(saved, wanted)],
    }
    return {file: lines for file, lines in found.items() if lines}


def reserved_cpus(node: Inspection, settings: StartSettings) -> frozenset[int]:
    return start.reserved_cpus(settings, node.topology, node.snapshot.cpu_layout)


def _machine(node: Inspection) -> start.Machine:
    snapshot, topology = node.snapshot, node.need_topology()
    with_memory = (*(snapshot.memory_sizes or ()), *(node.checkpoints or Checkpoints()).reserved)
    return start.Machine(
        topology,
        zones=frozenset([*topology.values(), *(zone for zone, _ in with_memory)]),
        sockets=len(snapshot.cpu_layout.sockets) if snapshot.cpu_layout else None,
        memory=snapshot.node.capacity.get("memory") if snapshot.node else None,
    )


def _cpu_faults(node: Inspection, saved: Checkpoints, wanted: StartSettings) -> Iterator[str]:
    if change := _policy_change("cpuManagerPolicy", wanted.cpu_policy, saved.aligns.get("cpu")):
        yield change
    elif saved.shared_cpus:
        yield from _reservation_faults(
            node, reserved_cpus(node, wanted), saved.shared_cpus, set(saved.assigned.cpus)
        )


def _reservation_faults(
    node: Inspection, reserved: Set[int], shared: Set[int], assigned: Set[int]
) -> Iterator[str]:
    found = node.snapshot.node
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


def _memory_faults(saved: Checkpoints, wanted: StartSettings) -> Iterator[str]:
    was_static = saved.aligns.get("memory")
    if change := _policy_change("memoryManagerPolicy", wanted.memory_policy, was_static):
        yield change
        return
    if wanted.memory is None:
        return
    sizes = {(zone, resource): int(size) for zone, resource, size in wanted.memory}
    for (zone, resource), table in saved.memory_tables.items():
        reserved = sizes.get((zone, resource), 0)
        if reserved != table.system_reserved:
            before, now = format_apart(resource, table.system_reserved, reserved)
            yield (
                f"zone {zone} has {before} {resource} reserved in it, and reservedMemory has {now}"
            )


def _policy_change(field: str, policy: str, was_static: bool | None) -> str:
    if was_static is None or was_static == (policy.lower() == "static"):
        return ""
    now = policy or "not set, which is none unless a flag sets it"
    before = "static" if was_static else "none"
    return f"it was written under the policy {before}, and {field} is {now}"
