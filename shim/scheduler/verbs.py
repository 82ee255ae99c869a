"""The extender's protocol, as in k8s.io/kube-scheduler/extender/v1, with `nodeCacheCapable`."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec import Raw, Struct, field

from shim.base import limits
from shim.base.errors import FormatError
from shim.base.timing import Timing, time_for
from shim.kube import documents, pods
from shim.kube.apiserver import ApiError
from shim.model.pods import Pod
from shim.scheduler.binder import Binder
from shim.scheduler.cluster import Cluster
from shim.scheduler.metrics import Metrics

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2 * limits.OBJECT_BYTES
_NEEDS_NAMES = (
    "the request has whole objects; set nodeCacheCapable in the scheduler's configuration"
)

T = TypeVar("T")


class _Args(Struct, rename="pascal"):
    pod: Raw
    node_names: list[str] | None = None


class _BindingArgs(Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    uid: str = field(name="PodUID")


class _MetaPod(Struct):
    uid: str = field(name="UID")


class _Victims(Struct, rename="pascal"):
    pods: list[_MetaPod]
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptionArgs(Struct, rename="pascal"):
    pod: Raw
    victims: dict[str, _Victims] | None = field(default=None, name="NodeNameToMetaVictims")


class Verbs:
    def __init__(self, cluster: Cluster, binder: Binder, metrics: Metrics, timing: Timing) -> None:
        self._timing = timing
        self._cluster = cluster
        self._binder = binder
        self._metrics = metrics
        self._scores: dict[str, int] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/filter", partial(self._answer, "filter", _Args, self._filter)),
            web.post("/prioritize", partial(self._answer, "prioritize", _Args, self._prioritize)),
            web.post("/bind", partial(self._answer, "bind", _BindingArgs, self._bind)),
            web.post("/preempt", partial(self._answer, "preempt", _PreemptionArgs, self._preempt)),
        ]

    async def _answer(
        self,
        verb: str,
        shape: type[T],
        handle: Callable[[T], Awaitable[object]],
        request: web.Request,
    ) -> web.Response:
        started, status = monotonic(), 200
        try:
            reply = await handle(
                documents.decode(await request.read(), shape, max_values=MAX_REQUEST_BYTES)
            )
        except FormatError as error:
            log.warning("cannot use a request to %s: %s", verb, error)
            reply = {"Error": f"the extender cannot use the request: {error}"}
            # kube-scheduler shows the text only with a 200, and reads none for the other verbs.
            status = 200 if verb in ("filter", "bind") else 400
        self._metrics.latency.labels(verb).observe(monotonic() - started)
        body = msgspec.json.encode(reply)
        return web.Response(body=body, status=status, content_type="application/json")

    async def _filter(self, args: _Args) -> object:
        if args.node_names is None:
            raise FormatError(_NEEDS_NAMES)
        has_time = time_for(self._timing.judging)
        passed, refused = self._cluster.filter(_pod(args.pod), args.node_names, has_time)
        self._metrics.count("filter", len(passed), refused.values())
        # kube-scheduler reads the causes only if no node has passed.
        causes = {} if passed else {name: cause.text for name, cause in refused.items()}
        self._scores = passed
        return {"NodeNames": list(passed), "FailedNodes": causes}

    async def _prioritize(self, args: _Args) -> object:
        """kube-scheduler takes one pod at a time, so it asks about the last that was filtered."""
        if args.node_names is None:
            raise FormatError(_NEEDS_NAMES)
        scores = {name: self._scores.get(name, 0) for name in args.node_names}
        # Only differences count, and a node that is not named gets 0. That shortens the reply.
        least = min(scores.values(), default=0)
        return [{"Host": name, "Score": n - least} for name, n in scores.items() if n > least]

    async def _bind(self, args: _BindingArgs) -> object:
        pod = self._cluster.candidates.get(args.uid)
        if not pod or pod.key != (args.pod_namespace, args.pod_name):
            return {"Error": "the extender has not filtered this pod since it started"}
        try:
            cause = await self._binder.bind(args.uid, pod, args.node)
        except ApiError as error:
            log.warning("cannot bind %s to %s: %s", pod.key, args.node, error)
            self._metrics.failed_bindings.inc()
            return {"Error": str(error)}
        self._metrics.count("bind", 0 if cause else 1, [cause] if cause else [])
        log.debug("%s on %s: %s", pod.key, args.node, cause.text if cause else "bound")
        return (
            {"Error": f"since the pod was filtered, {args.node} has changed: {cause.text}"}
            if cause
            else {}
        )

    async def _preempt(self, args: _PreemptionArgs) -> object:
        """Candidates are only dropped: nobody would check the priority of an added victim."""
        if args.victims is None:
            raise FormatError(_NEEDS_NAMES)
        uids = {name: {pod.uid for pod in each.pods} for name, each in args.victims.items()}
        refused = self._cluster.preempt(_pod(args.pod), uids)
        kept = {name: victims for name, victims in args.victims.items() if name not in refused}
        self._metrics.count("preempt", len(kept), refused.values())
        return {"NodeNameToMetaVictims": kept}


def _pod(data: Raw) -> Pod:
    pod = pods.parse_pod(data)
    if not pod.spec.complete:
        raise FormatError("its Pod has no UID, no containers, or resources that cannot be read")
    return pod
