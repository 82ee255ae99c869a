"""Peak memory and requests on the worst nodes, and under the worst clients."""

import asyncio
import gzip
import io
import itertools
import json
import random
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
import grpc

from shim.api import v1_pb2 as v1
from shim.base import limits
from shim.base.kubelet_files import CPU, DEVICES, MEMORY
from shim.sim import render
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME
from shim.snapshots import archive
from tests.bench import rig
from tests.support.harness import COMMAND, eventually, free_port, never_reading, pod, polling
from tests.support.nodes import listing
from tests.support.simulation import simulate


def peak(shim):
    return f"{rig.memory_mib(shim, 'VmHWM'):.0f} MiB"


def reject(node, count, size):
    """Return the kubelet's entries for them."""
    entries = []
    for number in range(count):
        rejected = Pod(f"workload-7c9d8f6b5-{number:05}", (Container(cpus=2, memory=MI),))
        rejected.phase, rejected.rejection = "Failed", "TopologyAffinityError"
        node.api.put(render.pod_object(rejected, NAME) | {"padding": "😀" + "x" * size})
        entries.append(render.entry(rejected))
    return v1.ListPodResourcesResponse(pod_resources=entries).SerializeToString()


def large_replies(size, pods=250):
    """Pods with many devices, in two orders, so that no entry is as in the last reply."""
    per_pod = size // pods // 42 - 2

    def entry(number, step):
        noise = random.Random(number)  # As with real UUIDs, there is little to compress.
        ids = [noise.randbytes(20).hex() for _ in range(per_pod)][::step]
        devices = [{"resource_name": "a.io/gpu-memory", "device_ids": ids}]
        return {
            "name": f"p{number}",
            "namespace": "x",
            "containers": [{"name": "c", "devices": devices}],
        }

    return [
        v1.ListPodResourcesResponse(
            pod_resources=[entry(n, step) for n in range(pods)]
        ).SerializeToString()
        for step in (1, -1)
    ]


