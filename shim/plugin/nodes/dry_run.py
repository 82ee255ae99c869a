"""Has the API server make a workload's pod, and keep nothing.

Admission acts on Pods alone, so only this brings in the RuntimeClass, a LimitRange, added
tolerations and what webhooks change. It checks the quota too, but for one pod.
"""

from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from shim.base import limits
from shim.base.errors import FormatError
from shim.kube import documents, pods
from shim.kube.apiserver import ApiError, Session, Status, read, segment
from shim.kube.documents import Document
from shim.model.unjudged import Topic, Unjudged
from shim.model.workloads import Quota, Workload
from shim.plugin.manifests import quotas

_MAX_MESSAGE = 400


async def admitted(api: Session, workload: Workload, *, timeout: float) -> Workload:
    """The workload as admission leaves it or, if refused, as written and with the refusal."""
    if not workload.template:
        return workload
    namespace = f"/api/v1/namespaces/{segment(workload.pod.key.namespace)}"
    body = documents.encode(workload.template)
    async with (
        api.client("create pods", timeout) as client,
        await client.send("POST", f"{namespace}/pods", [("dryRun", "All")], body) as response,
    ):
        data = await read(response, limits.OBJECT_BYTES)
        if response.status != HTTPStatus.CREATED:
            return _refused(workload, response.status, data)
        workload = _as_made(workload, data)
    return workload._replace(quota=await _tightest_quota(api, namespace, workload, timeout))


def _as_made(written: Workload, data: bytearray) -> Workload:
    made, spec = pods.parse_binding(data), documents.decode(data, Document)["spec"]
    if not made.pod.spec.complete:
        raise FormatError("it is not a pod that can be read")
    assert written.template
    by_controller = written.constraints.tolerations if written.is_daemon_set else ()
    constraints = made.constraints._replace(
        tolerations=made.constraints.tolerations + by_controller, node_name=made.node
    )
    return written._replace(
        pod=replace(written.pod, spec=made.pod.spec),
        constraints=constraints,
        template={**written.template, "spec": spec},
        is_dry_run=True,
    )


def _refused(workload: Workload, status: int, data: bytearray) -> Workload:
    why = f"it answered {status}"
    with suppress(FormatError):
        why = (documents.decode(data, Status).message or why)[:_MAX_MESSAGE]
    refusal = Unjudged(
        Topic.DRY_RUN, f"the API server's admission, which refused a dry run ({why})"
    )
    unjudged = (refusal, *workload.constraints.unjudged)
    return workload._replace(constraints=workload.constraints._replace(unjudged=unjudged))


async def _tightest_quota(
    api: Session, namespace: str, workload: Workload, timeout: float
) -> Quota | None:
    try:
        path = f"{namespace}/resourcequotas"
        spec = workload.pod.spec
        found = await api.get("list resourcequotas", path, lambda d: quotas.parse(d, spec), timeout)
    except ApiError:
        return Quota("", 1)  # The dry run has shown room for one pod.
    return min(found, key=lambda quota: quota.room, default=None)
