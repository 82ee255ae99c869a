"""From what was read of a node to the state that its kubelet would admit the next pod in."""

from shim.admission.bitmask import mask_of
from shim.admission.state import ActivePod, KubeletState
from shim.corrections import withheld
from shim.corrections.outcome import Outcome
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings
from shim.model.tally import Tally, tally
from shim.plugin.inspection import Inspection


def as_it_is(node: Inspection) -> KubeletState:
    allocatable, snapshot = node.need_allocatable(), node.snapshot
    saved = node.checkpoints or Checkpoints()
    zones = {*node.topology.values(), *allocatable.zones({}), *saved.groups}
    pods = tuple(map(_active_pod, node.decision.holders))
    return KubeletState(
        topology=node.need_topology() if allocatable.cpus else node.topology,
        allocatable=allocatable,
        cpu_layout=snapshot.cpu_layout,
        distances=snapshot.distances if zones <= (snapshot.distances or {}).keys() else None,
        active_pods=pods,
        unbooked=_unbooked(pods, saved),
        unowned=withheld.unowned(saved, allocatable.cpus),
        registered_resources=saved.registered_resources,
        saved_cells=saved.groups,
        totals=snapshot.node.allocatable if snapshot.node else None,
        capacity=snapshot.node.capacity if snapshot.node else None,
    )


def _unbooked(pods: tuple[ActivePod, ...], saved: Checkpoints) -> Tally:
    if saved.stale:
        return Tally()
    held = tally((Holdings(memory=each.held.memory) for each in pods), {})
    return +Tally({slot: held[slot] - booked for slot, booked in saved.reserved.items()})


def _active_pod(outcome: Outcome) -> ActivePod:
    affinities = frozenset(mask_of(block.zones) for block in outcome.as_granted.memory)
    return ActivePod(outcome.key, outcome.pod, outcome.held, outcome.hidden, affinities)
