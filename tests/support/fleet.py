"""Simulated nodes behind a real API server, with the real kube-scheduler and extender.

Each node's kubelet is a FirstFit, and its shim serves the real protocol of states.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import aiohttp
import grpc
import yaml

from shim.api import state_pb2 as wire
from tests.support import lab
from tests.support.first_fit import FirstFit, asks_of, manifest
from tests.support.harness import COMMAND, Client, eventually, free_port, process

NAME = "fleet"
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SHIMS = f"/api/v1/namespaces/{lab.NAMESPACE}/pods"
MERGE = {"Content-Type": "application/merge-patch+json"}
CHART = (
    lab.CHART,
    f"--set=fullnameOverride={NAME},scheduler.enabled=true,scheduler.image.tag=v{lab.VERSION}",
)
ANYWHERE = {"tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": False}
RUNNING = {
    "name": "c0",
    "image": "i",
    "imageID": "",
    "ready": True,
    "restartCount": 0,
    "state": {"running": {}},
}


class Node:
    def __init__(self, **machine):
        self.kubelet = FirstFit(**machine)
        self.version, self.changed = 0, asyncio.Event()
        self.fault = None  # "hang", "away", or bytes to send in place of the state.

    def publish(self, fault=None):
        self.fault, before, self.changed = fault, self.changed, asyncio.Event()
        before.set()


class Fleet:
    def __init__(self, admin):
        self.admin, self.nodes, self.port = admin, {}, 0
        self.placed, self.rejected = {}, []  # The node of each pod that was admitted, by name.
        self.bindings = []  # For each one, its pod's name and when it was seen.
        self.evicted = {}  # By name, each pod that was deleted gracefully, as it was then.
        self.posts_status, self.heartbeat = True, 10
        self.grace, self.lag = 0.2, 0  # How long a pod takes to end, and its shim to tell of that.
        self._seen, self._posts = set(), set()

    async def add(self, name, *, with_shim=True, labels=None, **machine):
        node = self.nodes[name] = Node(**machine)
        totals = {resource: str(amount) for resource, amount in node.kubelet.totals().items()}
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name} | (labels or {})
        status = {"capacity": totals, "allocatable": totals}
        await self.call(
            "POST",
            "/api/v1/nodes",
            {"metadata": {"name": name, "labels": labels}, "status": status},
        )
        if with_shim:
            await self.add_shim(name)
        return node

    async def add_shim(self, node, suffix=""):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": NAME, "uid": "0"}
        metadata = {"name": f"shim-{node}{suffix}", "ownerReferences": [owner]}
        metadata["annotations"] = {"podresources-shim/state-port": str(self.port)}
        spec = {"nodeName": node, "containers": [{"name": "c0", "image": "i"}], **ANYWHERE}
        await self.call(
            "POST", SHIMS, {"metadata": metadata, "spec": spec | {"serviceAccountName": NAME}}
        )
        status = {"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": [RUNNING]}
        await self.call("PATCH", f"{SHIMS}/{metadata['name']}/status", {"status": status})

    async def submit(self, name, *asks, metadata=None, **more):
        pod = manifest(name, asks, **{"schedulerName": "numa-scheduler", **ANYWHERE, **more})
        pod["metadata"] |= metadata or {}
        return await self.call("POST", PODS, pod)

    async def priority(self, value, policy="PreemptLowerPriority"):
        """The fields that give a pod that priority."""
        name = f"{policy.lower()}-{value}"
        wanted = {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
        path = "/apis/scheduling.k8s.io/v1/priorityclasses"
        async with self.admin.post(path, json=wanted, raise_for_status=False) as reply:
            assert reply.status in (201, 409)
        return {"priorityClassName": name}

    async def delete(self, name):
        await self.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    async def cause(self, name):
        conditions = (await self.call("GET", f"{PODS}/{name}"))["status"].get("conditions", ())
        return "".join(each.get("message", "") for each in conditions)

    async def call(self, method, path, body=None):
        headers = MERGE if method == "PATCH" else {"Content-Type": "application/json"}
        data = body and json.dumps(body)
        async with self.admin.request(method, path, data=data, headers=headers) as reply:
            return await reply.json()

    async def run_kubelets(self):
        """From one watch, so each kubelet hears of its pods in the order of their bindings."""
        while True:
            with suppress(aiohttp.ClientError):
                listed = await self.call("GET", PODS)
                present = {pod["metadata"]["uid"] for pod in listed["items"]}
                version = listed["metadata"]["resourceVersion"]
                for name in self.placed.keys() - {p["metadata"]["name"] for p in listed["items"]}:
                    del self.placed[name]  # The API server ends a watch that falls behind.
                for node in self.nodes.values():
                    for uid in node.kubelet.held.keys() - present:
                        self._release(node, uid, version)
                for pod in sorted(
                    listed["items"], key=lambda p: int(p["metadata"]["resourceVersion"])
                ):
                    self._hear("MODIFIED", pod)
                async with self.admin.get(f"{PODS}?watch=true&resourceVersion={version}") as events:
                    async for line in events.content:
                        event = json.loads(line)
                        if event["type"] != "ERROR":
                            self._hear(event["type"], event["object"])
            await asyncio.sleep(0.2)

    def _hear(self, kind, pod):
        name, uid, version = (
            pod["metadata"][field] for field in ("name", "uid", "resourceVersion")
        )
        node = self.nodes.get(pod["spec"].get("nodeName"))
        if node and kind == "DELETED":
            self.placed.pop(name, None)
            self._release(node, uid, version)
        elif node and uid not in self._seen:
            self._seen.add(uid)
            self.bindings.append((name, asyncio.get_running_loop().time()))
            started = datetime.fromtimestamp(len(self._seen), UTC).isoformat()  # One in a second.
            status = {"phase": "Running", "startTime": started, "containerStatuses": [RUNNING]}
            if node.kubelet.admit(uid, asks_of(pod)):
                self.placed[name] = pod["spec"]["nodeName"]
            else:
                self.rejected.append(name)
                status = {"phase": "Failed", "reason": "TopologyAffinityError"}
            node.version = max(node.version, int(version))
            node.publish(node.fault)
            if self.posts_status:
                self._post(0, "PATCH", f"{PODS}/{name}/status", {"status": status})
        elif (
            node and pod["metadata"].get("deletionGracePeriodSeconds") and name not in self.evicted
        ):
            self.evicted[name] = pod
            self._post(self.grace, "DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def _release(self, node, uid, version):
        node.kubelet.held.pop(uid, None)
        node.version = max(node.version, int(version))
        asyncio.get_running_loop().call_later(self.lag, lambda: node.publish(node.fault))

    def _post(self, delay, *request):
        async def post():
            await asyncio.sleep(delay)
            with suppress(aiohttp.ClientError):
                await self.call(*request)

        self._posts.add(task := asyncio.create_task(post()))
        task.add_done_callback(self._posts.discard)

    async def start_shims(self):
        handler = grpc.unary_stream_rpc_method_handler(self._serve, wire.WatchRequest.FromString)
        service = grpc.method_handlers_generic_handler(
            "podresources_shim.States", {"Watch": handler}
        )
        server = grpc.aio.server(
            handlers=[service], options=[("grpc.server.max_pending_requests", 10_000)]
        )
        self.port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        return server

    async def stop_shims(self, server):
        """grpc would print a traceback for each handler that outlives the loop."""
        for node in self.nodes.values():
            node.publish("away")
        await server.stop(5)

    async def _serve(self, request, context):
        node = self.nodes[request.node]
        while node.fault != "away":
            changed = node.changed
            if node.fault != "hang":
                await context.write(
                    node.fault or node.kubelet.state(node.kubelet.held, node.version)
                )
            while not changed.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), self.heartbeat)
                if not changed.is_set() and node.fault != "hang":
                    await context.write(b"")
        await context.abort(grpc.StatusCode.UNAVAILABLE, "it has gone")


@asynccontextmanager
async def simulate_fleet():
    """The chart has to be installed. All nodes and pods go afterwards."""
    async with lab.admin() as admin:
        fleet = Fleet(admin)
        server = await fleet.start_shims()
        kubelets = asyncio.create_task(fleet.run_kubelets())
        try:
            yield fleet
        finally:
            kubelets.cancel()
            await asyncio.wait([kubelets, *fleet._posts])
            await server.stop(None)
            for path in (PODS, SHIMS):
                await admin.delete(f"{path}?gracePeriodSeconds=0")
            for path in ("/api/v1/nodes", EVENTS, BUDGETS):
                await admin.delete(path)


@asynccontextmanager
async def extender(kubeconfig, port, until="/readyz", **options):
    """The extender in its own process. Yields that, with a client of its metrics as `probes`."""
    probes = Client("", free_port())
    flags = (
        f"--daemonset={lab.NAMESPACE}/{NAME}",
        f"--extender-port={port}",
        f"--http=127.0.0.1:{probes.port}",
    )
    async with process(
        *COMMAND, "extender", *flags, f"--kubeconfig={kubeconfig}", stderr=None, **options
    ) as child:

        async def is_ready():
            with suppress(aiohttp.ClientError):
                return (await probes.http(until))[0] == 200

        await eventually(is_ready, timeout=300, interval=0.05)
        child.probes = probes
        yield child


@asynccontextmanager
async def kube_scheduler(kubeconfig, port, *options, change=None, secure_port=0):
    """With the chart's configuration under those options of helm, and then that change to it."""
    rendered = await lab.helm(
        "template", NAME, *CHART, *options, "--show-only=templates/scheduler.yaml"
    )
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered)}
    config = yaml.safe_load(objects["ConfigMap"]["data"]["config.yaml"])
    _, _, *flags = objects["Deployment"]["spec"]["template"]["spec"]["containers"][1]["command"]
    config["clientConnection"] = {"kubeconfig": str(kubeconfig)}
    config["leaderElection"]["leaderElect"] = False
    config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{port}"
    if change:
        change(config)
    path = kubeconfig.with_name(f"scheduler-{port}")
    path.write_text(json.dumps(config))
    with path.with_suffix(".log").open("w") as log:
        flags += (f"--config={path}", f"--secure-port={secure_port}", "--bind-address=127.0.0.1")
        async with process(
            lab.DIRECTORY / "bin/kube-scheduler", *flags, stdout=log, stderr=log
        ) as child:
            yield child
