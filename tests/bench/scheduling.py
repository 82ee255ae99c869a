"""The real API server and kube-scheduler in front of simulated nodes."""

import asyncio
import random
import resource
import statistics
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from tests.support import lab
from tests.support.first_fit import Ask
from tests.support.fleet import CHART, NAME, PODS, extender, kube_scheduler, simulate_fleet
from tests.support.harness import eventually, free_port

ALONE, IDLE, OURS = "the scheduler alone", "an extender that does nothing", "ours"


@asynccontextmanager
async def cluster():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with lab.started("api"), tempfile.TemporaryDirectory() as directory:
        await lab.kubectl("apply", "-k", "deploy/kustomize/namespace")
        await lab.helm("upgrade", "--install", NAME, *CHART)
        async with simulate_fleet() as fleet:
            fleet.kubeconfig = await lab.kubeconfig_of(
                f"{NAME}-scheduler", Path(directory, "config")
            )
            yield fleet


async def in_parallel(calls):
    calls = iter(calls)

    async def work():
        for call in calls:
            await call()

    await asyncio.gather(*(work() for _ in range(16)))


@asynccontextmanager
async def idle_extender(fleet, port):
    async def handle(request):
        body = await request.json()
        if request.path == "/filter":
            return web.json_response({"NodeNames": body["NodeNames"]})
        if request.path == "/prioritize":
            return web.json_response([{"Host": name, "Score": 0} for name in body["NodeNames"]])
        binding = {"metadata": {"name": body["PodName"]}, "target": {"name": body["Node"]}}
        await fleet.call("POST", f"{PODS}/{body['PodName']}/binding", binding)
        return web.json_response({})

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def scheduler(fleet, way, *options, is_limited=False):
    def change(config):
        if not is_limited:
            config["clientConnection"] |= {"qps": 10_000, "burst": 10_000}
        if way == ALONE:
            del config["extenders"]

    port, probes = free_port(), None
    async with AsyncExitStack() as stack:
        if way == IDLE:
            await stack.enter_async_context(idle_extender(fleet, port))
        elif way == OURS:
            probes = (await stack.enter_async_context(extender(fleet.kubeconfig, port))).probes
            lacking = partial(probes.metric, "extender_nodes_without_state")
            await eventually(lacking, 0, timeout=300, interval=0.5)
        await stack.enter_async_context(
            kube_scheduler(fleet.kubeconfig, port, *options, change=change)
        )
        yield probes


async def clear(fleet):
    await fleet.call("DELETE", f"{PODS}?gracePeriodSeconds=0")
    await eventually(lambda: not fleet.placed, timeout=120)
    fleet.bindings.clear()
    fleet.rejected.clear()


