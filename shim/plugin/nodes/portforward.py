"""One HTTP GET from a port on a pod's own loopback, through the API server."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from http import HTTPStatus

import aiohttp

from shim.base.errors import TooLargeError
from shim.kube.apiserver import ApiError, Session, pod_path
from shim.model.pods import PodKey

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERRORS = 0, 1  # Each frame starts with its channel.
_HEAD = re.compile(rb"HTTP/1\.[01] 200 .*?\r\nContent-Length: (\d{1,12})\r\n", re.DOTALL)
_MAX_HEAD = 4096


class ForwardError(Exception):
    """The API server opened the port-forward, but no whole answer came through it."""


async def get(
    api: Session, pod: PodKey, port: int, path: str, *, limit: int, timeout: float
) -> bytearray:
    async with api.client("create pods/portforward", timeout) as client:
        try:
            query = [("ports", str(port))]
            socket = await client.websocket(f"{pod_path(pod)}/portforward", query, _PROTOCOL)
        except aiohttp.WSServerHandshakeError as error:
            raise _refusal(pod, error.status) from None
        try:
            await socket.send_bytes(bytes([_DATA]) + f"GET {path} HTTP/1.0\r\n\r\n".encode())
            async with aclosing(_received(socket)) as stream:
                return await _body(stream, limit)
        except ForwardError as error:
            raise ForwardError(f"port {port} of {pod} {error}; see that pod's log") from None
        finally:
            with suppress(TimeoutError):  # A node that hangs would not say goodbye either.
                await asyncio.wait_for(socket.close(), 1)


async def _received(socket: aiohttp.ClientWebSocketResponse) -> AsyncGenerator[bytes, None]:
    opened = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
            continue
        channel, data = message.data[0], message.data[1:]
        if channel not in opened:  # A channel's first two bytes are the port.
            opened.add(channel)
            data = data[2:]
        if channel == _ERRORS and data:  # The cause comes last.
            raise ForwardError(f"cannot be reached (…{data[-120:].decode(errors='replace')})")
        yield data


async def _body(stream: AsyncIterator[bytes], limit: int) -> bytearray:
    """Read the body up to its Content-Length: a runtime lingers for a second before it closes."""
    data, length = bytearray(), None
    async for chunk in stream:
        data += chunk
        if length is None and (b"\r\n\r\n" in data or len(data) > _MAX_HEAD):
            head, blank, data = data.partition(b"\r\n\r\n")
            if not (found := _HEAD.match(head + blank, 0, _MAX_HEAD)):
                status = head.partition(b"\r")[0][:80].decode(errors="replace")
                raise ForwardError(f"answered '{status}'")
            if (length := int(found[1])) > limit:
                raise TooLargeError(limit)
        if length is not None and len(data) >= length:
            return data
    raise ForwardError("closed the connection before its answer was whole")


def _refusal(pod: PodKey, status: int) -> ApiError:
    answered = f"the API server answered {status} to a port-forward to {pod}"
    causes: dict[int, str] = {
        HTTPStatus.UNAUTHORIZED: f"{answered}; the token or certificate is wrong or has expired",
        HTTPStatus.FORBIDDEN: "you lack the permission to get and create pods/portforward in"
        f" namespace {pod.namespace}; ask to be added to the chart's rbac.askers",
        HTTPStatus.NOT_FOUND: f"{answered}; if that pod has just been replaced, ask again",
    }
    # A 403 would cost a new login for each node.
    is_expired = status == HTTPStatus.UNAUTHORIZED
    return ApiError(
        causes.get(status, f"{answered}; is its kubelet up?"), status if is_expired else 0
    )
