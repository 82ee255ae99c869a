"""What the extender reads of the API server's objects."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from math import inf
from typing import NamedTuple, TypeVar

from msgspec import Raw, field

from shim.base import limits
from shim.base.errors import FormatError
from shim.base.text import join_host_port
from shim.kube import constraints, documents, pods, specs
from shim.kube.documents import EMPTY, Camel, Source
from shim.kube.node import NodeObject, Status
from shim.kube.watch import as_number
from shim.model.constraints import ClusterNode, Constraints, Expression
from shim.model.pods import Pod, PodKey, Resources
from shim.model.release import Release
from shim.model.units import is_extended
from shim.scheduler.cluster import Sighting
from shim.scheduler.node import NodeStatus, Stage
from shim.scheduler.preemption import DisruptionBudget, PodDetails
from shim.scheduler.shapes import REQUIRE_ALIGNED

T = TypeVar("T")


class ShimPod(NamedTuple):
    node: str
    address: str  # HOST:PORT
    rank: tuple[bool, bool]  # In a rollout a node has two shims. The higher rank is asked.


class _Annotations(
    pods.Annotations, rename={"port": "podresources-shim/state-port", "aligned": REQUIRE_ALIGNED}
):
    port: str = ""
    aligned: str = ""


class _Metadata(pods.Metadata):
    annotations: _Annotations | None = None
    resource_version: str = ""
    deletion_grace_period_seconds: int | None = None
    labels: Raw = EMPTY


class _ClaimName(Camel):
    claim_name: str = ""


class _PodVolume(Camel):
    name: str = ""
    persistent_volume_claim: _ClaimName | None = None
    ephemeral: Camel | None = None


class _Spec(specs.Spec):
    node_name: str = ""
    scheduler_name: str = ""
    restart_policy: str = "Always"
    preemption_policy: str | None = None
    volumes: list[_PodVolume] | None = None


class _Status(pods.Status):
    ip: str = field(default="", name="podIP")
    nominated_node_name: str = ""
    conditions: list[pods.Condition] | None = None
    start_time: datetime | None = None


class _Pod(Camel):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


def parse_pod(data: Source, *, is_gone: bool = False) -> Sighting:
    return _sighting(_decode(data, _Pod), is_gone=is_gone)


def parse_watched_pod(
    data: Source, daemon_set: PodKey, *, is_gone: bool
) -> tuple[Sighting, ShimPod | None]:
    """The pod, and the address of its state port if it is a shim of that DaemonSet."""
    found = _decode(data, _Pod)
    seen, status = _sighting(found, is_gone=is_gone), found.status
    if not _is_shim(found.metadata, daemon_set) or seen.stage is Stage.ENDED or not status.ip:
        return seen, None
    port = found.metadata.annotations.port if found.metadata.annotations else ""
    if not re.fullmatch("[0-9]{1,5}", port):
        return seen, None
    apps = status.container_statuses or []
    rank = bool(apps) and all(each.ready for each in apps), not seen.pod.deleting
    return seen, ShimPod(seen.node, join_host_port(status.ip, int(port)), rank)


class _Constrained(Camel):
    spec: constraints.Spec


def parse_details(data: Source, daemon_set: PodKey) -> PodDetails:
    found = _decode(data, _Pod)
    seen, started = _sighting(found, is_gone=False), found.status.start_time
    return PodDetails(
        seen,
        _decode(found.metadata.labels, dict[str, str]),
        constraints.of_spec(_decode(data, _Constrained).spec),
        started.timestamp() if started else inf,
        is_protected=seen.pod.mirror or _is_shim(found.metadata, daemon_set),
    )


def _sighting(found: _Pod, *, is_gone: bool) -> Sighting:
    metadata, spec, status = found.metadata, found.spec, found.status
    try:
        pod = pods.to_model(metadata, spec, status)
    except FormatError:  # One odd pod must not end the watch.
        pod = Pod(PodKey(metadata.namespace, metadata.name), metadata.uid)
    if is_gone or pod.terminated:
        stage = Stage.ENDED
    elif pod.deleting or pod.terminal_phase or _has_exited(spec, status):
        stage = Stage.ENDING
    else:
        stage = Stage.BOUND
    version = as_number(metadata.resource_version)
    grace = metadata.deletion_grace_period_seconds or 0
    answer = None if spec.node_name else pods.answer_of_scheduler(status.conditions)
    return Sighting(
        pod,
        spec.node_name,
        stage,
        version,
        grace,
        scheduler=spec.scheduler_name,
        nominated_node=status.nominated_node_name,
        answer=f"{answer.reason}: {answer.message}" if answer else "",
        claims=_claims(metadata, spec) if spec.volumes else (),
        must_be_aligned=(metadata.annotations or _Annotations()).aligned.lower() == "true",
        may_preempt=spec.preemption_policy != "Never",
    )


def _has_exited(spec: _Spec, status: _Status) -> bool:
    """Whether the containers' exits will end the pod, by each container's restart policy."""

    def exits(statuses: list[pods.StatusOfContainer] | None) -> dict[str | None, int]:
        states = ((each.name, each.state and each.state.terminated) for each in statuses or ())
        return {name: ended.exit_code for name, ended in states if ended}

    inits, apps = exits(status.init_container_statuses), exits(status.container_statuses)
    if not inits and not apps:
        return False
    policies = {
        each.name: each.restart_policy or spec.restart_policy
        for each in (*(spec.init_containers or ()), *(spec.containers or ()))
    }
    has_failed = any(code and policies.get(name or "") == "Never" for name, code in inits.items())
    return has_failed or all(
        each.name in apps
        and policies[each.name] in (("Never",) if apps[each.name] else ("Never", "OnFailure"))
        for each in spec.containers or ()
    )


def _claims(metadata: _Metadata, spec: _Spec) -> tuple[PodKey, ...]:
    """An ephemeral volume's claim is named after the pod and the volume."""
    return tuple(
        PodKey(metadata.namespace, claim.claim_name if claim else f"{metadata.name}-{volume.name}")
        for volume in spec.volumes or ()
        if (claim := volume.persistent_volume_claim) or volume.ephemeral
    )


