"""What is used of the two API objects that describe a node."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from shim.model.constraints import ClusterNode
from shim.model.kubelet_config import PUBLISHED_SOURCE, KubeletConfig, Policy, Scope
from shim.model.pods import Resources

# An exporter's two methods of choosing the pods of its fingerprint.
ALL_PODS, EXCLUSIVE_PODS = "all", "with-exclusive-resources"


class Node(NamedTuple):
    name: str
    capacity: Resources
    allocatable: Resources
    kubelet_version: str
    runtime: str  # Such as containerd://1.7.2.
    kubelet_port: int = 0
    for_scheduling: ClusterNode | None = None  # None if its labels and taints were not saved.

    @property
    def reserved_cpus(self) -> int:
        return ceil(self.capacity.get("cpu", 0) - self.allocatable.get("cpu", 0))


class PublishedTopology(NamedTuple):
    """The NodeResourceTopology: what an exporter has told the scheduler."""

    available: Mapping[tuple[int, str], int]  # By zone and resource.
    fingerprint: str
    fingerprint_method: str
    topology_policy: str  # Policy and scope are in the kubelet's words, or empty.
    topology_scope: str

    @property
    def kubelet_config(self) -> KubeletConfig:
        policy = next((each for each in Policy if each == self.topology_policy), None)
        scope = next((each for each in Scope if each == self.topology_scope), None)
        return KubeletConfig.given_by(PUBLISHED_SOURCE, policy=policy, scope=scope)
