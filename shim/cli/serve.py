"""`serve`: wires the sources to the server, and runs them until told to stop."""

import argparse
import asyncio
import gc
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from time import monotonic

from shim import __version__
from shim.cli import guards, logs, signals
from shim.cli.settings import Settings, resolve
from shim.core.documents import ShapeError
from shim.core.terminated import Mode
from shim.core.zones import Topology, parse_topology
from shim.errors import FaultError, UsageError
from shim.server.confirmations import Confirmations
from shim.server.flights import Flights
from shim.server.handlers import Handlers, Observer
from shim.server.journal import Journal
from shim.server.listener import Address, Listener, is_listening
from shim.server.view import View
from shim.server.wakeups import Bell, Waker
from shim.sources import sysfs
from shim.sources.apiserver import ApiServer
from shim.sources.credentials import Credentials
from shim.sources.kubelet import CallError, Kubelet
from shim.sources.podwatch import PodWatch
from shim.sources.statedir import StateDirectory
from shim.timing import Timing

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    settings = resolve(vars(arguments))
    logs.configure(settings.log_level, settings.log_format)
    gc.freeze()  # Spares every later collection a walk over all that is imported.
    asyncio.run(signals.until_stopped(lambda stop: serve(settings, stop, Timing())))
    return 0


async def serve(settings: Settings, stop: asyncio.Event, timing: Timing) -> None:
    if not settings.node_name:
        raise UsageError("the node's name is not set; pass --node-name, or set NODE_NAME")
    guards.check(settings)
    credentials = Credentials(settings.kubeconfig, settings.context)
    async with (
        ApiServer(credentials, settings.node_name) as api,
        Kubelet(settings.kubelet_socket) as kubelet,
    ):
        await _Shim(settings, api, kubelet, timing).run(stop)


class _Shim:
    def __init__(
        self, settings: Settings, api: ApiServer, kubelet: Kubelet, timing: Timing
    ) -> None:
        self.settings = settings
        self.timing = timing
        self.mode = Mode(settings.terminated)
        self.observe: Observer = lambda method, code, seconds: None
        self.watch = PodWatch(api, max_staleness=settings.max_staleness, timing=timing)
        self.state = StateDirectory(settings.kubelet_dir) if settings.kubelet_dir else None
        self.confirmations = Confirmations(api, timing)
        self.flights = Flights(gap=timing.kubelet_gap)
        self.journal = Journal(node=api.node, mode=self.mode)
        self.view = View(
            kubelet=kubelet,
            flights=self.flights,
            watch=self.watch,
            confirmations=self.confirmations,
            state=self.state,
            journal=self.journal,
            mode=self.mode,
            split_memory=settings.split_memory,
            timing=timing,
        )
        self.bells = [Bell(settings.notify_file)] if settings.notify_file else []
        self.bells += [Bell.for_nfd(settings.notify_dir)] if settings.notify_dir else []
        self.waker = Waker(self.bells, self.view, self.watch, timing)
        handlers = Handlers(
            view=self.view,
            kubelet=kubelet,
            flights=self.flights,
            observe=lambda *call: self.observe(*call),
            timing=timing,
        )
        address = Address(settings.listen, settings.socket_mode, settings.socket_group)
        self.listener = Listener(address, handlers.new_server, timing)

    async def run(self, stop: asyncio.Event) -> None:
        """Things end in reverse, so the watch still runs while the last calls are answered."""
        async with AsyncExitStack() as stack:
            tasks: dict[asyncio.Task[object], str] = {}

            def start(name: str, work: Coroutine[None, None, object]) -> None:
                task = asyncio.create_task(work)
                tasks[task] = name
                stack.push_async_callback(_cancel, task)

            if self.settings.http:
                await self._serve_http(stack, *self.settings.http)
            self._hang_bells()
            stack.callback(self.flights.close)
            stack.callback(self.confirmations.close)
            start("the pod watch", self.watch.run())
            stack.push_async_callback(self.listener.close)
            start("the listener", self._listen())
            start("the waker", self.waker.run())
            start("the wait for a signal", stop.wait())
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not stop.is_set():
                task = done.pop()
                error = None if task.cancelled() else task.exception()
                if isinstance(error, FaultError):
                    raise error
                log.error("%s died", tasks[task], exc_info=error)
                raise FaultError(f"{tasks[task]} died; restart the shim, and report its log")

    async def _listen(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.watch.synced.wait(), self.settings.sync_timeout)
        reported = None
        while (obstacle := await self._rehearse()) and is_listening(self.settings.listen):
            if obstacle != reported:
                log.warning("%s; leaving the socket to the instance that serves it", obstacle)
                reported = obstacle
            await asyncio.sleep(self.timing.socket_check)
        if not self.watch.synced.is_set():
            self.watch.report_unusable("did not arrive within --sync-timeout")
        if self.bells:
            self.watch.on_change = self.waker.note
        await self.listener.publish()
        log.info("podresources-shim %s serves %s", __version__, self.settings.listen)
        await self.listener.keep()

    async def _rehearse(self) -> str | None:
        """Confirm the dead before callers come. Return why they would not get a filtered reply."""
        if not self.watch.usable:
            return "pod phases are not known"
        try:
            await self.view.correction(b"", monotonic() + 1.5 * self.timing.confirmation)
        except CallError as error:
            return error.details
        patience = self.timing.call if is_listening(self.settings.listen) else 0
        if not await self.confirmations.settle(timeout=patience):
            return "terminated pods cannot be confirmed"
        return None

    def _hang_bells(self) -> None:
        for bell in self.bells:
            try:
                bell.ring()
            except OSError as error:
                raise UsageError(
                    f"cannot create {bell.file}: {error.strerror}; choose another path"
                ) from None

    async def _serve_http(self, stack: AsyncExitStack, host: str, port: int) -> None:
        from shim.server import metrics, probes  # Memory that only --http should cost.

        state = metrics.State(
            watch=self.watch,
            confirmations=self.confirmations,
            journal=self.journal,
            waker=self.waker,
            checkpoints=self.state,
            topology=self._topology(),
            mode=self.mode,
        )
        recorder = metrics.Metrics(state)
        self.observe = recorder.observe
        await stack.enter_async_context(
            probes.serve_http(
                host, port, ready=lambda: self.listener.serving, registry=recorder.registry
            )
        )

    def _topology(self) -> Topology:
        """Only metrics need it. Without it they count CPUs under the zone "none"."""
        try:
            return parse_topology(sysfs.read_cpu_lists(self.settings.sysfs))
        except (OSError, ShapeError):
            return {}


async def _cancel(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
