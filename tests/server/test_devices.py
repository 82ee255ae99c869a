"""A device that the kubelet cannot give never looks free to an exporter."""

import asyncio
import shutil
from pathlib import Path

import grpc
import pytest

from shim import api
from shim.base.kubelet_files import DEVICES
from shim.server.standby import is_listening
from shim.sim import render
from shim.sim.managers import DEVICE, Container, Pod
from tests.support import exporter
from tests.support.harness import eventually, quick, running

RENUMBERED = {0: ["vf0", "vf1", "vf2"], 1: ["vf3", "vf4", "vf5", "vf6"]}


async def free_devices(node, shim, offer):
    """In each zone, for exporters that read `offer` at their start. RTE and NFD have to agree."""
    pods, cpus = await shim.exporters.pods(), node.managers.cpus
    objects = [node.as_object(each) for each in node.listed.values()]
    by_rte, by_nfd = (
        [zone[DEVICE] for zone in zones.values()]
        for zones in (
            exporter.free(offer, pods, cpus),
            exporter.free_by_nfd(offer, pods, cpus, objects),
        )
    )
    assert by_rte == by_nfd
    return by_rte


def on_allocatable(node, action):
    async def intercept(method, _, context):
        return await action(context) if method == api.ALLOCATABLE else None

    node.kubelet.intercept = intercept


async def test_an_allocatable_that_is_slower_than_the_list_is_waited_for(node):
    async with running(node.flags, quick(confirmation=0.1)) as shim:
        offer = await shim.exporters.allocatable()
        on_allocatable(node, lambda _: asyncio.sleep(0.4))
        node.set_unhealthy("vf2", "vf3")
        assert await free_devices(node, shim, offer) == [2, 4]


async def test_an_older_allocatable_does_not_overwrite_a_newer_one(node, shim):
    offer, release = await shim.exporters.allocatable(), asyncio.Event()

    async def answer_late(_):
        node.kubelet.intercept, before = None, node.kubelet.allocatable
        await release.wait()
        return before

    on_allocatable(node, answer_late)
    late = asyncio.create_task(shim.exporters.allocatable())
    await eventually(lambda: node.kubelet.intercept is None)
    node.set_unhealthy("vf3")
    assert await free_devices(node, shim, offer) == [3, 4]
    release.set()
    assert await free_devices(node, shim, await late) == [3, 4]


async def test_no_idle_device_is_free_while_the_kubelet_does_not_tell_their_health(node, logged):
    async with running(node.flags) as shim:
        offer = await shim.exporters.allocatable()
        on_allocatable(node, lambda context: context.abort(grpc.StatusCode.INTERNAL, "broken"))
        node.set_unhealthy("vf3")
        for _ in range(2):
            assert await free_devices(node, shim, offer) == [0, 0]
        assert logged("idle devices count as taken") == 1
        node.kubelet.intercept = None
        assert await free_devices(node, shim, offer) == [3, 4]


async def test_an_allocatable_that_comes_too_late_for_a_list_wakes_the_exporters(node):
    timing, release = quick(call=2, slow_call=0.8, wake_repeats=()), asyncio.Event()

    async def wait(_):
        await release.wait()

    async with running(node.flags, timing, notify_file=node.directory / "notify") as shim:
        offer = await shim.exporters.allocatable()
        on_allocatable(node, wait)
        node.set_unhealthy()
        assert await free_devices(node, shim, offer) == [0, 0]
        release.set()
        await eventually(lambda: shim.metric("wakeups_total"), 1)
        assert await free_devices(node, shim, offer) == [4, 4]


@pytest.mark.parametrize("checkpoint", ["torn", "missing", "off"])
async def test_a_failure_shows_at_once_without_a_usable_device_checkpoint(node, checkpoint):
    def spoil():
        if checkpoint == "torn":
            (node.root / DEVICES.path).write_text("{")
        elif checkpoint == "missing":
            (node.root / DEVICES.path).unlink()

    if checkpoint != "torn":  # Exporters get no List until such a file has been read once.
        spoil()
    async with running(node.flags, checkpoints=checkpoint != "off") as shim:
        offer = await shim.exporters.allocatable()
        await asyncio.sleep(0.02)  # File times move in ticks.
        node.set_unhealthy("vf3")
        spoil()
        assert await free_devices(node, shim, offer) == [3, 4]


async def test_the_death_of_a_device_plugin_shows_though_no_checkpoint_is_written(node):
    async with running(node.flags, quick(allocatable_age=0.2)) as shim:
        offer = await shim.exporters.allocatable()
        node.managers.unhealthy = {f"vf{number}" for number in range(8)}
        node.kubelet.allocatable = render.allocatable(node.managers).SerializeToString()
        await asyncio.sleep(0.2)
        assert await free_devices(node, shim, offer) == [0, 0]


async def test_an_id_that_moves_to_another_zone_leaves_no_free_device_behind(node, shim):
    before = await shim.exporters.allocatable()
    node.set_devices(RENUMBERED)
    offers = before, await shim.exporters.allocatable()
    for offer in offers:
        assert await free_devices(node, shim, offer) == [3, 4]
    node.run(Pod("user", (Container(devices=1),), zones=(1,)))
    for offer in offers:
        assert await free_devices(node, shim, offer) == [3, 3]


async def test_an_id_that_moves_while_a_pod_holds_it_is_not_free_in_its_new_zone(node, shim):
    offer = await shim.exporters.allocatable()
    node.run(Pod("user", (Container(devices=4),)))
    node.set_devices(RENUMBERED)
    assert await free_devices(node, shim, offer) == [0, 3]


async def test_the_known_devices_come_back_with_the_sockets_directory(node):
    directory = Path(node.flags["listen"]).parent
    async with running(node.flags) as shim:
        offer = await shim.exporters.allocatable()
        node.set_unhealthy("vf2", "vf3")
        shutil.rmtree(directory)
        await eventually(lambda: is_listening(node.flags["listen"]))
    async with running(node.flags) as shim:
        assert await free_devices(node, shim, offer) == [2, 4]


async def test_a_successor_knows_the_devices_that_were_offered_after_its_start(node):
    node.set_unhealthy("vf3")
    release = asyncio.Event()

    async def hold_the_pod_list(verb, _):
        if verb == "list":
            await release.wait()

    async with running(node.flags) as first:
        node.api.intercept = hold_the_pod_list
        async with running(node.flags, wait=False) as second:
            await eventually(lambda: node.api.requests["list"], 2)
            node.set_unhealthy()
            offer = await first.exporters.allocatable()
            node.set_unhealthy("vf3")
            release.set()
            await eventually(lambda: second.http("/readyz"), (200, "ok\n"))
            first.stop.set()
            await first.task
            assert await free_devices(node, second, offer) == [3, 4]
