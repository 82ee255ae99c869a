"""What a running shim hands over, and that being asked does it no harm."""

import asyncio
import json
import os
import select
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from shim import api
from shim.server.snapshots import AT_ONCE
from shim.sim.apiserver import refusal
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME
from tests.support import exporter
from tests.support.cluster import Live, simulate_cluster
from tests.support.harness import (
    arguments,
    command,
    download,
    eventually,
    free_port,
    pod,
    quick,
    running,
)
from tests.support.nodes import listing

MANIFEST = b"spec: {containers: [{name: app, resources: {limits: {cpu: 1, memory: 1Mi}}}]}"


@asynccontextmanager
async def askable(node, timing=None, **flags):
    port, kubeconfig = free_port(), node.directory / "workstation"
    flags = {**node.flags, "snapshot_port": port, "cgroup_root": node.directory, **flags}
    async with running(flags, timing or quick()) as shim, simulate_cluster(kubeconfig) as cluster:
        cluster.add(NAME, Live(port))

        async def ask(*words, **options):
            where = ("--node", NAME, "--kubeconfig", kubeconfig, "-ojson")
            return json.loads((await command(*words, *where, **options))[1])

        shim.ask, shim.snapshot_port = ask, port
        yield shim


def free(report):
    return {(row["zone"], row["resource"]): row["free"] for row in report["zones"]}


async def served_free(shim, node):
    zones = exporter.free(await shim.allocatable(), await shim.pods(), node.managers.cpus)
    return {(zone, name): left for zone in zones for name, left in zones[zone].items()}


def problems(report):
    return {f["summary"]: f["evidence"][0] for f in report["findings"] if f["check"] == "setup"}


@pytest.mark.parametrize("name", ["zones", "pods", "doctor"])
async def test_a_workstation_gets_the_answer_that_the_node_itself_gives(node, name):
    init = Container("fetch", cpus=3, memory=64 * MI, devices=1, role="init")
    node.run(Pod("loader", (init, Container(cpus=1, memory=64 * MI))))
    async with askable(node) as shim:
        flags = arguments({**node.flags, "cgroup_root": node.directory})
        assert await shim.ask(name) == json.loads((await command(name, "-ojson", *flags))[1])


async def test_a_deleted_pod_that_is_still_listed_is_as_dead_as_the_sockets_say(node):
    async with askable(node) as shim:
        node.api.delete("default", "job")
        await eventually(lambda: shim.metric("terminated_pods"), 0)
        report = await shim.ask("zones")
        assert (free(report), report["caveats"]) == (await served_free(shim, node), [])
        await shim.ask("snapshot", node.directory / "saved")
        assert await shim.exporters.names() == ["web"]
    rows = json.loads((await command("pods", "--from", node.directory / "saved", "-ojson"))[1])
    assert {row["name"]: row["action"] for row in rows["pods"]} == {"job": "drop", "web": "keep"}


async def test_a_static_pod_that_ended_before_the_kubelet_started_keeps_its_reason(node):
    agent = node.finish(node.run(pod("agent", static=True)))
    os.utime(node.flags["kubelet_socket"], (time.time() + 60,) * 2)
    async with askable(node, quick(kubelet_startup=0)) as shim:
        reasons = {row["name"]: row["reason"] for row in (await shim.ask("pods"))["pods"]}
    assert "ended before the kubelet started" in reasons[agent.name]


async def test_a_device_that_has_turned_unhealthy_is_carried_as_on_the_socket(node):
    async with askable(node) as shim:
        await shim.exporters.allocatable()
        node.set_unhealthy("vf3")
        (carrier,) = [each.name for each in await shim.exporters.pods() if "vf3" in str(each)]
        actions = {row["name"]: row["action"] for row in (await shim.ask("pods"))["pods"]}
    assert actions[carrier] == "carry"


async def test_a_pod_that_was_just_bound_is_not_carried_yet_as_on_the_socket(node):
    async with askable(node, quick(binding=3600)) as shim:
        node.admit(pod("new", cpus=1))
        await eventually(shim.exporters.names, ["job", "new", "web"])
        actions = {row["name"]: row["action"] for row in (await shim.ask("pods"))["pods"]}
    assert actions["new"] == "keep"


async def test_a_pod_that_the_stalled_watch_lacks_is_in_the_snapshot(node):
    async with askable(node) as shim:
        node.api.stall()
        node.delete(node.job)
        node.run(Pod("job", (Container("i", cpus=3, memory=MI, role="init"), Container(memory=MI))))
        assert free(await shim.ask("zones")) == await served_free(shim, node)