def _is_shim(metadata: _Metadata, daemon_set: PodKey) -> bool:
    return metadata.namespace == daemon_set.namespace and any(
        (owner.kind, owner.name) == ("DaemonSet", daemon_set.name)
        for owner in metadata.owner_references or ()
    )


def parse_node(data: Source) -> tuple[ClusterNode, NodeStatus]:
    found = _decode(data, NodeObject)
    status = found.status or Status()
    devices = tuple(each for each in (status.capacity or {}).items() if is_extended(each[0]))
    allocatable = tuple((status.allocatable or {}).items())
    release = Release.of((status.node_info and status.node_info.kubelet_version) or "")
    amounts = _resources(devices), _resources(allocatable)
    return constraints.of_node(found), NodeStatus(*amounts, release)


@lru_cache(256)
def _resources(quantities: tuple[tuple[str, str | int | float], ...]) -> Resources:
    """Equal amounts are one object, since a fleet has thousands of nodes of one kind."""
    return documents.resources(dict(quantities))


class _DaemonSetSpec(Camel):
    template: _Constrained


class _DaemonSet(Camel):
    spec: _DaemonSetSpec


def parse_daemon_set(data: Source) -> Constraints:
    return constraints.of_spec(_decode(data, _DaemonSet).spec.template.spec)


class _Name(Camel):
    namespace: str = ""
    name: str = ""


class _ClaimAnnotations(Camel, rename={"node": "volume.kubernetes.io/selected-node"}):
    node: str = ""


class _ClaimMetadata(_Name):
    annotations: _ClaimAnnotations | None = None


class _Phase(Camel):
    phase: str = ""


class _Claim(Camel):
    metadata: _ClaimMetadata
    status: _Phase | None = None


def parse_claim(data: Source) -> tuple[PodKey, str]:
    """The claim, and the node for which its volume is being made, if one is."""
    found = _decode(data, _Claim)
    metadata, is_bound = found.metadata, found.status and found.status.phase != "Pending"
    node = metadata.annotations.node if metadata.annotations and not is_bound else ""
    return PodKey(metadata.namespace, metadata.name), node


class _VolumeAffinity(Camel):
    required: constraints.Terms | None = None


class _VolumeSpec(Camel):
    claim_ref: _Name | None = None
    node_affinity: _VolumeAffinity | None = None


class _Volume(Camel):
    spec: _VolumeSpec
    status: _Phase | None = None


def parse_volume(data: Source) -> tuple[PodKey, Constraints] | None:
    """If an existing volume is being given to a claim, that claim and where the volume is."""
    found = _decode(data, _Volume)
    claim, affinity = found.spec.claim_ref, found.spec.node_affinity
    if not claim or not affinity or not found.status or found.status.phase != "Available":
        return None
    place = Constraints(terms=constraints.terms(affinity.required))
    return PodKey(claim.namespace, claim.name), place


class _BudgetSpec(Camel):
    selector: dict[str, object] | None = None


class _BudgetStatus(Camel):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] | None = None


class _Budget(Camel):
    metadata: _Name
    spec: _BudgetSpec
    status: _BudgetStatus | None = None


def parse_budget(data: Source) -> DisruptionBudget:
    found = _decode(data, _Budget)
    status, selector = found.status or _BudgetStatus(), tuple[Expression, ...]()
    with suppress(FormatError):  # kube-scheduler too passes over a selector that is not valid.
        selector = constraints.selector(found.spec.selector or {}, "spec.selector")
    disrupted = frozenset(status.disrupted_pods or ())
    return DisruptionBudget(
        found.metadata.namespace, selector, status.disruptions_allowed, disrupted
    )


def _decode(data: Source, shape: type[T]) -> T:
    return documents.decode(data, shape, max_values=limits.OBJECT_BYTES)
