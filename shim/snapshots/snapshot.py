"""All that the inspecting commands can know of a node, whether read live or from files.

Any input may be absent. Then `missing` says why, and what would bring it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shim.base.kubelet_files import CheckpointFile
from shim.model.cgroups import Cgroups
from shim.model.checkpoints import Checkpoints, merge
from shim.model.holdings import Device, Holdings
from shim.model.kubelet_config import KubeletConfig
from shim.model.node import Node, PublishedTopology
from shim.model.pods import PodKey, Pods
from shim.model.rejections import Rejection
from shim.model.reply import Reply
from shim.model.state import Lookup, NodeState
from shim.model.topology import CpuLayout, Distances, Topology

# Inputs go by the names of their files in a snapshot.
LIST, ALLOCATABLE, SERVED = "list.pb", "allocatable.pb", "served.pb"
KNOWN_DEVICES = "known-devices.pb"
PODS, NODE, PUBLISHED = "pods.json", "node.json", "noderesourcetopology.json"
TOPOLOGY, CPU_LAYOUT, CGROUPS = "topology.json", "cpus.json", "cgroups.txt"
DISTANCES, MEMORY_SIZES = "distances.json", "memory.json"
KUBELET_CONFIG, REJECTIONS = "kubelet-config.json", "rejections.json"
# Why a healthy node may have no NodeResourceTopology.
NOT_PUBLISHED = "no exporter has published a NodeResourceTopology of this node"
NO_SUCH_KIND = "the cluster has no NodeResourceTopology CRD of version v1alpha2"


def checkpoint_name(file: CheckpointFile) -> str:
    return f"kubelet/{file.path}"


class Problem(NamedTuple):
    """Something wrong with the installation, as seen while the node was read."""

    summary: str
    evidence: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    name: str = ""
    reply: Reply | None = None
    allocatable: Holdings | None = None
    served: Reply | None = None  # What a running shim answered.
    known_devices: tuple[Device, ...] = ()  # These four are as in that shim's NodeState.
    just_bound: bool = False
    pods_expired: bool = False
    kubelet_started: float = 0.0
    pods: Pods | None = None
    pods_outdated: str = ""  # Why the pods may be older than the reply.
    node: Node | None = None
    published: PublishedTopology | None = None
    topology: Topology | None = None
    cpu_layout: CpuLayout | None = None
    distances: Distances | None = None
    memory_sizes: Mapping[tuple[int, str], int] | None = None  # By zone and resource.
    rejections: Sequence[Rejection] = ()
    kubelet_config: KubeletConfig | None = None
    cgroups: Cgroups | None = None
    checkpoints: Mapping[CheckpointFile, Checkpoints] = field(default_factory=dict)
    unconfirmed: frozenset[str] = frozenset()  # Terminated pods for which no GET vouched.
    running_again: frozenset[str] = frozenset()  # Static pods that have grown since their GET.
    problems: list[Problem] | None = None  # None if nobody looked.
    settings: Mapping[str, str] = field(default_factory=dict)  # The shim's settings that matter.
    missing: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def merged_checkpoints(self) -> Checkpoints | None:
        return merge(self.checkpoints.values()) if self.checkpoints else None

    def node_state(self, reply: Reply) -> NodeState:
        """The state that the shim decided by. `Collection.facts` saves what no file tells of it."""
        return NodeState(
            reply,
            self.pods,
            self.merged_checkpoints,
            self._lookups(reply),
            pods_expired=self.pods_expired,
            kubelet_started=self.kubelet_started,
            just_bound=self.just_bound,
            allocatable=self.allocatable,
            health_unknown=self.allocatable is None and bool(self.known_devices),
            known_devices=self.known_devices,
            topology=self.topology or {},
            fingerprint_method=self.published.fingerprint_method if self.published else "",
        )

    def _lookups(self, reply: Reply) -> dict[PodKey, Lookup]:
        """A snapshot's pods are what the GETs found, but for those that it calls unconfirmed."""
        lookups = {}
        for key, entry in reply.by_key.items():
            pod = (self.pods or {}).get(key)
            if str(key) in self.running_again:
                lookups[key] = Lookup.of(entry.emptied, pod, pod)
            elif (not pod or pod.terminated) and str(key) not in self.unconfirmed:
                lookups[key] = Lookup.of(entry, pod, pod)
        return lookups

    def should_have(self, name: str) -> bool:
        """A snapshot that was put together by hand may do without three of the files."""
        if name not in self.missing:
            return name not in (CGROUPS, NODE, PUBLISHED)
        return self.missing[name] not in (NOT_PUBLISHED, NO_SUCH_KIND)

    def why_missing(self, name: str) -> str:
        return self.missing.get(name) or f"the snapshot has no {name}"
