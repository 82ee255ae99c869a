"""A full node to measure against, and the gauges."""

import itertools
import json
import os
import random
import re
import signal
import statistics
import sys
import time
from asyncio.subprocess import DEVNULL
from contextlib import asynccontextmanager
from pathlib import Path

from shim.api.envelope_pb2 import Envelope
from shim.sim import render
from shim.sim.managers import MI, Container, Managers, Pod
from shim.sim.node import NAME
from tests.support.harness import (
    COMMAND,
    RECORDINGS,
    Client,
    arguments,
    eventually,
    free_port,
    holders_socket,
    process,
)
from tests.support.simulation import simulate

GAUGED = (sys.executable, "-m", "tests.bench.gauged")
_CPUS = (8, 4, 4, 2, 2, 2, 1, 1, 1, 1, *[0] * 15)  # About one exclusive CPU for each pod.
_RECORDED = json.loads((RECORDINGS / "1.31.4/finished-job/pods.json").read_text())["items"][0]


def real_sized(pod):
    """A recorded pod's managed fields, volumes and conditions, and a workload's environment."""
    bare = render.pod_object(pod, NAME)
    whole = {part: _RECORDED[part] | bare[part] for part in ("metadata", "spec", "status")}
    for container in whole["spec"]["containers"]:
        container["env"] = [{"name": f"SETTING_{n}", "value": pod.uid} for n in range(40)]
    return whole


@asynccontextmanager
async def full_node(count):
    """A tenth of the pods are terminated, and a fifth have an init container that hides a CPU."""
    managers = Managers(cpus_per_zone=count, memory_per_zone=count * 1024 * MI)
    async with simulate(managers) as node:
        node.kubelet.rate_limited = False
        node.as_object = real_sized
        os.utime(node.kubelet.socket, (1, 1))  # The steady state, long after a start.
        for number in range(count):
            cpus = _CPUS[number % len(_CPUS)]
            app, helper = Container(cpus=cpus, memory=512 * MI), Container("proxy", memory=64 * MI)
            init = [Container("init", cpus=cpus + 1, role="init")] * (number % 5 == 2)
            pod = Pod(f"workload-7c9d8f6b5-{number:05}", (*init, app, helper), zones=(number % 2,))
            managers.admit(pod)
            managers.start(pod)
            node.listed[pod.namespace, pod.name] = pod
        for number, pod in enumerate(managers.pods):
            pod.phase = "Succeeded" if number % 10 == 3 else "Running"
            node.api.put(real_sized(pod))
        node.write_checkpoints()
        node.kubelet.listing = _premade_listing(managers.pods)
        yield node


class Churn:
    """One more pod on a full node, which is replaced again and again by one with a new name."""

    def __init__(self, node):
        self._node = node
        self._numbers = itertools.count()
        node.managers.collect()  # As the first admission would.
        others = _premade_listing(list(node.listed.values()))
        self._pod = node.run(self._new_pod())
        node.kubelet.listing = lambda: others() + self._listing()

    def steps(self):
        """Each yield follows one event of the watch."""
        yield self._node.finish(self._pod)
        yield self._node.delete(self._pod)
        self._pod = self._new_pod()
        yield self._node.bind(self._pod)
        yield self._node.admit(self._pod)
        yield self._node.start(self._pod)

    def _new_pod(self):
        app = Container(cpus=2, memory=512 * MI, devices=1)
        return Pod(f"job-{next(self._numbers)}", (app,))

    def _listing(self):
        is_listed = (self._pod.namespace, self._pod.name) in self._node.listed
        entries = [render.entry(self._pod).SerializeToString()] if is_listed else []
        return Envelope(pod_resources=entries).SerializeToString()


def _premade_listing(pods):
    """Made beforehand, so that the simulator's own time does not drown the differences."""
    return itertools.cycle(list(_listings(pods, 400))).__next__


def _listings(pods, count):
    """Pods and CPU ids come in a new order each time, as they do from a kubelet."""
    entries = {pod: render.entry(pod).SerializeToString() for pod in pods}
    for _ in range(count):
        for pod in pods:
            if not pod.ended and len(pod.grants["app"].cpus) > 1:
                entries[pod] = render.entry(pod).SerializeToString()
        shuffled = random.sample(list(entries.values()), len(entries))
        yield Envelope(pod_resources=shuffled).SerializeToString()


@asynccontextmanager
async def server(listen, *command, port=None):
    async with process(*command, stderr=DEVNULL) as child, Client(listen, port) as client:
        await eventually(Path(listen).exists, timeout=180)
        client.process = child
        yield client


@asynccontextmanager
async def shim(node, name="shim", *, command=COMMAND, **more):
    """In its own process, with probes and metrics on, as the chart runs it.

    Yields a client of the exporters' socket, with one of the other as `holders`.
    """
    port, listen = free_port(), node.directory / f"{name}.sock"
    flags = {**node.flags, "listen": listen, "http": f"127.0.0.1:{port}", **more}
    async with (
        server(listen, *command, "serve", *arguments(flags), port=port) as client,
        Client(holders_socket(listen)) as client.holders,
    ):
        yield client


@asynccontextmanager
async def shim_with_reader(node, **more):
    """Both containers of the chart's pod. The client has the second as `reader`."""
    socket = node.directory / "reader.sock"
    flags = arguments({"kubelet_dir": node.root, "checkpoint_socket": socket})
    async with (
        server(socket, *COMMAND, "serve-checkpoints", *flags) as reader,
        shim(node, checkpoint_socket=socket, **more) as client,
    ):
        client.reader = reader
        yield client


async def run_measured(*command):
    """Return a command's exit status, its peak memory in MiB, and its seconds."""
    measure = (  # From a small parent: a child's peak starts at the size of whoever forked it.
        "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
        "_, status, used = os.wait4(pid, 0); print(status >> 8, used.ru_maxrss, file=sys.stderr)"
    )
    began = time.monotonic()
    async with process(sys.executable, "-c", measure, *command, stdout=DEVNULL) as child:
        status, kib = (await child.communicate())[1].split()[-2:]
    return int(status), int(kib) / 1024, time.monotonic() - began


async def gauges(client):
    client.process.send_signal(signal.SIGUSR1)
    return json.loads(await client.process.stdout.readline())


def cpu_seconds(client):
    return cpu_of(client.process.pid)


def cpu_of(pid):
    return time.clock_gettime(~pid << 3 | 2)  # clock_getcpuclockid(3)


def memory_mib(client, field):
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"p50 {1000 * cuts[49]:6.2f} ms, p99 {1000 * cuts[98]:6.2f} ms"
