"""The four requests that the shim makes of the API server. Every failure is an ApiError."""

import asyncio
import codecs
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from urllib.parse import quote

import aiohttp

from shim.core import documents, pods
from shim.core.documents import Document, ShapeError, required
from shim.core.pods import Pod, PodKey
from shim.errors import UsageError
from shim.sources.credentials import Client, Credentials, PluginError

MAX_OBJECT_BYTES = 8 * 2**20
MAX_LIST_BYTES = 64 * 2**20
_MAX_RETRY_AFTER = 300
_PLUGIN_PATIENCE_AT_START = 5.0


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class GarbledError(ApiError):
    """The server answered, but not with anything that can be used."""


class _AbsentError(ApiError):
    """The API server itself, not a proxy on the way, says that there is no such object."""


class ApiServer:
    def __init__(self, credentials: Credentials, node: str) -> None:
        self.node = node
        self._credentials = credentials
        self._client: Client | None = None
        self._users: Counter[Client] = Counter()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> "ApiServer":
        """Raise UsageError for bad credentials. A slow or failing exec plugin is waited for."""
        with suppress(TimeoutError, PluginError):
            async with asyncio.timeout(_PLUGIN_PATIENCE_AT_START):
                self._client = await self._credentials.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            await self._client.close()

    async def list_pods(
        self, *, not_older_than: str | None, timeout: float
    ) -> tuple[dict[PodKey, Pod], str]:
        """Return the pods and their version. Asking with a version spares etcd."""
        query = {"fieldSelector": f"spec.nodeName={self.node}"}
        if not_older_than is not None:
            query |= {"resourceVersion": not_older_than, "resourceVersionMatch": "NotOlderThan"}
        async with self._request("list", "pods", "/api/v1/pods", query, timeout) as response:
            document = pods.load(await _read(response, MAX_LIST_BYTES))
            version = required(required(document, "metadata", dict), "resourceVersion", str)
            return pods.parse_pods(document), version

    @asynccontextmanager
    async def watch_pods(
        self, *, since: str, seconds: int, timeout: float
    ) -> AsyncIterator[AsyncIterator[Document]]:
        query = {
            "fieldSelector": f"spec.nodeName={self.node}",
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": str(seconds),
        }
        async with self._request("watch", "pods", "/api/v1/pods", query, timeout) as response:
            yield _Events(response)

    async def get_pod(self, key: PodKey, *, timeout: float) -> Pod | None:
        path = f"/api/v1/namespaces/{_segment(key.namespace)}/pods/{_segment(key.name)}"
        with suppress(_AbsentError):
            async with self._request("get", "pods", path, {}, timeout) as response:
                return pods.parse_pod(pods.load(await _read(response, MAX_OBJECT_BYTES)))
        return None

    async def get_node(self, *, timeout: float) -> Document | None:
        path = f"/api/v1/nodes/{_segment(self.node)}"
        with suppress(_AbsentError):
            async with self._request("get", "nodes", path, {}, timeout) as response:
                return documents.load(await _read(response, MAX_OBJECT_BYTES))
        return None

    @asynccontextmanager
    async def _request(
        self, verb: str, resource: str, path: str, query: dict[str, str], timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        what = f"{verb} {resource}"
        try:
            async with (
                asyncio.timeout(timeout),
                self._borrow_client() as client,
                await client.get(path, query) as response,
            ):
                if response.status != HTTPStatus.OK:
                    raise await _refusal(response, verb, resource)
                yield response
        except TimeoutError:
            message = f"the API server left '{what}' unanswered for too long"
            raise ApiError(message, HTTPStatus.REQUEST_TIMEOUT) from None
        except ShapeError as error:
            raise GarbledError(f"the API server's answer to '{what}' is refused: {error}") from None
        except (aiohttp.ClientError, OSError, ValueError, UsageError) as error:
            raise ApiError(
                f"cannot reach the API server: {error or type(error).__name__}"
            ) from None

    @asynccontextmanager
    async def _borrow_client(self) -> AsyncIterator[Client]:
        """Credentials that were turned down are read again; requests under way keep the old."""
        async with self._connecting:
            client = self._client = self._client or await self._credentials.connect()
        self._users[client] += 1
        try:
            yield client
        except (ApiError, aiohttp.ClientError) as error:
            # Without credentials we are anonymous, which is a 403. A bad certificate fails TLS.
            suspect = not isinstance(error, ApiError) or error.status in (401, 403)
            if suspect and self._client is client:
                self._client = None
            raise
        finally:
            self._users[client] -= 1
            if not self._users[client]:
                del self._users[client]
                if client is not self._client:
                    await client.close()


class _Events:
    """The lines of a watch. aiohttp's own line reader gives up on a large pod."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._stream = response.content
        self._buffer = bytearray()

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> Document:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if searched > MAX_OBJECT_BYTES:
                raise ShapeError(f"an event is past the limit of {MAX_OBJECT_BYTES >> 20} MiB")
            if chunk := await self._stream.readany():
                self._buffer += chunk
            elif self._buffer:
                self._buffer += b"\n"
            else:
                raise StopAsyncIteration
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return pods.load(line)


async def _read(response: aiohttp.ClientResponse, limit: int) -> str:
    """Decoded as it comes, so that a pod list is in memory once and not twice."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text, size = "", 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > limit:
            raise ShapeError(f"it is past the limit of {limit >> 20} MiB")
        text += decoder.decode(chunk)
    return text


async def _refusal(response: aiohttp.ClientResponse, verb: str, resource: str) -> ApiError:
    status: Document = {}
    with suppress(ShapeError):
        status = documents.load(await _read(response, 2**20))
    message = f"the API server answered {response.status} to '{verb} {resource}'"
    if response.status == HTTPStatus.NOT_FOUND and status.get("reason") == "NotFound":
        return _AbsentError(message, response.status)
    if response.status == HTTPStatus.FORBIDDEN:
        verbs = "get, list and watch" if resource == "pods" else verb
        message += f"; grant {verbs} on {resource} in a ClusterRole"
    elif response.status == HTTPStatus.UNAUTHORIZED:
        message += "; the token or certificate is wrong or has expired"
    elif "message" in status:
        message += f": {str(status['message'])[:200]}"
    wait = response.headers.get("Retry-After", "")
    retry_after = min(float(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else 0.0
    return ApiError(message, response.status, retry_after)


def _segment(name: str) -> str:
    if name in ("", ".", ".."):  # No quoting keeps these from changing the path.
        raise ApiError(f"{name!r} is not a name that the API server can be asked for")
    return quote(name, safe="")
