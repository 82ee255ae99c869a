"""/livez, /readyz and /metrics.

A task that dies ends the process, so answering at all is being alive. After the first list of pods,
neither probe depends on the API server: a restart would only lose the phases that the shim knows.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from shim.errors import UsageError
from shim.timing import Timing

# Any pod can reach this port. These bound what it can make us hold.
_MAX_CONNECTIONS, _BACKLOG, _MAX_HEADERS, _MAX_HEADER_BYTES = 64, 32, 24, 8190

# aiohttp would log a traceback for each malformed request, and anyone can send those.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.CRITICAL)


@asynccontextmanager
async def serve_http(
    address: tuple[str, int], ready: Callable[[], bool], registry: CollectorRegistry, timing: Timing
) -> AsyncIterator[None]:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if ready():
            return web.Response(text="ok\n")
        return web.Response(
            status=503, text="the sockets are not served yet, or the pods not listed; see the log\n"
        )

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def one_request_only(_: web.Request, response: web.StreamResponse) -> None:
        response.force_close()
        response.headers["Connection"] = "close"

    limits = {
        "max_headers": _MAX_HEADERS,
        "max_field_size": _MAX_HEADER_BYTES,
        "read_bufsize": 2**12,
    }
    app = web.Application(handler_args={"logger": _quiet, **limits})
    app.on_response_prepare.append(one_request_only)
    app.add_routes(
        [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    host, port = address
    connections = _Connections(runner.server, timing.http_connection)
    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                connections.accept, host or None, port, backlog=_BACKLOG
            )
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"cannot serve HTTP on {host}:{port}: {error}; choose another --http"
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
        self._recent: deque[tuple[web.RequestHandler, asyncio.TimerHandle]] = deque()

    def accept(self) -> web.RequestHandler:
        if len(self._recent) >= _MAX_CONNECTIONS:
            oldest, timer = self._recent.popleft()
            timer.cancel()
            _abort(oldest)
        connection = self._server()
        timer = asyncio.get_running_loop().call_later(self._lifetime, _abort, connection)
        self._recent.append((connection, timer))
        return connection


def _abort(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()
