"""Reads a live node into the files of a snapshot, in the order in which `serve` reads it.

What cannot be read is noted with the mount or permission that it needs, and the survey goes on.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from shim import api
from shim.core import cgroups, checkpoints, snapshot, terminated, zones
from shim.core.documents import ShapeError
from shim.core.node import (
    ALLOCATABLE,
    CGROUPS,
    LIST,
    NODE,
    PODS,
    TOPOLOGY,
    Machine,
    Node,
    Problem,
    checkpoint_file,
)
from shim.core.pods import Pod, PodKey
from shim.core.reply import ReplyReader, read_allocatable
from shim.errors import UsageError
from shim.sources import cgroupfs, sysfs
from shim.sources.apiserver import ApiError, ApiServer
from shim.sources.credentials import Credentials
from shim.sources.kubelet import CallError, Kubelet
from shim.sources.statedir import read_checkpoint

_TIMEOUT = 10.0
_PARALLEL_GETS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Places:
    kubelet_socket: Path
    shim_socket: Path
    shim_http: tuple[str, int] | None
    kubelet_root: Path | None
    sysfs: Path
    cgroup_root: Path
    credentials: Credentials
    node_name: str | None


async def survey(places: Places, *, check_setup: bool) -> snapshot.Files:
    return await _Survey(places, check_setup).run()


async def call(socket: Path, method: str) -> bytes:
    """One call, repeated a few times if the kubelet's rate limit is in the way."""
    async with Kubelet(socket) as kubelet:
        for _ in range(20):
            try:
                return (await kubelet.call(method, b"", timeout=_TIMEOUT))[0]
            except CallError as error:
                if not error.rate_limited:
                    raise
                refusal = error
            await asyncio.sleep(0.05)
    raise refusal


