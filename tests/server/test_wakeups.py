import asyncio
import time

import pytest

from shim import api
from shim.sim import render
from shim.sim.node import NAME
from tests.support.harness import eventually, failure, pod, quick, running


@pytest.fixture
async def shim(node):
    file, directory = node.directory / "shim/notify", node.root / "pod-resources-shim/nfd"
    timing = quick(binding=3600)
    async with running(node.flags, timing, notify_file=file, notify_dir=directory) as client:
        client.files = (file, directory / "cpu_manager_state")
        yield client


def times(shim):
    return [file.stat().st_mtime_ns for file in shim.files]


def lists(node):
    return [method for _, method in node.kubelet.calls].count(api.LIST)


async def woken(shim, since):
    await eventually(lambda: all(new > old for new, old in zip(times(shim), since, strict=True)))


async def test_each_step_of_a_life_wakes_both_exporters_through_the_same_empty_files(node, shim):
    assert (shim.files[1].parent / "device-plugins").is_dir()
    inodes = [file.stat().st_ino for file in shim.files]
    new = pod("new")
    for step, listed in ((node.admit, 1), (node.start, 1), (node.finish, 0), (node.delete, 0)):
        await asyncio.sleep(0.02)  # File times move in ticks.
        before = times(shim)
        step(new)
        await woken(shim, before)
        assert (await shim.names()).count("new") == listed
    assert [(b.stat().st_ino, b.stat().st_size) for b in shim.files] == [(i, 0) for i in inodes]


async def test_no_signal_comes_before_list_shows_the_change(node, shim):
    before, calls, new = times(shim), len(node.kubelet.calls), pod("new", memory=0)
    node.bind(new)
    await eventually(lambda: len(node.kubelet.calls) > calls + 2)
    assert times(shim) == before
    node.listed["default", "new"] = new
    await woken(shim, before)


async def test_each_step_of_a_life_costs_only_the_exporters_own_list(node, shim):
    new = pod("new", cpus=1)
    await asyncio.sleep(0.02)  # File times move in ticks.
    node.kubelet.calls.clear()
    for step in (node.bind, node.admit, node.start, node.finish, node.delete):
        before = times(shim)
        step(new)
        await woken(shim, before)
        await shim.exporters.call()
    assert lists(node) == 5


async def test_an_exporter_that_came_too_early_is_woken_again(node, shim):
    node.api.allowed.clear()  # No GET can confirm the pod's end.
    before = times(shim)
    await asyncio.sleep(0.02)
    node.finish(node.web)
    await woken(shim, before)
    assert (await shim.exporters.get("web")).containers[0].cpu_ids
    await shim.exporters.call()
    before = times(shim)
    node.api.allowed.add("get")
    await woken(shim, before)
    assert not (await shim.exporters.get("web")).containers[0].cpu_ids


async def test_a_change_made_while_the_kubelet_is_down_is_not_lost(node, shim):
    await node.kubelet.stop()
    before = times(shim)
    await asyncio.sleep(0.02)
    node.finish(node.web)
    await woken(shim, before)
    await failure(shim.exporters.call())
    before = times(shim)
    await asyncio.sleep(0.3)
    assert times(shim) == before
    await node.kubelet.start()
    await woken(shim, before)


async def test_a_burst_is_coalesced_and_its_end_is_signalled(node, shim):
    for number in range(20):
        node.finish(node.run(pod(f"p{number}")))
        await asyncio.sleep(0.005)
    before = times(shim)
    node.finish(node.web)
    await woken(shim, before)
    assert await shim.metric("wakeups_total") < 20


async def test_a_steady_node_is_not_polled(node, shim):
    calls = len(node.kubelet.calls)
    node.api.put(render.pod_object(node.web, NAME))
    await asyncio.sleep(0.3)
    assert len(node.kubelet.calls) == calls
    assert await shim.metric("wakeups_total") == 0


async def test_a_pod_that_is_never_listed_costs_ever_fewer_lists(node, shim):
    node.kubelet.calls.clear()
    node.bind(pod("orphan", memory=0))
    await asyncio.sleep(3)
    assert 2 <= lists(node) <= 15  # At the first pace it would be 30.


async def test_a_restart_of_a_container_wakes_nobody(node, shim):
    calls, restarted = len(node.kubelet.calls), render.pod_object(node.web, NAME)
    restarted["status"]["containerStatuses"][0]["containerID"] = "containerd://another"
    node.api.put(restarted)
    await eventually(lambda: len(node.kubelet.calls) > calls)
    await asyncio.sleep(0.3)
    assert await shim.metric("wakeups_total") == 0


@pytest.mark.parametrize(("match", "signals"), [("off", 1), ("dedicated", 3), ("shared", 3)])
async def test_a_scheduler_with_a_cache_gets_the_signal_again_after_its_resync(
    node, match, signals
):
    file, timing = node.directory / "shim/notify", quick(wake_repeats=(0.3, 0.5))
    async with running(node.flags, timing, notify_file=file, match_scheduler=match) as shim:
        ended = time.time()
        node.kubelet.calls.clear()
        node.finish(node.web)
        await eventually(lambda: shim.metric("wakeups_total"), signals)
        await asyncio.sleep(0.7)
        assert await shim.metric("wakeups_total") == signals
    assert signals == 1 or file.stat().st_mtime > ended + 0.45
    assert lists(node) == 0
