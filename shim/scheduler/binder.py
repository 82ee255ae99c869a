"""All that the extender writes to the API server: a Binding, and a pod's wake-up."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import islice
from typing import NoReturn
from weakref import WeakValueDictionary

import msgspec

from shim.base import limits
from shim.base.timing import Timing, time_for
from shim.kube.apiserver import AbsentError, ApiError, Session, accepted, pod_path, read
from shim.model.pods import PodKey
from shim.scheduler import objects
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Candidate, Cluster
from shim.scheduler.node import Stage
from shim.scheduler.waiting import WaitingPod

log = logging.getLogger(__name__)

_WOKEN = "podresources-shim/room-seen-at"
_WAKE_UPS_AT_ONCE = 16
_POD_HAS_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Binder:
    def __init__(self, api: Session, cluster: Cluster, timing: Timing) -> None:
        self._api = api
        self._cluster = cluster
        self._timing = timing
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # Of the nodes with a bind.
        self._checks: set[asyncio.Task[None]] = set()

    async def bind(self, uid: str, pod: Candidate, name: str) -> Cause | None:
        """Return why the node is refused after all. Raises ApiError if the Binding fails."""
        if not pod.shape.needs_zones or not self._cluster.needs_a_state(name):
            await self._create_binding(uid, pod.key, name)
            return None
        async with self._turns.setdefault(name, asyncio.Lock()):
            if cause := self._cluster.judge(pod.shape, name).cause:
                return cause
            if uid in self._cluster.nodes[name].pods:
                raise ApiError("the pod is bound to that node already", HTTPStatus.CONFLICT)
            self._cluster.nodes[name].assume(uid, pod.shape.spec)
            check = asyncio.create_task(self._check_later(uid, pod, name))
            self._checks.add(check)
            check.add_done_callback(self._checks.discard)
            try:
                await self._create_binding(uid, pod.key, name)
            except ApiError as error:
                if _is_refusal(error):
                    check.cancel()
                    self._cluster.node(name).forget(uid)
                else:
                    self._cluster.node(name).doubt(uid)
                raise
        return None

    async def wake_waiting_pods(self) -> NoReturn:
        """kube-scheduler tries a refused pod again when that changes, and else after 5 minutes."""
        while True:
            found = self._cluster.take_pods_to_wake(time_for(self._timing.judging_slice))
            due = list(islice(found, _WAKE_UPS_AT_ONCE))
            await asyncio.gather(*map(self._wake, due))
            # The rest of a group is woken only if these leave it any room.
            is_busy = self._cluster.waiting.has_work and not due
            await asyncio.sleep(0 if is_busy else self._timing.wake_pods)

    def close(self) -> None:
        for task in self._checks:
            task.cancel()

    async def _create_binding(self, uid: str, key: PodKey, node: str) -> None:
        metadata = {"namespace": key.namespace, "name": key.name, "uid": uid}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        await self._write("create pods/binding", "POST", f"{pod_path(key)}/binding", binding)

    async def _wake(self, pod: WaitingPod) -> None:
        """The status subresource takes annotations too, and lets no part of the spec be changed."""
        uid, key = pod.uid, pod.key
        patch = {"metadata": {"uid": uid, "annotations": {_WOKEN: datetime.now(UTC).isoformat()}}}
        try:
            await self._write("patch pods/status", "PATCH", f"{pod_path(key)}/status", patch)
        except ApiError as error:
            if error.status not in _POD_HAS_GONE:
                log.warning("cannot wake %s: %s", key, error)
                await asyncio.sleep(self._timing.backoff[0])
                if uid in self._cluster.candidates:
                    self._cluster.waiting.add(pod, untried=pod.nodes)

    async def _write(self, what: str, method: str, path: str, document: object) -> None:
        """The API server is told the timeout too, so that it commits nothing long after it."""
        seconds = self._timing.write
        query = [("timeout", f"{seconds:g}s")]
        async with self._api.client(what, seconds) as client:
            response = await client.send(method, path, query, msgspec.json.encode(document))
            async with await accepted(response, what):
                await read(response, limits.OBJECT_BYTES)

    async def _check_later(self, uid: str, pod: Candidate, name: str) -> None:
        """If the watch has not shown the pod once its Binding is long over, a GET tells."""
        node = self._cluster.nodes[name]
        while True:
            await asyncio.sleep(1.5 * self._timing.write)
            if not node.is_unseen(uid):
                return
            with suppress(ApiError):
                stage, version = await self._look_up(uid, pod.key, name)
                self._cluster.node(name).observe(uid, pod.shape.spec, stage, version)

    async def _look_up(self, uid: str, key: PodKey, name: str) -> tuple[Stage, int]:
        with suppress(AbsentError):
            async with self._api.request(
                "get pods", pod_path(key), (), self._timing.write
            ) as reply:
                seen, _ = objects.parse_pod(
                    await read(reply, limits.OBJECT_BYTES), key, is_gone=False
                )
            if (seen.pod.uid, seen.node) == (uid, name):
                return seen.stage, seen.version
        return Stage.ENDED, 0  # No report need have heard of a pod that may never have come.


def _is_refusal(error: ApiError) -> bool:
    """After a timeout or a server's error, the Binding may have been made all the same."""
    return 400 <= error.status < 500 and error.status != HTTPStatus.REQUEST_TIMEOUT
