"""Whether a scheduler that places pods by zone is at work, with the caller's own rights.

A scheduler that leads renews its Lease every two seconds. Seeing that happen needs no clock.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from shim.base import extender, limits
from shim.base.errors import FormatError
from shim.base.settings import PLUGIN_SCHEDULER_NAME
from shim.kube import documents
from shim.kube.apiserver import ApiError, Session
from shim.kube.credentials import Pairs
from shim.model.pods import PodKey
from shim.plugin.nodes import cluster_objects, portforward, shim_pods
from shim.plugin.nodes.lists import Lease, ShimPod
from shim.plugin.nodes.reading import Reservation, Reserved, Scheduler, Skew

_LABEL = "podresources-shim/scheduler"  # On its pods and, since those may be absent, the shims'.
_METRICS_PORT = 9440
_WITHOUT_STATE = "podresources_shim_extender_nodes_without_state"
_FOREIGN_PODS = "podresources_shim_extender_foreign_pods"
_RENEWAL_SECONDS = 10  # kube-scheduler's renewDeadline: it stops leading if it takes longer.


class _Version(documents.Camel):
    git_version: str


async def of_the_chart(api: Session, namespace: str | None, timeout: float) -> Scheduler | None:
    """None if it is not turned on."""
    try:
        found = await shim_pods.labelled(api, namespace, [("labelSelector", _LABEL)])
        if not found:
            return None
        leader = await _leader_among(api, found)
        if not leader:
            return Scheduler()
        gauges = await _gauges(api, leader.key, timeout)
        skew = Skew.of(leader.kube_scheduler_image, await _version(api, timeout))
        return Scheduler(True, gauges[_WITHOUT_STATE], gauges.get(_FOREIGN_PODS, 0), skew)
    except (ApiError, portforward.ForwardError) as error:
        return Scheduler(doubt=str(error))


async def reserved_room(api: Session, namespace: str | None, uid: str, timeout: float) -> Reserved:
    """The reservations for whose sake the chart's scheduler lets that pod wait."""
    try:
        found = await shim_pods.labelled(api, namespace, [("labelSelector", _LABEL)])
        leader = await _leader_among(api, found) if found else None
        if not leader:
            return Reserved(doubt="no pod of the chart's scheduler leads")
        path = f"/reservations?{urlencode({'uid': uid})}"
        body = await portforward.get(
            api, leader.key, extender.PORT, path, limit=limits.OBJECT_BYTES, timeout=timeout
        )
        return Reserved(documents.decode(body, list[Reservation]))
    except (ApiError, FormatError, portforward.ForwardError) as error:
        return Reserved(doubt=str(error))


async def _leader_among(api: Session, found: list[ShimPod]) -> ShimPod | None:
    pods = {each.key: each for each in found}
    lease = await _renewed_lease(api, found[0].key.namespace, [], lambda each: each.holder in pods)
    return pods[lease.holder] if lease else None


async def of_the_plugin(api: Session) -> Scheduler:
    """Only the recipe's scheduler is known by name. Another may run all the same."""
    query = [("fieldSelector", f"metadata.name={PLUGIN_SCHEDULER_NAME}")]
    try:
        if not await cluster_objects.list_leases(api, None, query):
            return Scheduler(doubt=f"no Lease is named {PLUGIN_SCHEDULER_NAME}")
        return Scheduler(bool(await _renewed_lease(api, None, query, lambda _: True)))
    except ApiError as error:
        return Scheduler(doubt=str(error))


async def _renewed_lease(
    api: Session, namespace: str | None, query: Pairs, is_wanted: Callable[[Lease], bool]
) -> Lease | None:
    leases = partial(cluster_objects.list_leases, api, namespace, query)
    before = set(await leases())
    for _ in range(_RENEWAL_SECONDS):
        await asyncio.sleep(1)
        if renewed := next(filter(is_wanted, set(await leases()) - before), None):
            return renewed
    return None


async def _gauges(api: Session, pod: PodKey, timeout: float) -> dict[str, int]:
    body = await portforward.get(
        api, pod, _METRICS_PORT, "/metrics", limit=limits.MIB, timeout=timeout
    )
    with suppress(ValueError, OverflowError, IndexError):
        families = text_string_to_metric_families(body.decode())
        wanted = (each for each in families if each.name in (_WITHOUT_STATE, _FOREIGN_PODS))
        if _WITHOUT_STATE in (found := {each.name: int(each.samples[0].value) for each in wanted}):
            return found
    raise portforward.ForwardError(f"port {_METRICS_PORT} of {pod} has no extender's metrics")


async def _version(api: Session, timeout: float) -> str:
    parse = partial(documents.decode, shape=_Version)
    return (await api.get("get /version", "/version", parse, timeout, limit=limits.MIB)).git_version
