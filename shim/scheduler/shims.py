"""One stream of states from each node's shim. What is wrong with one affects that node alone."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Set
from typing import NoReturn, TypeAlias

import grpc

from shim import api
from shim.api import state_pb2 as wire
from shim.base import limits
from shim.base.errors import FormatError, TooLargeError
from shim.feed import state_format
from shim.kube.backoff import Backoff
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Cluster
from shim.scheduler.objects import ShimPod

log = logging.getLogger(__name__)

_Method: TypeAlias = "grpc.aio.UnaryStreamMultiCallable[bytes, bytes]"
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", limits.STATE_BYTES),
    ("grpc.enable_http_proxy", 0),  # A proxy for the API server does not lead to pods.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),  # Its traces would cost 3 kB for each node.
    ("grpc.http2.bdp_probe", 0),  # Else a ping follows each state, and wakes both sides again.
)


class Shims:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timing = cluster.timing
        self._nodes: dict[str, str] = {}  # From the UID of a shim's pod to its node.
        self._pods = defaultdict[str, dict[str, ShimPod]](dict)  # By node and UID.
        self._streams: dict[str, tuple[str, asyncio.Task[NoReturn]]] = {}  # By node.

    def put(self, uid: str, shim: ShimPod | None) -> None:
        """Note a pod of the watch. `shim` is None unless that pod is a shim with a state."""
        if shim:
            self._nodes[uid], self._pods[shim.node][uid] = shim.node, shim
            self._connect(shim.node)
        elif node := self._nodes.pop(uid, None):
            del self._pods[node][uid]
            self._connect(node)

    def keep_only(self, listed: Set[str]) -> None:
        for uid in self._nodes.keys() - listed:
            self.put(uid, None)

    async def close(self) -> None:
        tasks = [task for _, task in self._streams.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _connect(self, node: str) -> None:
        best = max(self._pods[node].values(), key=lambda each: each.rank, default=None)
        address, task = self._streams.get(node, ("", None))
        if best and best.address == address:
            return
        if task:
            task.cancel()
        self._cluster.node(node).lose(causes.CONNECTING if best else causes.NO_SHIM)
        if best:
            task = asyncio.create_task(self._follow(node, best.address))
            self._streams[node] = best.address, task
        else:
            del self._streams[node], self._pods[node]

    async def _follow(self, node: str, address: str) -> NoReturn:
        backoff = Backoff(*self._timing.state_backoff)
        while True:
            self._lose(node, await self._stream(node, address, backoff))
            await asyncio.sleep(backoff.next())

    async def _stream(self, node: str, address: str, backoff: Backoff) -> Cause:
        """Take states for as long as they come, and return why they no longer do."""
        request = wire.WatchRequest(node=node).SerializeToString()
        try:
            async with (
                grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel,
                asyncio.timeout(self._timing.state_age) as patience,
            ):
                watch: _Method = channel.unary_stream(api.WATCH_STATE)
                async for data in watch(request):
                    if data:
                        self._take(node, data)
                    backoff.reset()
                    patience.reschedule(asyncio.get_running_loop().time() + self._timing.state_age)
        except TimeoutError:
            return causes.OLD_STATE
        except FormatError as error:
            return causes.unreadable(error)
        except grpc.aio.AioRpcError as error:
            if "larger than max" in (error.details() or ""):
                return causes.unreadable(TooLargeError(limits.STATE_BYTES))
        return causes.NO_ANSWER

    def _take(self, node: str, data: bytes) -> None:
        report = state_format.parse(data)
        if isinstance(report, str):
            self._lose(node, causes.in_doubt(report))
        else:
            self._cluster.node(node).receive(report)

    def _lose(self, name: str, cause: Cause) -> None:
        node = self._cluster.node(name)
        if cause != node.trouble:
            log.warning("%s takes no pinned pods: %s", name, cause.text)
            node.lose(cause)
