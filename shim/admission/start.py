"""Why a kubelet would not start with a configuration: NewManager of each of the three managers.

The rules are those of 1.31 to 1.36. What the managers then hold their checkpoints against is in
plugin/doctor/checks/consistency.py.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from shim.admission.cpu_assignment import take_packed
from shim.model.kubelet_config import (
    ALIGN_BY_SOCKET,
    BY_UNCORE,
    DISTRIBUTE_CPUS,
    FULL_PCPUS_ONLY,
    MAX_ZONES,
    PREFER_CLOSEST,
    STRICT_RESERVATION,
    KubeletConfig,
    Policy,
    StartSettings,
)
from shim.model.node import Node
from shim.model.pods import Resources
from shim.model.topology import CpuLayout, Topology, cpus_of_zones
from shim.model.units import format_apart, format_cpus, is_memory

_ACROSS_CORES = "distribute-cpus-across-cores"
_ALPHA_OPTIONS, _ALPHA_GATE = {ALIGN_BY_SOCKET, _ACROSS_CORES}, "CPUManagerPolicyAlphaOptions"
_BETA_GATE = "CPUManagerPolicyBetaOptions"
_ALPHA_BEFORE_1_33 = {DISTRIBUTE_CPUS, STRICT_RESERVATION, BY_UNCORE}
_CPU_OPTIONS = {FULL_PCPUS_ONLY, *_ALPHA_OPTIONS, *_ALPHA_BEFORE_1_33}
_CONFLICTS = (
    *((_ACROSS_CORES, other) for other in (FULL_PCPUS_ONLY, DISTRIBUTE_CPUS, BY_UNCORE)),
    (BY_UNCORE, DISTRIBUTE_CPUS),
)
_BOOLEANS = "1 t T true True TRUE 0 f F false False FALSE".split()  # noqa: SIM905 - as in ParseBool.


class Machine(NamedTuple):
    topology: Topology
    zones: frozenset[int]
    sockets: int | None
    memory: Decimal | None  # The Node's capacity.


def refusals(config: KubeletConfig, start: StartSettings, machine: Machine) -> Iterator[str]:
    """Why the kubelet would not start. Each reason names the setting, and what it should be."""
    yield from start.faults
    if start.eviction.is_percentage and start.eviction.amount > 100:
        yield "memory.available in evictionHard has to be at most 100%"
    yield from _of_topology_manager(config, start, machine)
    yield from _of_cpu_manager(config, start, machine)
    yield from _of_memory_manager(start, machine)


def options_that_need_a_new_kubelet(config: KubeletConfig, start: StartSettings) -> set[str]:
    return set() if config.gates.get(_ALPHA_GATE) else start.cpu_options.keys() & _ALPHA_BEFORE_1_33


def reserved_cpus(
    start: StartSettings, topology: Topology, layout: CpuLayout | None
) -> frozenset[int]:
    if start.cpus or not layout:
        return start.cpus
    number = ceil(start.reserved["cpu"])
    return frozenset(take_packed(set(topology), number, cpus_of_zones(topology), layout))


def cpus_reserved_now(
    start: StartSettings | None,
    node: Node | None,
    topology: Topology,
    layout: CpuLayout | None,
    allocatable: Collection[int] = (),
) -> frozenset[int] | None:
    """The CPUs that allocatable lacks, or else those of the settings, if the Node counts as many.

    Some kubelets leave pinned CPUs out of allocatable too. Settings may be for the next start.
    """
    candidates = [frozenset(topology.keys() - allocatable)]
    if start and start.reserved["cpu"] <= len(topology):
        candidates.append(reserved_cpus(start, topology, layout))
    return next((cpus for cpus in candidates if node and len(cpus) == node.reserved_cpus), None)


def totals_under(start: StartSettings, capacity: Resources) -> Resources:
    """The CPUs, memory and pods of the Node's allocatable under these settings."""
    huge_pages = sum(size for name, size in capacity.items() if name.startswith("hugepages-"))
    reserved = {
        "cpu": Decimal(len(start.cpus)) or start.reserved["cpu"],
        "memory": _kept_memory(start, capacity.get("memory", Decimal(0))) + huge_pages,
    }
    totals = {name: capacity[name] - reserved[name] for name in reserved.keys() & capacity.keys()}
    return totals | ({"pods": Decimal(start.max_pods)} if start.max_pods else {})


def _of_topology_manager(
    config: KubeletConfig, start: StartSettings, machine: Machine
) -> Iterator[str]:
    if config.policy is Policy.NONE:
        return
    switches = {name: value for name, value in start.topology_options.items() if name != MAX_ZONES}
    yield from _bad_switches("topologyManagerPolicyOptions", switches, {PREFER_CLOSEST})
    least = max(KubeletConfig.max_zones, len(machine.zones))
    if config.max_zones < least:
        yield f"{MAX_ZONES} is {config.max_zones}, and has to be at least {least}"


