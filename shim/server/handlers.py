"""The gRPC face of the service. Messages stay bytes, and unknown methods go to the kubelet."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

import grpc
from grpc_reflection.v1alpha import reflection

from shim import api
from shim.api import v1_pb2, v1alpha1_pb2
from shim.base import limits
from shim.base.timing import Timing
from shim.corrections.decision import Audience
from shim.kubelet.client import USER_AGENT, CallError
from shim.server.connections import Connections
from shim.server.send_budget import SendBudget
from shim.server.service import PodResourcesService
from shim.server.upstream import Upstream

log = logging.getLogger(__name__)

Observer = Callable[[str, grpc.StatusCode, float], None]
_Answer = Callable[[bytes, float], Awaitable[bytes]]
_Method = Callable[[Audience, bytes, float], Awaitable[bytes]]
_Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any] | None"
_Context = grpc.aio.ServicerContext[bytes, bytes]

_OTHER = "other"  # Callers choose method names, so unknown ones share a label.
_MAX_CALLS = 3000
_SMALL_REPLY = 4096  # Replies this small cannot add up to much, even over all calls.


class _Router(grpc.GenericRpcHandler):
    def __init__(self, find: Callable[[grpc.HandlerCallDetails], _Handler]) -> None:
        self._find = find

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> _Handler:
        return self._find(handler_call_details)


class Handlers:
    """The handlers of both sockets, in one object so that the sockets share the limits."""

    def __init__(self, service: PodResourcesService, upstream: Upstream, timing: Timing) -> None:
        self.observe: Observer = lambda method, code, seconds: None
        self.last_list = 0.0  # The Unix time of the last List, our own commands' aside.
        self._kubelet = upstream.kubelet
        self._coalescer = upstream.coalescer
        self._timing = timing
        self._budget = SendBudget(patience=timing.unread_reply)
        self._reply_sizes: dict[str, int] = {}
        self._calls_under_way = 0
        self._methods: dict[str, tuple[str, _Method]] = {
            api.LIST: ("List", service.list),
            api.GET: ("Get", service.get),
            api.ALLOCATABLE: ("GetAllocatableResources", service.allocatable),
            api.LIST_V1ALPHA1: ("v1alpha1.List", service.list_v1alpha1),
            api.REJECTIONS: ("Rejections", service.rejections),
        }

    def new_server(self, audience: Audience, connections: Connections) -> grpc.aio.Server:
        known: dict[str, _Handler] = {
            name: grpc.unary_unary_rpc_method_handler(
                partial(self._answer, connections, label, partial(method, audience))
            )
            for name, (label, method) in self._methods.items()
        }
        server = grpc.aio.server(
            handlers=[_Router(partial(self._find, known))],
            maximum_concurrent_rpcs=_MAX_CALLS,
            options=[
                ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
                # By default, a burst past 1,000 calls is thinned out at random.
                ("grpc.server.max_pending_requests", _MAX_CALLS),
                ("grpc.server.max_pending_requests_hard_limit", _MAX_CALLS),
            ],
        )
        services = [
            service.full_name
            for module in (v1_pb2, v1alpha1_pb2)
            for service in module.DESCRIPTOR.services_by_name.values()
        ]
        reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], server)
        return server

    def _find(self, known: dict[str, _Handler], call: grpc.HandlerCallDetails) -> _Handler:
        method = call.method
        if method.startswith("/grpc.reflection."):
            return None
        if method in (api.LIST, api.LIST_V1ALPHA1):
            agent = dict(call.invocation_metadata).get("user-agent", "")
            if not str(agent).startswith(USER_AGENT):
                self.last_list = time.time()
        return known.get(method) or grpc.stream_stream_rpc_method_handler(
            partial(self._pass_through, method)
        )

    async def _answer(
        self,
        connections: Connections,
        label: str,
        answer: _Answer,
        request: bytes,
        context: _Context,
    ) -> bytes:
        started = monotonic()
        patience = self._timing.call
        if (remaining := context.time_remaining()) is not None:
            # Give up a little before the caller does, so that it hears why.
            patience = min(patience, remaining - min(0.1, remaining / 5))
        code = grpc.StatusCode.CANCELLED
        self._calls_under_way += 1
        try:
            if self._calls_under_way > _MAX_CALLS:  # grpc counts for each socket alone.
                raise CallError(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many calls; try again")
            reply = await self._budgeted(label, answer, request, started + patience, context)
            code = grpc.StatusCode.OK
            self._close_if_unread(connections, context)
            return reply
        except CallError as error:
            code, details = error.code, error.details
        except Exception:
            log.exception("%s failed", label)
            code, details = grpc.StatusCode.INTERNAL, "the shim failed; its log says why"
        finally:
            self._calls_under_way -= 1
            self.observe(label, code, monotonic() - started)
        await context.abort(code, details)

    def _close_if_unread(self, connections: Connections, context: _Context) -> None:
        """Close the connection if its reply stays unread, since nothing else frees that."""
        timer = asyncio.get_running_loop().call_later(
            self._timing.unread_connection, connections.close, context.peer()
        )
        context.add_done_callback(lambda _: timer.cancel())  # type: ignore[arg-type]

    async def _budgeted(
        self, label: str, answer: _Answer, request: bytes, deadline: float, context: _Context
    ) -> bytes:
        """Wait for the send budget before the reply is made, so that no reply is held long."""
        await self._budget.wait_until_it_has(self._reply_sizes.get(label, 0), deadline)
        reply = await answer(request, deadline)
        if len(reply) <= _SMALL_REPLY:
            self._reply_sizes.pop(label, None)
            return reply
        self._reply_sizes[label] = len(reply)
        try:
            release = await self._budget.reserve(len(reply))
        except CallError:
            del reply  # The traceback would keep the reply until the call ends.
            raise
        context.add_done_callback(lambda _: release())  # type: ignore[arg-type]
        return reply

    async def _pass_through(
        self, method: str, requests: AsyncIterator[bytes], context: _Context
    ) -> None:
        started = monotonic()
        code = grpc.StatusCode.CANCELLED
        await self._coalescer.turn(_OTHER)
        call = self._kubelet.stream(method)(
            requests, timeout=context.time_remaining(), metadata=context.invocation_metadata()
        )
        try:
            if headers := tuple(await call.initial_metadata() or ()):
                await context.send_initial_metadata(headers)
            async for reply in call:
                await context.write(reply)
            context.set_trailing_metadata(tuple(await call.trailing_metadata()))
            code = grpc.StatusCode.OK
        except grpc.aio.AioRpcError as error:
            code = error.code()
            trailers = tuple(error.trailing_metadata() or ())
            await context.abort(code, self._kubelet.explain(error).details, trailers)
        finally:
            call.cancel()
            self.observe(_OTHER, code, monotonic() - started)
