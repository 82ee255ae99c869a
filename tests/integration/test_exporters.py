"""The exporters' socket over time: bindings, devices that fail, and managers that are off."""

import asyncio
import json

import pytest

from shim.sim import render
from shim.sim.node import NAME
from tests import exporter
from tests.harness import arguments, command, eventually, pod, quick, running


@pytest.fixture
def flags(node):
    return {**node.flags, "kubelet_dir": node.root, "match_scheduler": "dedicated"}


async def free(shim, allocatable=None):
    client = shim.exporters
    cpus = {0: range(8), 1: range(8, 16)}
    return exporter.free(allocatable or await client.allocatable(), await client.pods(), cpus)


def publish_method(node, method):
    attribute = {"name": "nodeTopologyPodsFingerprintMethod", "value": method}
    node.api.topologies = {NAME: {"zones": [], "attributes": [attribute]}}


async def test_a_new_pod_is_listed_from_its_binding_and_carried_once_it_has_settled(node, flags):
    timing = quick(binding=1.5, wake_repeats=())
    async with running(flags, timing, notify_file=node.directory / "notify") as shim:
        new = pod("pulling", cpus=3)
        node.api.put(render.pod_object(new, NAME) | {"status": {"phase": "Pending"}})
        await eventually(lambda: shim.metric("wakeups_total"))
        node.admit(new)
        assert await shim.exporters.names() == ["job", "pulling", "web"]
        await eventually(shim.exporters.names, ["job", "web"])
        await eventually(lambda: shim.metric("wakeups_total"), 3)
        assert (await free(shim))[0]["cpu"] == 2
        assert await shim.names() == ["pulling", "web"]
        assert await shim.metric("free_cpus", zone="0") == 2
        rows = json.loads((await command("pods", "-ojson", *arguments(flags)))[1])["pods"]
    held = {row["name"]: (row["carried_by"], row["listed"][:1]) for row in rows}
    assert held["pulling"] == ("default/web", [{"zone": 0, "resource": "cpu", "amount": 3}])
    assert held["web"] == (None, [{"zone": 0, "resource": "cpu", "amount": 2}])


async def test_a_node_that_cannot_match_shows_in_the_gauge_and_the_log(node, flags, logged):
    async with running(flags, quick(kubelet_startup=0, unmatched=0.2, sample=0.1)) as shim:
        assert await shim.metric("unmatched_seconds") == 0
        node.api.put(render.pod_object(pod("orphan", phase="Running"), NAME))
        await eventually(lambda: logged("now because of default/orphan"))
        await asyncio.sleep(0.3)
        assert await shim.metric("unmatched_seconds") > 0.2
        assert logged("now because of") == 1
        node.api.delete("default", "orphan")
        await eventually(lambda: shim.metric("unmatched_seconds"), 0)


async def test_the_published_method_decides_whether_an_ordinary_pod_may_carry(empty_node):
    node = empty_node
    node.run(pod("agent", memory=0))
    node.admit(pod("pulling", cpus=1))
    publish_method(node, "with-exclusive-resources")
    async with running(node.flags, quick(sample=0.1), match_scheduler="dedicated") as shim:
        assert await shim.exporters.names() == ["agent", "pulling"]
        await eventually(lambda: shim.metric("unmatched_seconds"))
        publish_method(node, "all")
        await eventually(shim.exporters.names, ["agent"])