@pytest.mark.parametrize("staleness", ["5m", "0.1s"])
async def test_old_phases_are_used_as_the_sockets_use_them_and_nothing_is_certain(node, staleness):
    async with askable(node, max_staleness=staleness) as shim:
        node.api.allowed -= {"list", "watch"}
        node.api.drop_watches()
        await eventually(lambda: shim.metric("watch_restarts_total", result="failed"))
        await asyncio.sleep(0.2)
        report = await shim.ask("zones")
        assert free(report) == await served_free(shim, node)
        assert "pod watch has been down" in report["caveats"][0]
        answer = await shim.ask("fit", "-f-", "--topology-policy=none", stdin=MANIFEST)
        assert (answer["admitted"], answer["certain"]) == (True, False)
        assert "answered 403" in problems(await shim.ask("doctor"))["The shim cannot watch pods."]


async def test_without_the_kubelet_a_snapshot_has_the_other_inputs_and_the_cause(node):
    async with askable(node) as shim:
        await node.kubelet.stop()
        files = await download(shim)
        (evidence,) = problems(await shim.ask("doctor")).values()
    assert {"pods.json", "kubelet/cpu_manager_state"} <= files.keys()
    assert ("list.pb" in files, "nothing answers at" in evidence) == (False, True)


async def test_no_secret_is_in_a_served_snapshot(node):
    node.run(Pod("trainer", (Container(devices=1),)))
    path = node.root / "device-plugins/kubelet_internal_checkpoint"
    saved = json.loads(path.read_text())
    saved["Data"]["PodDeviceEntries"][0]["AllocResp"] = "hunter2"
    path.write_text(json.dumps(saved))
    node.api.intercept = lambda *_: asyncio.sleep(0, refusal(500, "InternalError", "hunter2"))
    async with askable(node, sync_timeout="0s") as shim:
        await eventually(lambda: shim.metric("watch_restarts_total", result="failed"))
        files = await download(shim)
    assert b"PodUID" in files["kubelet/device-plugins/kubelet_internal_checkpoint"]
    assert b"answered 500 to 'list pods'" in files["snapshot.json"]
    assert [name for name, data in files.items() if b"hunter2" in data] == []


async def test_the_snapshot_port_is_on_loopback_alone(node):
    async with askable(node) as shim:
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("127.0.0.2", shim.snapshot_port)


async def test_questions_wait_their_turn_and_calls_do_not_wait_for_them(node):
    release = asyncio.Event()

    async def hold_up(verb, _):
        if verb == "get nodes":
            await release.wait()

    async with askable(node) as shim:
        node.api.intercept = hold_up
        questions = asyncio.gather(*(download(shim) for _ in range(20)))
        await eventually(lambda: node.api.requests["get nodes"])
        node.run(pod("new"))
        assert await shim.names() == ["new", "web"]
        assert node.api.requests["get nodes"] == 1
        release.set()
        assert [b'"new"' in files["pods.json"] for files in await questions] == [True] * 20


@pytest.mark.parametrize("patience", [0.2, 3600], ids=["they-lose-it", "they-leave"])
async def test_askers_that_never_read_hold_their_turn_and_no_more(node, patience):
    noise = {"resource_name": "a.io/b", "device_ids": [os.urandom(4 * MI).hex()]}
    app = {"name": "app", "devices": [noise]}
    reply = listing({"name": "web", "namespace": "default", "containers": [app]})
    node.kubelet.listing = lambda: reply
    async with askable(node, quick(unread_snapshot=patience)) as shim, AsyncExitStack() as stack:
        stalled = [stack.enter_context(socket.socket()) for _ in range(AT_ONCE)]
        for each in stalled:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            each.connect(("127.0.0.1", shim.snapshot_port))
            each.sendall(b"GET /snapshot HTTP/1.0\r\n\r\n")
        await eventually(lambda: len(select.select(stalled, [], [], 0)[0]), AT_ONCE)
        question = asyncio.create_task(download(shim))
        if patience > 1:
            await asyncio.sleep(0.5)
            assert not question.done()
            stalled[0].close()
        assert (await question)["list.pb"] == reply


async def test_questions_share_one_wait_for_a_hung_kubelet(node):
    async with askable(node, quick(call=1)) as shim:
        node.kubelet.delay = 3600
        node.kubelet.calls.clear()
        answers = await asyncio.gather(*(download(shim) for _ in range(AT_ONCE + 1)))
    assert [b"in time" in files["snapshot.json"] for files in answers] == [True] * (AT_ONCE + 1)
    assert [method for _, method in node.kubelet.calls].count(api.LIST) == 1
