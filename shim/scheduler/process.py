"""The extender's process: wires its parts, and runs until it is stopped."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic
from typing import NoReturn

from aiohttp import web

from shim import __version__
from shim.base.errors import UsageError
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.kube.apiserver import Session
from shim.kube.credentials import Credentials
from shim.kube.reflector import Reflector
from shim.model.pods import PodKey
from shim.program import http, probes
from shim.program.tasks import Tasks
from shim.scheduler import causes, verbs, waker
from shim.scheduler.binder import Binder
from shim.scheduler.choices import Choices
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.metrics import Metrics
from shim.scheduler.preemptor import Preemptor
from shim.scheduler.queue import Queue
from shim.scheduler.search import Search
from shim.scheduler.shims import Shims
from shim.scheduler.watches import ClaimWatch, DaemonSetWatch, NodeWatch, PodWatch, VolumeWatch
from shim.scheduler.writes import Writer

log = logging.getLogger(__name__)


async def run(settings: Settings, stop: asyncio.Event, timing: Timing) -> None:
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Session(Credentials.of(settings, at_terminal=False)))
        cluster = Cluster(timing, monotonic, settings.scheduler_name)
        daemon_set = PodKey(*settings.daemonset)
        queue, shims = Queue(cluster), Shims(cluster)
        stack.push_async_callback(shims.close)
        pods = PodWatch(api, queue, shims, daemon_set)
        watches: tuple[Reflector, ...] = (
            pods,
            NodeWatch(api, cluster),
            DaemonSetWatch(api, cluster, daemon_set),
            ClaimWatch(api, queue),
            VolumeWatch(api, queue),
        )
        cluster.knows_pods = lambda: pods.fresh
        cluster.on_rejection, cluster.on_stall = _log_rejection, _log_stall

        writer, metrics = Writer(api, settings.scheduler_name, timing.write), Metrics(queue)
        choices, binder = Choices(queue), Binder(api, writer, queue)
        stack.callback(binder.close)
        search = partial(Search, api, queue, daemon_set)
        preemptor = Preemptor(
            queue, choices, writer, metrics, search, may_evict=settings.preemption
        )

        tasks = Tasks(stack)
        for watch in watches:
            tasks.start(f"the watch of {watch.collection.resource}", watch.run())
        tasks.start("the offering of room", _offer_room(queue, pods, watches))
        tasks.start("the waking of pods", waker.wake_pods(queue, writer))
        tasks.start("the preemptor", preemptor.run())
        if settings.http:
            routes = probes.routes(partial(_why_not_ready, watches), metrics.registry)
            await stack.enter_async_context(
                http.serve(routes, settings.http, flag="--http", lifetime=timing.http_connection)
            )
        answers = verbs.Verbs(queue, choices, binder, preemptor, metrics)
        await _serve_verbs(stack, answers, settings.extender_port, timing)
        await tasks.until(stop)


async def _offer_room(queue: Queue, pods: PodWatch, watches: Sequence[Reflector]) -> NoReturn:
    """Offer room, first to the pods that still wait because an earlier extender refused them."""

    def retry(*, answered: bool) -> None:
        uids = (uid for uid, is_answered in pods.inherited.items() if is_answered == answered)
        found = filter(None, map(queue.pods.get, uids))
        queue.retry([pod for pod in found if pod.shape.needs_zones and pod.has_passed is None])

    await asyncio.gather(*(watch.synced.wait() for watch in watches))
    retry(answered=True)
    # The other pods are in kube-scheduler's queue, unless it has failed to write their answer.
    cluster = queue.cluster
    cluster.deadlines.set("start", cluster.timing.unanswered_pod, partial(retry, answered=False))
    await waker.offer_room(queue)


def _why_not_ready(watches: Sequence[Reflector]) -> str:
    unlisted = [each.collection.resource for each in watches if not each.synced.is_set()]
    return f"the {unlisted[0]} are not listed yet" if unlisted else ""


async def _serve_verbs(
    stack: AsyncExitStack, answers: verbs.Verbs, port: int, timing: Timing
) -> None:
    """The verbs are on loopback alone, since whoever reaches bind can place pods."""
    app = web.Application(client_max_size=verbs.MAX_REQUEST_BYTES)
    app.add_routes(answers.routes())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=timing.write)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    except OSError as error:
        raise UsageError(
            f"cannot listen on 127.0.0.1:{port}: {error.strerror}; choose another --extender-port"
        ) from None
    log.info("podresources-shim %s extends a scheduler at 127.0.0.1:%d", __version__, port)


def _log_rejection(seen: Sighting) -> None:
    pod = seen.pod
    log.warning(
        "the kubelet of %s rejected %s with %s (%s); 'fit' with its name says why",
        *(seen.node, pod.key, pod.rejection, pod.rejection_message),
        extra={"pod": str(pod.key), "uid": pod.uid},
    )


def _log_stall(name: str) -> None:
    log.warning(
        "%s takes no pinned pods: %s; look for a Pending pod there that has no container statuses",
        *(name, causes.STALLED.text),
    )
