import asyncio
import ssl
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from tests.support import lab
from tests.support.fleet import CHART, NAME, simulate_fleet


@pytest.fixture(scope="session", autouse=True)
def _api_server():
    with lab.started("api"):
        for overlay in ("namespace", "base"):
            asyncio.run(lab.kubectl("apply", "-k", f"deploy/kustomize/{overlay}"))
        yield


@pytest.fixture
async def https():
    """Starts servers on loopback that have the lab's certificate. Each call returns a port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.DIRECTORY / "tls.crt", lab.DIRECTORY / "tls.key")
    async with AsyncExitStack() as stack:

        async def start(handler):
            runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            return runner.addresses[0][1]

        yield start


@pytest.fixture(scope="module")
def _chart_with_scheduler():
    if lab.MINOR < 25:
        pytest.skip("the chart's scheduler needs 1.25")
    asyncio.run(lab.helm("install", NAME, *CHART))
    yield
    asyncio.run(lab.helm("uninstall", NAME))


@pytest.fixture
async def fleet(_chart_with_scheduler, tmp_path):
    async with simulate_fleet() as fleet:
        fleet.kubeconfig = await lab.kubeconfig_of(f"{NAME}-scheduler", tmp_path / "kubeconfig")
        fleet.heartbeat = 0.2
        yield fleet
        assert fleet.rejected == []
