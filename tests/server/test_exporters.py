"""The exporters' socket over time: bindings, devices that fail, and managers that are off."""

import asyncio
import json

import pytest

from shim import api
from shim.api import v1_pb2 as v1
from shim.sim import render
from shim.sim.managers import DEVICE, HUGEPAGES, MI, Container, Pod
from shim.sim.node import NAME
from tests.support import exporter
from tests.support.harness import (
    QUICK,
    arguments,
    command,
    eventually,
    failure,
    pod,
    publish_method,
    quick,
    running,
)
from tests.support.nodes import listing


async def free(shim, allocatable=None):
    client = shim.exporters
    cpus = {0: range(8), 1: range(8, 16)}
    return exporter.free(allocatable or await client.allocatable(), await client.pods(), cpus)


async def test_a_new_pod_is_listed_from_its_binding_and_carried_once_it_has_settled(node):
    timing = quick(binding=1.5, wake_repeats=())
    async with running(node.flags, timing, notify_file=node.directory / "notify") as shim:
        new = node.bind(pod("pulling", cpus=3))
        await eventually(lambda: shim.metric("wakeups_total"))
        node.admit(new)
        assert await shim.exporters.names() == ["job", "pulling", "web"]
        await eventually(shim.exporters.names, ["job", "web"])
        await eventually(lambda: shim.metric("wakeups_total"), 3)
        assert (await free(shim))[0]["cpu"] == 2
        assert await shim.names() == ["pulling", "web"]
        assert await shim.metric("free_cpus", zone="0") == 2
        rows = json.loads((await command("pods", "-ojson", *arguments(node.flags)))[1])["pods"]
    held = {row["name"]: (row["carried_by"], row["listed"][:1]) for row in rows}
    assert held["pulling"] == ("default/web", [{"zone": 0, "resource": "cpu", "amount": 3}])
    assert held["web"] == (None, [{"zone": 0, "resource": "cpu", "amount": 2}])


@pytest.mark.parametrize("bound", ["before the shim's start", "after"])
async def test_a_bound_pod_keeps_the_fingerprints_apart_until_it_is_admitted(node, bound):
    new = pod("new", cpus=3)
    if bound != "after":
        node.bind(new)
    async with running(node.flags) as shim:
        node.bind(new)
        await asyncio.sleep(4 * QUICK.binding)
        assert await shim.exporters.names() == ["job", "new", "web"]
        node.admit(new)
        await eventually(shim.exporters.names, ["job", "web"])
        assert (await free(shim))[0]["cpu"] == 2


async def test_a_pod_that_has_started_no_longer_holds_up_the_carrying_of_another(node):
    node.admit(pod("pulling", cpus=1))
    async with running(node.flags, quick(binding=3600)) as shim:
        new = node.admit(node.bind(pod("new", cpus=1)))
        await eventually(shim.exporters.names, ["job", "new", "pulling", "web"])
        node.start(new)
        await eventually(shim.exporters.names, ["job", "new", "web"], timeout=5)
        assert (await free(shim))[0]["cpu"] == 3


async def test_a_reply_that_is_older_than_an_admission_does_not_match(node):
    """The reply lists the pod before it has its CPUs, and is under way while the pod starts."""
    node.admit(pod("pulling", cpus=1))
    async with running(node.flags) as shim:
        new = node.listed["default", "new"] = node.bind(pod("new", cpus=3))
        node.kubelet.delay, calls = 0.5, len(node.kubelet.calls)
        names = asyncio.create_task(shim.exporters.names())
        await eventually(lambda: len(node.kubelet.calls) > calls)
        node.run(new)
        assert "pulling" in await names


@pytest.mark.parametrize("released", [False, True])
async def test_a_failed_pod_whose_container_runs_is_kept_though_the_kubelet_omits_it(
    node, released
):
    node.lists_terminated = False
    failed = node.run(pod("failed", cpus=3))
    still_running = node.as_object(failed)
    still_running["status"]["phase"] = failed.phase = "Failed"
    node.api.put(still_running)
    if released:
        node.managers.collect()
        node.write_checkpoints()
    async with running(node.flags) as shim:
        assert await shim.exporters.names() == ["failed", "job", "web"]
        assert await shim.names() == (["web"] if released else ["failed", "web"])
        assert (await free(shim))[0]["cpu"] == (5 if released else 2)


async def test_a_node_that_cannot_match_shows_in_the_gauge_and_the_log(node, logged):
    async with running(node.flags, quick(kubelet_startup=0, unmatched=0.2, sample=0.1)) as shim:
        await shim.exporters.call()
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
    async with running(node.flags, quick(sample=0.1)) as shim:
        assert await shim.exporters.names() == ["agent", "pulling"]
        await eventually(lambda: shim.metric("unmatched_seconds"))
        publish_method(node, "all")
        await eventually(shim.exporters.names, ["agent"])


async def test_a_device_that_fails_is_not_free_even_after_the_shim_restarts(node):
    node.run(Pod("user", (Container(devices=1),)))
    async with running(node.flags) as shim:
        offer = await shim.exporters.allocatable()
        for unhealthy, left in ((["vf3"], 2), (["vf0"], 3), (["vf0", "vf2", "vf3"], 1)):
            node.set_unhealthy(*unhealthy)
            assert (await free(shim, offer))[0][DEVICE] == left
            assert (await free(shim))[0][DEVICE] == left
        assert await shim.call(api.ALLOCATABLE) == node.kubelet.allocatable
        assert not (await shim.get("web")).containers[0].devices
    async with running(node.flags) as shim:
        assert (await free(shim, offer))[0][DEVICE] == 1
        offer = await shim.exporters.allocatable()
        node.set_unhealthy()
        assert (await free(shim, offer))[0][DEVICE] == 3


