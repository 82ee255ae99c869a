"""A kubelet that answers within the deadline is enough, though two calls in a row do not fit."""

import asyncio
from pathlib import Path

import pytest

from shim.sim.managers import DEVICE
from tests.support import exporter
from tests.support.harness import eventually, failure, quick, running

TIMING = quick(call=2.3, confirmation=0.5)
DELAY = 1.2


async def test_an_exporter_starts_and_sees_devices_fail(node):
    async with running(node.flags, TIMING) as shim:
        node.kubelet.delay = DELAY
        offer = await shim.exporters.allocatable()
        node.set_unhealthy("vf2", "vf3")
        zones = exporter.free(offer, await shim.exporters.pods(), node.managers.cpus)
    assert [zone[DEVICE] for zone in zones.values()] == [2, 4]


async def test_get_and_the_v1alpha1_list_are_answered(node):
    async with running(node.flags, TIMING) as shim:
        node.kubelet.delay = DELAY
        found, (listed,) = await asyncio.gather(shim.get("web"), shim.alpha())
    assert found.name == listed.name == "web"


async def test_a_successor_takes_over(node):
    socket = Path(node.flags["listen"])
    async with running(node.flags, TIMING):
        node.kubelet.delay, first = DELAY, socket.stat().st_ino
        async with running(node.flags, TIMING, wait=False) as successor:
            await eventually(lambda: socket.stat().st_ino != first, timeout=10)
            assert await successor.names() == ["web"]


@pytest.mark.parametrize("slow", ["kubelet", "API server"])
async def test_a_missed_deadline_is_blamed_on_the_kubelet_only_if_it_has_not_answered(node, slow):
    async with running(node.flags, quick(confirmation=30)) as shim:
        node.finish(node.web)
        await eventually(lambda: shim.metric("terminated_pods"), 2)
        if slow == "kubelet":
            node.kubelet.delay = 3
        else:
            node.api.intercept = lambda *_: asyncio.sleep(3)
        code, text = await failure(shim.call(timeout=1))
    assert code == "DEADLINE_EXCEEDED"
    assert text.startswith("the kubelet has answered") == (slow == "API server")
