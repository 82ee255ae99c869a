"""The gauges for each zone, and what tells whether the shim is helping."""

import time

from shim.sim.managers import DEVICE, MI, Container, Pod
from tests.support.harness import arguments, command, eventually, pod, quick, running


async def gauges(shim, unit, **labels):
    return [
        await shim.metric(f"{kind}_{unit}", **labels)
        for kind in ("allocatable", "free", "kubelet_free")
    ]


async def test_the_zones_gauges_follow_a_node_that_no_exporter_calls(node):
    async with running(node.flags, quick(sample=0.2), kubelet_dir=node.root) as shim:
        memory = [2048 * MI, 1984 * MI, 1920 * MI]
        await eventually(lambda: gauges(shim, "memory_bytes", zone="0", resource="memory"), memory)
        node.run(
            Pod(
                "loader",
                (Container("i", cpus=6, devices=3, role="init"), Container(cpus=1)),
                zones=(1,),
            )
        )
        await eventually(lambda: gauges(shim, "cpus", zone="1"), [8, 2, 7])
        assert await gauges(shim, "devices", zone="1", resource=DEVICE) == [4, 1, 4]
        assert "loader" not in (await shim.http("/metrics"))[1]

        await node.kubelet.stop()
        await eventually(lambda: gauges(shim, "cpus"), [0, 0, 0])


async def test_a_scrape_calls_nobody(node):
    async with running(node.flags, quick(sample=3600)) as shim:
        await eventually(lambda: node.api.watching)
        before = len(node.kubelet.calls), node.api.requests.total()
        for _ in range(20):
            assert await gauges(shim, "cpus", zone="0") == [7, 5, 5]
        assert (len(node.kubelet.calls), node.api.requests.total()) == before


async def test_only_a_clients_list_counts_as_the_last_one(node):
    async with running(node.flags, quick(sample=0.05)) as shim:
        await command("doctor", *arguments(node.flags))
        await shim.allocatable()
        assert await shim.metric("last_list_timestamp_seconds") == 0
        before = time.time()
        await shim.names()
        assert before <= await shim.metric("last_list_timestamp_seconds") <= time.time()


async def test_rejections_are_counted_by_reason_from_the_shims_start(node):
    node.reject(pod("earlier"), "OutOfcpu")
    async with running(node.flags) as shim:
        for name, reason in (("a", "SMTAlignmentError"), ("b", "Evicted"), ("c", 'OutOf"\n}')):
            node.reject(pod(name), reason)
        await eventually(lambda: shim.metric("rejections_total"), 2)
        assert await shim.metric("rejections_total", reason="SMTAlignmentError") == 1
        assert await shim.metric("rejections_total", reason="OutOf") == 1
