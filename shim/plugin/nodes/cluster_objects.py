"""The cluster's nodes, pods and workloads, read with the caller's own rights."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from shim.base import limits
from shim.kube import constraints
from shim.kube.apiserver import AbsentError, ForbiddenError, Session, read, segment
from shim.kube.credentials import Pairs
from shim.model.constraints import ClusterNode
from shim.model.pods import Binding, PodKey
from shim.model.workloads import Workload
from shim.plugin.manifests import workload_files
from shim.plugin.nodes import lists
from shim.plugin.nodes.lists import Page, ShimPod

GROUPS = {
    **dict.fromkeys(("deployments", "statefulsets", "replicasets", "daemonsets"), "apps"),
    **dict.fromkeys(("jobs", "cronjobs"), "batch"),
}
_PAGE_SIZE = "250"
_TIMEOUT = 60.0

T = TypeVar("T")


async def list_nodes(api: Session, selector: str | None) -> list[ClusterNode]:
    query = [("labelSelector", selector)] if selector else []
    nodes = [node async for node in _pages(api, "nodes", query, lists.parse_nodes)]
    return sorted(nodes, key=lambda node: node.name)


def list_shims(api: Session, namespace: str | None, query: Pairs) -> AsyncIterator[ShimPod]:
    path = f"namespaces/{segment(namespace)}/pods" if namespace else "pods"
    return _pages(api, path, query, lists.parse_shim_pods)


async def pods_of(api: Session, workload: Workload) -> list[Binding]:
    path = f"namespaces/{segment(workload.pod.key.namespace)}/pods"
    query = [("labelSelector", constraints.selector_text(workload.selector))]
    parse = partial(lists.parse_placed_pods, workload)
    return [each async for each in _pages(api, path, query, parse)]


async def get_workload(api: Session, resource: str, key: PodKey) -> Workload | None:
    path = f"/apis/{GROUPS[resource]}/v1/namespaces/{segment(key.namespace)}"
    path += f"/{resource}/{segment(key.name)}"
    with suppress(AbsentError):
        async with api.request(f"get {resource}", path, (), _TIMEOUT) as response:
            found = workload_files.parse(bytes(await read(response, limits.MIB)))
            return next(iter(found.workloads), None)
    return None


async def _pages(
    api: Session, path: str, query: Pairs, parse: Callable[[bytearray], Page[T]]
) -> AsyncIterator[T]:
    action, token = f"list {path.rpartition('/')[2]}", None
    while token != "":
        paging = [("limit", _PAGE_SIZE), *([("continue", token)] if token else [])]
        try:
            async with api.request(action, f"/api/v1/{path}", [*query, *paging], _TIMEOUT) as reply:
                items, token = parse(await read(reply, limits.POD_LIST_PAGE_BYTES))
        except ForbiddenError:
            raise ForbiddenError(f"you lack the permission to {action}") from None
        for item in items:
            yield item
