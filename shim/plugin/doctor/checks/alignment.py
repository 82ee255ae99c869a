"""What the kubelet does not align, and containers that span more zones than they need."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from shim.admission.bitmask import mask_of
from shim.admission.hints import Affinities, Budget, Requirement, SearchLimitError, narrowest
from shim.base.errors import MissingInputError
from shim.model.holdings import Holdings
from shim.model.kubelet_config import Policy
from shim.model.tally import describe, tally
from shim.model.topology import Topology
from shim.model.units import count, format_zones
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection

_Units = dict[str, Counter[int]]  # By resource, the amount that each set of zones has.


def unaligned_resources(node: Inspection) -> Iterator[Note]:
    """What is not aligned, as notes, since it may be meant. A one-zone node gets none."""
    allocatable, config = node.need_allocatable(), node.kubelet_config
    if len({*node.need_topology().values(), *allocatable.zones({})}) < 2:
        return
    if config.knows_policy and config.policy is Policy.NONE:
        yield Note("The topologyManagerPolicy is none, so no pod is kept within a zone.")
    if not allocatable.cpus:
        yield Note("The CPU manager is off, so no pod gets CPUs of its own.")
    if not allocatable.memory:
        yield Note("The memory manager is off, so no pod's memory is tied to a zone.")
    for resource in sorted({device.resource for device in allocatable.devices if not device.zones}):
        yield Note(f"Nothing aligns {resource}: the device plugin gives those devices no zone.")


def misaligned_pods(node: Inspection) -> Iterator[Finding | Note]:
    topology, _ = node.need_topology(), node.need_pods()
    capacity = _units(node.need_allocatable(), topology)
    evidence, pods = [], set()
    for outcome in node.decision.surely_live:
        for name, held in outcome.entry.containers:
            if len(held.zones(topology)) < 2:
                continue
            try:
                spanned, needed = _spanned(held, topology), _needed(held, capacity, topology)
            except SearchLimitError as error:
                raise MissingInputError(str(error)) from None
            if needed and needed < spanned:
                pods.add(outcome.entry.key)
                evidence.append(
                    f"container {name} of {outcome.entry.key} spans {spanned} zones, where {needed}"
                    f" would do: {'; '.join(describe(tally([held], topology)))}"
                )
    if evidence:
        yield Finding(
            severity="warning",
            summary=f"The CPUs, memory and devices of {count(len(evidence), 'container')} lie "
            "farther apart than they need to.",
            evidence=evidence,
            effect="Traffic between zones costs them latency and bandwidth.",
            remedy="Recreate the pod when there is room. The topology manager's restricted and "
            "single-numa-node policies reject such a placement.",
            pods=sorted(pods),
        )
    yield from map(Note, _devices_without_cpus(node, topology))


def _devices_without_cpus(node: Inspection, topology: Topology) -> Iterator[str]:
    allocatable = node.need_allocatable()
    for resource, zones in _far_devices(allocatable, topology).items():
        yield f"The kubelet has no CPU to give near the {resource} in {format_zones(zones)}."
    for outcome in node.decision.surely_live:
        for resource, zones in _far_devices(outcome.held, topology).items():
            yield f"{outcome.key} has no CPU near its {resource} in {format_zones(zones)}."


def _far_devices(held: Holdings, topology: Topology) -> dict[str, set[int]]:
    """By resource, the zones of devices that touch no zone with any of these CPUs."""
    with_cpus = {topology.get(cpu) for cpu in held.cpus}
    far = defaultdict[str, set[int]](set)
    for (resource, _), zones in held.device_zones().items():
        if held.cpus and zones and with_cpus.isdisjoint(zones):
            far[resource].update(zones)
    return far


def _spanned(held: Holdings, topology: Topology) -> int:
    """A device or a memory block that is in several zones is near any one of them."""
    masks = {mask for units in _units(held, topology).values() for mask in units if mask}
    requirements = [Requirement(1, {mask: 1}) for mask in masks]
    affinities = Affinities(mask_of(held.zones(topology)), requirements)
    return (narrowest([affinities], Budget()) or 0).bit_count()


def _needed(held: Holdings, capacity: _Units, topology: Topology) -> int:
    """The fewest zones that have as much on an empty node, or 0 if none do."""
    requirements = [
        Requirement(amount, capacity.get(resource, {}))
        for resource, units in _units(held, topology).items()
        if (amount := sum(size for mask, size in units.items() if mask))
    ]
    everywhere = 0
    for requirement in requirements:
        for mask in requirement.attached:
            everywhere |= mask
    return (narrowest([Affinities(everywhere, requirements)], Budget()) or 0).bit_count()


def _units(held: Holdings, topology: Topology) -> _Units:
    units: _Units = {"cpu": Counter(mask_of([topology[c]]) for c in held.cpus if c in topology)}
    for (resource, _), attached in held.device_zones().items():
        units.setdefault(resource, Counter())[mask_of(attached)] += 1
    for block in held.memory:
        units.setdefault(block.resource, Counter())[mask_of(block.zones)] += block.size
    return units
