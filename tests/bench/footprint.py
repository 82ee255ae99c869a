"""What the shim costs by being there."""

import asyncio
import json
from statistics import median

from tests.bench import rig
from tests.support.harness import Client, eventually

_IDLE_SECONDS = 50  # Long enough for a renewal of the watch.


async def start(times=15):
    async with rig.full_node(250) as node:
        costs = []
        for number in range(times):
            async with rig.shim(node, f"shim-{number}") as shim:
                costs.append(rig.cpu_seconds(shim))
    print(f"from start to serving: median {median(costs):.2f} s of CPU, most {max(costs):.2f} s")


async def measure():
    async with rig.full_node(250) as node, rig.shim(node) as shim:
        print(f"250 pods of {len(json.dumps(rig.real_sized(node.managers.pods[0])))} bytes")
        for lists in range(2, 12):
            await asyncio.sleep(1.1)  # A watch that ends sooner lengthens the back-off.
            node.api.compact()
            node.api.drop_watches()
            await eventually(lambda: node.api.requests["list"], lists)
            for _ in range(20):
                await shim.call()
            await shim.http("/metrics")
        print(f"peak RSS, with 10 relists: {rig.memory_mib(shim, 'VmHWM'):.1f} MiB")

        await shim.channel.close()
        for label, visit in (("alone", _nobody), ("with List, scrape and probes", _everybody)):
            before = rig.cpu_seconds(shim)
            for _ in range(_IDLE_SECONDS // 10):
                await asyncio.gather(visit(shim), asyncio.sleep(10))
            share = (rig.cpu_seconds(shim) - before) / _IDLE_SECONDS
            print(f"idle, {label}: {share:.3%} of a core")


async def reader():
    async with rig.full_node(250) as node, rig.shim_with_reader(node) as shim:
        before = rig.cpu_seconds(shim.reader)
        for _ in range(200):
            await shim.call()
        cost = 1000 * (rig.cpu_seconds(shim.reader) - before) / 200
        print(
            f"the checkpoint reader: peak RSS {rig.memory_mib(shim.reader, 'VmHWM'):.1f} MiB,",
            f"{cost:.2f} ms of CPU a List",
        )


async def _nobody(_):
    pass


async def _everybody(shim):
    async with Client(shim.path) as exporter:
        await exporter.call()
    for path in ("/metrics", "/livez", "/readyz"):
        await shim.http(path)
