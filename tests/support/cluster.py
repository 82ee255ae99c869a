"""An API server with many nodes, whose shims are reached through its port-forward."""

import asyncio
import io
import json
import re
import uuid
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web

from shim.sim.apiserver import ApiServer, refusal
from shim.snapshots import archive
from shim.snapshots.snapshot_format import DamagedError

LABELS = {"podresources-shim/container": "shim"}
PORT = 9441


class Live(NamedTuple):
    """A real shim's port on this machine."""

    port: int


def tar_of(directory):
    return archive.as_tar(archive.read_directory(directory))


def renamed(tar, node):
    """The same snapshot, as that node's shim would send it. A damaged one stays as it is."""
    with suppress(DamagedError):
        files = archive.read_tar(io.BufferedReader(io.BytesIO(tar)))
        if files:
            manifest = json.loads(files.get("snapshot.json", '{"format_version": 1}'))
            files = {**files, "snapshot.json": json.dumps(manifest | {"node": node}).encode()}
            for name in files.keys() & {"node.json", "pods.json"}:
                files[name] = re.sub(rb'"(numa|sim)-node"', b'"%b"' % node.encode(), files[name])
            return archive.as_tar(files)
    return tar


def matches(selector, labels):
    def holds(term):
        key, equals, value = term.partition("=")
        return labels.get(key) == value if equals else key in labels

    return all(map(holds, filter(None, selector.split(","))))


def as_created(pod):
    spec = pod["spec"]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        if limits := resources.get("limits"):
            resources["requests"] = limits | resources.get("requests", {})
    spec["volumes"] = [*spec.get("volumes", ()), {"name": f"kube-api-access-{uuid.uuid4()}"}]
    metadata = {"name": "fit-x", "namespace": "default", "uid": str(uuid.uuid4())}
    return pod | {"metadata": metadata | pod["metadata"], "status": {"phase": "Pending"}}


