"""A burst of pods fills an empty fleet, by each scheduler in turn."""

import asyncio
import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import yaml

from shim.corrections import fingerprint
from shim.model.pods import PodKey
from tests.bench import rig
from tests.bench.scheduling import OURS, clear, cluster, in_parallel, scheduler
from tests.support import lab
from tests.support.first_fit import GPU, Ask
from tests.support.harness import ROOT, eventually, process

STOCK, PLUGIN = "the stock scheduler", "the scheduler plugin"
PLUGINS_PROGRAM = os.environ.get("LAB_SCHEDULER")
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
UNLIMITED = {"kubeconfig": str(lab.KUBECONFIG), "qps": 10_000, "burst": 10_000}


def sizes(nodes, seed):
    """Pods of 1 to 4 CPUs, for 85% of all."""
    chance, left = random.Random(seed), 0.85 * 15 * nodes
    while (left := left - (cpus := chance.randint(1, 4))) > 0:
        yield cpus


def topology(fleet, name):
    """What a perfect exporter would publish."""

    kubelet = fleet.nodes[name].kubelet
    taken = [cpu // kubelet.cpus for cpus, _ in kubelet.held.values() for cpu in cpus]

    def zone(number):
        cpus = kubelet.cpus - (number == 0)
        amounts = {"cpu": (cpus, taken.count(number)), "memory": (2**37, 0), GPU: (kubelet.gpus, 0)}
        resources = [
            {"name": each, "capacity": f"{n}", "allocatable": f"{n}", "available": f"{n - used}"}
            for each, (n, used) in amounts.items()
        ]
        return {"name": f"node-{number}", "type": "Node", "resources": resources}

    pods = [PodKey("default", pod) for pod, node in fleet.placed.items() if node == name]
    attributes = {
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "container",
        "nodeTopologyPodsFingerprint": fingerprint.of(pods),
        "nodeTopologyPodsFingerprintMethod": "with-exclusive-resources",
    }
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in attributes.items()],
        "zones": [*map(zone, kubelet.zones)],
    }


async def export(fleet, name):
    """Publishes 0.1 s after each change, and every 5 s."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(fleet.nodes[name].changed.wait(), 5)
            await asyncio.sleep(0.1)
        await fleet.call("PATCH", f"{TOPOLOGIES}/{name}", topology(fleet, name))


@asynccontextmanager
async def without_extender(fleet, program, config):
    path = fleet.kubeconfig.with_name("peer")
    config |= {"clientConnection": UNLIMITED, "leaderElection": {"leaderElect": False}}
    config["profiles"][0]["schedulerName"] = "numa-scheduler"
    path.write_text(json.dumps(config))
    with path.with_suffix(".log").open("w") as log:
        async with process(program, f"--config={path}", "--secure-port=0", stdout=log, stderr=log):
            yield


@asynccontextmanager
async def scheduling(fleet, way):
    config = yaml.safe_load((ROOT / "deploy/recipes/scheduler-config.yaml").read_text())
    async with AsyncExitStack() as stack:
        if way == PLUGIN:
            await lab.define_topologies()
            await in_parallel(
                partial(fleet.call, "POST", TOPOLOGIES, topology(fleet, n)) for n in fleet.nodes
            )
            stack.push_async_callback(fleet.call, "DELETE", TOPOLOGIES)
            for name in fleet.nodes:
                stack.callback(asyncio.create_task(export(fleet, name)).cancel)
            await stack.enter_async_context(without_extender(fleet, PLUGINS_PROGRAM, config))
        elif way == STOCK:
            program = lab.DIRECTORY / "bin/kube-scheduler"
            await stack.enter_async_context(
                without_extender(fleet, program, config | {"profiles": [{}]})
            )
        else:
            await stack.enter_async_context(scheduler(fleet, OURS))
        yield


def cpu_by_program():
    """The seconds of CPU so far. This process creates the pods, and is the nodes too."""
    pids = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    pids += [(lab.DIRECTORY / "pid" / name).read_text() for name in ("apiserver", "etcd")]
    found = Counter({"the nodes": time.process_time()})
    for pid in map(int, pids):
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        found["extender" if "extender" in words else Path(words[0]).name] = rig.cpu_of(pid)
    return found


async def one_burst(fleet, way, seed):
    """The seconds until the last binding, the pods rejected and left waiting, and a pod's CPU."""
    pods, now = list(sizes(len(fleet.nodes), seed)), asyncio.get_running_loop().time

    def is_over():
        """A scheduler that spreads pods can leave no zone with room for the last large ones."""
        last = fleet.bindings[-1][1] if fleet.bindings else began
        return len(fleet.bindings) == len(pods) or now() - last > 15

    async with scheduling(fleet, way):
        await fleet.submit("first", containers=[{"name": "c0", "image": "i"}])
        await eventually(lambda: fleet.bindings, timeout=120)
        await clear(fleet)
        # NodeResourceTopologyMatch refuses each node that has a shim's pod until its first resync.
        await asyncio.sleep(7 if way == PLUGIN else 1)
        began, before = now(), cpu_by_program()
        await in_parallel(partial(fleet.submit, f"p{n}", Ask(cpus)) for n, cpus in enumerate(pods))
        await eventually(is_over, timeout=600, interval=0.1)
        cpu = {name: used / len(pods) for name, used in (cpu_by_program() - before).items()}
    found = fleet.bindings[-1][1] - began, len(fleet.rejected), len(pods) - len(fleet.bindings)
    await clear(fleet)
    return *found, cpu


async def fill():
    ways = (STOCK, PLUGIN, OURS) if PLUGINS_PROGRAM else (STOCK, OURS)
    async with cluster() as fleet:
        for nodes, seeds in ((100, 3), (500, 1)):
            await in_parallel(partial(fleet.add, f"n{n}") for n in range(len(fleet.nodes), nodes))
            runs = defaultdict(list)
            for seed in range(seeds):
                for way in ways:
                    runs[way].append(await one_burst(fleet, way, seed))
            for way, found in runs.items():
                seconds, rejected, left, cpu = zip(*found, strict=True)
                times = ", ".join(f"{each:.1f}" for each in seconds)
                print(f"{nodes} nodes, {way}: {times} s; rejected {rejected}, left waiting {left}")
                used = ", ".join(f"{name} {1000 * each:.1f}" for name, each in cpu[-1].items())
                print(f"  ms of CPU for each pod, in the last run: {used}")
