"""The process and its socket."""

import asyncio
import errno
import json
import os
import re
import signal
import socket
import stat
from pathlib import Path
from shutil import rmtree

import pytest

from shim.base.errors import FaultError
from shim.server.listener import Listener
from shim.server.notifier import Notifier
from shim.server.podwatch import PodWatch
from shim.sim import render
from shim.sim.node import NAME
from tests.support.harness import (
    COMMAND,
    Client,
    arguments,
    eventually,
    forbid_look_ups,
    free_port,
    holders_socket,
    pod,
    polling,
    process,
    quick,
    running,
    serving,
)

BOTH = ["holders/kubelet.sock", "kubelet.sock"]


def sockets_in(directory):
    found = filter(Path.is_socket, directory.rglob("*"))
    return sorted(str(path.relative_to(directory)) for path in found)


async def test_the_socket_appears_with_its_mode_and_group_and_sigterm_exits_0(node):
    group = 4242 if os.geteuid() == 0 else os.getgid()
    flags = {**node.flags, "socket_mode": "0660", "socket_group": group}
    async with serving(flags) as child:
        for found in (Path(flags["listen"]).stat(), holders_socket(flags["listen"]).stat()):
            assert (stat.S_IMODE(found.st_mode), found.st_gid) == (0o660, group)
        child.terminate()
        assert await child.wait() == 0
    assert sockets_in(Path(flags["listen"]).parent) == []


async def test_the_default_mode_is_the_kubelets(shim):
    assert stat.S_IMODE(shim.path.stat().st_mode) == 0o600


async def test_sockets_may_have_the_longest_and_oddest_names(node):
    await node.kubelet.stop()
    node.kubelet.socket = node.directory / "a %41?b#c" / "k"
    await node.kubelet.start()
    listen = node.directory / ("d" * (104 - len(str(node.directory)))) / "s"
    assert len(str(listen)) == 107
    async with running(node.flags, listen=f"unix://{listen}", match_scheduler="shared") as shim:
        assert await shim.exporters.names() == ["web"]


async def test_a_surge_update_fails_no_call_and_leaks_no_pod(node):
    flags = {**node.flags, "match_scheduler": "shared"}
    async with serving(flags) as old, Client(flags["listen"]) as steady:

        async def reconnecting():
            async with Client(holders_socket(steady.path)) as client:
                return await client.names()

        async with (
            polling(steady.names, 0) as first,
            polling(reconnecting, 0) as second,
            serving(flags),
        ):
            old.terminate()
            assert await old.wait() == 0
            await asyncio.sleep(0.3)
            results = [result for *_, result in first + second]
    assert len(results) > 50
    assert [result for result in results if result != ["web"]] == []


@pytest.mark.parametrize("lacking", ["list", "look-ups", "kubelet", "trust"])
async def test_a_successor_leaves_the_socket_alone_until_it_can_filter(node, logged, lacking):
    upstream = node.directory / "upstream"
    async with running(node.flags, quick(kubelet_startup=0)) as old:
        before = old.path.stat().st_ino
        await eventually(lambda: node.api.watching)
        if lacking == "list":
            node.api.allowed.remove("list")
        if lacking == "look-ups":
            node.api.intercept = forbid_look_ups
        if lacking != "kubelet":
            upstream.symlink_to(node.kubelet.socket)
        if lacking == "trust":
            node.api.put(render.pod_object(pod("unlisted", phase="Running"), NAME))
        async with running(node.flags, kubelet_socket=upstream, sync_timeout="500ms") as new:
            await eventually(lambda: logged("leaving the socket"))
            await asyncio.sleep(0.3)
            assert (await new.http("/readyz"))[0] == 503
            assert old.path.stat().st_ino == before

            node.api.allowed.add("list")
            node.api.intercept = None
            if lacking == "kubelet":
                upstream.symlink_to(node.kubelet.socket)
            if lacking == "trust":
                node.api.delete("default", "unlisted")
            await eventually(lambda: old.path.stat().st_ino != before)
            assert await new.names() == ["web"]


async def test_a_rollout_that_is_undone_fails_no_call(node):
    async with serving(node.flags), Client(holders_socket(node.flags["listen"])) as steady:
        async with polling(steady.names) as calls, serving(node.flags) as newer:
            await asyncio.sleep(2.5)  # The client has moved to it.
            newer.terminate()
            assert await newer.wait() == 0
            await asyncio.sleep(0.3)
        assert sockets_in(steady.path.parent.parent) == BOTH
    assert [result for *_, result in calls if result != ["web"]] == []


