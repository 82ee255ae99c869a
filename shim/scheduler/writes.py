"""All that the extender writes to the API server."""

from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from shim.base import limits
from shim.kube.apiserver import ApiError, Session, pod_path, read, segment
from shim.kube.documents import Document
from shim.model.pods import Pod
from shim.scheduler.pending import PendingPod

_WOKEN = "podresources-shim/room-seen-at"


def has_gone(error: ApiError) -> bool:
    """A pod of the same name with another UID is a conflict, or makes a patch invalid."""
    is_other_pod = error.status == HTTPStatus.UNPROCESSABLE_ENTITY and "metadata.uid" in error.quote
    return is_other_pod or error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Writer:
    def __init__(self, api: Session, scheduler: str, timeout: float) -> None:
        self._api = api
        self._scheduler = scheduler
        self._timeout = timeout

    async def bind(self, pod: PendingPod, node: str) -> None:
        binding = {"metadata": _reference(pod), "target": {"kind": "Node", "name": node}}
        await self._send("create pods/binding", "POST", f"{pod_path(pod.key)}/binding", binding)

    async def wake(self, pod: PendingPod) -> None:
        """kube-scheduler tries a refused pod again when that changes, and else after 5 minutes."""
        await self._patch(pod, annotations={_WOKEN: datetime.now(UTC).isoformat()})

    async def nominate(self, pod: PendingPod, node: str) -> None:
        await self._patch(pod, status={"nominatedNodeName": node})

    async def evict(self, victim: Pod, preemptor: PendingPod, node: str) -> None:
        """The steps and the words are those of kube-scheduler's own preemption."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{self._scheduler}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": _now(),
        }
        try:
            await self._patch(victim, status={"conditions": [condition]})
            await self.delete(victim)
        except ApiError as error:
            if has_gone(error):
                return
            raise
        text = f"Preempted by pod {preemptor.key} ({preemptor.uid}) on node {node}"
        related = {"apiVersion": "v1", "kind": "Pod", **_reference(preemptor)}
        await self._record(victim, text, type="Normal", reason="Preempted", related=related)

    async def delete(self, pod: Pod, *, is_dry_run: bool = False) -> None:
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if is_dry_run else []}
        await self._send("delete pods", "DELETE", pod_path(pod.key), options)

    async def tell_of_failure(self, pod: PendingPod, text: str) -> None:
        await self._record(pod, text, type="Warning", reason="FailedScheduling")

    async def _record(self, pod: Pod | PendingPod, text: str, **fields: object) -> None:
        """An event that is lost stops nothing, as with kube-scheduler's own."""
        event = {
            "metadata": {"generateName": f"{pod.key.name[:200].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **_reference(pod)},
            "message": text,
            "source": {"component": self._scheduler},
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
            "count": 1,
            **fields,
        }
        path = f"/api/v1/namespaces/{segment(pod.key.namespace)}/events"
        with suppress(ApiError):
            await self._send("create events", "POST", path, event)

    async def _patch(
        self,
        pod: Pod | PendingPod,
        *,
        annotations: Document | None = None,
        status: Document | None = None,
    ) -> None:
        """The status subresource takes annotations too, and lets no part of the spec be changed."""
        metadata = {"uid": pod.uid} | ({"annotations": annotations} if annotations else {})
        patch = {"metadata": metadata, "status": status or {}}
        await self._send("patch pods/status", "PATCH", f"{pod_path(pod.key)}/status", patch)

    async def _send(self, what: str, method: str, path: str, document: object) -> None:
        async with self._api.send(what, method, path, document, self._timeout) as reply:
            await read(reply, limits.OBJECT_BYTES)  # An unread reply would cost the connection.


def _reference(pod: Pod | PendingPod) -> Document:
    return {"namespace": pod.key.namespace, "name": pod.key.name, "uid": pod.uid}


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
