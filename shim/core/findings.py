"""The checks of `doctor`. One that lacks an input raises MissingInputError: it never passes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from shim.core import cgroups, zones
from shim.core.cgroups import Leaf
from shim.core.explain import describe
from shim.core.holdings import ExclusiveId
from shim.core.node import CGROUPS, NODE, MissingInputError, Node
from shim.core.pods import Pod, PodKey
from shim.core.terminated import is_another_node
from shim.core.units import format_bytes, format_cpus

_PAGE_ROUNDING = 2**16


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    severity: Literal["warning", "critical"]
    summary: str
    evidence: list[str]
    effect: str
    remedy: str
    pods: list[PodKey] = field(default_factory=list)
    amounts: zones.Tally = field(default_factory=zones.Tally)


@dataclass(frozen=True, slots=True)
class Report:
    findings: list[tuple[str, Finding]]
    skipped: dict[str, str]
    passed: list[str]


def terminated_pods(node: Node) -> Iterator[Finding]:
    reply, _ = node.need_reply(), node.need_pods()
    if dead := sorted(node.suspects):
        held = zones.tally((reply.by_key[key].holdings for key in dead), node.topology or {})
        yield Finding(
            severity="warning",
            summary=f"The kubelet lists {_count(len(dead), 'terminated pod')}.",
            evidence=[*describe(held), *(f"{key}: {node.suspects[key].phase}" for key in dead)],
            effect="An exporter on the kubelet's socket counts what they held as used, so the "
            "scheduler avoids zones that have room.",
            remedy="Point the exporter at the shim's socket, or upgrade the kubelet to 1.34.",
            pods=dead,
            amounts=held,
        )
    node.need_agreement()


def hidden_resources(node: Node) -> Iterator[Finding]:
    node.need_pods()
    if additions := node.correction.additions:
        topology = node.topology or {}
        yield Finding(
            severity="warning",
            summary=f"Init containers or sidecars of {_count(len(additions), 'pod')} hold what "
            "the kubelet does not list.",
            evidence=[
                f"{key}, container {name}, {line}"
                for key, containers in additions.items()
                for name, held in containers
                for line in describe(zones.tally([held], topology))
            ],
            effect="An exporter on the kubelet's socket counts it as free, so pods are sent to "
            "zones that reject them.",
            remedy="Point the exporter at a shim that has --kubelet-dir. To get the resources "
            "back, let init containers ask for no more than the app.",
            pods=list(additions),
            amounts=zones.added(node.correction, topology),
        )
    node.need_agreement()
    if lacking := node.lacking_checkpoints():
        raise node.lacks(lacking[0])


def exclusive_cpus_shared(node: Node) -> Iterator[Finding]:
    if not node.cgroups:
        raise node.lacks(CGROUPS)
    if node.cgroups.leaves is None:
        raise MissingInputError(f"{CGROUPS} has no CPU sets; the cpuset controller is needed")
    pods = node.need_pods()
    node.need_agreement()  # An unknown pod would seem to intrude on its own CPUs.
    by_uid = {pod.kubelet_uid: pod for pod in pods.values()}
    exclusive = {entry.key: set(entry.holdings.cpus) for entry in node.correction.entries}
    evidence, victims = [], set[PodKey]()
    for leaf in node.cgroups.leaves:
        pod = by_uid.get(leaf.pod_uid)
        if pod and leaf.cpus <= exclusive.get(pod.key, set()):
            continue
        if disturbed := sorted(key for key, cpus in exclusive.items() if cpus & leaf.cpus):
            victims.update(disturbed)
            shared = leaf.cpus & set().union(*(exclusive[key] for key in disturbed))
            evidence.append(
                f"{_name_of(leaf, pod)} has CPUs {format_cpus(leaf.cpus)}, of which "
                f"{format_cpus(shared)} {'is' if len(shared) == 1 else 'are'} exclusive"
            )
    if evidence:
        yield Finding(
            severity="warning",
            summary=f"{_count(len(evidence), 'cgroup')} may run on the exclusive CPUs of "
            f"{_count(len(victims), 'pod')}.",
            evidence=evidence,
            effect="Workloads that count on having a CPU to themselves can be interrupted.",
            remedy="With CRI-O, set infra_ctr_cpuset to the reserved CPUs. For a container other "
            "than pause, look again after the CPU manager's next pass, within 10 s.",
            pods=sorted(victims),
        )
    seen = {leaf.pod_uid for leaf in node.cgroups.leaves}
    for key, pod in sorted(pods.items()):
        if exclusive.get(key) and pod.phase == "Running" and pod.kubelet_uid not in seen:
            raise MissingInputError(f"{CGROUPS} has no cgroup of {key}; it needs all of kubepods")


def _name_of(leaf: Leaf, pod: Pod | None) -> str:
    if pod is None:
        return f"a cgroup of the pod with UID {leaf.pod_uid}"
    if "conmon" in leaf.name:
        return f"a conmon of {pod.key}"
    for status in pod.statuses:
        if status.id and status.id.rpartition("/")[2] in leaf.name:
            return f"container {status.name} of {pod.key}"
    return f"the pause container of {pod.key}"


def kubepods_memory_limit(node: Node) -> Iterator[Finding]:
    if not node.cgroups:
        raise node.lacks(CGROUPS)
    if (limit := node.cgroups.kubepods_limit) is None:
        raise MissingInputError(f"{CGROUPS} has no memory limit of kubepods")
    if limit >= cgroups.UNLIMITED:
        evidence = "kubepods has no memory limit"
    elif not node.machine:
        raise node.lacks(NODE)
    elif not (capacity := node.machine.memory):
        raise MissingInputError(f"{NODE} has no memory capacity")
    elif limit > capacity - _PAGE_ROUNDING:
        evidence = f"kubepods may use {format_bytes(limit)} of the node's {format_bytes(capacity)}"
    else:
        return
    yield Finding(
        severity="critical",
        summary="No memory is held back from pods for the system.",
        evidence=[evidence],
        effect="A pod that leaks can starve the kubelet and the runtime, and take the node down.",
        remedy="Set memory in the kubelet's systemReserved or kubeReserved, and keep 'pods' in "
        "enforceNodeAllocatable.",
    )


def admission_rejections(node: Node) -> Iterator[Finding]:
    by_cause: defaultdict[str, list[Pod]] = defaultdict(list)
    for _, pod in sorted(node.need_pods().items()):
        if pod.phase == "Failed" and pod.rejection:
            by_cause[pod.rejection].append(pod)
    version = node.machine.kubelet_version if node.machine else ""
    for cause, pods in sorted(by_cause.items()):
        if not cause.startswith("OutOf"):
            remedy = (
                "The scheduler saw room in a zone that had none. Point the exporter at a shim "
                "that has --kubelet-dir, and schedule these pods with the NUMA-aware scheduler."
            )
        elif re.match(r"v?1\.2[23]\b", version):
            remedy = (
                f"Kubelets 1.22 and 1.23 (this is {version}) have a known race: a pod's phase "
                "turns terminal before its resources are released. Upgrade to 1.24 or later."
            )
        else:
            remedy = "Look for pods that bypass the scheduler: static ones, or ones with nodeName."
        yield Finding(
            severity="warning",
            summary=f"The kubelet rejected {_count(len(pods), 'pod')} with {cause}.",
            evidence=[f"{pod.key}: {pod.rejection_message or cause}" for pod in pods],
            effect="Rejected pods stay Failed, and their controllers may send more to this node.",
            remedy=remedy,
            pods=[pod.key for pod in pods],
        )
    node.need_agreement()


def duplicate_assignment(node: Node) -> Iterator[Finding]:
    reply, pods = node.need_reply(), node.need_pods()
    live = pods.keys() - node.suspects.keys()
    holders: defaultdict[ExclusiveId, list[PodKey]] = defaultdict(list)
    for entry in reply.entries:
        for id_ in entry.holdings.ids() if entry.key in live else ():
            holders[id_].append(entry.key)
    if shared := {id_: sorted(keys) for id_, keys in holders.items() if len(keys) > 1}:
        yield Finding(
            severity="critical",
            summary=f"Live pods share {_count(len(shared), 'exclusive resource')}.",
            evidence=sorted(
                f"{f'CPU {id_}' if isinstance(id_, int) else ' '.join(id_)}: {_names(keys)}"
                for id_, keys in shared.items()
            ),
            effect="The pods contend for it, and exporters subtract it twice.",
            remedy="Delete one pod of each pair. If it happens again, drain the node, remove the "
            "kubelet's checkpoint and restart the kubelet.",
            pods=sorted({key for keys in shared.values() for key in keys}),
        )
    node.need_agreement()


def setup(node: Node) -> Iterator[Finding]:
    problems = [tuple(problem) for problem in node.problems or ()]
    if node.reply and node.pods is not None and is_another_node(node.reply, node.pods):
        evidence = f"none of the kubelet's pods is on node {node.name} in the API server"
        remedy = "Set --node-name to the name that 'kubectl get nodes' shows."
        problems.append(("The node name seems wrong.", evidence, remedy))
    for summary, evidence, remedy in problems:
        yield Finding(
            severity="critical",
            summary=summary,
            evidence=[evidence],
            effect="Exporters get uncorrected replies, or none.",
            remedy=remedy,
        )
    if node.problems is None:
        raise MissingInputError("the sockets and the API server of a live node; run doctor there")


CHECKS: dict[str, Callable[[Node], Iterator[Finding]]] = {
    "terminated-pods": terminated_pods,
    "hidden-resources": hidden_resources,
    "exclusive-cpus-shared": exclusive_cpus_shared,
    "kubepods-memory-limit": kubepods_memory_limit,
    "admission-rejections": admission_rejections,
    "duplicate-assignment": duplicate_assignment,
    "setup": setup,
}


def diagnose(node: Node) -> Report:
    report = Report([], {}, [])
    for name, check in CHECKS.items():
        before = len(report.findings)
        try:
            for finding in check(node):
                report.findings.append((name, finding))
        except MissingInputError as error:
            report.skipped[name] = str(error)
        if len(report.findings) == before and name not in report.skipped:
            report.passed.append(name)
    return report


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _names(keys: Iterable[PodKey]) -> str:
    return " and ".join(map(str, keys))
