"""Whether the NodeResourceTopologyMatch plugin would let a pod through, by what is published."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from shim.admission.verdict import Verdict
from shim.base.modes import InformerMode
from shim.corrections import balances, fingerprint
from shim.model.kubelet_config import FULL_PCPUS_ONLY, Policy, Scope
from shim.model.node import PublishedTopology
from shim.model.pods import Pod, PodSpec, Resources
from shim.model.units import first_few, is_extended, is_memory
from shim.plugin import figures
from shim.plugin.inspection import Inspection

_Free = Mapping[tuple[int, str], int | Decimal]
_LIMIT = "That is a limit of the plugin"


class SchedulersView(NamedTuple):
    passes: bool
    explanation: str  # Why the plugin and the kubelet differ. Empty if they do not.


def view(pod: Pod, node: Inspection, verdict: Verdict) -> SchedulersView | None:
    published = node.snapshot.published
    if not published or not published.available:
        return None
    passes = _filter(pod.spec, published, published.available)
    if passes and verdict.reason == "SMTAlignmentError":
        return SchedulersView(passes, f"{_LIMIT}: it knows nothing of {FULL_PCPUS_ONLY}.")
    if passes != verdict.admitted:
        return SchedulersView(passes, _why_they_differ(pod, node, published, verdict.admitted))
    if passes and _is_unmatched(node, published):
        return SchedulersView(
            passes,
            "But the published fingerprint is not the scheduler's, so one with its cache on may"
            " refuse the node with 'invalid node topology data'. 'doctor' names the pods.",
        )
    return SchedulersView(passes, "")


def blind_spots(pod: Pod) -> Iterator[str]:
    """Why the plugin can pass a pod that is rejected, even when its figures are right."""
    for container in pod.spec.containers:
        name, has_devices = container.name, any(map(is_extended, container.requests))
        has_cpus = pod.guaranteed and container.whole_cpus
        if container.role == "sidecar" and (pod.guaranteed or has_devices):
            yield f"the scheduler does not subtract sidecars, such as {name}, from a zone"
        elif container.role == "init" and (has_devices or has_cpus):
            yield f"the scheduler does not know that init container {name} ties the pod to a zone"


def _why_they_differ(
    pod: Pod, node: Inspection, published: PublishedTopology, admitted: bool
) -> str:
    if published.kubelet_config.policy is not Policy.SINGLE_NUMA_NODE:
        return "The plugin filters only where the published policy is single-numa-node."
    rows = balances.of(node.need_allocatable(), node.decision, node.topology)
    true = {(row.zone, row.resource): row.free for row in rows if row.zone is not None}
    found = figures.compare(node, published)
    if found and _filter(pod.spec, published, {**published.available, **true}) == admitted:
        asked = [line for line in found.lines if pod.spec.resource_names.intersection(line.split())]
        return f"{found.summary[:-1]}: {first_few(asked, 4)}. {found.remedy}"
    if not admitted:
        causes = "; ".join(blind_spots(pod)) or "it does not model why the kubelet rejects"
        return f"{_LIMIT}: {causes}."
    listed = {resource for _, resource in published.available}
    if absent := sorted(filter(_is_per_zone, pod.spec.resource_names - listed)):
        return (
            f"No published zone has {' or '.join(absent)}. Point the exporter at the shim's socket,"
            " and restart it."
        )
    return f"{_LIMIT}: it wants room in one zone for what the kubelet takes from any."


def _is_unmatched(node: Inspection, published: PublishedTopology) -> bool:
    if not published.fingerprint.startswith(fingerprint.PREFIX) or node.snapshot.pods is None:
        return False
    mode = node.options.match_scheduler or InformerMode.DEDICATED
    counted = fingerprint.schedulers_pods(node.snapshot.pods, mode, published.fingerprint_method)
    return fingerprint.of(counted) != published.fingerprint


def _filter(spec: PodSpec, published: PublishedTopology, available: _Free) -> bool:
    """TopologyMatch.Filter, as in scheduler-plugins v0.34."""
    config, free = published.kubelet_config, dict(available)
    if config.policy is not Policy.SINGLE_NUMA_NODE:
        return True
    if config.scope is Scope.POD:
        return _zone_for(_effective_requests(spec), spec, free) is not None
    for container in spec.containers:
        zone = _zone_for(container.requests, spec, free)
        if zone is None:
            return False
        for name, amount in container.requests.items():
            if container.role == "app" and (zone, name) in free:
                free[zone, name] -= amount
    return True


def _zone_for(requests: Resources, spec: PodSpec, free: _Free) -> int | None:
    candidates = {zone for zone, _ in free}
    for name, amount in requests.items():
        having = {zone for zone, resource in free if resource == name}
        if amount and (having or _is_per_zone(name)):
            is_shared = _is_per_zone(name) and not spec.guaranteed
            candidates &= {zone for zone in having if is_shared or free[zone, name] >= amount}
    return min(candidates, default=None)


def _effective_requests(spec: PodSpec) -> Resources:
    """The plugin takes sidecars for init containers."""
    apps = [each.requests for each in spec.containers if each.role == "app"]
    others = [each.requests for each in spec.containers if each.role != "app"]

    def effective(name: str) -> Decimal:
        together = sum((each.get(name, 0) for each in apps), Decimal(0))
        alone = (each.get(name, 0) for each in others)
        return Decimal(max(together, *alone, 0) + spec.overhead.get(name, 0))

    return {name: effective(name) for name in spec.resource_names}


def _is_per_zone(resource: str) -> bool:
    return resource == "cpu" or is_memory(resource)