def _of_cpu_manager(config: KubeletConfig, start: StartSettings, machine: Machine) -> Iterator[str]:
    if absent := start.cpus - machine.topology.keys():
        yield f"reservedSystemCPUs has {format_cpus(absent)}, which the machine lacks"
    if start.cpu_policy not in ("", "none", "static"):
        yield f"cpuManagerPolicy is {start.cpu_policy}, and has to be static or none"
    elif start.cpu_policy == "none" and start.cpu_options:
        yield "cpuManagerPolicyOptions has to be empty while cpuManagerPolicy is none"
    elif start.cpu_policy == "static":
        yield from _of_cpu_options(config, start, machine)
        if not 0 < (len(start.cpus) or ceil(start.reserved["cpu"])) <= len(machine.topology):
            yield (
                "the static cpuManagerPolicy needs some of the machine's CPUs reserved: set"
                " reservedSystemCPUs, or cpu in kubeReserved or systemReserved"
            )


def _of_cpu_options(config: KubeletConfig, start: StartSettings, machine: Machine) -> Iterator[str]:
    yield from _bad_switches("cpuManagerPolicyOptions", start.cpu_options, _CPU_OPTIONS)
    if not config.gates.get(_ALPHA_GATE):
        for option in sorted(start.cpu_options.keys() & _ALPHA_OPTIONS):
            yield f"{option} needs the feature gate {_ALPHA_GATE}"
    if config.gates.get(_BETA_GATE) is False:
        for option in sorted(start.cpu_options.keys() & _ALPHA_BEFORE_1_33):
            yield f"{option} needs the feature gate {_BETA_GATE} while it is in beta"
    for one, other in _CONFLICTS:
        if one in config.options and other in config.options:
            yield f"{one} and {other} cannot both be on"
    if ALIGN_BY_SOCKET in config.cpu_options and config.policy is Policy.SINGLE_NUMA_NODE:
        yield f"{ALIGN_BY_SOCKET} cannot be on under the {config.policy} policy"
    if ALIGN_BY_SOCKET in config.cpu_options and (machine.sockets or 0) > len(machine.zones):
        yield f"{ALIGN_BY_SOCKET} cannot be on, since the machine has more sockets than zones"


def _bad_switches(field: str, switches: Mapping[str, str], known: set[str]) -> Iterator[str]:
    for name, value in switches.items():
        if name not in known:
            yield f"{field} has {name}, which no kubelet up to 1.36 knows"
        elif value not in _BOOLEANS:
            yield f'{name} is {value}, and has to be "true" or "false"'


def _of_memory_manager(start: StartSettings, machine: Machine) -> Iterator[str]:
    times_named = Counter((zone, resource) for zone, resource, _ in start.memory or ())
    for zone, resource, size in start.memory or ():
        if not is_memory(resource) or size <= 0 or size % 1 or times_named[zone, resource] > 1:
            yield (
                f"reservedMemory has {resource} for zone {zone}, and takes only memory and huge"
                " pages, each once for a zone, in whole bytes above 0"
            )
    if start.memory_policy not in ("", "None", "Static"):
        yield f"memoryManagerPolicy is {start.memory_policy}, and has to be Static or None"
    elif start.memory_policy == "Static" and start.memory is not None:
        yield from _of_reserved_memory(start, machine)


def _of_reserved_memory(start: StartSettings, machine: Machine) -> Iterator[str]:
    """validateReservedMemory"""
    totals = Counter[str]()
    for zone, resource, size in start.memory or ():
        totals[resource] += int(size)
        if zone not in machine.zones:
            yield f"reservedMemory has zone {zone}, which the machine lacks"
    for resource in sorted(totals.keys() - {"memory"}):
        yield f"reservedMemory has {resource}, and must not: no other setting can reserve any"
    if start.eviction.is_percentage and machine.memory is None:
        return
    due = ceil(_kept_memory(start, machine.memory or Decimal(0)))
    if totals["memory"] != due:
        has, wanted = format_apart("memory", totals["memory"], due)
        yield (
            f"reservedMemory has {has} of memory in all, and has to have {wanted} ({due} bytes):"
            " the sum of kubeReserved, systemReserved and memory.available in evictionHard"
        )
    elif not due:
        yield "the Static memoryManagerPolicy needs some memory in reservedMemory"


def _kept_memory(start: StartSettings, capacity: Decimal) -> Decimal:
    """GetNodeAllocatableReservation. The kubelet keeps a percentage in 32 bits."""
    amount, is_percentage = start.eviction
    if is_percentage:
        share = 0.0 if amount >= 100 else _as_float32(_as_float32(float(amount)) / 100)
        amount = Decimal(int(float(capacity) * share))
    return start.reserved["memory"] + amount


def _as_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])
