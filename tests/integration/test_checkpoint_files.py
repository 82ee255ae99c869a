import os

import pytest

from shim.kubelet_files import CHECKPOINTS, CPU, MEMORY
from shim.sim.managers import MI, Container, Pod
from shim.sources import checkpoint_files
from tests.harness import eventually, running


@pytest.fixture
async def shim(node):
    fetch = Container("fetch", cpus=2, memory=128 * MI, devices=1, role="init")
    node.admit(Pod("loader", (fetch, Container())))
    async with running(node.flags, kubelet_dir=node.root) as client:
        yield client


async def added(shim):
    fetch = (await shim.get("loader")).containers[1]
    found = {"cpu": fetch.cpu_ids, "memory": fetch.memory, "devices": fetch.devices}
    return {kind for kind, held in found.items() if held}


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "empty": lambda path: path.write_text(""),
    "shape": lambda path: path.write_text('{"version": 9}'),
    "deep": lambda path: path.write_text("[" * 100_000),
    "large": lambda path: os.truncate(path, 2**33),
    "pipe": replace_with_pipe,
}


@pytest.mark.parametrize("kind", CHECKPOINTS, ids=lambda kind: kind.name)
@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_bad_file_turns_off_only_its_own_correction(node, shim, logged, kind, damage):
    everything = {"cpu", "memory", "devices"}
    DAMAGE[damage](node.root / kind.path)
    for _ in range(3):
        assert await added(shim) == everything - {kind.name}
    assert await shim.names() == ["loader", "web"]
    assert logged(f"cannot use {node.root / kind.path}") == 1
    assert await shim.metric("checkpoint_state", checkpoint=kind.name, state="unreadable") == 1
    assert await shim.metric("checkpoint_state", state="ok") == 2
    node.write_checkpoints()
    assert await added(shim) == everything


async def test_a_missing_file_is_normal(node, shim, caplog):
    caplog.clear()
    (node.root / MEMORY.path).unlink()
    assert await added(shim) == {"cpu", "devices"}
    assert not caplog.records


async def test_a_root_without_any_checkpoint_is_mentioned_once(node, logged):
    async with running(node.flags, kubelet_dir=node.directory) as shim:
        assert await shim.names() == await shim.names() == ["web"]
    assert logged("is that the kubelet's root?") == 1


async def test_a_file_is_read_again_only_when_it_has_changed(node, shim, monkeypatch):
    reads, original = [], checkpoint_files.read_file
    monkeypatch.setattr(checkpoint_files, "read_file", lambda p: reads.append(p) or original(p))

    async def files_read_by_a_call():
        reads.clear()
        await shim.names()
        return [path.name for path in reads]

    await eventually(files_read_by_a_call, [])
    (node.root / CPU.path).touch()
    assert await files_read_by_a_call() == ["cpu_manager_state"]