@pytest.mark.parametrize(("method", "left"), [("all", 3), ("with-exclusive-resources", 4), ("", 4)])
async def test_what_is_unavailable_never_adds_a_pod_to_a_fingerprint(empty_node, method, left):
    node = empty_node
    node.run(pod("agent", memory=0))
    if method:
        publish_method(node, method)
    async with running(node.flags) as shim:
        node.set_unhealthy("vf0")
        assert (await free(shim))[0][DEVICE] == left


async def test_nfd_charges_a_device_to_both_of_its_zones(node):
    def groups(*ids):
        return [
            {"resource_name": DEVICE, "device_ids": [id_], "topology": {"nodes": [{"ID": zone}]}}
            for id_ in ids
            for zone in (0, 1)
        ]

    offered = render.allocatable(node.managers)
    offered.MergeFrom(v1.AllocatableResourcesResponse(devices=groups("wide-a", "wide-b")))
    node.kubelet.allocatable = offered.SerializeToString()
    web = render.entry(node.web)
    web.containers[0].MergeFrom(v1.ContainerResources(devices=groups("wide-a")))
    node.kubelet.listing = lambda: listing(web)
    objects = [render.pod_object(each, NAME) for each in (node.web, node.job)]
    async with running(node.flags) as shim:
        replies = await shim.exporters.allocatable(), await shim.exporters.pods()
    by_nfd = exporter.free_by_nfd(*replies, node.managers.cpus, objects)
    assert [zone[DEVICE] for zone in by_nfd.values()] == [5, 5]
    assert exporter.free(*replies, node.managers.cpus) == by_nfd


async def test_nfd_counts_a_device_that_has_taken_the_place_of_another(node):
    node.set_unhealthy("vf0")
    async with running(node.flags) as shim:
        offer = await shim.exporters.allocatable()
        node.set_unhealthy("vf1")
        user = node.run(Pod("user", (Container(devices=3),)))
        await eventually(shim.exporters.names, ["job", "user", "web"])
        pods = await shim.exporters.pods()
        for told in (offer, await shim.exporters.allocatable()):
            objects = [render.pod_object(each, NAME) for each in (node.web, node.job, user)]
            assert exporter.free_by_nfd(told, pods, node.managers.cpus, objects)[0][DEVICE] == 0
            assert (await free(shim, told))[0][DEVICE] == 0


async def test_exporters_are_woken_once_the_method_lets_a_pod_carry(empty_node):
    node = empty_node
    node.run(pod("agent", memory=0))
    timing = quick(sample=0.1, wake_repeats=())
    async with running(node.flags, timing, notify_file=node.directory / "notify") as shim:
        await shim.exporters.call()
        node.set_unhealthy("vf0")
        await eventually(lambda: shim.metric("wakeups_total"), 1)
        publish_method(node, "all")
        await eventually(lambda: shim.metric("wakeups_total"), 2)
        assert (await free(shim))[0][DEVICE] == 3


def turn_off(node, *, policy_too=True):
    offered = v1.AllocatableResourcesResponse.FromString(node.kubelet.allocatable)
    node.kubelet.allocatable = v1.AllocatableResourcesResponse(
        devices=offered.devices
    ).SerializeToString()
    node.kubelet.listing = lambda: listing({"namespace": "default", "name": "web"})
    if policy_too:
        (node.root / "cpu_manager_state").write_text('{"policyName":"none","defaultCpuSet":""}')
        (node.root / "memory_manager_state").write_text('{"policyName":"None","machineState":{}}')


async def test_what_the_kubelet_does_not_align_is_plentiful_in_every_zone(node):
    turn_off(node)
    async with running(node.flags) as shim:
        zones = await free(shim)
        assert await shim.call(api.ALLOCATABLE) == node.kubelet.allocatable
    for zone in (0, 1):
        assert zones[zone]["cpu"] >= 10 * 16
        assert zones[zone]["memory"] == zones[zone][HUGEPAGES] > 1000 * 4096 * MI
        assert zones[zone][DEVICE] == 4


async def test_an_empty_allocatable_alone_does_not_show_that_a_manager_is_off(node):
    turn_off(node, policy_too=False)
    async with running(node.flags) as shim:
        assert (await failure(shim.exporters.call(api.ALLOCATABLE, timeout=1)))[0] == "UNAVAILABLE"
    async with running(node.flags, quick(kubelet_startup=0)) as shim:
        assert await free(shim) == {0: {DEVICE: 4}, 1: {DEVICE: 4}}


async def test_an_exporter_waits_for_the_policies_while_the_reader_is_away(node):
    turn_off(node)
    away = {"checkpoint_socket": node.directory / "away", "sync_timeout": "0s"}
    async with running(node.flags, **away) as shim:
        code, text = await failure(shim.exporters.allocatable())
    assert (code, "aligns cpu or memory" in text) == ("UNAVAILABLE", True)


async def test_an_exporter_waits_for_the_policies_while_a_checkpoint_is_torn(node):
    turn_off(node)
    (node.root / "memory_manager_state").write_text("{")
    async with running(node.flags) as shim:
        code, text = await failure(shim.exporters.allocatable())
    assert (code, "aligns memory" in text) == ("UNAVAILABLE", True)


async def test_doctor_finds_an_exporter_that_publishes_no_unaligned_cpus_or_memory(node):
    turn_off(node)
    policy = {"name": "topologyManagerPolicy", "value": "single-numa-node"}
    zones = [{"name": "node-0", "resources": [{"name": DEVICE, "available": "4"}]}]
    node.api.topologies = {NAME: {"zones": zones, "attributes": [policy]}}
    report = json.loads((await command("doctor", "-ojson", *arguments(node.flags)))[1])
    assert "No published zone has cpu or memory." in [f["summary"] for f in report["findings"]]
