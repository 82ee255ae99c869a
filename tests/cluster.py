"""An API server with many nodes, whose shims answer an exec with a given snapshot."""

import asyncio
import io
import json
import re
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from shim.formats.snapshot import DamagedError
from shim.sim.apiserver import ApiServer, refusal
from shim.sources import archive

LABELS = {"podresources-shim/container": "shim"}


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


class Cluster:
    def __init__(self):
        self.nodes, self.pods, self.answers, self.forbidden = [], [], {}, set()
        self.running = self.most_running = 0
        self.delay = self.configz_requests = 0
        self.configs, self.workloads = {}, {}
        self.replicas, self.shim_spec, self.asked = [], {}, set()

    def add(self, name, answer=None, *, phase="Running", labels=None, **node_spec):
        """`answer` is a tar stream, an error's text, an HTTP status, or "hang"."""
        self.nodes.append({"metadata": {"name": name, "labels": labels or {}}, "spec": node_spec})
        if answer is not None:
            metadata = {"name": f"shim-{name}", "namespace": "infra", "labels": LABELS}
            metadata["ownerReferences"] = [{"kind": "DaemonSet", "name": "shim"}]
            volumes = [{"hostPath": {"path": "/var/lib/kubelet/pod-resources"}}]
            spec = {"nodeName": name, "volumes": volumes, **self.shim_spec}
            self.pods.append({"metadata": metadata, "spec": spec, "status": {"phase": phase}})
            answer = renamed(answer, name) if isinstance(answer, bytes) else answer
            self.answers[metadata["name"]] = answer

    async def list(self, request):
        kind, query = request.match_info.get("kind", "replicas"), request.query
        if kind in self.forbidden:
            return refusal(403, "Forbidden")
        node = query.get("fieldSelector", "").partition("=")[2]
        items = [
            each
            for each in getattr(self, kind)
            if matches(query.get("labelSelector", ""), each["metadata"]["labels"])
            and (not node or each["spec"]["nodeName"] == node)
        ]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"continue": str(end)} if end < len(items) else {}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    async def get(self, request):
        found = self.workloads.get(request.match_info["name"])
        return web.json_response(found) if found else refusal(404, "NotFound")

    async def configz(self, request):
        self.configz_requests += 1
        if "proxy" in self.forbidden:
            return refusal(403, "Forbidden")
        config = self.configs.get(request.match_info["node"])
        return (
            web.json_response({"kubeletconfig": config}) if config else refusal(503, "Unavailable")
        )

    async def exec(self, request):
        answer = 403 if "exec" in self.forbidden else self.answers[request.match_info["pod"]]
        if isinstance(answer, int):
            return refusal(answer, "Refused")
        assert request.query.getall("command") == ["podresources-shim", "snapshot", "-"]
        assert request.query["container"] == "shim"
        self.asked.add(request.match_info["pod"].removeprefix("shim-"))
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await socket.send_bytes(b"\1")
        await asyncio.sleep(3600 if answer == "hang" else self.delay)
        status = {"metadata": {}, "status": "Success"}
        if isinstance(answer, str):
            await socket.send_bytes(b"\2" + answer.encode() + b"\n")
            status = {"status": "Failure", "reason": "NonZeroExitCode", "message": "exit code 2"}
        for start in range(0, len(answer) if isinstance(answer, bytes) else 0, 2**15):
            await socket.send_bytes(b"\1" + answer[start : start + 2**15])
        self.running -= 1
        await socket.send_bytes(b"\3" + json.dumps(status).encode())
        await socket.close()
        return socket


@asynccontextmanager
async def simulate_cluster(kubeconfig):
    cluster, app = Cluster(), web.Application()
    app.router.add_get("/api/v1/{kind}", cluster.list)
    app.router.add_get("/api/v1/namespaces/default/pods", cluster.list)
    app.router.add_get("/api/v1/namespaces/default/pods/{name}", cluster.get)
    app.router.add_get("/apis/{group}/v1/namespaces/{namespace}/{kind}/{name}", cluster.get)
    app.router.add_get("/api/v1/nodes/{node}/proxy/configz", cluster.configz)
    app.router.add_get("/api/v1/namespaces/infra/pods/{pod}/exec", cluster.exec)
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
