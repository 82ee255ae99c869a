"""One watch of a collection, as a stream of events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

from aiohttp import StreamReader
from aiohttp.http_exceptions import LineTooLong
from msgspec import Raw

from shim.base.errors import TooLargeError
from shim.base.limits import OBJECT_BYTES
from shim.kube.apiserver import ApiError, Session, Status
from shim.kube.credentials import Pairs
from shim.kube.documents import Camel, decode


class Collection(NamedTuple):
    resource: str
    path: str
    selector: Pairs = ()

    @classmethod
    def core(cls, resource: str, *selector: tuple[str, str]) -> "Collection":
        return cls(resource, f"/api/v1/{resource}", selector)

    @property
    def watch_name(self) -> str:
        return f"the {self.resource.removesuffix('s')} watch"


class Event(NamedTuple):
    type: str
    version: str
    object: Raw


class _Event(Camel):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class _Version(Camel):
    resource_version: str


class _Versioned(Camel):
    metadata: _Version


def as_number(version: str) -> int:
    """The versions of one resource grow, as Kubernetes has promised since 1.35 and always done."""
    return int(version) if version.isdecimal() and len(version) < 20 else 0


@asynccontextmanager
async def opened(
    api: Session, collection: Collection, *, since: str, seconds: int, timeout: float
) -> AsyncIterator[AsyncIterator[Event]]:
    query = [
        *collection.selector,
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("resourceVersion", since),
        ("timeoutSeconds", str(seconds)),
    ]
    async with api.request(
        f"watch {collection.resource}", collection.path, query, timeout
    ) as reply:
        yield _events(reply.content, collection.watch_name)


async def _events(stream: StreamReader, name: str) -> AsyncIterator[Event]:
    try:
        while line := await stream.readline(max_line_length=OBJECT_BYTES):
            event = decode(line, _Event, max_values=OBJECT_BYTES)
            if event.type == "ERROR":
                status = decode(event.object, Status)
                cause = f"the API server ended {name}"
                raise ApiError(cause, status.code or 0, quote=status.message or "")
            metadata = decode(event.object, _Versioned, max_values=OBJECT_BYTES).metadata
            yield Event(event.type, metadata.resource_version, event.object)
    except LineTooLong:
        raise TooLargeError(OBJECT_BYTES, "an event") from None
