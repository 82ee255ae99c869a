"""Checkpoints that a starting kubelet would refuse: validateState of the CPU and memory managers.

It needs no running kubelet. Checksums are not verified.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from shim.base.kubelet_files import CPU, MEMORY
from shim.corrections import unavailable
from shim.model import holdings
from shim.model.checkpoints import Checkpoints
from shim.model.kubelet_config import STRICT_RESERVATION, KubeletConfig, StartSettings
from shim.model.tally import describe, tally
from shim.model.units import format_bytes, format_cpus, format_zones
from shim.plugin.doctor.checks import new_configuration
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import MEMORY_SIZES

_REFUSAL = "The kubelet refuses the file at its next start, and does not come up."


def checkpoint_consistency(node: Inspection) -> Iterator[Finding | Note]:
    saved = node.checkpoints or Checkpoints()
    yield from _leaks(node, saved)
    if saved.aligns.get("cpu"):
        yield from _refused(CPU.path, list(_cpu_faults(node, saved)))
        yield from _absent_cpus(node, saved)
    if saved.aligns.get("memory"):
        faults = sorted({*_memory_faults(saved), *_machine_changes(node, saved)})
        yield from _refused(MEMORY.path, faults)
        if saved.memory_tables and not node.snapshot.memory_sizes:
            why = node.snapshot.why_missing(MEMORY_SIZES)
            yield Note(f"The zones' sizes are not compared: {why}.")
        if _is_filled_out_of_order(node, saved):
            yield Note(
                "Memory over several zones is not booked lowest zone first. Kubelets before 1.32"
                " refuse that at their start, so there, drain the node first."
            )
    if wanted := new_configuration.given_settings(node):
        yield from new_configuration.invalid_settings(node, wanted)
        yield from _refused_with(node, saved, wanted)


def _refused_with(node: Inspection, saved: Checkpoints, wanted: StartSettings) -> Iterator[Finding]:
    for file, faults in new_configuration.refused_checkpoints(node, saved, wanted).items():
        yield Finding(
            severity="critical",
            summary=f"A kubelet with the given configuration would refuse {file}.",
            evidence=faults,
            effect="It would not come up.",
            remedy=f"{_rebuild([file])} Change the configuration while it is stopped.",
        )


def _refused(file: str, faults: list[str]) -> Iterator[Finding]:
    if faults:
        yield Finding(
            severity="critical",
            summary=f"{file} contradicts itself or the machine.",
            evidence=faults,
            effect=_REFUSAL,
            remedy=_rebuild([file]),
        )


def _leaks(node: Inspection, saved: Checkpoints) -> Iterator[Finding]:
    allocatable = node.allocatable or holdings.NOTHING
    if lost := unavailable.unowned(saved, allocatable.cpus):
        amounts = tally([lost], node.topology)
        files = [file.path for file, held in ((CPU, lost.cpus), (MEMORY, lost.memory)) if held]
        evidence = describe(amounts)
        if lost.cpus:
            evidence.append(f"CPUs {format_cpus(lost.cpus)} are neither shared nor assigned")
        yield Finding(
            severity="critical",
            summary="The checkpoints withhold resources that no pod owns.",
            evidence=evidence,
            effect=f"No pod can have them, though the kubelet lists them as free. {_REFUSAL}",
            remedy="Look once more, since a pod may have been under way. " + _rebuild(files),
            amounts=amounts,
        )


def _cpu_faults(node: Inspection, saved: Checkpoints) -> Iterator[str]:
    assigned, shared = set(saved.assigned.cpus), saved.shared_cpus
    if shared is None:
        if assigned and "cpu" in saved.empty_pools:
            yield "every CPU is assigned and none is shared; one pinned pod less would mend that"
        return
    if both := assigned & shared:
        yield f"CPUs {format_cpus(both)} are both assigned and shared"
    if gone := (assigned | shared) - node.need_topology().keys():
        yield f"it has CPUs {format_cpus(gone)}, which the machine does not have online"
    own = node.snapshot.kubelet_config or KubeletConfig()
    reserved = node.reserved_cpus(own)
    if reserved is None and own.start:  # A kubelet that does not start leaves the Node as it was.
        reserved = new_configuration.reserved_cpus(node, own.start)
    if given_away := assigned.intersection(reserved or ()):
        yield f"the reserved CPUs {format_cpus(given_away)} are assigned to a pod"


def _absent_cpus(node: Inspection, saved: Checkpoints) -> Iterator[Finding]:
    if saved.shared_cpus is None:
        return
    allocatable = node.allocatable or holdings.NOTHING
    known = {*saved.assigned.cpus, *saved.shared_cpus, *allocatable.cpus}  # The last are leaks.
    absent = node.need_topology().keys() - known
    are_reserved = not absent or _are_reserved(absent, saved.shared_cpus, node)
    fault = f"it lacks CPUs {format_cpus(absent)} of the machine"
    if are_reserved is None:
        yield Finding(
            severity="warning",
            summary=f"{CPU.path} may not fit the machine.",
            evidence=[fault],
            effect=f"Unless they are reserved under {STRICT_RESERVATION} or workload partitioning,"
            " the kubelet does not start.",
            remedy="Run doctor again with --kubelet-config, or with access to the Node.",
        )
    elif not are_reserved:
        yield from _refused(CPU.path, [fault])


def _are_reserved(absent: set[int], shared: frozenset[int], node: Inspection) -> bool | None:
    """Whether `absent` are the reserved CPUs: a kubelet omits all or none. None if unknown."""
    allocatable, found = node.allocatable, node.snapshot.node
    if allocatable and allocatable.cpus and not shared.issubset(allocatable.cpus):
        return False
    if found and "cpu" in found.capacity:
        return found.capacity["cpu"] == len(node.topology) and found.reserved_cpus == len(absent)
    settings = node.kubelet_config.start
    if allocatable or (settings and absent == new_configuration.reserved_cpus(node, settings)):
        return True
    return None


def _memory_faults(saved: Checkpoints) -> Iterator[str]:
    if not saved.reserved:
        if saved.assigned.memory and "memory" in saved.empty_pools:
            yield "it has blocks, and no zones"
        return
    for zone, group in saved.groups.items():
        for other in group:
            theirs = saved.groups.get(other, group)
            if theirs != group:
                yield (
                    f"zone {zone} is in the group {format_cpus(group)}, but zone {other} is in"
                    f" {format_cpus(theirs)}"
                )
    sizes = Counter[tuple[tuple[int, ...], str]]()
    for block in saved.assigned.memory:
        sizes[block.zones, block.resource] += block.size
    for one, another in combinations(sorted({zones for zones, _ in sizes}), 2):
        if set(one) & set(another):
            yield f"one block lies in {format_zones(one)}, and another in {format_zones(another)}"
    for (zones, resource), size in sizes.items():
        where = format_zones(zones)
        if any((zone, resource) not in saved.reserved for zone in zones):
            yield f"a block is in {where}, for which the file has no {resource}"
        elif size > sum(saved.reserved[zone, resource] for zone in zones):
            yield f"the blocks in {where} have more {resource} than is booked there"
    for zone in saved.miscounted_zones:
        yield f"zone {zone} counts another number of blocks than it has"


def _machine_changes(node: Inspection, saved: Checkpoints) -> Iterator[str]:
    now = node.snapshot.memory_sizes
    then = {slot: table.total for slot, table in saved.memory_tables.items()}
    if now and then:
        for zone, resource in now.keys() | then.keys():
            sizes = then.get((zone, resource)), now.get((zone, resource))
            if sizes[0] != sizes[1]:
                before, after = ("none" if size is None else format_bytes(size) for size in sizes)
                if before == after:
                    before, after = map(str, sizes)
                yield f"zone {zone} had {before} {resource} when the file was made, and has {after}"


def _is_filled_out_of_order(node: Inspection, saved: Checkpoints) -> bool:
    capacity = tally([node.allocatable or holdings.NOTHING], {})
    for (zone, resource), booked in saved.reserved.items():
        higher = [other for other in saved.groups.get(zone, ()) if other > zone]
        has_room = booked < capacity[zone, resource]
        if has_room and any(saved.reserved.get((other, resource)) for other in higher):
            return True
    return False


def _rebuild(files: list[str]) -> str:
    return (
        f"Drain the node, stop the kubelet, delete {' and '.join(files)} in its root, and start it."
        " Do not restart it before that. If it is down already, stop the pinned pods through the"
        " runtime first: without the file, pods that still run lose their CPUs and memory, and may"
        " be moved or rejected."
    )
