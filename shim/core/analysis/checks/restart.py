"""Running pods that a restarting kubelet would reject, since it admits each of them again."""

from collections.abc import Iterator

from shim.core.analysis.checks import init_memory
from shim.core.analysis.checks.finding import Finding, Note
from shim.core.analysis.inspection import Inspection
from shim.core.model import holdings
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import Holdings
from shim.core.model.kubelet_config import ALIGN_BY_SOCKET, Policy, Scope
from shim.core.model.pods import Pod, PodKey
from shim.core.model.topology import cpus_of_zones
from shim.core.model.units import count, first_few, format_zones

_EFFECT = "A restart of the kubelet, as in an upgrade, fails these pods and stops their containers."
_DRAIN = "Drain the node before the kubelet is restarted."


def restart_safety(node: Inspection) -> Iterator[Finding | Note]:
    node.need_pods()
    saved = node.checkpoints or Checkpoints()
    pods = [each.pod for each in node.decision.surely_live if each.pod and each.pod.admitted]
    pods.sort(key=lambda pod: (pod.created_at, pod.key))  # The kubelet's order.
    yield from _finding(
        dict(_idle_devices(saved, [pod for pod in pods if pod.phase == "Running"])),
        "that use a device in a container that is not running",
        "The kubelet checks such a container before the device plugin has registered again, as a"
        f" rule. {_DRAIN} For good, take the device out of the init container.",
    )
    if starting := dict(_idle_devices(saved, [pod for pod in pods if pod.phase == "Pending"])):
        yield Note(
            "Do not restart the kubelet while pods with devices are still starting:"
            f" {first_few(sorted(starting), 3)}."
        )
    yield from _finding(
        init_memory.rejected(node, saved, pods),
        "whose init containers would not get their memory again",
        f"{_DRAIN} For good, have init containers ask for less memory than stays free in the zone.",
    )
    yield from _finding(
        {pod.key: cause for pod in pods for cause in _too_wide(node, saved, pod)},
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


def _idle_devices(saved: Checkpoints, pods: list[Pod]) -> Iterator[tuple[PodKey, str]]:
    """devicesToAllocate passes over a container only if it is running."""
    for pod in pods:
        running = {status.name for status in pod.statuses if status.running}
        for container in pod.spec.containers:
            devices = saved.of_container(pod.kubelet_uid, container.name).devices
            if devices and container.name not in running:
                kind = "init container" if container.role == "init" else "container"
                yield pod.key, f"{kind} {container.name} has {devices[0].resource}"


def _too_wide(node: Inspection, saved: Checkpoints, pod: Pod) -> Iterator[str]:
    """By CPUs and memory. That happens when the policy or the scope is changed."""
    config = node.kubelet_config
    containers = saved.containers.get(pod.kubelet_uid, {})
    parts = {f"container {name}": held for name, held in containers.items()}
    if config.scope is Scope.POD:
        parts = {"the pod": holdings.combine(containers.values())}
    for name, held in parts.items():
        zones = held._replace(devices=()).zones(node.topology)
        if config.policy is Policy.SINGLE_NUMA_NODE and len(zones) > 1:
            yield f"{name} is in {format_zones(zones)}"
        elif config.policy is Policy.RESTRICTED and _has_needless_zones(node, held.cpus):
            yield f"{name} has CPUs in more zones than it needs"


def _has_needless_zones(node: Inspection, cpus: tuple[int, ...]) -> bool:
    if not cpus or ALIGN_BY_SOCKET in node.kubelet_config.cpu_options:
        return False
    spanned = len(Holdings(cpus=cpus).zones(node.topology))
    sizes = sorted(map(len, cpus_of_zones(node.topology)), reverse=True)
    return spanned > 1 and sum(sizes[: spanned - 1]) >= len(cpus)
