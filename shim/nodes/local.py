"""Reads a live node into the files of a snapshot, in the order in which `serve` reads it.

What cannot be read is noted with the mount or permission that it needs, and the rest goes on.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from shim import api
from shim.base import guards, modes
from shim.base.errors import FormatError, UsageError, own_words
from shim.base.kubelet_files import CHECKPOINTS, DEVICES, CheckpointFile
from shim.base.settings import Settings
from shim.core.corrections.decision import Options, decide
from shim.core.corrections.outcome import Status
from shim.core.model.checkpoints import Checkpoints, merge
from shim.core.model.pods import PodKey, Pods
from shim.core.model.reply import Reply
from shim.core.model.snapshot import (
    ALLOCATABLE,
    CGROUPS,
    CPU_LAYOUT,
    DISTANCES,
    LIST,
    MEMORY_SIZES,
    NO_SUCH_KIND,
    NODE,
    NOT_PUBLISHED,
    PODS,
    PUBLISHED,
    REJECTIONS,
    SERVED,
    TOPOLOGY,
    Snapshot,
    checkpoint_name,
)
from shim.core.model.state import Lookup, NodeState
from shim.formats import cgroups, checkpoints, documents, node, pods, rejections, snapshot, topology
from shim.formats.replies import parse_allocatable, parse_reply
from shim.nodes.reading import Given, Reading
from shim.nodes.setup import TIMEOUT, SetupCheck
from shim.sources import cgroupfs, sysfs
from shim.sources.apiserver import AbsentError, ApiError, ApiServer, get_pod
from shim.sources.checkpoint_files import source_for
from shim.sources.checkpoint_reader import MISSING, OK
from shim.sources.credentials import Credentials
from shim.sources.kubelet import CallError, call_once
from shim.sources.podlist import list_pods

_FROM_SYSFS: dict[str, tuple[Callable[[Path], object], Callable[[bytes], object]]] = {
    TOPOLOGY: (sysfs.read_cpu_lists, topology.parse_zones),
    CPU_LAYOUT: (sysfs.read_cpu_layout, topology.parse_layout),
    DISTANCES: (sysfs.read_distances, topology.parse_distances),
    MEMORY_SIZES: (sysfs.read_memory_sizes, topology.parse_memory_sizes),
}
_PARALLEL_GETS = 16
_IN_DOUBT = Status.UNCONFIRMED, Status.STATIC_POD_MAY_RUN


async def read(settings: Settings, given: Given, *, check_setup: bool = False) -> Reading:
    guards.check_directories(settings)
    if settings.kubeconfig or settings.context:  # What was asked for by name has to work.
        await (await Credentials.of(settings).connect()).close()
    try:
        return Reading.of(await _Collector(settings, check_setup).run(), given)
    except snapshot.DamagedError as error:
        raise UsageError(f"cannot read this node: {error}") from None


class _Collector:
    def __init__(self, settings: Settings, check_setup: bool) -> None:
        self.settings = settings
        self.check_setup = check_setup
        self.setup = SetupCheck()
        self.files: dict[str, bytes] = {}
        self.missing: dict[str, str] = {}
        self.state: NodeState | None = None

    async def run(self) -> snapshot.Files:
        reply = await self._read_kubelet()
        saved = await self._read_checkpoints()
        if reply:
            self.state = NodeState(reply, None, saved, kubelet_started=self._kubelet_started())
        self._read_host()
        await self._read_api()
        await self._read_rejections()
        decision = decide(self.state, Options()) if self.state else None
        if self.check_setup:
            if served := await self.setup.try_shim(self.settings, decision):
                self.files[SERVED] = served
            self.setup.note_device_checkpoint(reply, self.files, self.missing)
        unconfirmed = decision.listed_as(*_IN_DOUBT) if decision else []
        facts = Snapshot(
            name=self.settings.node_name or "",
            settings={name: getattr(self.settings, name) for name in modes.CHOICES},
            missing=self.missing,
            unconfirmed=frozenset(str(outcome.entry.key) for outcome in unconfirmed),
            problems=self.setup.problems if self.check_setup else None,
        )
        return {**self.files, snapshot.MANIFEST: snapshot.encode_manifest(facts, self.files)}

    async def _read_kubelet(self) -> Reply | None:
        name, reply = LIST, None
        try:
            data = await call_once(self.settings.kubelet_socket, api.LIST)
            reply, self.files[LIST], name = parse_reply(data), data, ALLOCATABLE
            data = await call_once(self.settings.kubelet_socket, api.ALLOCATABLE)
            parse_allocatable(data)
            self.files[ALLOCATABLE] = data
        except (CallError, FormatError) as error:
            remedy = "run as root, with the kubelet's pod-resources directory mounted"
            self.missing[name] = f"{own_words(error)}; {remedy}, or pass --kubelet-socket"
            self.setup.note(
                "The kubelet's socket does not answer.", error, f"Start the kubelet; {remedy}."
            )
        return reply

    async def _read_rejections(self) -> None:
        with suppress(CallError, FormatError):  # The `setup` check tells if the shim is not there.
            data = await call_once(self.settings.listen, api.REJECTIONS)
            if rejections.parse(data):
                self.files[REJECTIONS] = data

    def _kubelet_started(self) -> float:
        with suppress(OSError):
            return self.settings.kubelet_socket.stat().st_mtime
        return time.time()

    async def _read_checkpoints(self) -> Checkpoints | None:
        parts, absent = [], list(CHECKPOINTS)
        if source := source_for(self.settings, timeout=TIMEOUT):
            with closing(source):
                readings = await source.read()
            absent = [file for file in CHECKPOINTS if readings[file].state == MISSING]
            for file, reading in readings.items():
                try:
                    if reading.state != OK:
                        raise FormatError(reading.error)
                    parts.append(checkpoints.parse(file, reading.data))
                    self.files[checkpoint_name(file)] = reading.data
                except FormatError as error:
                    self.missing[checkpoint_name(file)] = f"{file.path} is unreadable: {error}"
        for file in absent:
            self.missing[checkpoint_name(file)] = _why_absent(file, absent)
        return merge(parts) if parts else None

    def _read_host(self) -> None:
        for name, (read_sysfs, parse) in _FROM_SYSFS.items():
            with self._noting(name, "pass --sysfs"):
                data = documents.encode(read_sysfs(self.settings.sysfs))
                parse(data)
                self.files[name] = data
        with self._noting(CGROUPS, "mount the host's cgroups, and pass --cgroup-root"):
            text = cgroupfs.read_cgroups(self.settings.cgroup_root)
            cgroups.parse(text)
            self.files[CGROUPS] = text.encode()

    @contextmanager
    def _noting(self, name: str, fix: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.missing[name] = f"{error}; {fix}"

    async def _read_api(self) -> None:
        try:
            name = self.settings.need_node_name()
            async with ApiServer(Credentials.of(self.settings), name) as server:
                await self._read_pods(server)
                await self._read_node(server)
                await self._read_published(server)
        except UsageError as error:
            self.missing |= dict.fromkeys((PODS, NODE, PUBLISHED), own_words(error))
            self.setup.note("The API server cannot be asked.", error, "Run this in the shim's pod.")

    async def _read_pods(self, server: ApiServer) -> None:
        try:
            found, version = await list_pods(server, "0", timeout=TIMEOUT)
        except ApiError as error:
            self.missing[PODS] = own_words(error)
            self.setup.note_refusal("list", error)
            return
        if self.state:
            self.state = await _with_lookups(server, self.state, found)
            # A snapshot has no lookups of its own: it keeps the pods as the GETs found them.
            found = found | {k: each.found for k, each in self.state.lookups.items() if each.found}
        self.files[PODS] = pods.encode_list(found)
        if self.check_setup:
            await self.setup.try_verbs(server, found, version)

    async def _read_node(self, server: ApiServer) -> None:
        try:
            self.files[NODE] = node.encode_node(
                node.parse_node(await server.get_node(timeout=TIMEOUT))
            )
        except AbsentError:
            self.missing[NODE] = why = f"the API server has no node named {server.node}"
            self.setup.note("There is no such node.", why, "Correct --node-name.")
        except (ApiError, FormatError) as error:
            self.missing[NODE] = own_words(error)

    async def _read_published(self, server: ApiServer) -> None:
        try:
            data = await server.get_published_topology(timeout=TIMEOUT)
            self.files[PUBLISHED] = node.encode_published(node.parse_published(data))
        except AbsentError:
            self.missing[PUBLISHED] = NOT_PUBLISHED
        except (ApiError, FormatError) as error:
            no_kind = isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND
            self.missing[PUBLISHED] = NO_SUCH_KIND if no_kind else own_words(error)


async def _with_lookups(server: ApiServer, state: NodeState, found: Pods) -> NodeState:
    state = replace(state, pods=found)
    wanted = decide(state, Options()).to_look_up
    in_doubt = (entry for entry in wanted if entry.holds_anything or entry.key in found)
    lookups: dict[PodKey, Lookup] = {}

    async def work() -> None:
        for entry in in_doubt:
            with suppress(ApiError):
                current = await get_pod(server, entry.key, timeout=TIMEOUT / 5, node=server.node)
                lookups[entry.key] = Lookup.of(entry, found.get(entry.key), current)

    await asyncio.gather(*(work() for _ in range(_PARALLEL_GETS)))
    return replace(state, lookups=lookups)


def _why_absent(file: CheckpointFile, absent: list[CheckpointFile]) -> str:
    if len(absent) == len(CHECKPOINTS):
        return f"{file.path} was not found; mount the kubelet's root, and pass --kubelet-dir"
    if file is DEVICES:
        return (
            f"{file.path} was not found; pass --device-plugins-dir, which is"
            " /var/lib/kubelet/device-plugins on the host whatever the kubelet's root"
        )
    return f"the kubelet has written no {file.path}"
