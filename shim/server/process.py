"""The serving process: wires sources and server, takes the socket, and runs until stopped."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from functools import partial
from time import monotonic

from shim import __version__
from shim.base.errors import FormatError
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.corrections.decision import Audience, Options
from shim.kube import documents
from shim.kube.credentials import Credentials
from shim.kube.node_api import ApiServer
from shim.kubelet import sysfs
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.kubelet.checkpoint_files import source_for
from shim.kubelet.client import CallError, Kubelet
from shim.kubelet.sysfs import parse_zones
from shim.model.topology import Topology
from shim.program.tasks import Tasks
from shim.server.allocatable import AllocatableCache
from shim.server.corrector import Corrector
from shim.server.decision_log import DecisionLog
from shim.server.fingerprint_method import FingerprintMethod
from shim.server.handlers import Handlers
from shim.server.known_devices import KnownDevices
from shim.server.kubelet_facts import KubeletFacts
from shim.server.listener import Address, Listener, keep_all
from shim.server.lookups import Lookups
from shim.server.notifier import Notifier, notify_files
from shim.server.podwatch import PodWatch
from shim.server.rejection_log import Rejections
from shim.server.service import PodResourcesService
from shim.server.standby import is_listening
from shim.server.startup import StartupGate
from shim.server.upstream import Upstream

log = logging.getLogger(__name__)


async def serve(settings: Settings, stop: asyncio.Event, timing: Timing) -> None:
    async with (
        ApiServer.of(settings, Credentials.of(settings, at_terminal=False)) as api,
        Kubelet(settings.kubelet_socket) as kubelet,
    ):
        await _Process(settings, api, kubelet, timing).run(stop)


class _Process:
    def __init__(
        self, settings: Settings, api: ApiServer, kubelet: Kubelet, timing: Timing
    ) -> None:
        self.settings = settings
        self.api = api
        self.timing = timing
        self.options = Options.named(
            settings.terminated, settings.match_scheduler, split_memory=settings.split_memory
        )
        self.watch = PodWatch(api, max_staleness=settings.max_staleness, timing=timing)
        source = source_for(settings, timeout=timing.checkpoint_reader)
        self.checkpoints = CheckpointCache(source) if source else None
        if settings.checkpoints and not source:
            log.warning(
                "the kubelet's root is not known, so what init containers hold looks free; pass"
                " --kubelet-dir"
            )
        self.lookups = Lookups(api, self.watch, timing)
        self.decisions = DecisionLog(node=api.node, patience=timing.unmatched)
        rejections = Rejections(self.watch, self.decisions)
        self.watch.cache.on_rejection = rejections.note
        self.upstream = Upstream(kubelet, timing)
        self.allocatable = AllocatableCache(self.upstream, timing)
        self.upstream.on_slow_list = self.allocatable.request
        self.devices = KnownDevices(settings.known_devices_file)
        topology = self._read_topology()
        self.facts = KubeletFacts(settings, api, topology, timing)
        corrector = Corrector(
            watch=self.watch,
            checkpoints=self.checkpoints,
            lookups=self.lookups,
            log=self.decisions,
            allocatable=self.allocatable,
            devices=self.devices,
            method=FingerprintMethod(api, timing),
            facts=self.facts,
            topology=topology,
            options=self.options,
            timing=timing,
        )
        period = 0.0 if self.options.dry_run else timing.kubelet_startup
        gate = StartupGate(self.watch, period=period)
        self.service = PodResourcesService(
            upstream=self.upstream,
            gate=gate,
            records=rejections,
            corrector=corrector,
            options=self.options,
            hugepages=sysfs.read_hugepage_resources(settings.sysfs),
        )
        self.notifier = Notifier(
            notify_files(settings),
            self.service,
            self.watch,
            timing,
            for_scheduler=self.options.informer_mode is not None,
        )
        corrector.method.on_change = self.allocatable.on_change = self.notifier.wake
        self.handlers = Handlers(self.service, self.upstream, timing)
        # The exporters' socket comes last, so that once it is there, both are.
        paths = {Audience.HOLDERS: settings.holders_socket, Audience.EXPORTERS: settings.listen}
        self.listeners = [
            Listener(
                Address(path, settings.socket_mode, settings.socket_group),
                partial(self.handlers.new_server, audience),
                timing,
                # If the socket's directory was deleted, reading the known devices saves them again.
                on_publish=self.devices.read,
            )
            for audience, path in paths.items()
        ]

    async def run(self, stop: asyncio.Event) -> None:
        """Start the parts. They stop in reverse, so the watch outlasts the last calls."""
        async with AsyncExitStack() as stack:
            tasks = Tasks(stack)
            if self.checkpoints:
                stack.callback(self.checkpoints.source.close)
            stack.callback(self.upstream.coalescer.close)
            stack.callback(self.lookups.close)
            stack.callback(self.allocatable.close)
            if self.settings.http:
                await self._serve_http(stack, tasks, *self.settings.http)
            if self.settings.snapshot_port:
                await self._serve_snapshots(stack, self.settings.snapshot_port)
            if self.settings.state_address:
                await self._serve_states(stack, tasks, *self.settings.state_address)
            self.notifier.create_files()
            tasks.start("the pod watch", self.watch.run())
            stack.push_async_callback(self._close_listeners)
            tasks.start("the listener", self._listen())
            tasks.start("the notifier", self.notifier.run())
            await tasks.until(stop)

    async def _listen(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.sync_timeout):
                await self.watch.synced.wait()
                while await self._reader_is_away():
                    await asyncio.sleep(0.1)
        reported = None
        while (obstacle := await self._warm_up()) and is_listening(self.settings.listen):
            if obstacle != reported:
                log.warning("%s; leaving the socket to the instance that serves it", obstacle)
                reported = obstacle
            await asyncio.sleep(self.timing.socket_check)
        if not self.watch.synced.is_set():
            self.watch.report_unusable("did not arrive within --sync-timeout")
        self.notifier.start_watching(self.decisions.latest)
        for listener in self.listeners:
            await listener.publish()
        log.info(
            "podresources-shim %s serves exporters at %s, and the true holders at %s",
            *(__version__, self.settings.listen, self.settings.holders_socket),
        )
        await keep_all(self.listeners)

    async def _close_listeners(self) -> None:
        await asyncio.gather(*(listener.close() for listener in self.listeners))

    def _why_not_ready(self) -> str:
        """A shim that has never seen the pods serves, but is not ready: its install has failed."""
        is_ready = self.watch.synced.is_set() and all(each.serving for each in self.listeners)
        return "" if is_ready else "the sockets are not served yet, or the pods not listed"

    async def _reader_is_away(self) -> bool:
        if self.checkpoints:
            await self.checkpoints.source.read()
        return bool(self.checkpoints and self.checkpoints.source.away)

    async def _warm_up(self) -> str | None:
        """Look up ended pods before callers come. Return why a reply would be uncorrected."""
        if not self.watch.usable:
            return "pod phases are not known"
        # While another instance serves, nobody waits for this one.
        patience = self.timing.call if is_listening(self.settings.listen) else 0
        try:
            await self.service.decision(monotonic() + max(patience, 1.5 * self.timing.confirmation))
        except CallError as error:
            return error.details
        if self.checkpoints and self.checkpoints.source.away:
            return "the checkpoint reader does not answer"
        if not await self.lookups.settle(timeout=patience):
            return "terminated pods cannot be confirmed"
        return None

    async def _serve_http(self, stack: AsyncExitStack, tasks: Tasks, host: str, port: int) -> None:
        from shim.program import http, probes
        from shim.server import metrics, sampler

        zones = sampler.ZoneSampler(self.service, self.decisions, self.timing)
        recorder = metrics.Metrics(
            watch=self.watch,
            lookups=self.lookups,
            decisions=self.decisions,
            notifier=self.notifier,
            checkpoints=self.checkpoints,
            handlers=self.handlers,
            sampler=zones,
            options=self.options,
        )
        self.handlers.observe = recorder.observe
        routes = probes.routes(self._why_not_ready, recorder.registry)
        await stack.enter_async_context(
            http.serve(routes, (host, port), flag="--http", lifetime=self.timing.http_connection)
        )
        tasks.start("the zone sampler", zones.run())

    async def _serve_snapshots(self, stack: AsyncExitStack, port: int) -> None:
        from shim.program import http
        from shim.server import snapshots

        routes = snapshots.Snapshots(
            settings=self.settings,
            api=self.api,
            service=self.service,
            watch=self.watch,
            lookups=self.lookups,
            checkpoints=self.checkpoints,
            timing=self.timing,
        ).routes()
        lifetime = self.timing.snapshot_connection
        await stack.enter_async_context(
            http.serve(routes, ("127.0.0.1", port), flag="--snapshot-port", lifetime=lifetime)
        )

    async def _serve_states(
        self, stack: AsyncExitStack, tasks: Tasks, host: str, port: int
    ) -> None:
        from shim.server import state_feed, state_reader

        reader = state_reader.StateReader(
            facts=self.facts,
            service=self.service,
            watch=self.watch,
            checkpoints=self.checkpoints,
            timing=self.timing,
        )
        feed = state_feed.StateFeed(reader, self.api.node, self.timing)
        self.watch.listeners.append(feed.note_change)
        tasks.start("the feed of states", feed.run())
        await stack.enter_async_context(feed.serving(host, port, self.settings.listen.parent))

    def _read_topology(self) -> Topology:
        try:
            return parse_zones(documents.encode(sysfs.read_cpu_lists(self.settings.sysfs)))
        except (OSError, FormatError) as error:
            log.warning("%s; CPUs have no zone, so NFD may miscount them; pass --sysfs", error)
            return {}
