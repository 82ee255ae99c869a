"""The kubelet's podresources server."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from shim import api

Context = grpc.aio.ServicerContext[bytes, bytes]


class Kubelet(grpc.GenericRpcHandler):
    def __init__(self, socket: Path, *, listing: Callable[[], bytes], allocatable: bytes) -> None:
        self.socket = socket
        self.listing = listing
        self.allocatable = allocatable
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
        answer = partial(self.answer, handler_call_details.method)
        return grpc.unary_unary_rpc_method_handler(answer)

    async def answer(self, method: str, request: bytes, context: Context) -> bytes:
        if method == api.LIST:
            return self.listing()
        if method == api.ALLOCATABLE:
            return self.allocatable
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"unknown method {method}")
