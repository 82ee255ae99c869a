"""The extender alone on 5,000 nodes with 150,000 pinned pods, behind a stand-in API server."""

import asyncio
import json
import random
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
from aiohttp import web

from shim.sim.apiserver import ApiServer, refusal
from tests.support import lab
from tests.support.first_fit import GPU, Ask, manifest
from tests.support.fleet import NAME, RUNNING, Fleet, Node, extender
from tests.support.harness import eventually, free_port

PODS_ON_EACH = 30


def populate(fleet, count):
    """Two zones of 32 CPUs and 4 GPUs, about 90% full. Returns the objects of each resource."""
    chance, nodes, pods = random.Random(0), [], []
    for number in range(count):
        name = f"node-{number:04}.example.internal"
        kubelet = fleet.nodes.setdefault(name, Node(cpus=32)).kubelet
        kubelet.pins_memory = True
        labels = {"kubernetes.io/os": "linux"}
        nodes.append(
            {"metadata": {"name": name, "labels": labels}, "status": {"capacity": {GPU: "8"}}}
        )
        while len(kubelet.held) < PODS_ON_EACH:
            uid = f"{chance.getrandbits(144):036x}"
            ask = Ask(chance.choice([1, 1, 2, 2, 3]), int(chance.random() < 0.2))
            if len(kubelet.held) * 2 + 3 < sum(len(cpus) for cpus, _ in kubelet.held.values()):
                ask = Ask(1)
            if kubelet.admit(uid, [ask]):
                pods.append(as_listed(manifest(uid, [ask], nodeName=name), uid))
        shim = as_listed(manifest(name, [], nodeName=name, containers=[{"name": "shim"}]), name)
        shim["metadata"] |= {
            "namespace": lab.NAMESPACE,
            "ownerReferences": [{"kind": "DaemonSet", "name": NAME}],
            "annotations": {"podresources-shim/state-port": str(fleet.port)},
        }
        pods.append(shim)
    chance.shuffle(pods)
    daemon_set = {"spec": {"template": {"spec": {}}}}
    others = "persistentvolumeclaims", "persistentvolumes", "poddisruptionbudgets"
    return {"pods": pods, "nodes": nodes, "daemonsets": [daemon_set]} | dict.fromkeys(others, ())


def as_listed(pod, uid):
    """With some 3 kB of fields that the extender does not read."""
    fields = {f"f:field-{n}": {".": {}, "f:name": {}} for n in range(60)}
    metadata = {
        "namespace": "default",
        "uid": uid,
        "resourceVersion": "1",
        "managedFields": [fields],
    }
    status = {"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": [RUNNING]}
    return pod | {"metadata": pod["metadata"] | metadata, "status": status}


PREEMPTOR = as_listed(manifest("high", [Ask(28)], priority=9), "high")
ORDINARY = as_listed(manifest("plain", [], containers=[{"name": "c"}]), "plain")
PREEMPTOR["status"] = {"phase": "Pending"}


async def serve_api(objects, writes):
    def page(items, start):
        metadata = {
            "resourceVersion": "1",
            "continue": str(start + 500) if items[start + 500 :][:1] else "",
        }
        return json.dumps({"metadata": metadata, "items": items[start : start + 500]}).encode()

    pages = {
        (kind, start): page(items, start)
        for kind, items in objects.items()
        for start in range(0, len(items) or 1, 500)
    }

    on_nodes = defaultdict(list)
    for pod in objects["pods"]:
        on_nodes[f"spec.nodeName={pod['spec']['nodeName']}"].append(pod)

    async def handle(request):
        if request.method != "GET":
            writes.append(request.method)
            return web.json_response({}, status=201)
        if request.path.endswith("/p"):
            return refusal(404, "NotFound")
        if request.path.endswith("/high"):
            return web.json_response(PREEMPTOR)
        if request.query.get("fieldSelector") in on_nodes:
            return web.Response(body=page(on_nodes[request.query["fieldSelector"]], 0))
        if "watch" not in request.query:
            return web.Response(
                body=pages[request.path.split("/")[-1], int(request.query.get("continue", 0))]
            )
        response = web.StreamResponse()
        await response.prepare(request)
        await asyncio.sleep(int(request.query["timeoutSeconds"]))
        await response.write(
            b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}\n'
        )
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner


def resident(child):
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) >> 10


async def at_size(count, directory):
    fleet, port, address = Fleet(None), free_port(), ApiServer()
    shims = await fleet.start_shims()
    api = await serve_api(populate(fleet, count), writes := [])
    address.port, names = api.addresses[0][1], list(fleet.nodes)
    (directory / "kubeconfig").write_text(address.kubeconfig())
    began = time.monotonic()
    async with (
        extender(directory / "kubeconfig", port) as child,
        aiohttp.ClientSession() as session,
    ):

        async def ask(verb, body):
            data, sent = json.dumps(body), time.monotonic()
            async with session.post(f"http://127.0.0.1:{port}/{verb}", data=data) as reply:
                answer = await reply.read()
            return 1000 * (time.monotonic() - sent), json.loads(answer)

        def filtering(ask_for, memory):
            pod = as_listed(manifest("p", [ask_for]), "p")
            pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = f"{memory}Mi"
            return ask("filter", {"Pod": pod, "NodeNames": names})

        async def is_bound():
            passed = (await filtering(Ask(1), 64))[1]["NodeNames"]
            binding = {"PodName": "p", "PodNamespace": "default", "PodUID": "p"}
            return passed and not (await ask("bind", binding | {"Node": passed[0]}))[1]

        await eventually(is_bound, timeout=300, interval=0.2)
        print(f"{count} nodes: the first binding after {time.monotonic() - began:.0f} s", end="")
        await eventually(
            lambda: child.probes.metric("extender_nodes_without_state"),
            0,
            timeout=300,
            interval=0.5,
        )
        print(f", and every state after {time.monotonic() - began:.0f} s")
        print(f"  {resident(child)} MiB resident so far")
        for what, shape in (("fits on most", Ask(2)), ("fits on none", Ask(28))):
            new = [(await filtering(shape, 65 + n))[0] for n in range(30)]
            for _ in range(30):  # Until each node has been judged.
                await filtering(shape, 64)
            seen = [(await filtering(shape, 64))[0] for _ in range(300)]
            print(
                f"  a pod that {what}: median and 99th percentile {statistics.median(seen):.0f} and"
                f" {statistics.quantiles(seen, n=100)[-1]:.0f} ms; new shapes"
                f" {statistics.median(new):.0f} and at most {max(new):.0f} ms"
            )
        waits, began = [], time.monotonic()
        waits.append((await ask("filter", {"Pod": PREEMPTOR, "NodeNames": names}))[0])
        while "DELETE" not in writes:
            assert time.monotonic() < began + 60
            waits.append((await ask("filter", {"Pod": ORDINARY, "NodeNames": names}))[0])
            await asyncio.sleep(0.01)
        print(
            f"  a preemptor evicts after {time.monotonic() - began:.1f} s, and the longest"
            f" of {len(waits)} calls meanwhile {max(waits):.0f} ms"
        )
        print(f"  at most {resident(child)} MiB resident")
    await api.cleanup()
    await fleet.stop_shims(shims)


async def alone():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as directory:
        for count in (1000, 5000):
            await at_size(count, Path(directory))
