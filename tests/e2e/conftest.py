import asyncio

import pytest

from tests import lab
from tests.e2e.steps import clear, install, wait
from tests.harness import ROOT, Client


@pytest.fixture(scope="session", autouse=True)
def _cluster():
    with lab.started("up"):
        asyncio.run(_prepare())
        yield


async def _prepare():
    await lab.lab("load", ROOT / "build/image.tar")
    await lab.kubectl("apply", "-k", "deploy/kustomize/namespace")
    await install()


@pytest.fixture(autouse=True)
async def _empty_node():
    yield
    await clear()


@pytest.fixture
async def kubelet():
    async with Client(lab.DIRECTORY / "kubelet.sock") as client:
        yield client


@pytest.fixture
async def shim():
    """The chart's pod, through relays: the holders' socket, with the other as `exporters`."""
    async with (
        Client(lab.DIRECTORY / "holders.sock") as client,
        Client(lab.DIRECTORY / "shim.sock") as client.exporters,
    ):
        await wait(client.names)
        yield client
