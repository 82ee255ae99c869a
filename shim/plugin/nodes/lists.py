"""Items of the cluster's lists: its nodes, the shim's pods, a workload's, and Leases."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec import Raw

from shim.base.limits import OBJECT_BYTES
from shim.kube import constraints
from shim.kube.documents import EMPTY, Camel, Document, Source, as_utf8, decode, encode
from shim.kube.pods import Owner, parse_binding
from shim.model.constraints import ClusterNode, Constraints
from shim.model.pods import Binding, PodKey
from shim.model.workloads import Workload
from shim.plugin.manifests import templates


class ShimPod(NamedTuple):
    key: PodKey
    node: str
    snapshot_port: int | None
    running: bool
    ready: bool
    mounts_podresources: bool  # Anyone can copy a label. This takes the right to mount the host.
    daemon_set: PodKey | None
    constraints: Constraints  # A DaemonSet puts the node's name in place of its own affinity.
    kube_scheduler_image: str  # Only the pods of the chart's scheduler have one.


class Lease(NamedTuple):
    holder: PodKey  # If a pod of the Lease's namespace holds it.
    renewed_at: str


class _Annotations(Camel, rename={"port": "podresources-shim/snapshot-port"}):
    port: str = ""


class _Metadata(Camel):
    name: str
    namespace: str = ""
    annotations: _Annotations | None = None
    deletion_timestamp: str | None = None
    owner_references: list[Owner] | None = None


class _HostPath(Camel):
    path: str


class _Volume(Camel):
    host_path: _HostPath | None = None


class _Container(Camel):
    name: str = ""
    image: str = ""


class _Spec(Camel):
    containers: list[_Container] | None = None
    node_name: str = ""
    volumes: list[_Volume] | None = None


class _Condition(Camel):
    type: str
    status: str


class _Status(Camel):
    phase: str = ""
    conditions: list[_Condition] | None = None


class _Item(Camel):
    metadata: _Metadata
    spec: Raw = EMPTY
    status: _Status | None = None


class _LeaseSpec(Camel):
    holder_identity: str = ""
    renew_time: str | None = None


class _Lease(Camel):
    metadata: _Metadata
    spec: _LeaseSpec


class _Nodes(Camel):
    items: list[constraints.NodeObject] | None
    failed: dict[str, str] | None = None
    without_shim: list[str] | None = None


class SavedNodes(NamedTuple):
    nodes: list[ClusterNode]
    failed: dict[str, str]
    without_shim: list[str]


def parse_node(data: Source) -> ClusterNode:
    return constraints.of_node(decode(data, constraints.NodeObject, max_values=OBJECT_BYTES))


def parse_saved_nodes(data: bytes) -> SavedNodes:
    found = decode(as_utf8(data), _Nodes, max_values=len(data))
    nodes = [*map(constraints.of_node, found.items or ())]
    return SavedNodes(nodes, found.failed or {}, found.without_shim or [])


def encode_saved_nodes(saved: SavedNodes) -> bytes:
    items = [*map(constraints.as_object, saved.nodes)]
    return encode(_Nodes(items, saved.failed, saved.without_shim))


def parse_placed_pod(workload: Workload, data: Source) -> Binding | None:
    """The workload's pod, if it has a node, has not failed and is not being deleted."""
    binding = parse_binding(data)
    if not binding.node or binding.pod.phase == "Failed" or binding.pod.deleting:
        return None
    is_current = templates.is_made_from(decode(data, Document), workload)
    return binding._replace(is_outdated=not is_current)


def parse_lease(data: Source) -> Lease:
    found = decode(data, _Lease)
    host_name = found.spec.holder_identity.partition("_")[0]  # kube-scheduler adds a UUID.
    return Lease(PodKey(found.metadata.namespace, host_name), found.spec.renew_time or "")


def parse_shim_pod(data: Source) -> ShimPod:
    item = decode(data, _Item, max_values=OBJECT_BYTES)
    metadata, status = item.metadata, item.status or _Status()
    spec = decode(item.spec, _Spec)
    paths = [volume.host_path.path for volume in spec.volumes or () if volume.host_path]
    owner = next((o.name for o in metadata.owner_references or () if o.kind == "DaemonSet"), None)
    port = (metadata.annotations or _Annotations()).port
    return ShimPod(
        PodKey(metadata.namespace, metadata.name),
        spec.node_name,
        snapshot_port=int(port) if re.fullmatch("[0-9]{1,5}", port) else None,
        running=status.phase == "Running",
        ready=_Condition("Ready", "True") in (status.conditions or ())
        and not metadata.deletion_timestamp,
        mounts_podresources=any(PurePosixPath(path).name == "pod-resources" for path in paths),
        daemon_set=PodKey(metadata.namespace, owner) if owner else None,
        constraints=constraints.of_spec(decode(item.spec, constraints.Spec))._replace(terms=None),
        kube_scheduler_image="".join(
            c.image for c in spec.containers or () if c.name == "kube-scheduler"
        ),
    )
