"""Whether init containers would get their memory again from a restarting kubelet.

What the checkpoints have for a container is kept. But an init container's memory leaves them when
the next container starts, so it is asked for anew, and then stays taken. What dead pods held is
released only after all pods have been admitted again.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from shim.base.errors import MissingInputError
from shim.core.admission.admit import admit
from shim.core.admission.bitmask import mask_of
from shim.core.admission.hints import Budget, SearchLimitError
from shim.core.admission.state import ActivePod, KubeletState
from shim.core.analysis.fit.kubelet_state import as_it_is
from shim.core.analysis.inspection import Inspection
from shim.core.model import holdings
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import Block, Holdings, take
from shim.core.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.core.model.pods import Container, Pod, PodKey, PodSpec
from shim.core.model.tally import Tally
from shim.core.model.topology import CpuLayout
from shim.core.model.units import format_amount, is_memory

_OTHERS = PodKey("", "")


class _Booked(NamedTuple):
    """Memory that is taken, whoever it is for."""

    sizes: Tally
    affinities: frozenset[int]

    def as_pod(self) -> ActivePod:
        sizes = self.sizes.items()
        blocks = [Block(name, size, (zone,)) for (zone, name), size in sizes if zone is not None]
        held = Holdings(memory=tuple(blocks))
        return ActivePod(_OTHERS, None, held, memory_affinities=self.affinities)


def rejected(node: Inspection, saved: Checkpoints, pods: list[Pod]) -> dict[PodKey, str]:
    """Where the policy is not known, a pod counts if any would reject it."""
    pods = [pod for pod in pods if _released_inits(saved, pod)]
    if not pods or not node.need_allocatable().memory:
        return {}
    known, causes = node.kubelet_config, dict[PodKey, str]()
    whole = replace(as_it_is(node), unowned=holdings.NOTHING, unbooked=Tally(), totals=None)
    offers = [_with_few_cpus(whole, saved, pod) for pod in pods]
    affinities = frozenset(mask_of(block.zones) for block in saved.assigned.memory)
    for policy in [known.policy] if known.knows_policy else Policy:
        booked = _Booked(Tally(saved.reserved), affinities)
        for pod, offer in zip(pods, offers, strict=True):
            state = replace(offer, active_pods=(booked.as_pod(),))
            if taken := _admit_again(state, saved, pod, replace(known, policy=policy)):
                booked = _Booked(booked.sizes + taken.sizes, booked.affinities | taken.affinities)
            else:
                assumed = "" if known.knows_policy else f", if the policy is {policy}"
                causes.setdefault(pod.key, _needs(_released_inits(saved, pod)) + assumed)
    return causes


def _with_few_cpus(state: KubeletState, saved: Checkpoints, pod: Pod) -> KubeletState:
    """The pod's own CPUs, and of each zone as many as an init container asks for.

    More would change no hint, and would make the cost that of all pods times all CPUs.
    """
    most = max(1, *(each.whole_cpus for each in _released_inits(saved, pod)))
    kept = {cpu for zone in state.cpus_of_zones for cpu in islice(zone, most)}
    kept.update(cpu for cpu in saved.held_by(pod.kubelet_uid).cpus if cpu in state.topology)
    layout = state.cpu_layout and CpuLayout(
        tuple(frozenset([cpu]) for cpu in kept),
        tuple(socket & kept for socket in state.cpu_layout.sockets),
    )
    cpus = tuple(sorted(kept)) if state.allocatable.cpus else ()
    return replace(
        state,
        topology={cpu: state.topology[cpu] for cpu in kept},
        allocatable=state.allocatable._replace(cpus=cpus),
        cpu_layout=layout,
    )


def _released_inits(saved: Checkpoints, pod: Pod) -> list[Container]:
    inits = [each for each in pod.spec.containers if each.role == "init" and pod.spec.pinned]
    return [each for each in inits if (pod.kubelet_uid, each.name) not in saved.memory_entries]


def _admit_again(
    state: KubeletState, saved: Checkpoints, pod: Pod, config: KubeletConfig
) -> _Booked | None:
    """Return the memory that its init containers take."""
    inits = _released_inits(saved, pod)
    barred = ActivePod(_OTHERS, None, _not_on_offer(state, saved, pod, config))
    offer = replace(state, active_pods=(*state.active_pods, barred))
    # A spec has to end in an app container. The last of them reuses memory just as well as one.
    spec = PodSpec((*inits[:-1], inits[-1]._replace(role="app")))
    config = replace(config, scope=Scope.CONTAINER, full_pcpus_only=False)
    try:
        verdict = admit(offer, spec, config, Budget()).worst
    except SearchLimitError as error:
        raise MissingInputError(str(error)) from None
    if not verdict.admitted:
        return None
    zones, sizes = verdict.containers[0].zones, Tally()
    for resource, size in _peak_memory(inits).items():
        pool = {zone: state.free_memory[zone, resource] for zone in zones}
        sizes.update({(zone, resource): part for zone, part in take(pool, size).items()})
    return _Booked(sizes, frozenset([mask_of(zones)]))


def _not_on_offer(
    state: KubeletState, saved: Checkpoints, pod: Pod, config: KubeletConfig
) -> Holdings:
    """They get just the CPUs and devices that they had."""
    inits, everything = _released_inits(saved, pod), state.allocatable
    own = holdings.combine(saved.of_container(pod.kubelet_uid, each.name) for each in inits).ids()
    memory: tuple[Block, ...] = ()
    if config.scope is Scope.POD and config.policy is not Policy.NONE and _is_tied(saved, pod):
        zones = saved.held_by(pod.kubelet_uid).zones({})
        memory = tuple(block for block in everything.memory if block.zones[0] not in zones)
    return Holdings(
        cpus=tuple(cpu for cpu in everything.cpus if cpu not in own),
        devices=tuple(device for device in everything.devices if device.key not in own),
        memory=memory,
    )


def _is_tied(saved: Checkpoints, pod: Pod) -> bool:
    """regenerateHints has none unless the first saved blocks are all that the pod asks for."""
    held = saved.held_by(pod.kubelet_uid)
    if held.cpus or held.devices:
        return True
    saved_blocks = (saved.of_container(pod.kubelet_uid, c.name).memory for c in pod.spec.containers)
    first = {block.resource: block.size for block in next(filter(None, saved_blocks), ())}

    def request(name: str) -> int:
        return pod.spec.peak(lambda container: int(container.requests.get(name, 0)))

    return first == {name: request(name) for name in pod.spec.resource_names if is_memory(name)}


def _peak_memory(inits: list[Container]) -> dict[str, int]:
    names = sorted({name for each in inits for name in each.requests if is_memory(name)})
    return {name: int(max(each.requests.get(name, 0) for each in inits)) for name in names}


def _needs(inits: list[Container]) -> str:
    amounts = [f"{format_amount(name, size)} {name}" for name, size in _peak_memory(inits).items()]
    return f"{' and '.join(each.name for each in inits)} would need {' and '.join(amounts)} again"
