import logging
import signal

import pytest

from shim.cli.main import main
from shim.sim.node import simulate
from tests.harness import pod, running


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
