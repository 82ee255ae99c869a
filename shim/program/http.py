"""An HTTP server that its clients cannot make hold much."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing

from aiohttp import web

from shim.base.errors import UsageError

_MAX_CONNECTIONS, _BACKLOG, _MAX_REQUEST_BYTES = 64, 32, 2**15

# aiohttp would log a traceback for each malformed request, and anyone can send those.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.CRITICAL)


@asynccontextmanager
async def serve(
    routes: Iterable[web.RouteDef], address: tuple[str, int], *, flag: str, lifetime: float
) -> AsyncIterator[None]:
    """Each connection carries one request, and lasts `lifetime` seconds at most."""

    async def one_request_only(_: web.Request, response: web.StreamResponse) -> None:
        response.force_close()
        response.headers["Connection"] = "close"

    app = web.Application(handler_args={"logger": _quiet})
    app.on_response_prepare.append(one_request_only)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    host, port = address
    connections = _Connections(runner.server, lifetime)
    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                connections.accept, host or None, port, backlog=_BACKLOG
            )
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"cannot serve HTTP on {host}:{port}: {error}; choose another {flag}"
            ) from None
        with closing(server):
            yield
    finally:
        await runner.cleanup()


class _Connections:
    """A new connection pushes out the oldest, so that idle ones cannot lock the probes out."""

    def __init__(self, server: web.Server, lifetime: float) -> None:
        self._server = server
        self._lifetime = lifetime
        self._recent: deque[tuple[_Connection, asyncio.TimerHandle]] = deque()

    def accept(self) -> "_Connection":
        if len(self._recent) >= _MAX_CONNECTIONS:
            oldest, timer = self._recent.popleft()
            timer.cancel()
            oldest.abort()
        connection = _Connection(self._server())
        timer = asyncio.get_running_loop().call_later(self._lifetime, connection.abort)
        self._recent.append((connection, timer))
        return connection


class _Connection(asyncio.Protocol):
    """Counts the bytes before aiohttp sees them: it keeps what it refuses, in its errors."""

    def __init__(self, handler: web.RequestHandler) -> None:
        self._handler = handler
        self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._handler.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > _MAX_REQUEST_BYTES:
            self.abort()
        else:
            self._handler.data_received(data)

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._handler.connection_lost(exc)

    def abort(self) -> None:
        if self._handler.transport:
            self._handler.transport.abort()
