"""What of a pod's requests the kubelet judges, and what of that its three managers grant."""

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from shim.admission.state import KubeletState
from shim.model.kubelet_config import POD_LEVEL_GATE, KubeletConfig, Policy, Scope
from shim.model.pods import Container, PodSpec, Resources
from shim.model.units import is_extended, is_memory

_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
_GATE_IS_OFF_THROUGH = 37
_POOL = "(pod)"  # No container can have this name.


class Demand(NamedTuple):
    spec: PodSpec  # Without the resources that come through a claim, which the kubelet skips.
    managed: PodSpec  # As the managers see it, with no pod-level resources.
    pool: Container | None  # What the pod gets as a whole. It is the first of `managed`.

    @classmethod
    def of(cls, spec: PodSpec, state: KubeletState, config: KubeletConfig) -> "Demand":
        spec = without(spec, dra_backed(spec, state))
        managed = without(spec, spec.extended_resources.difference(state.all_devices))
        if not spec.pod_requests:
            return cls(spec, managed, None)
        if not spec.guaranteed or not config.gates.get(POD_LEVEL_GATE):
            return cls(spec, PodSpec(managed.containers, qos_class="Burstable"), None)
        if config.scope is Scope.CONTAINER or config.policy is Policy.NONE:
            return cls(spec, PodSpec(managed.containers, qos_class="Guaranteed"), None)
        pool = _pool(spec.pod_requests)
        members = _keeping(managed, is_extended).containers
        return cls(spec, PodSpec((pool, *members), qos_class="Guaranteed"), pool)

    @property
    def takes_from_zones(self) -> bool:
        return self.managed.may_take_from_zones

    def has_exclusive_cpus(self, state: KubeletState) -> bool:
        is_pinned = self.managed.pinned and bool(state.allocatable.cpus)
        return is_pinned and any(each.whole_cpus for each in self.managed.containers)

    def unmodelled(self, state: KubeletState, config: KubeletConfig) -> Iterator[str]:
        """The settings that are on, could change this admission, and are not part of its model."""
        if self.takes_from_zones:
            yield from config.unmodelled(with_cpus=self.has_exclusive_cpus(state))
        is_by_container = self.spec.pod_requests and self.managed.pinned and not self.pool
        if is_by_container and any(each.unguaranteed for each in self.spec.containers):
            yield f"the gate {POD_LEVEL_GATE} without the pod scope"
        is_unset = POD_LEVEL_GATE not in config.gates
        is_later = state.release and state.release.minor > _GATE_IS_OFF_THROUGH
        if self.spec.pod_requests and self.spec.guaranteed and is_unset and is_later:
            yield f"the gate {POD_LEVEL_GATE} as its release sets it"

    def empty_shared_pool(self, state: KubeletState) -> str:
        """validatePodScopeResources: the resource of which a container would be left nothing."""
        if not self.pool:
            return ""
        if state.allocatable.cpus and self.pool.whole_cpus and self._leaves_none("cpu"):
            return "cpu"
        kinds = filter(is_memory, self.pool.requests) if state.allocatable.memory else ()
        return next(filter(self._leaves_none, kinds), "")

    def _leaves_none(self, resource: str) -> bool:
        left, has_sharers = self.spec.pod_requests[resource], False
        for container in self.spec.containers:
            shares = bool(container.unguaranteed) or (
                resource == "cpu" and not container.whole_cpus
            )
            if container.role == "init":
                if shares and left <= 0:
                    return True
            elif shares:
                has_sharers = True
            else:
                left -= container.requests.get(resource, 0)
        return has_sharers and left <= 0


def dra_backed(spec: PodSpec, state: KubeletState) -> set[str]:
    names = spec.resource_names
    return {name for name in names if name.startswith(_DEVICE_CLASS) or name in state.dra_backed}


def without(spec: PodSpec, resources: Set[str]) -> PodSpec:
    return _keeping(spec, lambda name: name not in resources) if resources else spec


def _keeping(spec: PodSpec, is_kept: Callable[[str], bool]) -> PodSpec:
    def kept(amounts: Resources) -> Resources:
        return {name: amount for name, amount in amounts.items() if is_kept(name)}

    return spec._replace(containers=tuple(each.with_amounts(kept) for each in spec.containers))


def _pool(requests: Resources) -> Container:
    """The memory manager passes over a pod that asks for a fraction of a byte."""
    has_whole_bytes = not any(size % 1 for name, size in requests.items() if is_memory(name))
    amounts = {name: n for name, n in requests.items() if n and (has_whole_bytes or name == "cpu")}
    return Container(_POOL, "app", amounts, amounts)
