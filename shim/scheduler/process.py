"""The extender's process: wires its parts, and runs until it is stopped."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web

from shim import __version__
from shim.base.errors import UsageError
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.kube.apiserver import Session
from shim.kube.credentials import Credentials
from shim.model.pods import PodKey
from shim.program import http, probes
from shim.program.tasks import Tasks
from shim.scheduler import verbs
from shim.scheduler.binder import Binder
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.metrics import Metrics
from shim.scheduler.shims import Shims
from shim.scheduler.watches import DaemonSetWatch, NodeWatch, PodWatch

log = logging.getLogger(__name__)


async def run(settings: Settings, stop: asyncio.Event, timing: Timing) -> None:
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Session(Credentials.of(settings, at_terminal=False)))
        cluster, daemon_set = Cluster(), PodKey(*settings.daemonset)
        shims, binder = Shims(cluster, timing), Binder(api, cluster, timing)
        stack.push_async_callback(shims.close)
        stack.callback(binder.close)
        pods = PodWatch(api, cluster, shims, daemon_set, timing)
        watches = (
            pods,
            NodeWatch(api, cluster, timing),
            DaemonSetWatch(api, cluster, daemon_set, timing),
        )
        cluster.knows_pods = lambda: pods.fresh
        cluster.on_rejection = _log_rejection

        tasks, metrics = Tasks(stack), Metrics(cluster)
        for watch in watches:
            tasks.start(f"the watch of {watch.collection.resource}", watch.run())

        def retry_unbound_pods(*, answered: bool) -> None:
            nodes = frozenset(cluster.objects)
            for uid, seen in pods.unbound.items():
                is_due = seen.scheduler == settings.scheduler_name and seen.is_answered == answered
                if is_due and uid not in cluster.candidates:
                    cluster.retry_soon(seen.pod, nodes)

        async def wake_pods() -> None:
            """kube-scheduler may still hold pods that an earlier extender has refused."""
            await asyncio.gather(*(watch.synced.wait() for watch in watches))
            retry_unbound_pods(answered=True)
            # The rest are in its queue, unless it has failed to write their answer.
            the_rest = partial(retry_unbound_pods, answered=False)
            asyncio.get_running_loop().call_later(timing.unanswered_pod, the_rest)
            await binder.wake_waiting_pods()

        tasks.start("the waking of pods", wake_pods())
        if settings.http:

            def why_not_ready() -> str:
                unlisted = [w.collection.resource for w in watches if not w.synced.is_set()]
                return f"the {unlisted[0]} are not listed yet" if unlisted else ""

            routes = probes.routes(why_not_ready, metrics.registry)
            await stack.enter_async_context(
                http.serve(routes, settings.http, flag="--http", lifetime=timing.http_connection)
            )
        await _serve_verbs(
            stack, verbs.Verbs(cluster, binder, metrics, timing), settings.extender_port, timing
        )
        await tasks.until(stop)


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
