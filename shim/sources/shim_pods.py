"""Fetches snapshots from the shim's pods through the exec API, with the caller's own rights."""

import asyncio
import io
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import aiohttp

from shim.base.errors import TooLargeError
from shim.core.model.constraints import ClusterNode, Constraints
from shim.core.model.pods import PodKey
from shim.formats import documents, watch
from shim.formats.cluster import ShimPod
from shim.formats.snapshot import DamagedError, Files
from shim.sources import archive, cluster_objects
from shim.sources.apiserver import ApiError, Session, pod_path
from shim.sources.credentials import Pairs

_LABEL = "podresources-shim/container"  # On the chart's pods, and on any with it as a sidecar.
_COMMAND = ("podresources-shim", "snapshot", "-")
_PROTOCOL = "v4.channel.k8s.io"
_STDOUT, _STDERR, _STATUS = 1, 2, 3


class NodeError(Exception):
    """Why one node gave no snapshot."""


class Target(NamedTuple):
    node: str
    pod: ShimPod | None


async def find_shims(api: Session, nodes: list[ClusterNode]) -> tuple[list[Target], list[str]]:
    """With the nodes that no pod of the shim is meant for."""
    pods = await _find_shims(api, [])
    owners = {pod.daemon_set: pod for pod in pods.values()}
    ranges = [await _range_of(api, pod) for pod in owners.values()]
    targets, others = [], []
    for node in nodes:
        # Kubernetes' own taints stand for trouble, and not for a choice.
        taints = tuple(t for t in node.taints if not t.key.startswith("node.kubernetes.io/"))
        is_left_out = all(each.obstacle(node._replace(taints=taints)) for each in ranges)
        if ranges and is_left_out and node.name not in pods:
            others.append(node.name)
        else:
            targets.append(Target(node.name, pods.get(node.name)))
    return targets, others


async def _range_of(api: Session, pod: ShimPod) -> Constraints:
    """Only the DaemonSet has its node affinity, and the caller may not be allowed to see it."""
    with suppress(ApiError):
        owner = pod.daemon_set and await cluster_objects.get_workload(
            api, "daemonsets", pod.daemon_set
        )
        if owner:
            return pod.constraints._replace(terms=owner.constraints.terms)
    return pod.constraints


async def find_node(api: Session, name: str) -> Target:
    pods = await _find_shims(api, [("fieldSelector", f"spec.nodeName={name}")])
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
    try:
        tar = await _exec(api, pod.key, pod.container, timeout)
        return archive.read_tar(io.BufferedReader(tar))
    except ApiError as error:
        slow = error.status == HTTPStatus.REQUEST_TIMEOUT
        late = f"{pod.key} sent no snapshot within {timeout:g} s; try a longer --timeout"
        raise NodeError(late if slow else error) from None
    except DamagedError as error:
        raise NodeError(f"{pod.key} sent a damaged snapshot: {error}") from None


async def _find_shims(api: Session, query: Pairs) -> dict[str, ShimPod]:
    """During a rollout a node has two. The one that is ready serves."""
    found: dict[str, ShimPod] = {}
    query = [("labelSelector", _LABEL), *query]
    async for pod in cluster_objects.list_shims(api, query):
        if pod.mounts_podresources:
            rivals = found.get(pod.node, pod), pod
            found[pod.node] = max(rivals, key=lambda each: (each.running, each.ready))
    return found


async def _exec(api: Session, pod: PodKey, container: str, timeout: float) -> io.BytesIO:
    query = [("container", container), ("stdout", "true"), ("stderr", "true")]
    query += [("command", word) for word in _COMMAND]
    streams = {number: io.BytesIO() for number in (_STDOUT, _STDERR, _STATUS)}
    async with api.client("create pods/exec", timeout) as client:
        try:
            socket = await client.websocket(f"{pod_path(pod)}/exec", query, _PROTOCOL)
        except aiohttp.WSServerHandshakeError as error:
            raise _refusal(pod, error.status) from None
        try:
            async for message in socket:
                is_binary = message.type is aiohttp.WSMsgType.BINARY
                if is_binary and message.data and message.data[0] in streams:
                    streams[message.data[0]].write(message.data[1:])
                if sum(stream.tell() for stream in streams.values()) > archive.MAX_BYTES:
                    raise TooLargeError(archive.MAX_BYTES)
        finally:
            with suppress(TimeoutError):  # A node that hangs would not say goodbye either.
                await asyncio.wait_for(socket.close(), 1)
        if not streams[_STATUS].tell():
            raise NodeError(f"the connection to {pod} broke before the snapshot was whole")
        status = documents.decode(streams[_STATUS].getvalue(), watch.Status)
    if status.reason or status.message:
        last_words = streams[_STDERR].getvalue().decode(errors="replace").strip().splitlines()[-1:]
        raise NodeError(
            f"'snapshot' failed in {pod}: {''.join(last_words or [status.message or ''])[:300]}"
        )
    streams[_STDOUT].seek(0)
    return streams[_STDOUT]


def _refusal(pod: PodKey, status: int) -> NodeError:
    if status == HTTPStatus.FORBIDDEN:
        return NodeError(
            f"you lack the permission to get and create pods/exec in namespace {pod.namespace}"
        )
    return NodeError(f"the API server answered {status} to an exec in {pod}; is its kubelet up?")
