"""The kubelet's settings that admission depends on. No reply of the kubelet tells them."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

FULL_PCPUS_ONLY = "full-pcpus-only"
DISTRIBUTE_CPUS = "distribute-cpus-across-numa"
ALIGN_BY_SOCKET = "align-by-socket"
STRICT_RESERVATION = "strict-cpu-reservation"
BY_UNCORE = "prefer-align-cpus-by-uncorecache"
PREFER_CLOSEST = "prefer-closest-numa-nodes"
MAX_ZONES = "max-allowable-numa-nodes"
POD_LEVEL_GATE = "PodLevelResourceManagers"
_MODELLED_OPTIONS = {
    ALIGN_BY_SOCKET,
    BY_UNCORE,
    DISTRIBUTE_CPUS,
    STRICT_RESERVATION,
    PREFER_CLOSEST,
}
_GATES_THAT_SHOW = {"CPUManager", "MemoryManager", "TopologyManager", POD_LEVEL_GATE}
USERS_FILE = "--kubelet-config"  # The one source that may not be what the kubelet runs with.
PUBLISHED_SOURCE = "the NodeResourceTopology"
SHIMS_SOURCES = CONFIGZ, KUBELETS_FILE, SHIMS_SETTINGS = (
    "/configz",
    "the kubelet's file",
    "the shim's settings",
)


class Policy(StrEnum):
    SINGLE_NUMA_NODE = "single-numa-node"
    RESTRICTED = "restricted"
    BEST_EFFORT = "best-effort"
    NONE = "none"

    @property
    def is_strict(self) -> bool:
        """Whether it rejects a pod that it cannot align."""
        return self in (Policy.SINGLE_NUMA_NODE, Policy.RESTRICTED)

    @property
    def laxer(self) -> list["Policy"]:
        """The policies that align too, and may admit a pod that this one rejects."""
        aligning = [Policy.SINGLE_NUMA_NODE, Policy.RESTRICTED, Policy.BEST_EFFORT]
        return aligning[aligning.index(self) + 1 :] if self.is_strict else []


class Scope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


class ReservedMemory(NamedTuple):
    zone: int
    resource: str
    size: Decimal


class Threshold(NamedTuple):
    amount: Decimal
    is_percentage: bool


class StartSettings(NamedTuple):
    """The settings, as written, that a starting kubelet checks and holds its checkpoints to."""

    cpu_policy: str  # Each of the two policies is empty if it is not set.
    memory_policy: str
    cpu_options: Mapping[str, str]
    topology_options: Mapping[str, str]
    cpus: frozenset[int]  # The reserved CPUs. If empty, the kubelet picks as many as `reserved`.
    reserved: Mapping[str, Decimal]  # The cpu and memory of kubeReserved and systemReserved.
    eviction: Threshold  # The hard eviction threshold for memory.
    memory: tuple[ReservedMemory, ...] | None  # None if the platform will fill it in.
    max_pods: int | None
    faults: tuple[str, ...]  # The faults of the file itself.


@dataclass(frozen=True)
class KubeletConfig:
    policy: Policy = Policy.NONE
    scope: Scope = Scope.CONTAINER
    full_pcpus_only: bool = False
    cpu_options: frozenset[str] = frozenset()  # The other CPU options that are on.
    topology_options: frozenset[str] = frozenset()
    max_zones: int = 8
    gates: Mapping[str, bool] = field(default_factory=dict)  # The managers' gates that are set.
    start: StartSettings | None = None
    document: Mapping[str, Any] = field(default_factory=dict)  # The fields that `start` is from.
    part: Mapping[str, Any] | None = None  # Fields that have yet to be laid over the node's own.
    # Where each field came from. One that came from nowhere has the kubelet's default.
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def given_by(cls, source: str, **settings: Any) -> "KubeletConfig":
        """A setting that is None is not given."""
        given = {name: value for name, value in settings.items() if value is not None}
        return cls(**given, sources=dict.fromkeys(given, source))

    def over(self, other: "KubeletConfig") -> "KubeletConfig":
        """These settings, and the other's where these have none."""
        ours = {name: getattr(self, name) for name in self.sources}
        return replace(other, **ours, sources={**other.sources, **self.sources})

    def without(self, *names: str) -> "KubeletConfig":
        sources = {name: source for name, source in self.sources.items() if name not in names}
        return replace(self, sources=sources).over(KubeletConfig())

    def unmodelled(self, *, with_cpus: bool) -> Iterator[str]:
        """The settings that are on, could change an admission, and are not part of its model."""
        options = self.topology_options | self.cpu_options if with_cpus else self.topology_options
        yield from (f"the policy option {each}" for each in sorted(options - _MODELLED_OPTIONS))
        for gate, is_on in sorted(self.gates.items()):
            only_allows_options = gate.endswith("Options")
            if is_on and gate not in _GATES_THAT_SHOW and not only_allows_options:
                yield f"the gate {gate}"

    @cached_property
    def is_all_modelled(self) -> bool:
        return not any(self.unmodelled(with_cpus=True))

    @cached_property
    def key(self) -> Hashable:
        """A value that is equal for settings under which a kubelet admits the same pods."""
        return self.policy, self.scope, *self.options, *sorted(self.gates.items())

    @property
    def options(self) -> list[str]:
        options = self.cpu_options | self.topology_options
        return sorted(options | {FULL_PCPUS_ONLY} if self.full_pcpus_only else options)

    @property
    def sources_for_admission(self) -> dict[str, str]:
        others = ("start", "document", "part")
        return {name: source for name, source in self.sources.items() if name not in others}

    @property
    def knows_options(self) -> bool:
        return "cpu_options" in self.sources

    @property
    def knows_policy(self) -> bool:
        """Whether the policy is known. A whole configuration that names none has the default."""
        return "policy" in self.sources or self.knows_options
