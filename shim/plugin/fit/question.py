"""One pod, on one node, under one configuration of its kubelet."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

from shim.admission.state import KubeletState
from shim.corrections.kubelet_state import as_it_is
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, PodKey, PodSpec, Resources
from shim.model.units import is_extended
from shim.plugin.inspection import Inspection

_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"


@dataclass(frozen=True)
class Question:
    node: Inspection
    pod: Pod
    config: KubeletConfig
    without: Set[PodKey] = frozenset()  # Pods that will have gone.

    @cached_property
    def state(self) -> KubeletState:
        state = as_it_is(self.node)
        gone = {*self.without, *[self.pod.key] * self.is_on_node}  # It is not in its own way.
        others = tuple(each for each in state.active_pods if each.key not in gone)
        return replace(state, active_pods=others)

    @cached_property
    def spec(self) -> PodSpec:
        """What the kubelet judges: it skips the resources that come through a claim."""

        def judged(amounts: Resources) -> Resources:
            return {name: amounts[name] for name in amounts if name not in self.dra_backed}

        containers = tuple(each.with_amounts(judged) for each in self.pod.spec.containers)
        return self.pod.spec._replace(containers=containers)

    @cached_property
    def dra_backed(self) -> list[str]:
        """The pod's status tells. Before it has one, other pods' do, if no plugin is left."""
        neighbours = [each.pod.dra_backed for each in self.state.active_pods if each.pod]
        on_this_node = set[str]().union(*neighbours)
        return sorted(
            name
            for name in self.pod.spec.resource_names
            if name in self.pod.dra_backed
            or name.startswith(_DEVICE_CLASS)
            or (name in on_this_node and not self.state.has_healthy(name))
        )

    @cached_property
    def absent_resources(self) -> list[str]:
        containers = self.spec.containers
        requested = {name for each in containers for name, n in each.requests.items() if n}
        absent = requested.difference(self.state.all_devices, self.state.totals or ())
        return sorted(filter(is_extended, absent))

    @property
    def is_on_node(self) -> bool:
        """Bound, and not yet running."""
        present = (self.node.snapshot.pods or {}).get(self.pod.key)
        return present is not None and (present.uid, present.phase) == (self.pod.uid, "Pending")

    @property
    def has_exclusive_cpus(self) -> bool:
        is_pinned = self.spec.pinned and bool(self.state.allocatable.cpus)
        return is_pinned and any(each.whole_cpus for each in self.spec.containers)

    @property
    def takes_from_zones(self) -> bool:
        return self.spec.pinned or not self.spec.resource_names.isdisjoint(self.state.all_devices)
