"""From a decision to the state in which the node's kubelet would admit the next pod."""

from functools import lru_cache

from shim.admission.bitmask import mask_of
from shim.admission.state import ActivePod, KubeletState
from shim.corrections import balances, unavailable
from shim.corrections.decision import Decision
from shim.corrections.outcome import Outcome
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Block, Holdings
from shim.model.tally import tally
from shim.model.topology import CpuLayout, Distances


def of(decision: Decision, layout: CpuLayout | None, distances: Distances | None) -> KubeletState:
    """The kubelet's state after a decision. It has no totals, which only the Node tells."""
    allocatable, topology = decision.state.allocatable or NOTHING, decision.state.topology
    saved = decision.state.checkpoints or Checkpoints()
    zones = {*topology.values(), *allocatable.zones({}), *saved.groups}
    pods = tuple(map(_active_pod, decision.holders))
    memory = tally([Holdings(memory=tuple(b for each in pods for b in each.held.memory))], {})
    return KubeletState(
        topology=topology,
        allocatable=allocatable,
        cpu_layout=layout,
        distances=distances if zones <= (distances or {}).keys() else None,
        active_pods=pods,
        booked_elsewhere=balances.booked_elsewhere(memory, decision),
        unowned=unavailable.unowned(saved, allocatable.cpus),
        registered_resources=saved.registered_resources,
        saved_cells=saved.groups,
    )


def _active_pod(outcome: Outcome) -> ActivePod:
    affinities = _affinities(outcome.as_granted.memory)
    return ActivePod(outcome.key, outcome.pod, outcome.held, outcome.hidden, affinities)


@lru_cache(maxsize=256)  # Replicas have the same blocks.
def _affinities(blocks: tuple[Block, ...]) -> frozenset[int]:
    return frozenset(mask_of(block.zones) for block in blocks)
