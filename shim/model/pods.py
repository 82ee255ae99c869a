"""The facts about a pod that the shim needs.

A pod is terminated when its phase is Succeeded or Failed and none of its containers runs.
Reasons and deletion timestamps never decide it, and a status that cannot be read means live.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from types import MappingProxyType
from typing import Literal, NamedTuple

from shim.model.constraints import Constraints
from shim.model.units import is_extended

MIRROR = "kubernetes.io/config.mirror"
CONFIG_HASH = "kubernetes.io/config.hash"
# The reasons of the kubelet's resource managers, then those of its check of the node's totals.
# Each is a prefix: the last stands for any other resource.
REJECTIONS = (
    *("TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError"),
    *("EmptyPodSharedPoolError", "OutOfcpu", "OutOfmemory", "OutOfpods", "OutOf"),
)
CRITICAL_PRIORITY = 2_000_000_000

Resources = Mapping[str, Decimal]
Role = Literal["init", "sidecar", "app"]
NO_RESOURCES: Resources = MappingProxyType({})


class PodKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class PodName(NamedTuple):
    """A pod's name as a user gives it. A part that is left out matches any pod."""

    text: str | None  # NAME, NAMESPACE/NAME or pod/NAME.
    namespace: str | None

    def matches(self, key: PodKey) -> bool:
        is_named = self._without_kind in (None, key.name) or self.text == str(key)
        return is_named and self.namespace in (None, key.namespace)

    @property
    def _without_kind(self) -> str | None:
        return self.text and re.sub("^(po|pods?)/", "", self.text)

    @property
    def key(self) -> PodKey:
        namespace, _, name = (self._without_kind or "").rpartition("/")
        return PodKey(namespace or self.namespace or "default", name)


class Container(NamedTuple):
    name: str
    role: Role = "app"
    requests: Resources = NO_RESOURCES
    limits: Resources = NO_RESOURCES

    @property
    def whole_cpus(self) -> int:
        """The CPUs that it requests, or 0 if that is a fraction: those are never exclusive."""
        cpus = self.requests.get("cpu", 0)
        return 0 if cpus % 1 else int(cpus)

    @property
    def unguaranteed(self) -> list[str]:
        """Which of cpu and memory the container has no limit for, or another request."""
        limits, requests = self.limits, self.requests
        return [n for n in ("cpu", "memory") if not limits.get(n) or limits[n] != requests.get(n)]

    def with_amounts(self, change: Callable[[Resources], Resources]) -> "Container":
        return self._replace(requests=change(self.requests), limits=change(self.limits))


class PodSpec(NamedTuple):
    containers: tuple[Container, ...] = ()  # In the order of admission: init and sidecars first.
    overhead: Resources = NO_RESOURCES
    pod_requests: Resources = NO_RESOURCES  # Pod-level resources.
    has_claims: bool = False
    priority: int = 0
    pod_limits: Resources | None = None  # None if the spec has no `resources`, not even empty ones.
    qos_class: str = ""  # The status's, for a spec with `resources`: API servers differ on those.

    @property
    def complete(self) -> bool:
        """Whether the spec was read. Old snapshots kept only the names of init containers."""
        return bool(self.containers) and self.containers[-1].role == "app"

    @property
    def has_init_containers(self) -> bool:
        """Sidecars count too."""
        return bool(self.containers) and self.containers[0].role != "app"

    @property
    def guaranteed(self) -> bool:
        """ComputePodQOS, as it is from 1.34 to 1.36."""
        if self.qos_class:
            return self.qos_class == "Guaranteed"
        if self.pod_limits is not None:
            return not Container("", "app", self.pod_requests, self.pod_limits).unguaranteed
        return self.complete and not any(each.unguaranteed for each in self.containers)

    @property
    def has_empty_resources(self) -> bool:
        return self.pod_limits is not None and not self.pod_limits and not self.pod_requests

    @property
    def pinned(self) -> bool:
        """Whether the CPU and memory managers look at its containers, whatever their gates."""
        return self.guaranteed and not self.pod_requests

    @property
    def may_take_from_zones(self) -> bool:
        """Whether a node's CPU, memory or device manager could have something to give to it."""
        return self.guaranteed or bool(self.extended_resources)

    @property
    def extended_resources(self) -> frozenset[str]:
        return frozenset(filter(is_extended, self.resource_names))

    @property
    def critical(self) -> bool:
        return self.priority >= CRITICAL_PRIORITY

    @property
    def resource_names(self) -> set[str]:
        return {name for container in self.containers for name in container.requests}

    def peak(self, amount: Callable[[Container], int]) -> int:
        """The most that is needed at once: init containers run in turn, beside earlier sidecars."""
        lasting = highest = 0
        for container in self.containers:
            if container.role == "init":
                highest = max(highest, lasting + amount(container))
            else:
                lasting += amount(container)
        return max(highest, lasting)


