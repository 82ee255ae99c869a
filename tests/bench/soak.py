"""100,000 pod lives, with every reply checked, through outages, floods and bad clients."""

import asyncio
import os
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import grpc

from shim.sim import render
from shim.sim.managers import MI, Managers
from shim.sim.node import NAME
from tests.bench import rig
from tests.support.harness import eventually, never_reading, pod
from tests.support.simulation import simulate

LIVES, BATCH = 100_000, 25


class Checker:
    """A reply is wrong if it lacks a pod that was live from the call's start to its end."""

    def __init__(self, node, shim):
        self.node, self.shim, self.tally = node, shim, Counter(replies=0, wrong=0, errors=0)

    async def names(self):
        live = [each for each in self.node.listed.values() if not each.ended]
        try:
            listed = await self.shim.holders.names()
        except grpc.aio.AioRpcError:
            self.tally["errors"] += 1
            raise
        self.tally["replies"] += 1
        self.tally["wrong"] += any(not p.ended and p.name not in listed for p in live)
        return listed

    async def poll(self):
        while True:
            with suppress(grpc.aio.AioRpcError):
                await self.names()
            await asyncio.sleep(0.01)


async def run():
    started = time.monotonic()
    async with simulate(Managers(cpus_per_zone=64, memory_per_zone=2**14 * MI)) as node:
        steady = sorted(node.run(pod(f"steady-{n}", cpus=1)).name for n in range(20))
        options = {"notify_file": node.directory / "notify"}
        async with rig.shim(node, command=rig.GAUGED, **options) as shim:
            checker = Checker(node, shim)
            for first in range(0, LIVES, 10_000):
                poller = asyncio.create_task(checker.poll())
                for lived in range(first, first + 10_000, BATCH):
                    await _live_a_batch(node, checker, lived, steady)
                await _meet_the_worst(node, checker, first, steady)
                poller.cancel()
                print(f"{first + 10_000:7} lives: {await _vital_signs(shim)}")
    print(f"{dict(checker.tally)} in {time.monotonic() - started:.0f} s")
    assert not checker.tally["wrong"]


async def _live_a_batch(node, checker, lived, steady):
    """Every other name is reused, as a StatefulSet's are."""
    batch = [pod(f"p{n if n % 2 else lived + n}", cpus=1, zones=(1,)) for n in range(BATCH)]
    for each in batch:
        node.managers.admit(each)
        node.listed[each.namespace, each.name] = each
    node.write_checkpoints()
    _set_phase(node, batch, "Running")
    await eventually(checker.names)
    if lived % 1000 == 500:
        if lived % 2000 == 500:
            node.api.compact()
        node.api.drop_watches()
    _set_phase(node, batch, "Succeeded")
    if lived % 2500 == 1250:
        await node.kubelet.stop()
        await asyncio.sleep(0.1)
        await node.kubelet.start()
    await eventually(checker.names, steady)
    for each in batch:
        node.delete(each)


async def _meet_the_worst(node, checker, lived, steady):
    shim, backup = checker.shim, node.api.backup()
    flood = [node.reject(pod(f"rejected-{lived + n}"), "OutOfcpu") for n in range(2000)]
    await node.kubelet.stop()  # And it has been back for long, with a pod that it never lists.
    await asyncio.sleep(0.1)
    await node.kubelet.start()
    os.utime(node.kubelet.socket, (lived, lived))
    node.api.put(render.pod_object(pod("orphan", phase="Running"), NAME))
    await eventually(checker.names, steady, timeout=60)
    async with never_reading(shim.path, calls=50), AsyncExitStack() as stack:
        for _ in range(100):
            _, writer = await asyncio.open_connection("127.0.0.1", shim.port)
            stack.callback(writer.close)
            writer.write(b"GET /metrics HTTP/1.1\r\n")
        await asyncio.gather(*(shim.get(steady[0], timeout=30) for _ in range(500)))
    for each in flood:
        del node.listed[each.namespace, each.name]
    node.api.restore(backup)
    await eventually(lambda: shim.metric("terminated_pods"), 0, timeout=60)
    await eventually(checker.names, steady)


def _set_phase(node, batch, phase):
    for each in batch:
        each.phase = phase
        node.api.put(render.pod_object(each, NAME))


async def _vital_signs(shim):
    await asyncio.sleep(1.5)
    tasks = (await rig.gauges(shim))["tasks"]
    descriptors = len(os.listdir(f"/proc/{shim.process.pid}/fd"))  # noqa: PTH208
    series = sum(line[0] != "#" for line in (await shim.http("/metrics"))[1].splitlines())
    rss = rig.memory_mib(shim, "VmRSS")
    return f"RSS {rss:.1f} MiB, {tasks} tasks, {descriptors} descriptors, {series} series"
