"""Reads the node that a command runs on, in the order in which `serve` reads it."""

import asyncio
import time
from contextlib import closing, suppress
from dataclasses import replace

from shim import api
from shim.base.errors import FormatError, UsageError, own_words
from shim.base.kubelet_files import CHECKPOINTS, CheckpointFile
from shim.base.settings import Settings
from shim.corrections.decision import Options, decide
from shim.kube import pods
from shim.kube.apiserver import ApiError
from shim.kube.credentials import Credentials
from shim.kube.node_api import ApiServer
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.kubelet.checkpoint_files import source_for
from shim.kubelet.client import CallError, call_once
from shim.kubelet.replies import parse_allocatable, parse_reply
from shim.model.checkpoints import Checkpoints
from shim.model.pods import PodKey, Pods
from shim.model.reply import Reply
from shim.model.state import Lookup, NodeState
from shim.plugin.nodes import setup
from shim.plugin.nodes.reading import Given, Reading
from shim.program import guards
from shim.snapshots import rejection_format, snapshot_format
from shim.snapshots.collection import TIMEOUT, Collection
from shim.snapshots.snapshot import (
    ALLOCATABLE,
    LIST,
    NODE,
    PODS,
    PUBLISHED,
    REJECTIONS,
    Snapshot,
    checkpoint_name,
)

_PARALLEL_GETS = 16


async def read(settings: Settings, given: Given, *, check_setup: bool = False) -> Reading:
    guards.check_directories(settings)
    credentials = Credentials.of(settings, at_terminal=True)
    if settings.kubeconfig or settings.context:  # What was asked for by name has to work.
        await (await credentials.connect()).close()
    try:
        return Reading.of(await _Collector(settings, credentials, check_setup).run(), given)
    except snapshot_format.DamagedError as error:
        raise UsageError(f"cannot read this node: {error}") from None


class _Collector:
    def __init__(self, settings: Settings, credentials: Credentials, check_setup: bool) -> None:
        self.credentials = credentials
        self.settings = settings
        self.check_setup = check_setup
        self.found = Collection(settings)
        self.state: NodeState | None = None

    async def run(self) -> snapshot_format.Files:
        reply = await self._read_kubelet()
        saved = await self._read_checkpoints(reply)
        if reply:
            so_far = Snapshot(checkpoints=saved, kubelet_started=self._kubelet_started())
            self.state = replace(so_far.node_state(reply), lookups={})
        self.found.read_host()
        await self._read_api()
        await self._read_rejections()
        decision = decide(self.state, Options()) if self.state else None
        if self.check_setup:
            await setup.try_shim(self.found, decision)
        facts = self.found.facts(decision)
        if not self.check_setup:
            facts = replace(facts, problems=None)
        files = self.found.files
        return {**files, snapshot_format.MANIFEST: snapshot_format.encode_manifest(facts, files)}

    async def _read_kubelet(self) -> Reply | None:
        name, reply, files = LIST, None, self.found.files
        try:
            data = await call_once(self.settings.kubelet_socket, api.LIST)
            reply, files[LIST], name = parse_reply(data), data, ALLOCATABLE
            data = await call_once(self.settings.kubelet_socket, api.ALLOCATABLE)
            parse_allocatable(data)
            files[ALLOCATABLE] = data
        except (CallError, FormatError) as error:
            remedy = "run as root, with the kubelet's pod-resources directory mounted"
            self.found.missing[name] = f"{own_words(error)}; {remedy}, or pass --kubelet-socket"
            self.found.note(
                "The kubelet's socket does not answer.", error, f"Start the kubelet; {remedy}."
            )
        return reply

    async def _read_rejections(self) -> None:
        with suppress(CallError, FormatError):  # The `setup` check tells if the shim is not there.
            data = await call_once(self.settings.listen, api.REJECTIONS)
            if rejection_format.parse(data):
                self.found.files[REJECTIONS] = data

    def _kubelet_started(self) -> float:
        with suppress(OSError):
            return self.settings.kubelet_socket.stat().st_mtime
        return time.time()

    async def _read_checkpoints(self, reply: Reply | None) -> dict[CheckpointFile, Checkpoints]:
        source = source_for(self.settings, timeout=TIMEOUT)
        if not source:
            self.found.add_checkpoints({}, reply)
            return {}
        with closing(source):
            cache = CheckpointCache(source)
            current = await cache.read()
        self.found.add_checkpoints(cache.readings, reply)
        parts = zip(CHECKPOINTS, current.checkpoints.parts, strict=True)
        return {file: part for file, part in parts if checkpoint_name(file) in self.found.files}

    async def _read_api(self) -> None:
        try:
            async with ApiServer.of(self.settings, self.credentials) as server:
                await self._read_pods(server)
                await self.found.read_node(server)
                await self.found.read_published(server)
        except UsageError as error:
            self.found.missing |= dict.fromkeys((PODS, NODE, PUBLISHED), own_words(error))
            remedy = "Pass --node-name and --kubeconfig, or ask from a workstation with --node."
            self.found.note("The API server cannot be asked.", error, remedy)

    async def _read_pods(self, server: ApiServer) -> None:
        try:
            found, version = await server.list_pods("0", timeout=TIMEOUT)
        except ApiError as error:
            self.found.missing[PODS] = own_words(error)
            setup.note_refusal(self.found, "list", error)
            return
        if self.state:
            self.state = await _with_lookups(server, self.state, found)
            # A snapshot has no lookups of its own: it keeps the pods as the GETs found them.
            found = found | {k: each.found for k, each in self.state.lookups.items() if each.found}
        self.found.files[PODS] = pods.encode_list(found)
        if self.check_setup:
            await setup.try_verbs(self.found, server, found, version)


async def _with_lookups(server: ApiServer, state: NodeState, found: Pods) -> NodeState:
    state = replace(state, pods=found)
    wanted = decide(state, Options()).to_look_up
    in_doubt = (entry for entry in wanted if entry.holds_anything or entry.key in found)
    lookups: dict[PodKey, Lookup] = {}

    async def work() -> None:
        for entry in in_doubt:
            with suppress(ApiError):
                current = await server.look_up(entry.key, timeout=TIMEOUT / 5)
                lookups[entry.key] = Lookup.of(entry, found.get(entry.key), current)

    await asyncio.gather(*(work() for _ in range(_PARALLEL_GETS)))
    return replace(state, lookups=lookups)
