"""The kubelet's settings that admission depends on. No reply of the kubelet tells them."""

from enum import StrEnum
from typing import NamedTuple


class Policy(StrEnum):
    SINGLE_NUMA_NODE = "single-numa-node"
    RESTRICTED = "restricted"
    BEST_EFFORT = "best-effort"
    NONE = "none"


class Scope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


class Config(NamedTuple):
    policy: Policy
    scope: Scope = Scope.CONTAINER
    full_pcpus_only: bool = False
