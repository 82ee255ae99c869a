import asyncio
import json
import os
import re
import signal
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from shim.base.kubelet_files import CHECKPOINTS, CPU, MEMORY
from shim.server.standby import is_listening
from shim.sim.managers import MI, Container, Pod
from tests.support.harness import (
    COMMAND,
    arguments,
    command,
    eventually,
    pod,
    process,
    quick,
    running,
)

EVERYTHING = {"cpu", "memory", "devices"}


@pytest.fixture
def loader(node):
    fetch = Container("fetch", cpus=2, memory=128 * MI, devices=1, role="init")
    node.admit(Pod("loader", (fetch, Container())))


@asynccontextmanager
async def reader(node, **more):
    socket = node.directory / "reader.sock"
    flags = {"kubelet_dir": node.root, "checkpoint_socket": socket, **more}
    async with process(*COMMAND, "serve-checkpoints", *arguments(flags)) as child:
        await eventually(lambda: is_listening(socket))
        child.socket = socket
        yield child


@pytest.fixture
async def shim(node, loader):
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
async def test_while_a_file_is_bad_its_last_good_content_stands(node, shim, logged, kind, damage):
    DAMAGE[damage](node.root / kind.path)
    for _ in range(3):
        assert await added(shim) == EVERYTHING
    assert await shim.names() == ["loader", "web"]
    assert logged(f"cannot use {node.root / kind.path}") == 1
    assert await shim.metric("checkpoint_state", checkpoint=kind.name, state="unreadable") == 1
    assert await shim.metric("checkpoint_state", state="ok") == 2
    node.write_checkpoints()
    assert await added(shim) == EVERYTHING


async def test_the_last_good_content_stands_for_a_file_that_goes(node, shim):
    (node.root / MEMORY.path).unlink()
    assert await added(shim) == EVERYTHING


@pytest.mark.parametrize(("damage", "warnings"), [(os.unlink, 0), (DAMAGE["torn"], 1)])
async def test_a_file_that_was_never_good_costs_only_its_own_part(
    node, loader, caplog, damage, warnings
):
    damage(node.root / MEMORY.path)
    async with running(node.flags) as shim:
        assert await added(shim) == {"cpu", "devices"}
    assert [record.levelname for record in caplog.records].count("WARNING") == warnings


async def test_a_root_without_any_checkpoint_is_mentioned_once(node, logged):
    async with running(node.flags, kubelet_dir=node.directory) as shim:
        assert await shim.names() == await shim.names() == ["web"]
    assert logged("is that the kubelet's root?") == 1


async def test_a_file_is_read_again_only_when_it_has_changed(node, shim, monkeypatch):
    reads, original = [], os.open

    def noting(path, *flags, **more):
        reads.append(path)
        return original(path, *flags, **more)

    monkeypatch.setattr(os, "open", noting)

    async def files_read_by_a_call():
        reads.clear()
        await shim.names()
        return [path.name for path in reads]

    await eventually(files_read_by_a_call, [])
    (node.root / CPU.path).touch()
    assert await files_read_by_a_call() == ["cpu_manager_state"]


async def test_the_reader_sends_a_file_again_only_when_it_has_changed(node, loader):
    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path(f"/proc/{child.pid}/io").read_text())[1])

    async def bytes_read_for_a_call():
        before = bytes_read()
        assert await added(shim) == EVERYTHING
        return bytes_read() - before

    async with reader(node) as child, running(node.flags, checkpoint_socket=child.socket) as shim:
        await eventually(bytes_read_for_a_call, 0)
        (node.root / CPU.path).touch()
        assert await bytes_read_for_a_call() >= (node.root / CPU.path).stat().st_size


async def test_the_device_checkpoint_may_be_outside_the_root(node, loader):
    moved = (node.root / "device-plugins").rename(node.directory / "elsewhere")
    async with running(node.flags, kubelet_dir=node.root) as shim:
        assert await added(shim) == {"cpu", "memory"}
    async with running(node.flags, kubelet_dir=node.root, device_plugins_dir=moved) as shim:
        assert await added(shim) == EVERYTHING
    async with (
        reader(node, device_plugins_dir=moved) as child,
        running(node.flags, checkpoint_socket=child.socket) as shim,
    ):
        assert await added(shim) == EVERYTHING