def write_large_checkpoints(node):
    values = limits.DEVICE_VALUES - 10
    ids = {"0": [f"{n:078}" for n in range(values)]}
    owner = {"PodUID": "u", "ContainerName": "c", "ResourceName": "a.io/gpu", "DeviceIDs": ids}
    block = [{"numaAffinity": [0], "type": "memory", "size": 1}]
    contents = {
        DEVICES: {"Data": {"PodDeviceEntries": [owner]}},
        CPU: {
            "policyName": "static",
            "entries": {f"{n:0250}": {"app": "1"} for n in range(limits.MANAGER_VALUES - 10)},
        },
        MEMORY: {
            "policyName": "Static",
            "entries": {
                f"{n:0250}": {"app": block} for n in range(limits.MANAGER_VALUES // 3 - 10)
            },
        },
    }
    for file, content in contents.items():
        (node.root / file.path).write_text(json.dumps(content, separators=",:"))


async def exercise(shim, calls=5):
    for _ in range(calls):
        await asyncio.gather(*(shim.call(timeout=30) for _ in range(3)))
    await shim.http("/metrics")


async def flood():
    """What the records cost: evicted pods take the same way through the shim, and get none."""
    for kinds, reason in itertools.product((1, 12_500), ("Evicted", "OutOfcpu")):
        async with rig.full_node(250) as node, rig.shim(node) as shim:
            await exercise(shim)
            for number in range(12_500):
                failed = pod(f"flood-{number}", memory=(1 + number % kinds) * MI)
                failed.phase, failed.rejection = "Failed", reason
                node.api.put(render.pod_object(failed, NAME))
                if number % 500 == 499:
                    await eventually(lambda: shim.metric("terminated_pods"), 26 + number)
            await exercise(shim)
            began = rig.cpu_seconds(shim)
            for _ in range(200):
                await shim.call()
            cost = (rig.cpu_seconds(shim) - began) / 200
            print(f"{reason}, {kinds} kinds: {peak(shim)}; a List takes {1000 * cost:.1f} ms")


async def rejection_loop():
    most = limits.PODS - 2  # "web" and "new" count too.
    for count, size in ((12_500, 9000), (most, 1000)):
        async with simulate() as node:
            node.run(pod("web"))
            reply = node.listing() + reject(node, count, size)
            node.kubelet.listing = lambda reply=reply: reply
            async with rig.shim(node, sync_timeout="2m") as shim:
                assert len(await shim.names()) == 1 + count
                node.kubelet.listing = lambda reply=reply: reply + listing({"name": "new"})
                began = rig.cpu_seconds(shim)
                await shim.call()
                node.kubelet.listing = lambda reply=reply: reply
                cost = rig.cpu_seconds(shim) - began
                lists = node.api.requests["list"]
                node.api.drop_watches()
                await eventually(lambda: node.api.requests["watch"], 2, timeout=120)
                await exercise(shim)
                for number in range(count):
                    node.api.delete("default", f"workload-7c9d8f6b5-{number:05}")
                await eventually(lambda: shim.metric("terminated_pods"), 0, timeout=120, interval=1)
                assert await shim.names() == ["web"]
                print(
                    f"{count} rejected pods of {size} bytes in {lists} requests, a relist,",
                    f"and all deleted: {peak(shim)}; {cost:.2f} s a new List",
                )


async def large_inputs():
    limit = limits.REPLY_BYTES
    for size, pods, orders in (
        (limit, 250, 1),
        (limit, 250, 2),
        (limit, 2500, 2),
        (300 * MI, 0, 1),
    ):
        async with simulate() as node:
            replies = large_replies(size, pods)[:orders] if size <= limit else [bytes(size)]
            node.kubelet.listing = itertools.cycle(replies).__next__
            async with rig.shim(node) as shim:
                result = "refused"
                with suppress(grpc.aio.AioRpcError):
                    await exercise(shim)
                    result = "served to three clients"
                print(
                    f"replies of {len(replies[0]) / MI:.1f} MiB with {pods} pods",
                    f"in {orders} orders, {result}: {peak(shim)}",
                )
    async with simulate() as node, rig.shim(node) as shim:
        for _ in range(2):
            write_large_checkpoints(node)
            calls, longest = asyncio.ensure_future(exercise(shim, 1)), 0
            while not calls.done():
                began = time.monotonic()
                await shim.http("/livez")
                longest = max(longest, time.monotonic() - began)
            await calls
        assert await shim.metric("checkpoint_state", state="ok") == 3
        print(
            f"three checkpoints at their limits, twice: {peak(shim)}; /livez within {longest:.2f} s"
        )


def load_with_everything(node):
    """Pods, the reply and the checkpoints, all at their limits. Returns how many pods it lists."""
    holders = 250
    for number in range(holders):
        live = Pod(f"p{number}", (Container("c"),), namespace="x", phase="Running")
        node.api.put(render.pod_object(live, NAME))
    rejected = reject(node, limits.PODS - holders, 1000)
    room = limits.REPLY_BYTES - len(rejected)
    replies = [each + rejected for each in large_replies(room, holders)]
    node.kubelet.listing = itertools.cycle(replies).__next__
    write_large_checkpoints(node)
    return limits.PODS


async def everything_at_once():
    async with simulate() as node, AsyncExitStack() as stack:
        count, port = load_with_everything(node), free_port()
        shim = await stack.enter_async_context(
            rig.shim(node, sync_timeout="2m", snapshot_port=port)
        )

        async def is_served():
            return len(await shim.pods(timeout=30)) == count

        async def question():
            url, patience = f"http://127.0.0.1:{port}/snapshot", aiohttp.ClientTimeout()
            async with aiohttp.request("GET", url, timeout=patience) as reply:
                return "list.pb" in archive.read_tar(
                    io.BufferedReader(io.BytesIO(await reply.read()))
                )

        await eventually(is_served, timeout=300)
        print(f"{count} pods, replies of 20 MiB and checkpoints at their limits: {peak(shim)}")
        async with polling(is_served, 1) as calls:
            node.api.drop_watches()
            write_large_checkpoints(node)
            await stack.enter_async_context(never_reading(shim.path, calls=100))
            whole = await asyncio.gather(*(question() for _ in range(10)))
        print(
            "with a relist, new checkpoints, a client that never reads and 10 questions:",
            f"{peak(shim)}; {sum(whole)} snapshots were whole, and",
            f"{[result for *_, result in calls].count(True)} of {len(calls)} calls served",
        )


async def snapshots():
    async with simulate() as node:
        node.run(pod("web"))
        items = [rig.real_sized(pod(f"p{n}")) for n in range(64 * MI // 10_300)]
        files = {
            "list.pb": node.listing(),
            "allocatable.pb": node.kubelet.allocatable,
            "pods.json": json.dumps({"x": "😀", "items": items}, ensure_ascii=False).encode(),
        }
        empty = b'{"items": [' + b"{}," * (21 * MI) + b"{}]}"
        for label, pods in (("of real pods", files["pods.json"]), ("of empty objects", empty)):
            path = node.directory / "node.tgz"
            path.write_bytes(gzip.compress(archive.as_tar(files | {"pods.json": pods}), 1))
            status, mib, _ = await rig.run_measured(*COMMAND, "zones", "--from", path)
            print(f"a snapshot with {len(pods) / MI:.0f} MiB {label}: exit {status}, {mib:.0f} MiB")


async def endless_headers():
    for count in (3, 23, 100):
        async with simulate() as node, rig.shim(node) as shim, AsyncExitStack() as stack:
            request = b"GET /metrics HTTP/1.1\r\n" + (b"X: " + b"y" * 8000 + b"\r\n") * count

            async def send(request=request, shim=shim, stack=stack):
                _, writer = await asyncio.open_connection("127.0.0.1", shim.port)
                stack.callback(writer.close)
                writer.write(request)

            for _ in range(10):
                await asyncio.gather(*(send() for _ in range(20)))
            await asyncio.sleep(1)
            await exercise(shim)
            print(f"200 HTTP requests with {count} headers of 8 kB and no end: {peak(shim)}")


async def bad_clients():
    async with simulate() as node:
        node.kubelet.listing = itertools.cycle(large_replies(5 * MI)).__next__
        async with rig.shim(node) as shim, AsyncExitStack() as stack:
            served = 0
            for _ in range(10):
                await stack.enter_async_context(never_reading(shim.path, calls=100))
                await asyncio.sleep(2)
                with suppress(grpc.aio.AioRpcError):
                    served += bool(await shim.call())
            print(
                f"10 clients that never read 100 replies of 5 MiB: {peak(shim)};",
                f"another got {served} of 10",
            )
    async with rig.full_node(250) as node, rig.shim(node) as shim:
        before, name = len(node.kubelet.calls), node.managers.pods[0].name
        await asyncio.gather(*(shim.get(name) for _ in range(2000)))
        print(f"2,000 Gets at once: {len(node.kubelet.calls) - before} Lists, {peak(shim)}")


async def gets():
    async with simulate() as node, rig.shim(node) as shim:
        node.managers.collect = lambda: None  # As with claims, which no admission releases.
        for number in range(200):
            ended = node.finish(node.run(pod(f"done-{number}", cpus=1, memory=MI)))
            await eventually(shim.holders.names, [])
            ended.grants["app"].cpus = []
            node.write_checkpoints()
        await shim.names()
        before = node.api.requests["get"]
        for number in range(10):
            node.run(pod(f"new-{number}", memory=MI))
            assert len(await shim.holders.names()) == number + 1
        print(f"GETs for each pod that ends: {before / 200:.2f}")
        print(
            f"GETs for 10 admissions beside 200 finished pods: {node.api.requests['get'] - before}"
        )
