"""Finds the shim's pods and fetches their snapshots, with the caller's own rights."""

import io
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from shim.kube.apiserver import ApiError, ForbiddenError, Session
from shim.kube.credentials import Pairs
from shim.model.constraints import ClusterNode, Constraints
from shim.plugin.nodes import cluster_objects, portforward
from shim.plugin.nodes.lists import ShimPod
from shim.snapshots import archive, snapshot_format
from shim.snapshots.snapshot_format import DamagedError, Files

USUAL_NAMESPACE = "podresources-shim"
_LABEL = "podresources-shim/container"  # On the chart's pods, and on any with it as a sidecar.


class NodeError(Exception):
    """Why one node gave no snapshot."""


class Target(NamedTuple):
    node: str
    pod: ShimPod | None


async def find_shims(
    api: Session, namespace: str | None, nodes: list[ClusterNode]
) -> tuple[list[Target], list[str]]:
    """The nodes to read with their shims, and the nodes that no pod of the shim is meant for."""
    pods = await _find_shims(api, namespace, [])
    owners = {pod.daemon_set: pod for pod in pods.values()}
    ranges = [await _range_of(api, pod) for pod in owners.values()]
    targets, others = [], []
    for node in nodes:
        is_left_out = all(each.leaves_out(node) for each in ranges)
        if ranges and is_left_out and node.name not in pods:
            others.append(node.name)
        else:
            targets.append(Target(node.name, pods.get(node.name)))
    return targets, others


async def _range_of(api: Session, pod: ShimPod) -> Constraints:
    """Where the shim may run. Only its DaemonSet has the affinity, and may be forbidden to us."""
    with suppress(ApiError):
        owner = pod.daemon_set and await cluster_objects.get_workload(
            api, "daemonsets", pod.daemon_set
        )
        if owner:
            return pod.constraints._replace(terms=owner.constraints.terms)
    return pod.constraints


async def find_node(api: Session, namespace: str | None, name: str) -> Target:
    pods = await _find_shims(api, namespace, [("fieldSelector", f"spec.nodeName={name}")])
    return Target(name, pods.get(name))


async def fetch_snapshot(api: Session, target: Target, *, timeout: float) -> Files:
    pod = target.pod
    if pod is None:
        raise NodeError(
            f"no pod of the shim is on it, with the label {_LABEL} and the kubelet's"
            " pod-resources directory mounted"
        )
    if not pod.running:
        raise NodeError(f"the shim's pod {pod.key} is not running")
    if not pod.snapshot_port:
        raise NodeError(f"{pod.key} lacks the annotation podresources-shim/snapshot-port; add it")
    try:
        request = api, pod.key, pod.snapshot_port, snapshot_format.URL_PATH
        tar = await portforward.get(*request, limit=archive.MAX_BYTES, timeout=timeout)
        return archive.read_tar(io.BufferedReader(io.BytesIO(tar)))
    except portforward.ForwardError as error:
        raise NodeError(error) from None
    except ApiError as error:
        slow = error.status == HTTPStatus.REQUEST_TIMEOUT
        late = f"{pod.key} sent no snapshot within {timeout:g} s; try a longer --timeout"
        raise NodeError(late if slow else error) from None
    except DamagedError as error:
        raise NodeError(f"{pod.key} sent a damaged snapshot: {error}") from None


async def labelled(api: Session, namespace: str | None, query: Pairs) -> list[ShimPod]:
    """Pods' specs can hold secrets, so the role for askers may list only the shim's own."""
    for place in [namespace] if namespace else [None, USUAL_NAMESPACE]:
        with suppress(ForbiddenError):
            return await cluster_objects.list_shims(api, place, query)
    raise ApiError(
        f"you lack the permission to list pods in namespace {namespace or USUAL_NAMESPACE}; name"
        " the shim's with --shim-namespace, or ask to be added to the chart's rbac.askers"
    )


async def _find_shims(api: Session, namespace: str | None, query: Pairs) -> dict[str, ShimPod]:
    """The shim's pod on each node. During a rollout a node has two, and the ready one serves."""
    found: dict[str, ShimPod] = {}
    for pod in await labelled(api, namespace, [("labelSelector", _LABEL), *query]):
        if pod.mounts_podresources:
            rivals = found.get(pod.node, pod), pod
            found[pod.node] = max(rivals, key=lambda each: (each.running, each.ready))
    return found
