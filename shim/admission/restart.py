"""A kubelet that starts admits each running pod again, the oldest first. This replays that.

The steps are those of any admission, but each manager finds its checkpoint. What that has for a
container is kept, and the container's hints are made from it. Three things still go wrong:

- Checks that come before the manager looks at its checkpoint, such as that for whole cores.
- An init container's memory left the checkpoint when the next container started. It is asked for
  anew, and then stays taken.
- Device plugins have not registered yet, as a rule. Only a container that runs is passed over.

What dead pods held is released only after all pods have been admitted again.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from shim.admission import totals
from shim.admission.admit import admit
from shim.admission.bitmask import mask_of
from shim.admission.demand import Demand
from shim.admission.hints import Budget
from shim.admission.provider import UNEXPECTED, Restored
from shim.admission.state import ActivePod, KubeletState
from shim.admission.verdict import Allocation, Verdict
from shim.base.grouping import grouped
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Block, Holdings, take
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, PodKey, PodSpec
from shim.model.tally import Tally, as_blocks

_POD_LEVEL = "it holds CPUs as a whole pod, which are allocated again: it is rejected, or they leak"


def rejections(
    machine: KubeletState, saved: Checkpoints, pods: Sequence[Pod], config: KubeletConfig
) -> Iterator[tuple[Pod, Verdict]]:
    """The pods that a restart rejects. `machine` has no pods. May raise SearchLimitError."""
    affinities = frozenset(mask_of(block.zones) for block in saved.assigned.memory)
    everything = saved.assigned._replace(memory=as_blocks(saved.reserved))
    others = ActivePod(PodKey("", ""), None, everything, memory_affinities=affinities)
    state = replace(machine, active_pods=(others,), booked_elsewhere=Tally(), totals=None)
    ledger = totals.Ledger(machine.totals or {})
    unchanged = set[Hashable]()  # The likenesses of pods that were admitted with nothing anew.
    for pod in sorted(pods, key=lambda pod: (pod.created_at, pod.key)):
        if saved.pod_level.get(pod.kubelet_uid, NOTHING).cpus:
            yield pod, Verdict(UNEXPECTED, message=_POD_LEVEL)
            continue
        spec, restored = pod.allocated_spec, _restored(pod, saved)
        likeness = _likeness(spec, restored, state) if spec is pod.spec else object()
        verdict = Verdict()
        if likeness not in unchanged:
            verdict = admit(state, spec, config, Budget(), restored).worst
        if not verdict.admitted:
            yield pod, verdict
        elif (shortage := ledger.add(spec)) and not pod.critical:
            yield pod, Verdict(f"OutOf{shortage.resource}", message=shortage.message)
        elif verdict.allocations and (anew := verdict.allocations[0]).held:
            state = anew.taken_from(state)
        else:
            unchanged.add(likeness)


def _likeness(spec: PodSpec, restored: Restored, state: KubeletState) -> Hashable:
    """All that decides the admission of a pod which asks for nothing anew. Replicas share it."""
    users = grouped((cpu, name) for name, held in restored.containers.items() for cpu in held.cpus)
    cpus = sorted([(state.topology.get(cpu, -1), *names) for cpu, names in users.items()])
    memory = [(name, held.memory) for name, held in restored.containers.items()]
    return id(spec), *cpus, *memory, restored.with_memory, restored.running, len(state.free_cpus)


def once_it_runs(
    state: KubeletState, spec: PodSpec, allocation: Allocation, config: KubeletConfig
) -> Verdict:
    """What a restart would make of a pod that is admitted now with this allocation."""
    if Demand.of(spec, state, config).pool:
        return Verdict(UNEXPECTED, message=_POD_LEVEL) if allocation.held.cpus else Verdict()
    granted = allocation.containers
    lasting = frozenset(each.name for each in spec.containers if each.role != "init")
    state = state.with_taken(Holdings(allocation.held.cpus), {})
    for resource, size, zones in (block for name in lasting for block in granted[name].memory):
        parts = take({zone: state.free_memory[zone, resource] for zone in zones}, size)
        held = Holdings(memory=tuple(Block(resource, n, (zone,)) for zone, n in parts.items()))
        state = state.with_taken(held, dict.fromkeys(zones, mask_of(zones)))
    return admit(state, spec, config, Budget(), Restored(granted, lasting, lasting)).worst


def _restored(pod: Pod, saved: Checkpoints) -> Restored:
    uid = pod.kubelet_uid
    names = [each.name for each in pod.spec.containers]
    return Restored(
        containers=saved.containers.get(uid, {}),
        with_memory=frozenset(name for name in names if (uid, name) in saved.memory_entries),
        running=frozenset(status.name for status in pod.statuses if status.running),
    )