async def test_through_the_reader_each_call_sees_the_files_as_they_are(node, loader):
    def link_to_a_secret(path):
        path.rename(node.directory / "secret")
        path.symlink_to(node.directory / "secret")

    async with reader(node) as child, running(node.flags, checkpoint_socket=child.socket) as shim:
        for damage in (*DAMAGE.values(), link_to_a_secret, os.unlink):
            damage(node.root / CPU.path)
            assert await added(shim) == EVERYTHING
            assert await shim.metric("checkpoint_state", state="ok") == 2
            node.write_checkpoints()
            assert await added(shim) == EVERYTHING
            assert await shim.metric("checkpoint_state", state="ok") == 3
        flags = arguments({**node.flags, "checkpoint_socket": child.socket})
        (found,) = json.loads((await command("pods", "loader", "-ojson", *flags))[1])["pods"]
        assert len(found["hidden"]) == 3


async def test_while_the_reader_is_away_calls_go_on_as_with_unreadable_files(node, loader, logged):
    timing = quick(checkpoint_reader=1)
    async with (
        reader(node) as first,
        running(node.flags, timing, checkpoint_socket=first.socket) as shim,
    ):
        for fault in (signal.SIGSTOP, signal.SIGKILL):
            first.send_signal(fault)
            assert await shim.names() == ["loader", "web"]
            assert await added(shim) == EVERYTHING
            assert await shim.metric("checkpoint_state", state="unreadable") == 3
        assert logged("the checkpoint reader does not answer") == 3
        await first.wait()
        async with reader(node):
            assert await added(shim) == EVERYTHING


async def test_no_confirmation_stands_while_the_reader_is_away(node):
    async with running(
        node.flags, checkpoint_socket=node.directory / "away", sync_timeout="1s"
    ) as shim:
        await eventually(shim.names, ["web"])
        node.api.stall()
        node.delete(node.job)
        node.run(pod("job"))
        assert await shim.names() == ["job", "web"]


async def test_without_the_reader_dead_pods_stay_dropped_and_callers_share_paced_gets(node):
    for each in [node.run(pod(f"done-{number}", memory=MI)) for number in range(24)]:
        node.finish(each)
    node.api.intercept = lambda verb, _: asyncio.sleep(0.02 if verb == "get" else 0)
    away, gap = {"checkpoint_socket": node.directory / "away", "sync_timeout": "1s"}, 0.3

    async def client(number):
        await asyncio.sleep(number * 0.013)
        return [await shim.names() for _ in range(8)]

    async with running(node.flags, quick(lookup_gap=gap, confirmation=5), **away) as shim:
        await eventually(shim.names, ["web"])
        before, began = node.api.requests["get"], time.monotonic()
        assert await asyncio.gather(*map(client, range(4))) == [[["web"]] * 8] * 4
        rounds = (time.monotonic() - began) / gap + 1
        assert node.api.requests["get"] - before <= 25 * rounds


async def test_the_reader_outlasts_the_shim_when_their_pod_stops(node, loader):
    async with reader(node) as child:
        async with running(node.flags, checkpoint_socket=child.socket) as shim:
            child.terminate()
            await asyncio.sleep(0.3)
            assert await added(shim) == EVERYTHING
        assert await child.wait() == 0


async def test_a_successor_waits_for_its_reader(node, shim, logged):
    flags = {**node.flags, "checkpoint_socket": node.directory / "reader.sock"}
    before = shim.path.stat().st_ino
    async with running(flags, sync_timeout="500ms"):
        await eventually(
            lambda: logged("the checkpoint reader does not answer; leaving the socket")
        )
        assert shim.path.stat().st_ino == before
        async with reader(node):
            await eventually(lambda: shim.path.stat().st_ino != before)


@pytest.mark.parametrize(
    "socket", [None, "kubelet/pod-resources/kubelet.sock", "kubelet/cpu_manager_state"]
)
async def test_the_reader_spares_the_kubelets_files(node, socket):
    flags = {"kubelet_dir": node.root, "checkpoint_socket": socket and node.directory / socket}
    status, _, err = await command("serve-checkpoints", *arguments(flags))
    assert (status, "--checkpoint-socket" in err) == (2, True)


async def test_a_link_in_place_of_a_checkpoint_is_not_followed(node):
    path = node.root / MEMORY.path
    path.symlink_to(path.rename(node.directory / "elsewhere"))
    async with running(node.flags) as shim:
        await shim.names()
        assert await shim.metric("checkpoint_state", checkpoint="memory", state="unreadable") == 1
