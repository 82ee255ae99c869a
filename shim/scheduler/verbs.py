"""The extender's protocol, as in k8s.io/kube-scheduler/extender/v1, with `nodeCacheCapable`."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec import Raw, Struct, field

from shim.base import limits
from shim.base.errors import FormatError
from shim.kube import documents
from shim.kube.apiserver import ApiError
from shim.program.clock import time_for
from shim.scheduler import objects, scores
from shim.scheduler.binder import Binder
from shim.scheduler.choices import Choices
from shim.scheduler.cluster import Sighting
from shim.scheduler.messages import Messages
from shim.scheduler.metrics import Metrics
from shim.scheduler.preemptor import Preemptor
from shim.scheduler.queue import Queue
from shim.scheduler.reservations import Kind
from shim.scheduler.scores import Score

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
    pods: list[_MetaPod] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptionArgs(Struct, rename="pascal"):
    pod: Raw
    victims: dict[str, _Victims] | None = field(default=None, name="NodeNameToMetaVictims")


class _Uid(Struct):
    uid: str = ""


class _Identified(Struct):
    metadata: _Uid


@dataclass(eq=False)
class Verbs:
    queue: Queue
    choices: Choices
    binder: Binder
    preemptor: Preemptor
    metrics: Metrics

    def __post_init__(self) -> None:
        self._timing = self.queue.cluster.timing
        self._messages = Messages(self._timing.new_message, monotonic)
        self._scores: dict[str, dict[str, Score]] = {}  # By UID and node, for the latest pod alone.

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/filter", partial(self._answer, "filter", _Args, self._filter)),
            web.post("/prioritize", partial(self._answer, "prioritize", _Args, self._prioritize)),
            web.post("/bind", partial(self._answer, "bind", _BindingArgs, self._bind)),
            web.post("/preempt", partial(self._answer, "preempt", _PreemptionArgs, self._preempt)),
            web.get("/reservations", self._reservations),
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
        self.metrics.latency.labels(verb).observe(monotonic() - started)
        body = msgspec.json.encode(reply)
        return web.Response(body=body, status=status, content_type="application/json")

    async def _filter(self, args: _Args) -> object:
        if args.node_names is None:
            raise FormatError(_NEEDS_NAMES)
        seen = _pod(args.pod)
        if seen.needs_zones:
            await self.choices.settle(unless_of=seen.pod.uid)
        passed, refused = self.queue.filter(seen, args.node_names, time_for(self._timing.judging))
        self.metrics.count("filter", len(passed), refused.values())
        if seen.needs_zones:
            self._scores = {seen.pod.uid: passed}
            self.choices.expect()
        if passed or not refused:
            return {"NodeNames": list(passed)}  # kube-scheduler reads causes only if none passes.
        pod = self.queue.pods[seen.pod.uid]
        self.preemptor.note_refusal(pod, args.node_names)
        texts = self._messages.texts(pod, refused)
        # kube-scheduler's preemption can do nothing for a zone, so it is told to skip the nodes.
        # But it would drop the pod's nomination if that node were among them.
        name = seen.nominated_node
        is_kept = name in texts and name == pod.reserved_node(Kind.PREEMPTED)
        resolvable = {name: texts.pop(name)} if is_kept else {}
        return {"NodeNames": [], "FailedNodes": resolvable, "FailedAndUnresolvableNodes": texts}

    async def _prioritize(self, args: _Args) -> object:
        if args.node_names is None:
            raise FormatError(_NEEDS_NAMES)
        uid = documents.decode(args.pod, _Identified, max_values=MAX_REQUEST_BYTES).metadata.uid
        points = scores.for_scheduler(self._scores.get(uid, {}))
        # Only differences count, and a node that is not named gets 0. That shortens the reply.
        least = min(points.values(), default=0)
        return [{"Host": name, "Score": n - least} for name, n in points.items() if n > least]

    async def _bind(self, args: _BindingArgs) -> object:
        pod = self.queue.pods.get(args.uid)
        if not pod or pod.key != (args.pod_namespace, args.pod_name):
            return {"Error": "the extender has not filtered this pod since it started"}
        try:
            cause = await self.binder.bind(pod, args.node)
        except ApiError as error:
            log.warning("cannot bind %s to %s: %s", pod.key, args.node, error)
            self.metrics.failed_bindings.inc()
            return {"Error": str(error)}
        self.metrics.count("bind", 0 if cause else 1, [cause] if cause else [])
        log.debug("%s on %s: %s", pod.key, args.node, cause.text if cause else "bound")
        changed = f"since the pod was filtered, {args.node} has changed"
        return {"Error": f"{changed}: {cause.text}"} if cause else {}

    async def _preempt(self, args: _PreemptionArgs) -> object:
        """Answer with one node at most, so that the extender knows the pod's nomination."""
        if args.victims is None:
            raise FormatError(_NEEDS_NAMES)
        seen = _pod(args.pod)
        if not seen.needs_zones:
            return {"NodeNameToMetaVictims": args.victims}
        pod = self.queue.note_preemption(seen)
        cheapest_first = sorted(args.victims.items(), key=lambda each: each[1].violations)
        offers = {name: {v.uid for v in each.pods or ()} for name, each in cheapest_first}
        found = await self.preemptor.answer(pod, offers)
        has_time = time_for(self._timing.judging_slice)
        dropped = (pod.judge(name).cause for name in offers if not found and has_time())
        self.metrics.count("preempt", bool(found), filter(None, dropped))
        if not found:
            return {"NodeNameToMetaVictims": {}}
        # kube-scheduler nominates a node only with a victim, so a pod that is leaving stands in.
        leaving = offers.get(found.node, set()) & self.queue.cluster.node(found.node).leaving
        uids = [each.uid for each in found.victims] or sorted(leaving)
        victims = _Victims([*map(_MetaPod, uids)], found.cost.violations)
        return {"NodeNameToMetaVictims": {found.node: victims} if uids else {}}

    async def _reservations(self, request: web.Request) -> web.Response:
        """Tells `fit` for whom the room is reserved that a pod waits for."""
        pod = self.queue.pods.get(request.query.get("uid", ""))
        found = self.queue.reservations_in_the_way_of(pod) if pod else []
        return web.json_response(
            [{"node": r.node, "pod": str(r.pod), "kind": r.kind} for r in found]
        )


def _pod(data: Raw) -> Sighting:
    seen = objects.parse_pod(data)
    if not seen.pod.spec.complete:
        raise FormatError("its Pod has no containers, or resources that cannot be read")
    return seen
