import logging
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from shim.cli import process
from shim.cli.main import main

process.prepare()  # Many tests run the server in this process.
pytest.register_assert_rewrite("tests.support.harness")

from tests.support.harness import pod, running  # noqa: E402
from tests.support.simulation import simulate  # noqa: E402

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    """No test may find the developer's own cluster."""
    for name in os.environ:
        if name.startswith(("PODRESOURCES_SHIM_", "KUBE", "NODE_NAME", "NO_COLOR", "FORCE_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))


@pytest.fixture(autouse=True)
def _capture_info(caplog):
    caplog.set_level(logging.INFO, "shim")


@pytest.fixture
async def empty_node():
    async with simulate() as node:
        node.kubelet.rate_limited = False
        yield node


@pytest.fixture
def node(empty_node):
    """A node on which `web` runs and `job` has finished."""
    empty_node.web = empty_node.run(pod("web", cpus=2))
    empty_node.job = empty_node.finish(empty_node.run(pod("job")))
    return empty_node


@pytest.fixture
async def shim(node):
    async with running(node.flags) as client:
        yield client


@pytest.fixture
def logged(caplog):
    def count(text):
        records = caplog.get_records("setup") + caplog.records
        return sum(text in record.getMessage() for record in records)

    return count


@pytest.fixture
def in_process(capsys):
    """Like harness.command without the cost of a process, for commands that read a snapshot."""
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *words: (main([*map(str, words)]), *capsys.readouterr())
    signal.signal(signal.SIGTERM, handler)
