"""The cluster's nodes, pods and workloads, read with the caller's own rights."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import Raw

from shim.base.limits import MIB
from shim.kube import constraints
from shim.kube.apiserver import AbsentError, ForbiddenError, Session, segment
from shim.kube.credentials import Pairs
from shim.kube.paging import everything
from shim.kube.watch import Collection
from shim.model.constraints import ClusterNode
from shim.model.pods import Binding, PodKey
from shim.model.workloads import Workload
from shim.plugin.manifests import workload_files
from shim.plugin.nodes import lists
from shim.plugin.nodes.lists import Lease, ShimPod

GROUPS = {
    **dict.fromkeys(("deployments", "statefulsets", "replicasets", "daemonsets"), "apps"),
    **dict.fromkeys(("jobs", "cronjobs"), "batch"),
}
_TIMEOUT = 60.0

T = TypeVar("T")


async def list_nodes(api: Session, selector: str | None) -> list[ClusterNode]:
    query = [("labelSelector", selector)] if selector else []
    nodes = await _list(api, Collection.core("nodes", *query), lists.parse_node)
    return sorted(nodes, key=lambda node: node.name)


async def list_shims(api: Session, namespace: str | None, query: Pairs) -> list[ShimPod]:
    return await _list(api, _pods(namespace, query), lists.parse_shim_pod)


async def list_leases(api: Session, namespace: str | None, query: Pairs) -> list[Lease]:
    path = f"/apis/coordination.k8s.io/v1{_within(namespace)}/leases"
    return await _list(api, Collection("leases", path, query), lists.parse_lease)


async def pods_of(api: Session, workload: Workload) -> list[Binding]:
    query = [("labelSelector", constraints.selector_text(workload.selector))]
    parse = partial(lists.parse_placed_pod, workload)
    return [*filter(None, await _list(api, _pods(workload.pod.key.namespace, query), parse))]


async def get_workload(api: Session, resource: str, key: PodKey) -> Workload | None:
    path = f"/apis/{GROUPS[resource]}/v1{_within(key.namespace)}/{resource}/{segment(key.name)}"
    with suppress(AbsentError):
        found = await api.get(f"get {resource}", path, workload_files.parse, _TIMEOUT, limit=MIB)
        return next(iter(found.workloads), None)
    return None


def _pods(namespace: str | None, query: Pairs) -> Collection:
    return Collection("pods", f"/api/v1{_within(namespace)}/pods", query)


def _within(namespace: str | None) -> str:
    return f"/namespaces/{segment(namespace)}" if namespace else ""


async def _list(api: Session, collection: Collection, parse: Callable[[Raw], T]) -> list[T]:
    try:
        items, _ = await everything(api, collection, parse, _TIMEOUT)
        return items
    except ForbiddenError:
        raise ForbiddenError(f"you lack the permission to list {collection.resource}") from None
