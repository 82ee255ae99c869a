"""Whether the cgroups enforce what the kubelet has decided."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from shim.base.errors import MissingInputError
from shim.base.grouping import grouped
from shim.model.cgroups import UNLIMITED, Leaf
from shim.model.pods import ContainerStatus, Pod, PodKey, by_kubelet_uid
from shim.model.units import count, format_bytes, format_cpus
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import CGROUPS, NODE

_PAGE_ROUNDING = 2**16
_NEXT_PASS = "The CPU manager sets each container's CPUs again within 10 s, so look once more."
_PAUSE_UNDER_CONTAINERD = "The kubelet gives containerd no CPU set for them, and they only sleep."


class _Intrusion(NamedTuple):
    victims: frozenset[PodKey]
    text: str


def _intrusions(
    exclusive: Mapping[PodKey, set[int]],
) -> Callable[[frozenset[int], PodKey | None], _Intrusion | None]:
    """Whom a CPU set disturbs, apart from its owner. Most cgroups have the same few sets."""
    holders = grouped((cpu, key) for key, cpus in exclusive.items() for cpu in cpus)

    @cache
    def find(cpus: frozenset[int], owner: PodKey | None) -> _Intrusion | None:
        shared = [cpu for cpu in cpus if holders.get(cpu, [owner]) != [owner]]
        if not shared:
            return None
        victims = frozenset(key for cpu in shared for key in holders[cpu] if key != owner)
        verb = "is" if len(shared) == 1 else "are"
        text = f"has CPUs {format_cpus(cpus)}, of which {format_cpus(shared)} {verb} exclusive"
        return _Intrusion(victims, text)

    return find


def exclusive_cpus_shared(node: Inspection) -> Iterator[Finding | Note]:
    leaves, pods = _leaves(node), by_kubelet_uid(node.need_pods().values())
    node.need_agreement()  # An unknown pod would seem to intrude on its own CPUs.
    exclusive = {each.key: set(each.held.cpus) for each in node.decision.holders}
    pinned = {(pod.key, name) for pod, name, _ in _pinned_containers(node)}
    intrusion_of = _intrusions(exclusive)
    evidence, reported, remedies = [], set[_Intrusion](), set[str]()
    runtime, pauses = _runtime(node), 0
    for leaf in leaves:
        pod = pods.get(leaf.pod_uid)
        status = _container_of(leaf, pod)
        owner = None
        if pod and (
            leaf.cpus <= exclusive.get(pod.key, set())
            or (status and (pod.key, status.name) in pinned)
        ):
            owner = pod.key
        intrusion = intrusion_of(leaf.cpus, owner)
        is_pause = pod and not status
        if intrusion and is_pause and runtime == "containerd":
            pauses += 1
        elif intrusion:
            reported.add(intrusion)
            evidence.append(f"{_name_of(leaf, pod)} {intrusion.text}")
            remedies.add(_pause_remedy(runtime) if is_pause else _NEXT_PASS)
    victims = {key for each in reported for key in each.victims}
    if pauses:
        which = count(pauses, "pause container")
        yield Note(f"{which} may run on exclusive CPUs. {_PAUSE_UNDER_CONTAINERD}")
    if evidence:
        yield Finding(
            severity="warning",
            summary=f"{count(len(evidence), 'cgroup')} may run on the exclusive CPUs of "
            f"{count(len(victims), 'pod')}.",
            evidence=evidence,
            effect="Workloads that count on having a CPU to themselves can be interrupted.",
            remedy=" ".join(sorted(remedies)),
            pods=sorted(victims),
        )
    seen = {leaf.pod_uid for leaf in leaves}
    for uid, pod in pods.items():
        if exclusive.get(pod.key) and pod.phase == "Running" and uid not in seen:
            raise _no_cgroup(pod.key)


def pinning_lost(node: Inspection) -> Iterator[Finding]:
    leaves = grouped((leaf.pod_uid, leaf) for leaf in _leaves(node))
    node.need_pods()
    # A runtime may add CPUs that are never handed out, as CRI-O does with its shared_cpuset.
    assignable = set(node.need_allocatable().cpus)
    evidence, pods, unseen = [], set[PodKey](), None
    for pod, name, cpus in _pinned_containers(node):
        status = next((each for each in pod.statuses if each.name == name and each.running), None)
        of_pod = leaves.get(pod.kubelet_uid, ())
        own = [leaf for leaf in of_pod if status and _container_of(leaf, pod) == status]
        allowed = frozenset[int]().union(*(leaf.cpus for leaf in own))
        if status and not own:
            unseen = pod.key
        elif own and ((allowed - cpus) & assignable or not allowed & cpus):
            pods.add(pod.key)
            evidence.append(
                f"container {name} of {pod.key} was given CPUs {format_cpus(cpus)}, and its cgroup"
                f" has {format_cpus(allowed)}"
            )
    if evidence:
        yield Finding(
            severity="critical",
            summary=f"The cgroups of {count(len(evidence), 'container')} do not confine them to "
            "their exclusive CPUs.",
            evidence=evidence,
            effect="They share CPUs with other pods, and may run far from their memory.",
            remedy="Find what else writes CPU sets, such as an NRI plugin or a tuning daemon. "
            "Restarting the container has the kubelet set them again.",
            pods=sorted(pods),
        )
    if unseen:
        raise _no_cgroup(unseen)


def kubepods_memory_limit(node: Inspection) -> Iterator[Finding]:
    cgroups = node.need_cgroups()
    remedy = (
        "Set memory in the kubelet's systemReserved or kubeReserved, to more than the huge pages "
        "take, and keep 'pods' in enforceNodeAllocatable."
    )
    if cgroups.outside_kubepods:
        evidence = [f"no limit of kubepods applies to {path}" for path in cgroups.outside_kubepods]
        remedy = "Give the runtime and the kubelet the same cgroup driver."
    elif cgroups.kubepods_limit is None:
        raise MissingInputError(f"{CGROUPS} has no memory limit of kubepods")
    elif not (evidence := _limit_too_high(node, cgroups.kubepods_limit)):
        seen = {leaf.pod_uid for leaf in cgroups.leaves or ()}
        running = [pod for pod in (node.snapshot.pods or {}).values() if pod.phase == "Running"]
        if running and cgroups.leaves is not None and seen.isdisjoint(by_kubelet_uid(running)):
            raise _no_cgroup(running[0].key)
        return
    yield Finding(
        severity="critical",
        summary="No memory is held back from pods for the system.",
        evidence=evidence,
        effect="A pod that leaks can starve the kubelet and the runtime, and take the node down.",
        remedy=remedy,
    )


def _limit_too_high(node: Inspection, limit: int) -> list[str]:
    if limit >= UNLIMITED:
        return ["kubepods has no memory limit"]
    if not node.snapshot.node:
        raise node.lacks(NODE)
    capacity = node.snapshot.node.capacity
    if not (total := int(capacity.get("memory", 0))):
        raise MissingInputError(f"{NODE} has no memory capacity")
    huge = int(sum(size for name, size in capacity.items() if name.startswith("hugepages-")))
    if limit <= total - huge - _PAGE_ROUNDING:
        return []
    text = f"kubepods may use {format_bytes(limit)} of the node's {format_bytes(total)}"
    if limit <= total - _PAGE_ROUNDING:
        text += f", but huge pages leave only {format_bytes(total - huge)} of ordinary memory"
    return [text]


def _leaves(node: Inspection) -> list[Leaf]:
    if (leaves := node.need_cgroups().leaves) is None:
        raise MissingInputError(f"{CGROUPS} has no CPU sets; the cpuset controller is needed")
    return leaves


def _pinned_containers(node: Inspection) -> Iterator[tuple[Pod, str, frozenset[int]]]:
    """Containers with exclusive CPUs. The checkpoint fills in for a sidecar's entry with none."""
    saved = node.state.checkpoints.containers if node.state.checkpoints else {}
    for outcome in node.decision.outcomes:
        if (pod := outcome.pod) and not pod.terminated:
            listed = {name: held for name, held in outcome.entry.containers if held.cpus}
            for name, held in {**saved.get(pod.kubelet_uid, {}), **listed}.items():
                if held.cpus:
                    yield pod, name, frozenset(held.cpus)


