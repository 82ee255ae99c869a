"""Whether a container gets exclusive CPUs and pinned memory, and if not, why."""

from typing import NamedTuple

from shim.core.model.holdings import Holdings
from shim.core.model.pods import Container, PodSpec


class Grant(NamedTuple):
    exclusive_cpus: int
    why_cpus_are_shared: str
    memory_pinned: bool
    why_memory_is_not_pinned: str


def of(container: Container, spec: PodSpec, allocatable: Holdings) -> Grant:
    cpus = memory = _why_not_pinned(spec)
    if not allocatable.cpus:
        cpus = "the CPU manager is off"
    elif not cpus and not container.whole_cpus:
        cpus = f"{container.requests['cpu'].normalize():f} is not a whole number of CPUs"
    if not allocatable.memory:
        memory = "the memory manager is off"
    return Grant(0 if cpus else container.whole_cpus, cpus, not memory, memory)


def _why_not_pinned(spec: PodSpec) -> str:
    if spec.pod_requests:
        return "the pod has pod-level resources"
    for container in spec.containers:
        for name in container.unguaranteed:
            fault = "requests less than its" if container.limits.get(name) else "has no"
            return (
                f"the pod is not Guaranteed, since container {container.name} {fault} {name} limit"
            )
    return ""
