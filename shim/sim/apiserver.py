"""An API server for pods and nodes, as strict as the real one about selectors and versions."""

import asyncio
import json
import uuid
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from shim.sim.render import Document

Interceptor = Callable[[str, web.Request], Awaitable[web.StreamResponse | None]]

_TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


class _Event(NamedTuple):
    version: int
    node: str
    line: bytes


def _line(kind: str, body: Document) -> bytes:
    return json.dumps({"type": kind, "object": body}).encode() + b"\n"


def _status(code: int, reason: str, message: str = "") -> Document:
    return {"kind": "Status", "code": code, "reason": reason, "message": message or reason}


def refusal(code: int, reason: str, message: str = "") -> web.Response:
    return web.json_response(_status(code, reason, message), status=code)


class ApiServer:
    """`intercept` may answer a request first or hold it up; None lets it go on."""

    def __init__(self, *, history: int = 10_000) -> None:
        self.port = 0
        self.token = "simulated"
        self.allowed = {"get", "list", "watch", "get nodes", "get noderesourcetopologies"}
        self.intercept: Interceptor | None = None
        self.requests: Counter[str] = Counter()
        self.nodes: dict[str, Document] = {}
        self.topologies: dict[str, Document] | None = None  # None without the CRD.
        self.version = 1
        self._pods: dict[tuple[str, str], Document] = {}
        self._events: deque[_Event] = deque(maxlen=history)
        self._oldest = 1
        self._pages: dict[str, tuple[int, list[Document]]] = {}
        self._watches: dict[asyncio.Queue[_Event], web.Request] = {}
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._runner: web.AppRunner | None = None

    async def start(self) -> None:
        app = web.Application(middlewares=[self._gate])
        app.router.add_get("/api/v1/pods", self._list_or_watch)
        app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}", self._get_pod)
        app.router.add_get("/api/v1/namespaces/{namespace}/pods", self._list_one)
        app.router.add_get("/api/v1/nodes/{node}", self._get_node)
        app.router.add_get(_TOPOLOGIES + "/{topology}", self._get_topology)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        if self._runner:
            await self._runner.cleanup()
            self._runner = None

    def kubeconfig(self, user: Document | None = None) -> str:
        return json.dumps(
            {
                "current-context": "sim",
                "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim"}}],
                "clusters": [
                    {"name": "sim", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}
                ],
                "users": [{"name": "sim", "user": user or {"token": self.token}}],
            }
        )

    def put(self, pod: Document) -> None:
        key = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._pods[key] = self._publish("MODIFIED" if key in self._pods else "ADDED", pod)

    def delete(self, namespace: str, name: str) -> None:
        self._publish("DELETED", self._pods.pop((namespace, name)))

    def stall(self) -> None:
        """Watches stay open and say nothing, not even that their time is up."""
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    def drop_watches(self) -> None:
        for request in self._watches.values():
            if request.transport:
                request.transport.abort()

    def compact(self) -> None:
        self.version += 1
        self._oldest = self.version
        self._events.clear()

    def backup(self) -> tuple[int, dict[tuple[str, str], Document]]:
        return self.version, dict(self._pods)

    def restore(self, backup: tuple[int, dict[tuple[str, str], Document]]) -> None:
        """As when etcd is restored and the API server starts again: versions go back."""
        self.drop_watches()
        self.version, self._pods = backup[0], dict(backup[1])
        self._oldest = self.version
        self._events.clear()

    @property
    def watching(self) -> bool:
        return bool(self._watches)

    def _publish(self, kind: str, pod: Document) -> Document:
        self.version += 1
        pod = {**pod, "metadata": {**pod["metadata"], "resourceVersion": str(self.version)}}
        event = _Event(self.version, pod["spec"]["nodeName"], _line(kind, pod))
        if len(self._events) == self._events.maxlen:
            self._oldest = self._events[0].version
        self._events.append(event)
        for queue in self._watches:
            queue.put_nowait(event)
        return pod

    @web.middleware
    async def _gate(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        verb = "watch" if request.query.get("watch") == "true" else "list"
        if "node" in request.match_info or "topology" in request.match_info:
            verb = f"get {request.path.split('/')[-2]}"
        elif "name" in request.match_info:
            verb = "get"
        self.requests[verb] += 1
        if self.intercept and (response := await self.intercept(verb, request)) is not None:
            return response
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return refusal(401, "Unauthorized")
        return await handler(request) if verb in self.allowed else refusal(403, "Forbidden")

    async def _get_pod(self, request: web.Request) -> web.Response:
        pod = self._pods.get((request.match_info["namespace"], request.match_info["name"]))
        return web.json_response(pod) if pod else refusal(404, "NotFound")

    async def _list_one(self, request: web.Request) -> web.Response:
        wanted = dict(term.split("=") for term in request.query["fieldSelector"].split(","))
        pod = self._pods.get((request.match_info["namespace"], wanted["metadata.name"]))
        items = [pod] if pod and pod["spec"]["nodeName"] == wanted["spec.nodeName"] else []
        metadata = {"resourceVersion": str(self.version)}
        return web.json_response({"kind": "PodList", "metadata": metadata, "items": items})

    async def _get_node(self, request: web.Request) -> web.Response:
        node = self.nodes.get(request.match_info["node"])
        return web.json_response(node) if node else refusal(404, "NotFound")

    async def _get_topology(self, request: web.Request) -> web.Response:
        if self.topologies is None:
            return web.Response(status=404, text="404 page not found")
        found = self.topologies.get(request.match_info["topology"])
        return web.json_response(found) if found else refusal(404, "NotFound")

    async def _list_or_watch(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        field, _, node = query.get("fieldSelector", "").partition("=")
        since, watch = query.get("resourceVersion", ""), query.get("watch") == "true"
        if field != "spec.nodeName" or "," in node:
            return refusal(400, "BadRequest", "select by spec.nodeName alone")
        if "resourceVersionMatch" in query and (watch or not since):
            return refusal(422, "Invalid", "resourceVersionMatch needs a list with a version")
        if (since or watch) and not since.isdecimal():
            return refusal(400, "BadRequest", "invalid resource version")
        if watch:  # From a version in the future too: it is accepted, and stays silent.
            return await self._watch(request, node, int(since))
        if since and int(since) > self.version:
            return refusal(504, "Timeout", "Too large resource version")
        return self._list(node, since, int(query.get("limit", 0)), query.get("continue"))

    def _list(self, node: str, since: str, limit: int, token: str | None) -> web.Response:
        """Later pages are of the first one's moment. The watch cache ignores the limit."""
        if token and token not in self._pages:
            return refusal(410, "Expired", "the continue parameter is too old")
        version, items = self._pages[token] if token else (self.version, self._pods_on(node))
        metadata = {"resourceVersion": str(version)}
        if limit and since != "0" and len(items) > limit:
            metadata["continue"] = uuid.uuid4().hex
            self._pages = {
                metadata["continue"]: (version, items[limit:]),
                **dict(list(self._pages.items())[:8]),
            }
            items = items[:limit]
        return web.json_response({"kind": "PodList", "metadata": metadata, "items": items})

    def _pods_on(self, node: str) -> list[Document]:
        return [pod for pod in self._pods.values() if pod["spec"]["nodeName"] == node]

    async def _watch(self, request: web.Request, node: str, since: int) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        if since < self._oldest:
            await response.write(
                _line("ERROR", _status(410, "Expired", "too old resource version"))
            )
            return response
        queue: asyncio.Queue[_Event] = asyncio.Queue()
        for event in self._events:
            if event.version > since:
                queue.put_nowait(event)
        self._watches[queue] = request
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(int(request.query.get("timeoutSeconds", 1800))):
                    while True:
                        event = await queue.get()
                        await self._flowing.wait()
                        if event.node == node and event.version > since:
                            await response.write(event.line)
                        since = max(since, event.version)
            await self._flowing.wait()
            if request.query.get("allowWatchBookmarks") == "true" and since <= self.version:
                with suppress(ConnectionError):
                    bookmark = {"metadata": {"resourceVersion": str(since)}}
                    await response.write(_line("BOOKMARK", bookmark))
        finally:
            del self._watches[queue]
        return response
