"""Lists a collection page by page, so that a large cluster is never in memory as JSON."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, TypeVar

from msgspec import Raw

from shim.base import limits
from shim.kube.apiserver import Session, read
from shim.kube.documents import Camel, decode
from shim.kube.pods import ListMetadata
from shim.kube.watch import Collection

_PAGE_SIZE = 500
_PAGE_BYTES = 64 * limits.MIB

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: list[T]
    version: str


class _List(Camel):
    metadata: ListMetadata
    items: list[Raw] | None


async def pages(
    api: Session, collection: Collection, parse: Callable[[Raw], T], timeout: float
) -> AsyncIterator[Page[T]]:
    """A FormatError of `parse` becomes an ApiError, as every other failure does."""
    what, token = f"list {collection.resource}", None
    while token != "":
        query = [*collection.selector, ("limit", str(_PAGE_SIZE))]
        if token:
            query.append(("continue", token))
        async with api.request(what, collection.path, query, timeout) as reply:
            found = decode(await read(reply, _PAGE_BYTES), _List, max_values=_PAGE_BYTES)
            items = [parse(item) for item in found.items or ()]
        token = found.metadata.token or ""
        yield Page(items, found.metadata.resource_version or "")


async def everything(
    api: Session, collection: Collection, parse: Callable[[Raw], T], timeout: float
) -> list[T]:
    return [item async for page in pages(api, collection, parse, timeout) for item in page.items]
