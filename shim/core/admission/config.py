"""The kubelet's settings that admission depends on. No reply of the kubelet tells them."""

from enum import StrEnum
from typing import NamedTuple

from shim.core.model.node import PublishedTopology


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


def published_scope(published: PublishedTopology | None) -> Scope | None:
    known = published and published.topology_scope in tuple(Scope)
    return Scope(published.topology_scope) if published and known else None


def published_config(published: PublishedTopology | None) -> Config | None:
    if not published or published.topology_policy not in tuple(Policy):
        return None
    return Config(Policy(published.topology_policy), published_scope(published) or Scope.CONTAINER)
