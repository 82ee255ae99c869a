"""The allocatable that exporters get. They read it once, so it leaves out nothing that may vary.

The scheduler refuses a pod that asks for CPUs or memory which no zone lists, though a kubelet whose
manager is off takes those from anywhere. So each zone gets far more of them than the node has: the
scheduler takes each pod that it has placed from every zone, and checks the node's totals anyway.
"""

from collections.abc import Iterable

from shim.api import v1_pb2 as v1
from shim.corrections import nfd
from shim.corrections.decision import Decision
from shim.model import holdings
from shim.model.holdings import Block

_UNALIGNED_BYTES = 2**50  # The scheduler multiplies by 1,000, in 64 bits.
_UNALIGNED_CPUS_FOR_EACH = 16


def correct(
    reply: v1.AllocatableResourcesResponse, decision: Decision, hugepages: Iterable[str]
) -> None:
    nfd.use_aliases([reply], decision.devices.aliases)
    in_zones = [group for group in reply.devices if group.topology.nodes]
    offered = {(group.resource_name, id_) for group in in_zones for id_ in group.device_ids}
    absent = [device for device in decision.devices.known if device.key not in offered]
    reply.devices.extend(map(holdings.device_as_message, absent))
    nfd.give_each_zone_its_own_id([reply])

    state = decision.state
    aligns = state.checkpoints.aligns if state.checkpoints else {}
    zones = {*state.topology.values(), *_zones_in(reply)}
    if aligns.get("memory") is False and not reply.memory:
        for zone in sorted(zones):
            blocks = (Block(name, _UNALIGNED_BYTES, (zone,)) for name in ("memory", *hugepages))
            reply.memory.extend(map(holdings.block_as_message, blocks))
    if aligns.get("cpu") is False and not reply.cpu_ids and state.topology:
        count = _UNALIGNED_CPUS_FOR_EACH * len(state.topology)
        for zone in sorted(zones):
            ids = (f"{zone}-{number}" for number in range(count))
            reply.devices.add(resource_name="cpu", device_ids=ids).topology.nodes.add(ID=zone)


def _zones_in(reply: v1.AllocatableResourcesResponse) -> set[int]:
    """The zones of the reply's devices and memory. Some zones have those, and no CPUs."""
    topologies = [group.topology for group in reply.devices]
    topologies += [block.topology for block in reply.memory]
    return {node.ID for topology in topologies for node in topology.nodes}
