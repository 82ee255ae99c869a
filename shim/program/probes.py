"""/livez, /readyz and /metrics.

A task that dies ends the process, so answering at all is being alive. After the first list of pods,
neither probe depends on the API server: a restart would only lose the phases that the shim knows.
"""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest


def routes(why_not_ready: Callable[[], str], registry: CollectorRegistry) -> list[web.RouteDef]:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if why := why_not_ready():
            return web.Response(status=503, text=f"{why}; see the log\n")
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    return [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
