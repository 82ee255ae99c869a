"""A pod's spec, to and from the model. The API server's pods and manifests both come this way."""

from shim.kube import documents
from shim.kube.documents import Camel, Document, Quantities
from shim.model.pods import CRITICAL_PRIORITY, Container, PodSpec, Role

_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": CRITICAL_PRIORITY,
    "system-node-critical": CRITICAL_PRIORITY + 1000,
}


class _Requirements(Camel):
    requests: Quantities | None = None
    limits: Quantities | None = None


class _Container(Camel):
    name: str
    restart_policy: str | None = None
    resources: _Requirements | None = None


class Spec(Camel):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    overhead: Quantities | None = None
    resources: _Requirements | None = None
    resource_claims: list[Camel] | None = None
    priority: int | None = None
    priority_class_name: str | None = None


def to_model(spec: Spec) -> PodSpec:
    inits = [
        _container(each, "sidecar" if each.restart_policy == "Always" else "init")
        for each in spec.init_containers or ()
    ]
    return PodSpec(
        (*inits, *(_container(each, "app") for each in spec.containers or ())),
        overhead=documents.resources(spec.overhead),
        pod_requests=documents.resources(spec.resources.requests if spec.resources else None),
        has_claims=bool(spec.resource_claims),
        priority=spec.priority or _BUILT_IN_PRIORITIES.get(spec.priority_class_name or "", 0),
        pod_limits=documents.resources(spec.resources.limits) if spec.resources else None,
    )


def _container(found: _Container, role: Role) -> Container:
    wanted = found.resources or _Requirements()
    return Container(
        found.name, role, documents.resources(wanted.requests), documents.resources(wanted.limits)
    )


def as_document(spec: PodSpec) -> Document:
    document: Document = {"initContainers": [], "containers": []}
    for name, role, requests, bounds in spec.containers:
        wanted = {
            "requests": documents.quantities(requests),
            "limits": documents.quantities(bounds),
        }
        policy = {"restartPolicy": "Always"} if role == "sidecar" else {}
        field = "containers" if role == "app" else "initContainers"
        document[field].append({"name": name, "resources": wanted, **policy})
    if spec.overhead:
        document["overhead"] = documents.quantities(spec.overhead)
    if spec.pod_limits is not None:
        document["resources"] = {
            "requests": documents.quantities(spec.pod_requests),
            "limits": documents.quantities(spec.pod_limits),
        }
    if spec.has_claims:
        document["resourceClaims"] = [{}]
    if spec.priority:
        document["priority"] = spec.priority
    return document
