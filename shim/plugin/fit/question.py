"""One pod, in one state of a kubelet, under one configuration."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shim.admission import demand
from shim.admission.demand import Demand
from shim.admission.state import KubeletState
from shim.model.kubelet_config import USERS_FILE, KubeletConfig
from shim.model.pods import Pod, PodKey, PodSpec
from shim.model.units import is_extended
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import NODE, PODS

_EMPTY_IS_BEST_EFFORT = range(34, 37)  # The minor releases in which `resources: {}` makes a pod so.


class Gaps(NamedTuple):
    """What a node's inputs leave open, beside the kubelet's state that they give."""

    unread: Sequence[str] = ()  # The checkpoints and pod list not read, by file name.
    why_missing: Callable[[str], str] = "the snapshot has no {}".format
    why_no_totals: str = ""
    why_no_settings: str = ""
    pods_outdated: str = ""
    other_settings: Sequence[str] = ()  # Where the user's file differs from what the node runs.
    may_want_whole_cores: bool = False
    caveats: Sequence[str] = ()

    @classmethod
    def of(cls, node: Inspection) -> "Gaps":
        snapshot = node.snapshot
        return cls(
            node.lacking_checkpoints() + [PODS] * (snapshot.pods is None),
            snapshot.why_missing,
            f"{NODE} has no allocatable" if snapshot.node else snapshot.why_missing(NODE),
            node.why_settings_are_unknown,
            snapshot.pods_outdated,
            list(_other_settings(node)),
            node.may_want_whole_cores,
            node.caveats(),
        )


def _other_settings(node: Inspection) -> Iterator[str]:
    """The settings that shape allocatable, which is read and not worked out."""
    start, state = node.kubelet_config.start, node.kubelet_state
    if not start or node.kubelet_config.sources["start"] != USERS_FILE:
        return
    has_cpus, has_memory = bool(state.allocatable.cpus), bool(state.allocatable.memory)
    if start.cpu_policy and (start.cpu_policy == "static") != has_cpus:
        yield "cpuManagerPolicy"
    if start.memory_policy and (start.memory_policy == "Static") != has_memory:
        yield "memoryManagerPolicy"
    if start.cpus and has_cpus and start.cpus != state.topology.keys() - {*state.allocatable.cpus}:
        yield "reservedSystemCPUs"
    tables = node.checkpoints.memory_tables if node.checkpoints else {}
    reserved = {key: each.system_reserved for key, each in tables.items() if each.system_reserved}
    if start.memory and tables and reserved != {(z, name): n for z, name, n in start.memory}:
        yield "reservedMemory"
    if start.max_pods and start.max_pods < (state.totals or {}).get("pods", 0):
        yield "maxPods"


@dataclass(frozen=True)
class Question:
    state: KubeletState
    pod: Pod
    config: KubeletConfig
    gaps: Gaps = Gaps()  # noqa: RUF009 (immutable)

    @classmethod
    def about(cls, node: Inspection, pod: Pod, without: Set[PodKey] = frozenset()) -> "Question":
        """The question, with the pods in `without` gone. A pod is never in its own way."""
        gone = {*without, pod.key} if node.has_pending(pod) else without
        return cls(node.need_kubelet_state().without(gone), pod, node.kubelet_config, Gaps.of(node))

    @cached_property
    def demand(self) -> Demand:
        spec, release = demand.without(self.pod.spec, self.pod.dra_backed), self.state.release
        if self.class_is_up_to_release and release and release.minor not in _EMPTY_IS_BEST_EFFORT:
            spec = spec._replace(pod_limits=None)
        return Demand.of(spec, self.state, self.config)

    @property
    def spec(self) -> PodSpec:
        return self.demand.spec

    @property
    def class_is_up_to_release(self) -> bool:
        """Whether no API server has told the pod's QoS class, and their releases differ on it."""
        return self.pod.spec.has_empty_resources and not self.pod.spec.qos_class

    @property
    def dra_backed(self) -> list[str]:
        return sorted(self.pod.spec.resource_names - self.spec.resource_names)

    @cached_property
    def absent_resources(self) -> list[str]:
        containers = self.spec.containers
        requested = {name for each in containers for name, n in each.requests.items() if n}
        absent = requested.difference(self.state.all_devices, self.state.totals or ())
        return sorted(filter(is_extended, absent))

    @property
    def has_exclusive_cpus(self) -> bool:
        return self.demand.has_exclusive_cpus(self.state)

    @property
    def takes_from_zones(self) -> bool:
        return self.demand.takes_from_zones
