"""What the extender reads of pods, nodes and the shim's DaemonSet."""

import re
from typing import NamedTuple

from shim.base import limits
from shim.base.text import join_host_port
from shim.kube import constraints, documents, pods
from shim.kube.documents import Camel, Quantities, Source
from shim.kube.watch import as_number
from shim.model.constraints import ClusterNode, Constraints
from shim.model.pods import PodKey, Resources
from shim.model.units import is_extended
from shim.scheduler.cluster import Sighting
from shim.scheduler.node import Stage


class ShimPod(NamedTuple):
    node: str
    address: str  # HOST:PORT
    rank: tuple[bool, bool]  # During a rollout a node has two, and the higher one is asked.


class _Annotations(Camel, rename={"port": "podresources-shim/state-port"}):
    port: str = ""


class _Owner(Camel):
    kind: str
    name: str


class _Metadata(Camel):
    resource_version: str = ""
    annotations: _Annotations | None = None
    owner_references: list[_Owner] | None = None


class _Spec(Camel):
    node_name: str = ""
    scheduler_name: str = ""
    restart_policy: str = "Always"


class _State(Camel):
    terminated: Camel | None = None


class _ContainerStatus(Camel):
    ready: bool = False
    state: _State | None = None


class _Condition(Camel):
    type: str = ""


class _Status(
    Camel,
    rename={"ip": "podIP", "nominated": "nominatedNodeName", "containers": "containerStatuses"},
):
    ip: str = ""
    nominated: str = ""
    conditions: list[_Condition] | None = None
    containers: list[_ContainerStatus] | None = None


class _Pod(Camel):
    metadata: _Metadata
    spec: _Spec
    status: _Status | None = None


class _NodeStatus(Camel):
    capacity: Quantities | None = None


class _Node(constraints.NodeObject):
    status: _NodeStatus | None = None


class _Template(Camel):
    spec: constraints.Spec


class _DaemonSetSpec(Camel):
    template: _Template


class _DaemonSet(Camel):
    spec: _DaemonSetSpec


def parse_pod(
    data: Source, daemon_set: PodKey, *, is_gone: bool
) -> tuple[Sighting, ShimPod | None]:
    """The pod and, if it is one of that DaemonSet's and offers a state, where it does."""
    pod, found = pods.parse_pod(data), documents.decode(data, _Pod, max_values=limits.OBJECT_BYTES)
    status = found.status or _Status()
    apps = status.containers or []
    have_exited = bool(apps) and all(each.state and each.state.terminated for each in apps)
    if is_gone or pod.terminated:
        stage = Stage.ENDED
    elif (
        pod.deleting
        or pod.terminal_phase
        or (have_exited and found.spec.restart_policy != "Always")
    ):
        stage = Stage.ENDING
    else:
        stage = Stage.BOUND
    seen = Sighting(
        pod,
        node=found.spec.node_name,
        nominated_node=status.nominated,
        scheduler=found.spec.scheduler_name,
        is_answered=_Condition("PodScheduled") in (status.conditions or ()),
        stage=stage,
        version=as_number(found.metadata.resource_version),
    )
    owner = _Owner("DaemonSet", daemon_set.name)
    is_shim = pod.key.namespace == daemon_set.namespace and owner in (
        found.metadata.owner_references or ()
    )
    port = (found.metadata.annotations or _Annotations()).port
    if not is_shim or stage is Stage.ENDED or not status.ip or not re.fullmatch("[0-9]{1,5}", port):
        return seen, None
    is_ready = bool(apps) and all(each.ready for each in apps)
    return seen, ShimPod(
        seen.node, join_host_port(status.ip, int(port)), (is_ready, not pod.deleting)
    )


def parse_node(data: Source) -> tuple[ClusterNode, Resources]:
    """The node, and how many of each device it has, healthy or not."""
    found = documents.decode(data, _Node, max_values=limits.OBJECT_BYTES)
    capacity = (found.status or _NodeStatus()).capacity or {}
    devices = {name: amount for name, amount in capacity.items() if is_extended(name)}
    return constraints.of_node(found), documents.resources(devices)


def parse_daemon_set(data: Source) -> Constraints:
    return constraints.of_spec(documents.decode(data, _DaemonSet).spec.template.spec)