class _Survey:
    def __init__(self, places: Places, check_setup: bool) -> None:
        self.places = places
        self.check_setup = check_setup
        self.files: dict[str, bytes] = {}
        self.problems: list[Problem] = []
        self.node = Node(name=places.node_name or "")

    async def run(self) -> snapshot.Files:
        await self._read_kubelet()
        await self._read_checkpoints()
        self._read_host(TOPOLOGY, self._topology, "pass --sysfs")
        self._read_host(CGROUPS, self._cgroups, "mount the host's cgroups, and pass --cgroup-root")
        await self._read_api()
        if self.check_setup:
            await self._check_shim()
            self.node.problems = self.problems
        return {**self.files, snapshot.MANIFEST: snapshot.manifest(self.node, self.files)}

    async def _read_kubelet(self) -> None:
        name = LIST
        try:
            self.node.reply = ReplyReader().read(await call(self.places.kubelet_socket, api.LIST))
            self.files[LIST], name = self.node.reply.data, ALLOCATABLE
            data = await call(self.places.kubelet_socket, api.ALLOCATABLE)
            self.node.allocatable, self.files[ALLOCATABLE] = read_allocatable(data), data
        except (CallError, ShapeError) as error:
            remedy = "run as root, with the kubelet's pod-resources directory mounted"
            self.node.missing[name] = f"{error}; {remedy}, or pass --kubelet-socket"
            self._problem(
                "The kubelet's socket does not answer.", error, f"Start the kubelet; {remedy}."
            )

    async def _read_checkpoints(self) -> None:
        root, absent = self.places.kubelet_root, []
        for kind in checkpoints.KINDS:
            name = checkpoint_file(kind)
            try:
                if root is None:
                    raise FileNotFoundError
                data = await read_checkpoint(root / kind.path)
                self.node.checkpoints[kind], self.files[name] = kind.parse(data), data
            except FileNotFoundError:
                absent.append(kind)
            except PermissionError:
                self.node.missing[name] = f"{kind.path} is root's alone; run as root"
            except (OSError, ShapeError) as error:
                self.node.missing[name] = f"{kind.path} is unreadable: {error}"
        for kind in absent:
            self.node.missing[checkpoint_file(kind)] = (
                f"the kubelet has written no {kind.path}"
                if len(absent) < len(checkpoints.KINDS)
                else f"{kind.path} was not found; mount the kubelet's root, and pass --kubelet-dir"
            )

    def _read_host(self, name: str, read: Callable[[], bytes], remedy: str) -> None:
        try:
            self.files[name] = read()
        except (OSError, ShapeError, UnicodeError) as error:
            self.node.missing[name] = f"{error}; {remedy}"

    def _topology(self) -> bytes:
        lists = sysfs.read_cpu_lists(self.places.sysfs)
        zones.parse_topology(lists)
        return snapshot.encode(lists)

    def _cgroups(self) -> bytes:
        text = cgroupfs.read_cgroups(self.places.cgroup_root)
        cgroups.parse(text)
        return text.encode()

    async def _read_api(self) -> None:
        try:
            if not self.places.node_name:
                raise UsageError("the node's name is not set; pass --node-name, or set NODE_NAME")
            async with ApiServer(self.places.credentials, self.places.node_name) as server:
                await self._read_pods(server)
                await self._read_node(server)
        except UsageError as error:
            self.node.missing |= dict.fromkeys((PODS, NODE), str(error))
            self._problem("The API server cannot be asked.", error, "Run this in the shim's pod.")

    async def _read_pods(self, server: ApiServer) -> None:
        try:
            pods, version = await server.list_pods(not_older_than="0", timeout=_TIMEOUT)
        except ApiError as error:
            self.node.missing[PODS] = str(error)
            self._api_problem("list", error)
            return
        self.node.pods = pods
        if self.node.reply:
            held = self.node.reply.by_key
            suspects = [pod for key, pod in self.node.suspects.items() if held[key].holds_anything]
            slots = asyncio.Semaphore(_PARALLEL_GETS)
            await asyncio.gather(*(self._confirm(server, pod, pods, slots) for pod in suspects))
        self.files[PODS] = snapshot.encode_pods(pods)
        if self.check_setup:
            await self._check_verbs(server, version)

    async def _confirm(
        self, server: ApiServer, pod: Pod, pods: dict[PodKey, Pod], slots: asyncio.Semaphore
    ) -> None:
        with suppress(ApiError):
            async with slots:
                current = await server.get_pod(pod.key, timeout=_TIMEOUT / 5)
            pods[pod.key] = current or pod
            if current or terminated.confirms(pod, current):
                return
        self.node.unconfirmed |= {str(pod.key)}

    async def _check_verbs(self, server: ApiServer, version: str) -> None:
        # A node's own identity may get only the pods of that node.
        probe = min(self.node.pods or [PodKey("default", "podresources-shim-probe")])
        try:
            await server.get_pod(probe, timeout=_TIMEOUT)
        except ApiError as error:
            self._api_problem("get", error)
        try:
            async with server.watch_pods(since=version, seconds=1, timeout=_TIMEOUT):
                pass
        except ApiError as error:
            self._api_problem("watch", error)

    async def _read_node(self, server: ApiServer) -> None:
        try:
            if document := await server.get_node(timeout=_TIMEOUT):
                self.files[NODE] = snapshot.encode(Machine.parse(document).as_document())
                return
            self.node.missing[NODE] = why = f"the API server has no node named {server.node}"
            self._problem("There is no such node.", why, "Correct --node-name.")
        except (ApiError, ShapeError) as error:
            self.node.missing[NODE] = str(error)

    async def _check_shim(self) -> None:
        try:
            served = ReplyReader().read(await call(self.places.shim_socket, api.LIST))
        except (CallError, ShapeError) as error:
            remedy = "Start the shim, or name its socket with --listen."
            self._problem("The shim's socket does not answer.", error, remedy)
            return
        dead = snapshot.parse(self.files).correction.dead if self.node.reply else {}
        leaked = [
            str(entry.key)
            for entry in served.entries
            if entry.key in dead
            and str(entry.key) not in self.node.unconfirmed
            and entry.holds_anything
        ]
        if leaked or await self._shim_says_unfiltered():
            self._problem(
                "The shim is not filtering.",
                f"it lists {', '.join(sorted(leaked))}" if leaked else "its metrics say so",
                "Its log says why. Look at its way to the API server, and at --terminated.",
            )

    async def _shim_says_unfiltered(self) -> bool:
        if not self.places.shim_http:
            return False
        host, port = self.places.shim_http
        host = "127.0.0.1" if host in ("", "0.0.0.0") else "::1" if host == "::" else host
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"
        try:
            async with asyncio.timeout(_TIMEOUT), aiohttp.request("GET", url) as response:
                return b"\npodresources_shim_filtering 0" in await response.read()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self._problem("The shim's metrics do not answer.", error, "Correct --http.")
            return False

    def _api_problem(self, verb: str, error: ApiError) -> None:
        remedy = "Check the network and the credentials."
        if error.status == 403:
            remedy = "Bind the shim's account to a ClusterRole with get, list and watch on pods."
        self._problem(f"The shim cannot {verb} pods.", error, remedy)

    def _problem(self, summary: str, evidence: object, remedy: str) -> None:
        self.problems.append(Problem(summary, str(evidence), remedy))
