"""What `fit` has not judged, and could turn its yes into a no."""

from enum import StrEnum
from typing import NamedTuple


class Topic(StrEnum):
    """The names that `fit --ignore` takes."""

    KUBELET_SETTINGS = "kubelet-settings"
    NODE_STATE = "node-state"
    NODE_LABELS = "node-labels"
    DRY_RUN = "dry-run"
    QUOTA = "quota"
    RUNTIME_CLASS = "runtime-class"
    VOLUMES = "volumes"
    CLAIMS = "claims"
    HOST_PORTS = "host-ports"
    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    TOPOLOGY_SPREAD = "topology-spread"
    SCHEDULING_GATES = "scheduling-gates"
    REPLICAS = "replicas"
    EXISTING_PODS = "existing-pods"
    OTHER_OBJECTS = "other-objects"


class Unjudged(NamedTuple):
    topic: Topic
    text: str  # A noun phrase.
