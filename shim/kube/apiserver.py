"""Requests to the API server. Every failure is an ApiError."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from aiohttp import ClientResponse

from shim.base import limits
from shim.base.errors import FormatError, QuotingError, TooLargeError, UsageError
from shim.kube import documents
from shim.kube.credentials import Client, Credentials, Pairs
from shim.kube.exec_plugin import PluginError
from shim.model.pods import PodKey

_MAX_RETRY_AFTER = 300
_PLUGIN_PATIENCE_AT_START = 5.0

T = TypeVar("T")


class Status(documents.Camel):
    """How the API server tells of a failure."""

    code: int | None = None
    reason: str | None = None
    message: str | None = None


class ApiError(QuotingError):
    def __init__(
        self, cause: str, status: int = 0, retry_after: float = 0.0, *, quote: str = ""
    ) -> None:
        super().__init__(cause, quote=quote)
        self.status = status
        self.retry_after = retry_after


class AbsentError(ApiError):
    """The API server itself, not a proxy on the way, says that there is no such object."""


class ForbiddenError(ApiError):
    pass


class Session:
    """A session with the API server. It reads its credentials again when they are turned down."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._client: Client | None = None
        self._users: Counter[Client] = Counter()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        """Raise UsageError for bad credentials. A server goes on without its exec plugin."""
        if self._credentials.at_terminal:
            self._client = await self._credentials.connect()
            return self
        with suppress(TimeoutError, PluginError):
            async with asyncio.timeout(_PLUGIN_PATIENCE_AT_START):
                self._client = await self._credentials.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            await self._client.close()

    @asynccontextmanager
    async def request(
        self, what: str, path: str, query: Pairs, timeout: float
    ) -> AsyncIterator[ClientResponse]:
        """`what` is the verb and the resource, as a role would name them."""
        async with (
            self.client(what, timeout) as client,
            await self._get(client, what, path, query) as response,
        ):
            yield response

    async def get(
        self,
        what: str,
        path: str,
        parse: Callable[[bytes], T],
        timeout: float,
        query: Pairs = (),
        limit: int = limits.OBJECT_BYTES,
    ) -> T:
        async with self.request(what, path, query, timeout) as response:
            return parse(bytes(await read(response, limit)))

    async def _get(self, client: Client, what: str, path: str, query: Pairs) -> ClientResponse:
        return await accepted(await client.get(path, query), what)

    @asynccontextmanager
    async def send(
        self, what: str, method: str, path: str, document: object, timeout: float
    ) -> AsyncIterator[ClientResponse]:
        """The API server is told the timeout too, so that it commits nothing long after it."""
        query, body = [("timeout", f"{timeout:g}s")], msgspec.json.encode(document)
        async with (
            self.client(what, timeout) as client,
            await accepted(await client.send(method, path, query, body), what) as response,
        ):
            yield response

    @asynccontextmanager
    async def client(self, what: str, timeout: float) -> AsyncIterator[Client]:
        try:
            async with asyncio.timeout(timeout), self._borrow_client() as client:
                yield client
        except TimeoutError:
            message = f"the API server left '{what}' unanswered for too long"
            raise ApiError(message, HTTPStatus.REQUEST_TIMEOUT) from None
        except FormatError as error:
            too_large = isinstance(error, TooLargeError)
            raise ApiError(
                f"the API server's answer to '{what}' is refused: {error}"
                + (f"; {error.fix}" if error.fix else ""),
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE if too_large else 0,
            ) from None
        except UsageError as error:
            raise ApiError(error.cause, quote=error.quote) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(f"cannot reach the API server: {network_cause(error)}") from None

    @asynccontextmanager
    async def _borrow_client(self) -> AsyncIterator[Client]:
        """Requests under way keep the old credentials."""
        async with self._connecting:
            client = self._client = self._client or await self._credentials.connect()
        self._users[client] += 1
        try:
            yield client
        except aiohttp.ClientPayloadError:  # The reply broke off, so the credentials were good.
            raise
        except (ApiError, aiohttp.ClientError) as error:
            # Without credentials we are anonymous, which is a 403. A bad certificate fails TLS.
            status = error.status if isinstance(error, ApiError) else None
            if status in (None, 401, 403) and self._client is client:
                self._client = None
                if status != 403:  # That refuses the request, and not the plugin's login.
                    self._credentials.forget()
            raise
        finally:
            self._users[client] -= 1
            if not self._users[client]:
                del self._users[client]
                if client is not self._client:
                    await client.close()