def _container_of(leaf: Leaf, pod: Pod | None) -> ContainerStatus | None:
    for status in pod.statuses if pod and "conmon" not in leaf.name else ():
        if status.id and status.id.rpartition("/")[2] in leaf.name:
            return status
    return None


def _name_of(leaf: Leaf, pod: Pod | None) -> str:
    if pod is None:
        return f"a cgroup of the pod with UID {leaf.pod_uid}"
    if status := _container_of(leaf, pod):
        return f"container {status.name} of {pod.key}"
    return f"{'a conmon' if 'conmon' in leaf.name else 'the pause container'} of {pod.key}"


def _runtime(node: Inspection) -> str:
    ids = (status.id for pod in node.need_pods().values() for status in pod.statuses)
    named = (node.snapshot.node and node.snapshot.node.runtime) or next(filter(None, ids), "")
    return named.partition(":")[0]


def _pause_remedy(runtime: str) -> str:
    if runtime == "cri-o":
        return "Set CRI-O's infra_ctr_cpuset to the reserved CPUs."
    return "See whether the container runtime can keep pause containers on the reserved CPUs."


def _no_cgroup(key: PodKey) -> MissingInputError:
    return MissingInputError(f"{CGROUPS} has no cgroup of {key}; it needs all of kubepods")
