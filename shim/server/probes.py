"""/livez, /readyz and /metrics.

A task that dies ends the process, so answering at all is being alive. Neither probe depends on the
API server: restarting the shim would only lose the phases that it still knows.
"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from shim.errors import UsageError

# aiohttp would log a traceback for each malformed request, and anyone can send those.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.CRITICAL)


@asynccontextmanager
async def serve_http(
    host: str, port: int, *, ready: Callable[[], bool], registry: CollectorRegistry
) -> AsyncIterator[None]:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the socket is not being served\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application(handler_args={"logger": _quiet})
    app.add_routes(
        [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"cannot serve HTTP on {host}:{port}: {error}; choose another --http"
            ) from None
        yield
    finally:
        await runner.cleanup()