async def test_the_old_shim_serves_until_a_stalled_successor_does(node):
    async def names():
        async with Client(holders_socket(node.flags["listen"])) as client:
            return await client.names(timeout=1)

    async with serving(node.flags) as old, serving(node.flags) as new:
        new.send_signal(signal.SIGSTOP)
        old.terminate()
        await eventually(names, ["web"])
        async with polling(names, 0.1) as calls:
            await asyncio.sleep(5)
            assert old.returncode is None
            new.send_signal(signal.SIGCONT)
            assert await old.wait() == 0
        assert await names() == ["web"]
    assert [result for *_, result in calls if result != ["web"]] == []


async def test_the_old_shim_waits_for_a_stalled_successor_only_for_its_grace_period(node):
    async with running(node.flags, quick(handover=0.5)) as old, serving(node.flags) as new:
        new.send_signal(signal.SIGSTOP)
        old.stop.set()
        await asyncio.wait_for(old.task, 20)
        new.send_signal(signal.SIGCONT)
        await eventually(old.names, ["web"])


@pytest.mark.parametrize("delay", [0, 0.1, 0.3, 0.6])
async def test_sigterm_during_start_up_is_never_lost(node, delay):
    async with process(*COMMAND, "serve", *arguments(node.flags)) as child:
        status = Path(f"/proc/{child.pid}/status")
        await eventually(
            lambda: int(re.search(r"SigCgt:\t(\w+)", status.read_text())[1], 16) >> 14 & 1
        )
        await asyncio.sleep(delay)
        child.terminate()
        assert await asyncio.wait_for(child.wait(), 30) == 0


async def test_a_directory_that_has_become_read_only_costs_one_line(node, logged, monkeypatch):
    def refuse(path, **_):
        raise OSError(errno.EROFS, "Read-only file system")

    async with running(node.flags) as shim:
        monkeypatch.setattr(Path, "unlink", refuse)
    assert logged(f"cannot clear {shim.path}: [Errno 30] Read-only file system") == 1


async def test_log_lines_that_nobody_reads_are_dropped_and_counted(node):
    for number in range(4000):
        node.reject(pod(f"rejected-{number}-{'x' * 200}"), "OutOfcpu")
    unread, pipe = os.pipe()
    port = free_port()
    async with (
        serving({**node.flags, "http": f"127.0.0.1:{port}"}, stderr=pipe) as child,
        Client(holders_socket(node.flags["listen"]), port) as shim,
    ):
        await eventually(shim.names, ["web"])
        assert await shim.metric("log_lines_dropped_total") > 1000
        child.terminate()
        assert await child.wait() == 0
    os.close(unread)
    os.close(pipe)


async def test_the_socket_is_taken_back_from_a_successor_that_dies(node, shim):
    async with serving(node.flags):
        pass
    await eventually(shim.names, ["web"])


async def test_a_restart_after_sigkill_leaves_no_litter(node):
    directory = Path(node.flags["listen"]).parent
    async with serving(node.flags):
        pass
    with socket.socket(socket.AF_UNIX) as half_published:
        half_published.bind(str(directory / ".podresources-shim-0badf00d"))
    async with serving(node.flags), Client(holders_socket(node.flags["listen"])) as shim:
        assert await shim.names() == ["web"]
        assert sockets_in(directory) == BOTH


@pytest.mark.parametrize("remove", [Path.unlink, lambda path: rmtree(path.parent)])
async def test_a_deleted_socket_comes_back(shim, remove):
    for _ in range(2):
        remove(shim.path)
        await eventually(shim.path.exists)
        async with Client(shim.path) as client:
            assert await client.names() == ["web"]
    assert [path.name for path in shim.path.parent.iterdir()] == ["kubelet.sock"]


@pytest.mark.parametrize(
    ("owner", "task"), [(PodWatch, "run"), (Notifier, "run"), (Listener, "keep")]
)
async def test_a_task_that_dies_ends_the_shim(node, monkeypatch, owner, task):
    original, crash = getattr(owner, task), asyncio.Event()

    async def doomed(self):
        work = asyncio.create_task(original(self))
        await crash.wait()
        work.cancel()
        raise RuntimeError("a bug")

    async def serve_until_the_crash():
        async with running(node.flags) as shim:
            crash.set()
            await asyncio.wait([shim.task])

    monkeypatch.setattr(owner, task, doomed)
    with pytest.raises(FaultError, match="died"):
        await serve_until_the_crash()
    assert not Path(node.flags["listen"]).exists()


@pytest.mark.parametrize("style", ["text", "json"])
async def test_names_cannot_forge_log_lines(node, style):
    node.finish(node.run(pod("a\nb\x1b[2J\u202e")))
    environment = {**os.environ, "PODRESOURCES_SHIM_LOG_FORMAT": style}
    async with serving(node.flags, env=environment) as child:
        child.send_signal(signal.SIGINT)
        lines = (await child.communicate())[1].decode().splitlines()
    assert child.returncode == 0
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)
    if style == "json":
        assert "default/a\nb\x1b[2J\u202e" in [json.loads(line).get("pod") for line in lines]