async def get_pod(
    api: Session, key: PodKey, parse: Callable[[bytes], T], timeout: float
) -> T | None:
    with suppress(AbsentError):
        return await api.get("get pods", pod_path(key), parse, timeout)
    return None


class _Token(documents.Camel):
    token: str


class _Issued(documents.Camel):
    status: _Token


async def create_token(api: Session, namespace: str, account: str, *, timeout: float) -> str:
    """A token of that ServiceAccount, for the least time allowed. The cluster stores nothing."""
    what = "create serviceaccounts/token"
    path = f"/api/v1/namespaces/{segment(namespace)}/serviceaccounts/{segment(account)}/token"
    async with api.send(what, "POST", path, {"spec": {"expirationSeconds": 600}}, timeout) as reply:
        return documents.decode(await read(reply, limits.MIB), _Issued).status.token


def pod_path(key: PodKey) -> str:
    return f"/api/v1/namespaces/{segment(key.namespace)}/pods/{segment(key.name)}"


def segment(name: str) -> str:
    if name in ("", ".", ".."):  # No quoting keeps these from changing the path.
        raise ApiError(f"{name!r} is not a name that the API server can be asked for")
    return quote(name, safe="")


async def read(response: ClientResponse, limit: int) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        if len(body) + len(chunk) > limit:
            raise TooLargeError(limit)
        body += chunk
    return body


def network_cause(error: Exception) -> str:
    """aiohttp's own texts show URLs, and a proxy's URL can have a password."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientConnectorCertificateError():
            return f"the certificate of {error.host} is not valid for it, or not trusted"
        case aiohttp.ClientSSLError():
            return f"no TLS connection to {error.host} came about"
        case aiohttp.ClientConnectorDNSError():
            return "its name, or the proxy's, does not resolve"
        case aiohttp.ClientConnectorError():
            proxy = "the proxy " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            why = os.strerror(error.errno) if error.errno else "no connection"
            return f"{proxy}{error.host}:{error.port}: {why}"
        case aiohttp.InvalidURL():
            return "its URL, or the proxy's, is not valid"
        case ValueError():
            return "no request can be made with this proxy URL or these credentials"
    return f"the connection broke ({type(error).__name__})"


async def accepted(response: ClientResponse, what: str) -> ClientResponse:
    if response.status in (HTTPStatus.OK, HTTPStatus.CREATED):
        return response
    async with response:
        raise await _refusal(response, what)


async def _refusal(response: ClientResponse, what: str) -> ApiError:
    status = Status()
    with suppress(FormatError, aiohttp.ClientPayloadError):
        status = documents.decode(await read(response, limits.MIB), Status)
    message, said = f"the API server answered {response.status} to '{what}'", ""
    if response.status == HTTPStatus.NOT_FOUND and status.reason == "NotFound":
        return AbsentError(message, response.status)
    if response.status == HTTPStatus.FORBIDDEN and "impersonate" not in (status.message or ""):
        verb, resource = what.split()
        verbs = "get, list and watch" if resource == "pods" else verb
        is_one_account = resource == "serviceaccounts/token"  # For all, it would give every right.
        where = "a Role, for that account alone" if is_one_account else "a ClusterRole"
        message += f"; grant {verbs} on {resource} in {where}"
    elif response.status == HTTPStatus.UNAUTHORIZED:
        message += "; the token or certificate is wrong or has expired"
    else:
        said = status.message or ""
    wait = response.headers.get("Retry-After", "")
    retry_after = min(float(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else 0.0
    kind = ForbiddenError if response.status == HTTPStatus.FORBIDDEN else ApiError
    return kind(message, response.status, retry_after, quote=said)