class ContainerStatus(NamedTuple):
    name: str
    id: str
    running: bool
    allocated: Resources = NO_RESOURCES  # Only while a resize has not been granted.


@dataclass(frozen=True, slots=True)
class Pod:
    key: PodKey
    uid: str
    phase: str = "Unknown"
    deleting: bool = False
    deleted: bool = False  # Gone from the API server, and remembered by the cache.
    config_hash: str | None = None
    spec: PodSpec = PodSpec()  # noqa: RUF009 (immutable)
    qos_class: str = ""
    statuses: tuple[ContainerStatus, ...] = ()
    finished_at: float = 0.0  # When a mirror pod's last container ended, by the node's clock.
    rejection: str = ""
    rejection_message: str = ""
    scheduler: str = ""  # A node's list keeps this and the next only for a rejected pod.
    controller: str = ""  # As KIND/NAME.
    created_at: float = 0.0
    of_daemon_set: bool = False
    dra_backed: frozenset[str] = frozenset()  # Extended resources that it gets through a claim.
    # Guaranteed, with whole CPUs in each container. Every decision asks that of every pod.
    has_whole_cpus: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        are_whole = all(each.whole_cpus for each in self.spec.containers)
        object.__setattr__(self, "has_whole_cpus", are_whole and self.guaranteed)

    @property
    def terminal_phase(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminated(self) -> bool:
        return self.terminal_phase and not any(status.running for status in self.statuses)

    @property
    def admitted(self) -> bool:
        """Running, or still starting: only after admission has a Pending pod any statuses."""
        is_starting = self.phase == "Pending" and bool(self.statuses)
        return not self.deleted and (self.phase == "Running" or is_starting)

    @property
    def awaits_admission(self) -> bool:
        return self.phase == "Pending" and not self.admitted

    @property
    def rejected(self) -> bool:
        return self.phase == "Failed" and bool(self.rejection)

    @property
    def rejection_kind(self) -> str:
        """The one of REJECTIONS that a rejected pod's reason is counted under."""
        return next(filter(self.rejection.startswith, REJECTIONS))

    @property
    def guaranteed(self) -> bool:
        """A rejected pod's status has no class."""
        return self.qos_class == "Guaranteed" if self.qos_class else self.spec.guaranteed

    @property
    def pending_for_zones(self) -> bool:
        """Pending, and of a kind whose admission takes something from a zone."""
        return self.phase == "Pending" and not self.deleted and self.may_take_from_zones

    @property
    def may_take_from_zones(self) -> bool:
        """As for the spec, but by the QoS class in the pod's status, if it has one."""
        return self.guaranteed or bool(self.spec.extended_resources)

    @property
    def allocated_spec(self) -> PodSpec:
        """The spec with the requests that are granted, where a resize asks for others."""
        allocated = {status.name: status.allocated for status in self.statuses if status.allocated}
        if not allocated:
            return self.spec
        containers = tuple(
            each._replace(requests={**each.requests, **allocated.get(each.name, {})})
            for each in self.spec.containers
        )
        return self.spec._replace(containers=containers)

    @property
    def critical(self) -> bool:
        return self.mirror or self.spec.critical

    @property
    def mirror(self) -> bool:
        return self.config_hash is not None

    @property
    def kubelet_uid(self) -> str:
        """What checkpoints and cgroups call this pod."""
        return self.config_hash or self.uid


class Binding(NamedTuple):
    pod: Pod
    node: str  # Empty while it waits for one.
    scheduler_message: str
    constraints: Constraints = Constraints()
    waits_for: str = ""  # Why no scheduler has tried to place it, if none has.
    is_outdated: bool = False  # Its workload has another template by now.


Pods = Mapping[PodKey, Pod]


def by_kubelet_uid(pods: Iterable[Pod]) -> dict[str, Pod]:
    return {pod.kubelet_uid: pod for pod in pods}
