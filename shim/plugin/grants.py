"""Whether a container gets exclusive CPUs and pinned memory, and if not, why."""

from typing import NamedTuple

from shim.admission.demand import Demand
from shim.corrections.outcome import Action, Outcome
from shim.model.holdings import Block, Holdings
from shim.model.pods import Container, PodSpec
from shim.model.units import count
from shim.plugin.inspection import Inspection

_UNKNOWN = "it is not known what it asks for"
_NOT_LISTED = "the kubelet lists none, though it is due"


class Grant(NamedTuple):
    exclusive_cpus: int
    why_cpus_are_shared: str
    memory_pinned: bool
    why_memory_is_not_pinned: str

    def describe(self) -> str:
        cpus, memory = self.why_cpus_are_shared, self.why_memory_is_not_pinned
        if cpus and cpus == memory:
            return f"shared CPUs and unpinned memory ({cpus})"
        cpus = f"shared CPUs ({cpus})" if cpus else count(self.exclusive_cpus, "exclusive CPU")
        memory = f"unpinned memory ({memory})" if memory else "pinned memory"
        return f"{cpus} and {memory}"


class ContainerHoldings(NamedTuple):
    name: str
    held: Holdings
    grant: Grant
    blocks: tuple[Block, ...]  # Its memory as it was granted, where `held` has it by zone.


def held_by_containers(outcome: Outcome, node: Inspection) -> list[ContainerHoldings]:
    if not outcome.served:
        return []
    spec = outcome.pod.spec if outcome.pod else PodSpec()
    specs = {each.name: each for each in spec.containers}
    changes = {action for action, _ in outcome.changes}
    granted = dict((*outcome.entry.containers, *outcome.added))
    containers, allocatable = [], node.snapshot.allocatable
    demand = None if allocatable is None else node.demand_of(spec)
    for name, held in outcome.served.containers:
        due = Grant(0, _UNKNOWN, False, _UNKNOWN)
        if name in specs and demand and allocatable is not None:
            due = of(specs[name], demand, allocatable)
        has_ended = name in specs and specs[name].role == "init"
        other = "it is an init container" if has_ended else _NOT_LISTED
        blocks = (granted.get(name) or held).memory if Action.SPLIT in changes else held.memory
        has_memory = any(block.size for block in held.memory)
        grant = Grant(
            len(held.cpus),
            "" if held.cpus else due.why_cpus_are_shared or other,
            has_memory,
            "" if has_memory else due.why_memory_is_not_pinned or other,
        )
        containers.append(ContainerHoldings(name, held, grant, blocks))
    return containers


def of(container: Container, demand: Demand, allocatable: Holdings) -> Grant:
    cpus = memory = "" if demand.managed.pinned else _why_not_pinned(demand.spec)
    if not allocatable.cpus:
        cpus = "the CPU manager is off"
    elif not cpus:
        cpus = _why_cpus_are_shared(container, demand.pool)
    if not allocatable.memory:
        memory = "the memory manager is off"
    return Grant(0 if cpus else container.whole_cpus, cpus, not memory, memory)


def _why_cpus_are_shared(container: Container, pool: Container | None) -> str:
    has_none_of_its_own = container.unguaranteed or not container.whole_cpus
    if pool and pool.whole_cpus and has_none_of_its_own:
        return f"it runs on the pod's {count(pool.whole_cpus, 'exclusive CPU')}"
    if not pool and container.unguaranteed:
        return "it is not Guaranteed by itself"
    asker = pool or container
    if not asker.whole_cpus:
        return f"{asker.requests['cpu'].normalize():f} is not a whole number of CPUs"
    return ""


def _why_not_pinned(spec: PodSpec) -> str:
    if spec.pod_requests:
        return "the pod has pod-level resources"
    if spec.has_empty_resources:
        return "the empty resources in its spec make the pod BestEffort"
    for container in spec.containers:
        for name in container.unguaranteed:
            fault = "requests less than its" if container.limits.get(name) else "has no"
            cause = f"container {container.name} {fault} {name} limit"
            return f"the pod is not Guaranteed, since {cause}"
    return ""