class Cluster:
    def __init__(self):
        self.nodes, self.pods, self.answers, self.forbidden = [], [], {}, set()
        self.running = self.most_running = 0
        self.delay = self.configz_requests = 0
        self.configs, self.workloads = {}, {}
        self.resourcequotas, self.dry_runs = [], []
        self.replicas, self.shim_spec, self.asked = [], {}, set()
        self.leases, self.ports = {}, {}

    def add(self, name, answer=None, *, phase="Running", labels=None, **node_spec):
        """`answer` is a tar stream, Live, the runtime's error, an HTTP status or "hang"."""
        self.nodes.append({"metadata": {"name": name, "labels": labels or {}}, "spec": node_spec})
        if answer is not None:
            metadata = {"name": f"shim-{name}", "namespace": "infra", "labels": LABELS}
            metadata["annotations"] = {"podresources-shim/snapshot-port": str(PORT)}
            metadata["ownerReferences"] = [{"kind": "DaemonSet", "name": "shim"}]
            volumes = [{"hostPath": {"path": "/var/lib/kubelet/pod-resources"}}]
            spec = {"nodeName": name, "volumes": volumes, **self.shim_spec}
            self.pods.append({"metadata": metadata, "spec": spec, "status": {"phase": phase}})
            answer = renamed(answer, name) if isinstance(answer, bytes) else answer
            self.answers[metadata["name"]] = answer

    def add_scheduler(
        self, *, is_renewing=True, metrics=b"", image="r:5000/kube-scheduler:v1.34.3"
    ):
        """One replica of the chart's, in the shims' namespace."""
        metadata = {"name": "s-0", "namespace": "infra"}
        metadata["labels"] = {"podresources-shim/scheduler": "true"}
        spec = {"nodeName": "any", "containers": [{"name": "kube-scheduler", "image": image}]}
        self.pods.append({"metadata": metadata, "spec": spec})
        self.answers["s-0"], self.ports["s-0"] = metrics, 9440
        self.leases["infra", "shim-scheduler"] = "s-0", is_renewing

    async def list_leases(self, request):
        if "leases" in self.forbidden:
            return refusal(403, "Forbidden")
        wanted = request.query.get("fieldSelector", "").removeprefix("metadata.name=")
        items = [
            {
                "metadata": {"namespace": namespace, "name": name},
                "spec": {
                    "holderIdentity": f"{holder}_{uuid.UUID(int=0)}",
                    "renewTime": (datetime.now(UTC) if is_renewing else datetime.min).isoformat(),
                },
            }
            for (namespace, name), (holder, is_renewing) in self.leases.items()
            if wanted in ("", name) and request.match_info.get("namespace") in (None, namespace)
        ]
        return web.json_response({"metadata": {}, "items": items})

    async def list(self, request):
        namespace, query = request.match_info.get("namespace"), request.query
        kind = "replicas" if namespace == "default" else request.match_info.get("kind", "pods")
        if (f"pods in {namespace}" if namespace else kind) in self.forbidden:
            return refusal(403, "Forbidden")
        node = query.get("fieldSelector", "").partition("=")[2]
        items = [
            each
            for each in getattr(self, kind)
            if matches(query.get("labelSelector", ""), each["metadata"]["labels"])
            and namespace in (None, each["metadata"].get("namespace", "default"))
            and (not node or each["spec"]["nodeName"] == node)
        ]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"continue": str(end)} if end < len(items) else {}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    async def get(self, request):
        if "get" in self.forbidden:
            return refusal(403, "Forbidden")
        found = self.workloads.get(request.match_info["name"])
        return web.json_response(found) if found else refusal(404, "NotFound")

    async def dry_run(self, request):
        """With the defaults that matter here. tests/apiserver has the real admission."""
        assert request.query["dryRun"] == "All"
        if "create" in self.forbidden:
            return refusal(403, "Forbidden", 'pods is forbidden: User "me" cannot create pods')
        self.dry_runs.append(await request.json())
        return web.json_response(as_created(await request.json()), status=201)

    async def version(self, _):
        return web.json_response(
            {"major": "1", "minor": "34+", "gitVersion": "v1.34.1-eks-3025e55"}
        )

    async def quotas(self, _):
        return web.json_response({"items": self.resourcequotas})

    async def configz(self, request):
        self.configz_requests += 1
        if "proxy" in self.forbidden:
            return refusal(403, "Forbidden")
        config = self.configs.get(request.match_info["node"])
        return (
            web.json_response({"kubeletconfig": config}) if config else refusal(503, "Unavailable")
        )

    async def forward(self, request):
        name = request.match_info["pod"]
        answer = 403 if "portforward" in self.forbidden else self.answers[name]
        if isinstance(answer, int):
            return refusal(answer, "Refused")
        assert request.query["ports"] == str(self.ports.get(name, PORT))
        self.asked.add(name.removeprefix("shim-"))
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + PORT.to_bytes(2, "little"))
        sent = await socket.receive_bytes()
        await asyncio.sleep(3600 if answer == "hang" else self.delay)
        self.running -= 1
        if isinstance(answer, str):
            await socket.send_bytes(b"\1" + answer.encode())
        else:
            async for chunk in _reply(answer, sent.removeprefix(b"\0")):
                await socket.send_bytes(b"\0" + chunk)
        await socket.close()
        return socket


async def _reply(answer, request):
    if isinstance(answer, Live):
        reader, writer = await asyncio.open_connection("127.0.0.1", answer.port)
        with closing(writer):
            writer.write(request)
            while chunk := await reader.read(2**15):
                yield chunk
        return
    if not answer.startswith(b"HTTP/"):
        answer = b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
    for start in range(0, len(answer), 2**15):
        yield answer[start : start + 2**15]


@asynccontextmanager
async def simulate_cluster(kubeconfig):
    cluster, app = Cluster(), web.Application()
    app.router.add_get("/version", cluster.version)
    app.router.add_get("/api/v1/{kind}", cluster.list)
    app.router.add_get("/api/v1/namespaces/{namespace}/pods", cluster.list)
    app.router.add_post("/api/v1/namespaces/{namespace}/pods", cluster.dry_run)
    app.router.add_get("/api/v1/namespaces/{namespace}/resourcequotas", cluster.quotas)
    app.router.add_get("/api/v1/namespaces/default/pods/{name}", cluster.get)
    for within in ("", "/namespaces/{namespace}"):
        app.router.add_get(f"/apis/coordination.k8s.io/v1{within}/leases", cluster.list_leases)
    app.router.add_get("/apis/{group}/v1/namespaces/{namespace}/{kind}/{name}", cluster.get)
    app.router.add_get("/api/v1/nodes/{node}/proxy/configz", cluster.configz)
    app.router.add_get("/api/v1/namespaces/infra/pods/{pod}/portforward", cluster.forward)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    address = ApiServer()
    address.port = runner.addresses[0][1]
    kubeconfig.write_text(address.kubeconfig())
    try:
        yield cluster
    finally:
        await runner.cleanup()
