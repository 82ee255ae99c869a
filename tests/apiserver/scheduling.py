"""The real kube-scheduler and the extender, with the chart's configuration and its role."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp
import yaml
from aiohttp import web

from shim.program.flags import resolve
from shim.scheduler import process
from tests.support import lab
from tests.support.fleet import NAME, PODS, kube_scheduler
from tests.support.harness import Client, eventually, free_port, quick


@asynccontextmanager
async def extending(fleet, port, kubeconfig=None, *, without_state=0, flags=None, **timing):
    """The extender runs in this process, with short intervals. Yields a client of its metrics."""
    probes, stop = Client("", free_port()), asyncio.Event()
    flags = {"daemonset": f"{lab.NAMESPACE}/{NAME}", "extender_port": port, **(flags or {})}
    flags |= {"kubeconfig": kubeconfig or fleet.kubeconfig, "http": f"127.0.0.1:{probes.port}"}
    intervals = quick(state_backoff=(0.05, 0.2), **timing)
    task = asyncio.create_task(process.run(resolve(flags, environ={}), stop, intervals))

    async def has_started():
        with suppress(aiohttp.ClientError):
            is_ready = (await probes.http("/readyz"))[0] == 200
            return is_ready and await probes.metric("extender_nodes_without_state") == without_state

    probes.verbs_port = port
    try:
        await eventually(has_started)
        yield probes
    finally:
        stop.set()
        await task


@asynccontextmanager
async def scheduling(fleet, *arguments, **options):
    port = free_port()
    async with (
        extending(fleet, port, *arguments, **options) as probes,
        kube_scheduler(fleet.kubeconfig, port),
    ):
        yield probes


async def is_told(fleet, name, text):
    async def has_it():
        told = await fleet.cause(name)
        return text in told or told

    await eventually(has_it, True, interval=0.05)


def placed(fleet, *names):
    return eventually(lambda: sorted(fleet.placed.keys() & {*names}), sorted(names), timeout=60)


async def run_in_turn(fleet, *pods, node="n"):
    """Each is a name, what it asks for and more fields. They bypass the scheduler."""

    async def phase(name):
        return (await fleet.call("GET", f"{PODS}/{name}"))["status"]["phase"]

    for name, ask, more in pods:
        await fleet.submit(name, ask, nodeName=node, **more)
        await eventually(partial(phase, name), "Running")


async def add_nodes(fleet, number=4):
    await asyncio.gather(*(fleet.add(f"n{n}") for n in range(number)))


@asynccontextmanager
async def relay(fleet, intercept):
    """Yields a kubeconfig whose requests go to `intercept`, with a way to pass them on."""
    config = yaml.safe_load(fleet.kubeconfig.read_text())
    context = ssl.create_default_context(cafile=lab.DIRECTORY / "tls.crt")
    server = config["clusters"][0]["cluster"]["server"]

    async def handle(request):
        body = await request.read()

        async def forward(on_chunk=lambda: asyncio.sleep(0), *, answer=True):
            headers = {
                k: v for k, v in request.headers.items() if k in ("Authorization", "Content-Type")
            }
            async with session.request(
                request.method, request.rel_url, data=body, headers=headers
            ) as reply:
                response = web.StreamResponse(status=reply.status)
                if answer:
                    await response.prepare(request)
                    async for chunk in reply.content.iter_any():
                        await on_chunk()
                        await response.write(chunk)
                return response

        return await intercept(request, forward)

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    path = fleet.kubeconfig.with_name("relayed")
    path.write_text(yaml.safe_dump(config))
    async with aiohttp.ClientSession(
        server, connector=aiohttp.TCPConnector(ssl=context)
    ) as session:
        try:
            yield path
        finally:
            await runner.cleanup()
