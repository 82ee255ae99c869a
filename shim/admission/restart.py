"""A kubelet that starts admits each running pod again, the oldest first. This replays that.

The steps are those of any admission, but each manager finds its checkpoint. What that has for a
container is kept, and the container's hints are made from it. Three things still go wrong:

- Checks that come before the manager looks at its checkpoint, such as that for whole cores.
- An init container's memory left the checkpoint when the next container started. It is asked for
  anew, and then stays taken.
- Device plugins have not registered yet, as a rule. Only a container that runs is passed over.

What dead pods held is released only after all pods have been admitted again.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shim.admission import totals
from shim.admission.admit import admit
from shim.admission.bitmask import mask_of
from shim.admission.hints import Budget
from shim.admission.provider import UNEXPECTED, MemoryState, Restored
from shim.admission.state import ActivePod, KubeletState
from shim.admission.verdict import Verdict
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings, take
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, PodKey, PodSpec
from shim.model.tally import Tally

_POD_LEVEL = "it holds CPUs as a whole pod, which are allocated again: it is rejected, or they leak"


def rejections(
    machine: KubeletState, saved: Checkpoints, pods: Sequence[Pod], config: KubeletConfig
) -> Iterator[tuple[Pod, Verdict]]:
    """`machine` has no pods. Raises SearchLimitError as `admit` does."""
    everything = saved.assigned
    affinities = frozenset(mask_of(block.zones) for block in everything.memory)
    others = ActivePod(PodKey("", ""), None, everything, memory_affinities=affinities)
    state = replace(machine, active_pods=(others,), totals=None)
    memory = MemoryState(state.memory_capacity - Tally(saved.reserved), state.memory_groups)
    ledger = totals.Ledger(machine.totals or {})
    for pod in sorted(pods, key=lambda pod: (pod.created_at, pod.key)):
        if saved.pod_level.get(pod.kubelet_uid, Holdings()).cpus:
            yield pod, Verdict(UNEXPECTED, message=_POD_LEVEL)
            continue
        verdicts = admit(state, pod.allocated_spec, config, Budget(), _restored(pod, saved, memory))
        if not verdicts.worst.admitted:
            yield pod, verdicts.worst
        elif (shortage := ledger.add(pod.allocated_spec)) and not pod.critical:
            yield pod, Verdict(f"OutOf{shortage.resource}", message=shortage.message)
        else:
            memory = verdicts.memory


def once_it_runs(
    state: KubeletState, spec: PodSpec, granted: Mapping[str, Holdings], config: KubeletConfig
) -> Verdict:
    """What a restart would make of a pod that is admitted now with these grants."""
    lasting = frozenset(each.name for each in spec.containers if each.role != "init")
    free, groups = state.free_memory.copy(), dict(state.memory_groups)
    for resource, size, zones in (block for name in lasting for block in granted[name].memory):
        parts = take({zone: free[zone, resource] for zone in zones}, size)
        free.subtract({(zone, resource): part for zone, part in parts.items()})
        groups |= dict.fromkeys(zones, mask_of(zones))
    cpus = Holdings(tuple({cpu for held in granted.values() for cpu in held.cpus}))
    pods = (*state.active_pods, ActivePod(PodKey("", ""), None, cpus))
    restored = Restored(granted, lasting, lasting, MemoryState(free, groups))
    return admit(
        replace(state, active_pods=pods, totals=None), spec, config, Budget(), restored
    ).worst


def _restored(pod: Pod, saved: Checkpoints, memory: MemoryState) -> Restored:
    uid = pod.kubelet_uid
    names = [each.name for each in pod.spec.containers]
    return Restored(
        containers=saved.containers.get(uid, {}),
        with_memory=frozenset(name for name in names if (uid, name) in saved.memory_entries),
        running=frozenset(status.name for status in pod.statuses if status.running),
        memory=memory,
    )
