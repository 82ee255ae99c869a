"""Makes the Bindings of each node one at a time, since its kubelet admits pods in their order."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from weakref import WeakValueDictionary

from shim.kube.apiserver import ApiError, Session, get_pod
from shim.model.pods import Pod
from shim.program.clock import time_for
from shim.scheduler import objects
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Sighting
from shim.scheduler.node import Stage
from shim.scheduler.pending import PendingPod
from shim.scheduler.queue import Queue
from shim.scheduler.writes import Writer


class Binder:
    def __init__(self, api: Session, writer: Writer, queue: Queue) -> None:
        self._api = api
        self._writer = writer
        self._queue = queue
        self._cluster = queue.cluster
        self._timing = queue.cluster.timing
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # By node, while it has a bind.
        self._checks: set[asyncio.Task[None]] = set()

    async def bind(self, pod: PendingPod, name: str) -> Cause | None:
        """Bind the pod, or return why the node is refused. A failed Binding raises ApiError."""
        if not pod.shape.needs_zones or name in self._cluster.left_out:
            self._queue.end_cycle(pod)
            await self._writer.bind(pod, name)
            return None
        self._queue.choose(pod, name)
        may_wait = time_for(self._timing.settling)
        async with self._turns.setdefault(name, asyncio.Lock()):
            # A refusal costs the pod its reservation, so the next report is worth waiting for.
            while (cause := pod.judge(name).cause) and cause.kind == "changing" and may_wait():
                await asyncio.sleep(self._timing.tick)
            self._queue.end_cycle(pod)
            if not cause:
                await self._assume_and_bind(pod, name)
        return cause

    def close(self) -> None:
        for task in self._checks:
            task.cancel()

    async def _assume_and_bind(self, pod: PendingPod, name: str) -> None:
        node = self._cluster.node(name)
        if pod.uid in node.pods:
            raise ApiError("the pod is bound to that node already", HTTPStatus.CONFLICT)
        self._cluster.assume(name, pod.uid, pod.shape)
        try:
            await self._writer.bind(pod, name)
        except ApiError as error:
            if _is_refusal(error):
                self._cluster.forget(name, pod.uid)
            else:
                node.doubt(pod.uid)
            raise
        finally:
            if node.is_unseen(pod.uid):
                check = asyncio.create_task(self._check_later(pod, name))
                self._checks.add(check)
                check.add_done_callback(self._checks.discard)

    async def _check_later(self, pod: PendingPod, name: str) -> None:
        """GET the pod if the watch has not shown it long after its Binding was sent."""
        node = self._cluster.node(name)
        while True:
            await asyncio.sleep(1.5 * self._timing.write)
            if not node.is_unseen(pod.uid):
                return
            with suppress(ApiError):
                self._cluster.observe(await self._look_up(pod, name))

    async def _look_up(self, pod: PendingPod, name: str) -> Sighting:
        seen = await get_pod(self._api, pod.key, objects.parse_pod, self._timing.write)
        if seen and (seen.pod.uid, seen.node) == (pod.uid, name):
            return seen
        # The pod may never have reached the node. With version 0, no report has to know of it.
        return Sighting(Pod(pod.key, pod.uid, spec=pod.shape.spec), name, Stage.ENDED, version=0)


def _is_refusal(error: ApiError) -> bool:
    """After a timeout or a server's error, the Binding may have been made all the same."""
    return 400 <= error.status < 500 and error.status != HTTPStatus.REQUEST_TIMEOUT
