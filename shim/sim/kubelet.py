"""The kubelet's podresources server, with its errors and its rate limit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Literal
from urllib.parse import quote

import grpc

from shim import api
from shim.api import v1_pb2 as v1
from shim.sim import render

Context = grpc.aio.ServicerContext[bytes, bytes]
Interceptor = Callable[[str, bytes, Context], Awaitable[bytes | None]]

_RATE, _BURST = 100, 10


class Kubelet(grpc.GenericRpcHandler):
    """`intercept` may answer a call first, fail it or hold it up; None lets it go on."""

    def __init__(self, socket: Path, *, listing: Callable[[], bytes], allocatable: bytes) -> None:
        self.socket = socket
        self.listing = listing
        self.allocatable = allocatable
        self.get: Literal["enabled", "disabled", "missing"] = "disabled"
        self.rate_limited = True
        self.delay = 0.0  # How long each reply is under way, once it has been made.
        self.intercept: Interceptor | None = None
        self.calls: deque[tuple[float, str]] = deque(maxlen=10_000)
        self._tokens, self._refilled = float(_BURST), monotonic()
        self._server: grpc.aio.Server | None = None

    async def start(self) -> None:
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        self._server = grpc.aio.server(handlers=[self])
        self._server.add_insecure_port(f"unix:{quote(bytes(self.socket))}")
        await self._server.start()

    async def stop(self) -> None:
        if self._server:
            await self._server.stop(None)
            self._server = None

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        answer = partial(self._answer, handler_call_details.method)
        return grpc.unary_unary_rpc_method_handler(answer)

    async def _answer(self, method: str, request: bytes, context: Context) -> bytes:
        self.calls.append((monotonic(), method))
        if self.rate_limited and not self._take_token():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        if self.intercept and (reply := await self.intercept(method, request, context)) is not None:
            return reply
        reply = await self._reply(method, request, context)
        if self.delay:
            await asyncio.sleep(self.delay)
        return reply

    async def _reply(self, method: str, request: bytes, context: Context) -> bytes:
        if method == api.LIST:
            return self.listing()
        if method == api.ALLOCATABLE:
            return self.allocatable
        if method == api.LIST_V1ALPHA1:
            return render.as_v1alpha1(self._parsed()).SerializeToString()
        if method == api.GET and self.get != "missing":
            return await self._get(v1.GetPodResourcesRequest.FromString(request), context)
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"unknown method {method}")

    async def _get(self, wanted: v1.GetPodResourcesRequest, context: Context) -> bytes:
        if self.get == "disabled":
            await context.abort(grpc.StatusCode.UNKNOWN, "PodResources API Get method disabled")
        for pod in self._parsed().pod_resources:
            if (pod.name, pod.namespace) == (wanted.pod_name, wanted.pod_namespace):
                return v1.GetPodResourcesResponse(pod_resources=pod).SerializeToString()
        await context.abort(
            grpc.StatusCode.UNKNOWN,
            f"pod {wanted.pod_name} in namespace {wanted.pod_namespace} not found",
        )

    def _parsed(self) -> v1.ListPodResourcesResponse:
        return v1.ListPodResourcesResponse.FromString(self.listing())

    def _take_token(self) -> bool:
        now = monotonic()
        self._tokens = min(_BURST, self._tokens + (now - self._refilled) * _RATE)
        self._refilled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
