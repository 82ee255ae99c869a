"""Running pods that a restarting kubelet would reject, since it admits each of them again.

What the checkpoints have for a container is kept. But the memory of an init container that has
ended is no longer in them, so it is asked for anew, and then stays taken.
"""

from collections.abc import Iterator
from dataclasses import replace

from shim.base.errors import MissingInputError
from shim.core.admission.admit import admit
from shim.core.admission.bitmask import mask_of
from shim.core.admission.hints import Budget, SearchLimitError
from shim.core.admission.state import ActivePod, KubeletState
from shim.core.analysis.checks.finding import Finding
from shim.core.analysis.fit.kubelet_state import as_it_is
from shim.core.analysis.inspection import Inspection
from shim.core.model import holdings
from shim.core.model.holdings import NOTHING, Block, Holdings, take
from shim.core.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.core.model.pods import Container, Pod, PodKey, PodSpec
from shim.core.model.units import count, format_amount, format_zones, is_memory

_EFFECT = "A restart of the kubelet, as in an upgrade, fails these pods and stops their containers."
_DRAIN = "Drain the node before the kubelet is restarted."


def restart_safety(node: Inspection) -> Iterator[Finding]:
    node.need_pods()
    running = [each.pod for each in node.decision.surely_live if each.pod and each.pod.admitted]
    running.sort(key=lambda pod: (pod.created_at, pod.key))  # The kubelet's order.
    yield from _finding(
        dict(_without_devices(node, running)),
        "that use a device in a container that is not running",
        "The kubelet checks such a container before the device plugin has registered again, as a"
        f" rule. {_DRAIN} For good, take the device out of the init container.",
    )
    yield from _finding(
        _without_init_memory(node, running),
        "whose init containers would not get their memory again",
        f"{_DRAIN} For good, have init containers ask for less memory than stays free in the zone.",
    )
    yield from _finding(
        dict(_too_wide(node, running)),
        "that the topology manager's policy does not allow",
        f"{_DRAIN} Recreate the pods once it runs with that policy.",
    )


def _finding(causes: dict[PodKey, str], which: str, remedy: str) -> Iterator[Finding]:
    if causes:
        yield Finding(
            severity="critical",
            summary=f"A restarting kubelet may reject pods {which}: {count(len(causes), 'pod')}.",
            evidence=[f"{key}: {cause}" for key, cause in sorted(causes.items())],
            effect=_EFFECT,
            remedy=remedy,
            pods=sorted(causes),
        )


def _saved(node: Inspection, pod: Pod, container: Container) -> Holdings:
    containers = node.checkpoints.containers if node.checkpoints else {}
    return containers.get(pod.kubelet_uid, {}).get(container.name, NOTHING)


def _without_devices(node: Inspection, pods: list[Pod]) -> Iterator[tuple[PodKey, str]]:
    """devicesToAllocate passes over a container only if it is running."""
    for pod in pods:
        running = {status.name for status in pod.statuses if status.running}
        for container in pod.spec.containers:
            devices = _saved(node, pod, container).devices
            if devices and container.name not in running and pod.phase == "Running":
                kind = "init container" if container.role == "init" else "container"
                yield pod.key, f"{kind} {container.name} has {devices[0].resource}"


def _too_wide(node: Inspection, pods: list[Pod]) -> Iterator[tuple[PodKey, str]]:
    if node.kubelet_config.policy is Policy.SINGLE_NUMA_NODE:
        for pod in pods:
            for container in pod.spec.containers:
                zones = _saved(node, pod, container)._replace(devices=()).zones(node.topology)
                if len(zones) > 1:
                    yield pod.key, f"container {container.name} is in {format_zones(zones)}"


def _without_init_memory(node: Inspection, pods: list[Pod]) -> dict[PodKey, str]:
    """Where the policy is not known, a pod counts if any would reject it."""
    inits = {pod.key: _ended_inits(node, pod) for pod in pods}
    pods = [pod for pod in pods if inits[pod.key]]
    if not pods or not node.need_allocatable().memory:
        return {}
    known, causes = node.kubelet_config, dict[PodKey, str]()
    for policy in [known.policy] if known.knows_policy else Policy:
        state = replace(as_it_is(node), totals=None)
        for pod in pods:
            blocks = _admit_again(node, pod, inits[pod.key], state, replace(known, policy=policy))
            if blocks:
                state = replace(state, active_pods=(*state.active_pods, blocks))
                continue
            others = tuple(each for each in state.active_pods if each.key != pod.key)
            state = replace(state, active_pods=others)
            assumed = "" if known.knows_policy else f", if the policy is {policy}"
            causes.setdefault(pod.key, _needs(inits[pod.key]) + assumed)
    return causes


def _ended_inits(node: Inspection, pod: Pod) -> list[Container]:
    inits = [each for each in pod.spec.containers if each.role == "init" and pod.spec.pinned]
    return [each for each in inits if not _saved(node, pod, each).memory]


def _admit_again(
    node: Inspection, pod: Pod, inits: list[Container], state: KubeletState, config: KubeletConfig
) -> ActivePod | None:
    """Return the memory that they take. Only the CPUs and devices that they had are on offer."""
    own = holdings.combine(_saved(node, pod, each) for each in inits).ids()
    others = Holdings(
        cpus=tuple(cpu for cpu in state.allocatable.cpus if cpu not in own),
        devices=tuple(each for each in state.allocatable.devices if each.key not in own),
    )
    if config.scope is Scope.POD and config.policy is not Policy.NONE:  # The apps tie them down.
        zones = holdings.combine(_saved(node, pod, each) for each in pod.spec.containers).zones({})
        elsewhere = (block for block in state.allocatable.memory if block.zones[0] not in zones)
        others = others._replace(memory=tuple(elsewhere))
    memory_only = (
        each._replace(held=Holdings(memory=each.held.memory)) for each in state.active_pods
    )
    offer = replace(
        state,
        active_pods=(*memory_only, ActivePod(pod.key, None, others)),
        unowned=Holdings(memory=state.unowned.memory),
    )
    # A spec has to end in an app container. The last of them reuses memory just as well as one.
    spec = PodSpec((*inits[:-1], inits[-1]._replace(role="app")))
    try:
        verdict = admit(
            offer, spec, replace(config, scope=Scope.CONTAINER, full_pcpus_only=False), Budget()
        ).worst
    except SearchLimitError as error:
        raise MissingInputError(str(error)) from None
    if not verdict.admitted:
        return None
    zones, blocks = verdict.containers[0].zones, []
    for resource, size in _peak_memory(inits).items():
        pool = {zone: state.free_memory[zone, resource] for zone in zones}
        blocks += [Block(resource, part, (zone,)) for zone, part in take(pool, size).items()]
    return ActivePod(
        pod.key, pod, Holdings(memory=tuple(blocks)), memory_affinities=frozenset([mask_of(zones)])
    )


def _peak_memory(inits: list[Container]) -> dict[str, int]:
    names = sorted({name for each in inits for name in each.requests if is_memory(name)})
    return {name: int(max(each.requests.get(name, 0) for each in inits)) for name in names}


def _needs(inits: list[Container]) -> str:
    amounts = [f"{format_amount(name, size)} {name}" for name, size in _peak_memory(inits).items()]
    return f"{' and '.join(each.name for each in inits)} would need {' and '.join(amounts)} again"
