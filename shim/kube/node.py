"""The Node and its NodeResourceTopology, as the API server or kubectl gives them."""

import re

from shim.base.errors import FormatError
from shim.base.grouping import grouped
from shim.kube import constraints, documents
from shim.kube.documents import Camel, Quantities, decode
from shim.model.node import ALL_PODS, Node, PublishedTopology

_FINGERPRINT, _METHOD = "nodeTopologyPodsFingerprint", "nodeTopologyPodsFingerprintMethod"
_POLICY, _SCOPE = "topologyManagerPolicy", "topologyManagerScope"
# Before there were attributes, one word gave both, as in SingleNUMANodeContainerLevel.
_OLD_POLICIES = {
    "SingleNUMANode": "single-numa-node",
    "Restricted": "restricted",
    "BestEffort": "best-effort",
    "None": "none",
}


class _Annotations(Camel, rename={"fingerprint": "topology.node.k8s.io/fingerprint"}):
    fingerprint: str = ""


class _Metadata(Camel):
    name: str
    annotations: _Annotations | None = None


class _MaybeList(Camel):
    items: list[Camel] | None = None


class _NodeInfo(Camel):
    kubelet_version: str | None = None
    container_runtime_version: str | None = None


class _Endpoint(Camel, rename="pascal"):
    port: int = 0


class _Endpoints(Camel):
    kubelet_endpoint: _Endpoint | None = None


class Status(Camel):
    daemon_endpoints: _Endpoints | None = None
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    node_info: _NodeInfo | None = None


class NodeObject(constraints.NodeObject):
    status: Status | None = None


class _Attribute(Camel):
    name: str
    value: str


class _Resource(Camel):
    name: str
    available: str | int


class _Zone(Camel):
    name: str
    resources: list[_Resource] | None = None


class _Published(Camel):
    zones: list[_Zone] | None
    metadata: _Metadata | None = None
    attributes: list[_Attribute] | None = None
    topology_policies: list[str] | None = None


def parse_node(data: bytes) -> Node:
    _refuse_list(data, "node")
    found = decode(data, NodeObject)
    status = found.status or Status()
    info = status.node_info or _NodeInfo()
    endpoint = (status.daemon_endpoints or _Endpoints()).kubelet_endpoint or _Endpoint()
    return Node(
        found.metadata.name,
        documents.resources(status.capacity),
        documents.resources(status.allocatable),
        info.kubelet_version or "",
        info.container_runtime_version or "",
        endpoint.port,
        None if found.metadata.labels is None else constraints.of_node(found),
    )


def encode_node(node: Node) -> bytes:
    status = {
        "capacity": documents.quantities(node.capacity),
        "allocatable": documents.quantities(node.allocatable),
        "nodeInfo": _NodeInfo(node.kubelet_version, node.runtime),
    }
    document: documents.Document = {"kind": "Node", "metadata": {"name": node.name}}
    if node.for_scheduling:
        found = constraints.as_object(node.for_scheduling)
        document |= {"metadata": found.metadata, "spec": found.spec}
    return documents.encode(document | {"status": status})


def parse_published(data: bytes) -> PublishedTopology:
    _refuse_list(data, "noderesourcetopology")
    found = decode(data, _Published)
    attributes = {each.name: each.value for each in found.attributes or ()}
    annotations = (found.metadata and found.metadata.annotations) or _Annotations()
    word = (found.topology_policies or [""])[0]
    policy = next((new for old, new in _OLD_POLICIES.items() if word.startswith(old)), "")
    scope = "pod" if word.endswith("PodLevel") else "container" if word.endswith("Level") else ""
    return PublishedTopology(
        available={
            (int(match[1]), resource.name): int(documents.quantity(resource.available))
            for zone in found.zones or ()
            if (match := re.fullmatch(r"node-([0-9]{1,4})", zone.name))
            for resource in zone.resources or ()
        },
        fingerprint=attributes.get(_FINGERPRINT, annotations.fingerprint),
        fingerprint_method=attributes.get(_METHOD, ALL_PODS),
        topology_policy=attributes.get(_POLICY, policy),
        topology_scope=attributes.get(_SCOPE, scope),
    )


def encode_published(published: PublishedTopology) -> bytes:
    available = published.available.items()
    zones = grouped((zone, _Resource(name, str(amount))) for (zone, name), amount in available)
    attributes = {
        _FINGERPRINT: published.fingerprint,
        _METHOD: published.fingerprint_method,
        _POLICY: published.topology_policy,
        _SCOPE: published.topology_scope,
    }
    return documents.encode(
        {
            "kind": "NodeResourceTopology",
            "attributes": [_Attribute(*each) for each in attributes.items()],
            "zones": [_Zone(f"node-{zone}", resources) for zone, resources in zones.items()],
        }
    )


def _refuse_list(data: bytes, kind: str) -> None:
    if decode(data, _MaybeList).items is not None:
        raise FormatError("it is a list", fix=f"use 'kubectl get {kind} NAME -o json'")
