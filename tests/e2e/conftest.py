import asyncio
import shutil
import subprocess

import pytest

from tests.e2e.states import STATES, set_broken, set_memory_manager
from tests.e2e.steps import clear, install, wait
from tests.support import lab
from tests.support.harness import ROOT, Client


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Keeps the logs of a failure, and shows their ends: a CI run leaves only its output."""
    report = yield
    if report.failed and lab.DIRECTORY.exists():
        kept = ROOT / "build/failures" / lab.VERSION / f"{item.name}-{report.when}"
        shutil.rmtree(kept, ignore_errors=True)
        subprocess.run([lab.SCRIPT, "logs", kept], check=False)
        (kept / "test").write_text(f"{report.longreprtext}\n{report.caplog}")
        shims = sorted(kept.glob("shims/*-shim-[0-9].log"), key=lambda path: path.stat().st_mtime)
        for path in (*kept.glob("kubelet"), kept / "cluster", *shims[-2:]):
            lines = path.read_text(errors="replace").splitlines()[-40:]
            report.sections.append((str(path), "\n".join(line[:300] for line in lines)))
    return report


@pytest.fixture(scope="session", autouse=True)
def _cluster():
    with lab.started("up"):
        asyncio.run(_prepare())
        yield


async def _prepare():
    await lab.lab("load", ROOT / "build/image.tar")
    await lab.kubectl("apply", "-k", "deploy/kustomize/namespace")
    credentials = "kubeconfig config.json pki/key"  # As on OpenShift, AKS and GKE.
    await lab.lab("exec", f"cd /var/lib/kubelet && echo open-sesame | tee {credentials}")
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


@pytest.fixture(params=STATES)
async def state(request):
    if request.param == "no-memory-manager":
        await set_memory_manager("None")
    await STATES[request.param]()
    yield request.param
    await clear()
    await set_broken([])
    if request.param == "no-memory-manager":
        await set_memory_manager("Static")