async def rate(fleet, way, pods, *, is_limited):
    """The pods are there before the scheduler starts. The first fifth of them warm it up."""
    await in_parallel(partial(fleet.submit, f"p{n}", Ask(1 + n % 3, n % 2)) for n in range(pods))
    async with scheduler(fleet, way, is_limited=is_limited):
        await eventually(lambda: len(fleet.bindings), pods, timeout=600, interval=0.2)
    times = [at for _, at in fleet.bindings[pods // 5 :]]
    assert way != OURS or not fleet.rejected
    await clear(fleet)
    return len(times) / (times[-1] - times[0])


async def throughput():
    async with cluster() as fleet:
        fleet.posts_status = False
        for nodes, pods, is_limited, rounds in (
            (500, 1500, False, 2),
            (500, 600, True, 1),
            (5000, 500, False, 1),
        ):
            await in_parallel(
                partial(fleet.add, f"n{n}", cpus=32) for n in range(len(fleet.nodes), nodes)
            )
            ways = (ALONE, OURS) if is_limited else (ALONE, IDLE, OURS)
            runs = defaultdict(list)
            for way in ways * rounds:  # In turns, since the machine's speed drifts.
                runs[way].append(round(await rate(fleet, way, pods, is_limited=is_limited)))
            rates = (f"{way} {statistics.median(runs[way])} of {runs[way]}" for way in ways)
            limit = "the default rate limit" if is_limited else "no rate limit"
            print(f"{nodes} nodes, {limit}, pods a second: {', '.join(rates)}")


def trace(sizes, seconds):
    """Each pod's arrival, GPUs and length, for 90% of 800 GPUs. The fleet starts that full."""
    chance, length, jobs, at = random.Random(0), 20, [], 0.0
    mean = sum(size * share for size, share in sizes.items())

    def job(at):
        return (
            at,
            chance.choices(*zip(*sizes.items(), strict=True))[0],
            chance.expovariate(1 / length),
        )

    jobs += [job(n / 60) for n in range(round(720 / mean))]
    while (at := at + chance.expovariate(720 / mean / length)) < seconds:
        jobs.append(job(at))
    return sorted(jobs)


async def replay(fleet, jobs, seconds):
    """Each pod's GPUs, its wait, whether it was aligned, and the GPU-seconds that it got."""
    loop, results = asyncio.get_running_loop(), []
    end = (began := loop.time()) + seconds

    async def run(name, at, gpus, length):
        await asyncio.sleep(began + at - loop.time())
        sent = loop.time()
        asks = [Ask(4 * min(gpus, 4), min(gpus, 4))] * max(
            1, gpus // 4
        )  # 8 GPUs are two containers.
        uid = (await fleet.submit(name, *asks))["metadata"]["uid"]
        while name not in fleet.placed and name not in fleet.rejected and loop.time() < end:
            await asyncio.sleep(0.1)
        started, node = loop.time(), fleet.nodes.get(fleet.placed.get(name))
        is_aligned = node and len(node.kubelet.zones_of(uid)) == len(asks)
        worked = min(length, max(0, end - started)) if node else 0
        results.append((gpus, started - sent, is_aligned, gpus * worked))
        await asyncio.sleep(worked)
        await fleet.delete(name)

    await asyncio.gather(*(run(f"j{n}", *job) for n, job in enumerate(jobs)))
    rejected = len(fleet.rejected)
    await clear(fleet)
    return results, rejected


async def packing():
    async with cluster() as fleet:
        await in_parallel(partial(fleet.add, f"n{n}", cpus=32) for n in range(100))
        jobs = trace({1: 0.5, 2: 0.25, 4: 0.15, 8: 0.1}, 90)
        for weight in (0, 3):
            async with scheduler(fleet, OURS, f"--set=scheduler.weight={weight}"):
                await asyncio.sleep(2)
                results, rejected = await replay(fleet, jobs, 90)
            waits = defaultdict(list)
            for gpus, wait, *_ in results:
                waits[gpus].append(wait)
            means = ", ".join(f"{g} GPUs {statistics.mean(waits[g]):.1f} s" for g in sorted(waits))
            load = sum(work for *_, work in results) / (800 * 90)
            print(f"weight {weight}, {len(jobs)} pods: GPUs {load:.1%} busy, {rejected} rejected")
            print(f"  mean wait: {means}")
        for node in fleet.nodes.values():
            node.kubelet.policy = "best-effort"
            node.publish()
        for way in (ALONE, OURS):
            async with scheduler(fleet, way):
                await asyncio.sleep(2)
                results, rejected = await replay(fleet, trace({1: 0.5, 2: 0.3, 4: 0.2}, 45), 45)
            aligned = [bool(each) for gpus, _, each, work in results if work and gpus > 1]
            print(f"best-effort, {way}: {statistics.mean(aligned):.0%} of {len(aligned)} aligned")


async def backlog():
    """An ordinary pod comes just after a shim has gone, which changes each waiting pod's cause."""
    loop = asyncio.get_running_loop()
    async with cluster() as fleet:
        for number in range(10):
            (await fleet.add(f"n{number}")).kubelet.held[""] = {1, 8}, set()
        async with scheduler(fleet, OURS, is_limited=True) as probes:
            await in_parallel(partial(fleet.submit, f"p{n}", Ask(8)) for n in range(1000))
            await eventually(partial(probes.metric, "extender_waiting_pods"), 1000, timeout=120)
            waits = []
            for number in range(5):
                await asyncio.sleep(5)
                fleet.nodes[f"n{number}"].publish("away")
                await asyncio.sleep(0.2)
                for name in (f"first-{number}", f"second-{number}"):  # The first stirs them all up.
                    sent = loop.time()
                    await fleet.submit(name, containers=[{"name": "c0", "image": "i"}])
                    await eventually(partial(fleet.placed.get, name), timeout=120)
                waits.append(loop.time() - sent)
    print(f"behind 1,000 waiting pods: {', '.join(f'{each:.1f}' for each in waits)} s")


async def waking():
    """From a state that shows room, with no event of any pod, to the waiting pod's binding."""
    loop, waits = asyncio.get_running_loop(), []
    async with cluster() as fleet:
        node = await fleet.add("n")
        async with scheduler(fleet, OURS, is_limited=True):
            for number in range(10):
                node.kubelet.held[""] = {1, 8}, set()
                node.publish()
                await asyncio.sleep(0.2)
                await fleet.submit(f"p{number}", Ask(8))
                await eventually(partial(fleet.cause, f"p{number}"))
                await asyncio.sleep(0.3 * number)
                del node.kubelet.held[""]
                node.publish()
                freed = loop.time()
                await eventually(lambda: fleet.bindings)
                waits.append(fleet.bindings[0][1] - freed)
                await clear(fleet)
    print(
        f"median {statistics.median(waits):.2f} s, and at most {max(waits):.2f} s of {len(waits)}"
    )
